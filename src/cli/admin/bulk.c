#include "cli/admin/bulk.h"

#include "cli/admin/key_file.h"
#include "cli/common/errors.h"
#include "cli/common/format.h"

/* If Redis fails in the middle of an adjustment, the keys of one call are in doubt, so those calls are small. */
#define ADJUSTED_ROWS 200
#define STANDING_ROWS 10000
#define CALL_BYTES ((size_t)2 << 20)

/* ---- Sending a file ---- */

struct sending {
	struct admin_client *client;
	const struct bulk_send *send;
	struct key_file file;
	bool is_standing;
	char *idempotency_key;
	size_t first_row; /* of the call that is being made */

	size_t changed, repeated, unconfirmed;
	bool is_local;
	json_t *incomplete; /* the latest answer, if it says that not every node has the change */
};

static uint64_t line_of(const struct sending *sending, size_t index)
{
	return g_array_index(sending->file.numbers, uint64_t,
	                     MIN(sending->first_row + index, sending->file.numbers->len - 1));
}

/* Takes the rows of one call off the front. */
static json_t *take_rows(const struct sending *sending, struct penstock_text *rest)
{
	json_t *rows = json_array();
	const size_t most = sending->is_standing ? STANDING_ROWS : ADJUSTED_ROWS;
	for (size_t bytes = 0; rest->length && json_array_size(rows) < most && bytes < CALL_BYTES;) {
		const struct penstock_text row = text_cut(rest, '\n');
		json_array_append_new(rows, json_loadb(row.bytes, row.length, 0, NULL));
		bytes += row.length;
	}
	return rows;
}

static void print_problem(const struct sending *sending, const json_t *problem)
{
	const json_t *index = json_object_get(problem, "index");
	const char *cause = index ? strstr(json_string_value(json_object_get(problem, "detail")), ": ") : NULL;
	if (cause)
		print_error("%s:%" G_GUINT64_FORMAT "%s", sending->send->file,
		            line_of(sending, (size_t)json_integer_value(index)), cause);
	else
		admin_print_problem(problem);
}

static void count_adjusted(struct sending *sending, const json_t *answer)
{
	const json_t *keys = json_object_get(answer, "keys");
	sending->is_local = json_is_false(json_object_get(answer, "shared"));
	admin_print_problem(json_object_get(answer, "detail") ? answer : NULL);
	for (size_t i = 0; i < json_array_size(keys); i++) {
		if (json_is_true(json_object_get(json_array_get(keys, i), "done"))) {
			++*(json_is_true(json_object_get(answer, "repeated")) ? &sending->repeated : &sending->changed);
			continue;
		}
		sending->unconfirmed++;
		print_error("%s:%" G_GUINT64_FORMAT ": not confirmed", sending->send->file, line_of(sending, i));
	}
}

/* A node that has the latest change has those before it too. */
static void count_standing(struct sending *sending, json_t *answer)
{
	sending->changed += (size_t)(json_integer_value(json_object_get(answer, "set")) +
	                             json_integer_value(json_object_get(answer, "ended")));
	json_decref(sending->incomplete);
	sending->incomplete = json_object_get(answer, "warning") ? json_incref(answer) : NULL;
}

static int send_rows(struct sending *sending, json_t *rows, bool is_dry_run)
{
	json_t *body = json_pack("{s:s, s:O, s:b}", "rule", sending->send->rule, "keys", rows, "dry_run", is_dry_run),
	       *answer;
	if (!sending->is_standing)
		json_object_set_new(body, "idempotency_key",
		                    json_sprintf("%s/%zu", sending->idempotency_key, sending->first_row));
	int status = admin_try(sending->client, "POST", sending->send->path, body, &answer);
	if (json_object_get(answer, "keys")) {
		count_adjusted(sending, answer);
		status = EXIT_OK;
	} else if (status) {
		print_problem(sending, answer);
	} else if (!is_dry_run) {
		count_standing(sending, answer);
	}
	json_decref(answer);
	json_decref(body);
	return status;
}

static int send_all(struct sending *sending, bool is_dry_run)
{
	struct penstock_text rest = { sending->file.rows->str, sending->file.rows->len };
	int status = EXIT_OK;
	for (sending->first_row = 0; rest.length && !status;) {
		json_t *rows = take_rows(sending, &rest);
		status = send_rows(sending, rows, is_dry_run);
		sending->first_row += status ? 0 : json_array_size(rows);
		json_decref(rows);
	}
	return status;
}

static void print_summary(const struct sending *sending)
{
	const struct bulk_send *send = sending->send;
	if (send->as_json) {
		printf("{\"keys\": %u, \"changed\": %zu, \"repeated\": %zu, \"unconfirmed\": %zu}\n",
		       sending->file.numbers->len, sending->changed, sending->repeated, sending->unconfirmed);
		return;
	}
	if (send->is_dry_run)
		printf("Checked %u row%s, and changed nothing.\n", sending->file.numbers->len,
		       plural(sending->file.numbers->len));
	else
		printf("%s %zu key%s of %s%s.\n",
		       !send->value_name      ? "Ended the standing overrides of"
		       : sending->is_standing ? "Set the limits of"
		                              : "Changed",
		       sending->changed, plural(sending->changed), send->rule,
		       sending->is_local ? " on this node" : "");
	if (sending->repeated)
		printf("An earlier run had done %zu. To do them once more, give a new --idempotency-key.\n",
		       sending->repeated);
}

static int send_file(struct sending *sending)
{
	int status = send_all(sending, true);
	if (status) {
		print_error("nothing was changed");
		return status;
	}
	status = sending->send->is_dry_run ? EXIT_OK : send_all(sending, false);
	print_summary(sending);
	fflush(stdout);
	if (status)
		print_error("stopped at line %" G_GUINT64_FORMAT
		            ". To go on, run the same command again with the same file",
		            line_of(sending, 0));
	return status ? status : sending->unconfirmed ? EXIT_FAILED : admin_check_done(sending->incomplete);
}

/* Returns: the rule's part of the status, or NULL after printing why not. */
static json_t *fetch_rule(struct admin_client *client, const char *name, int *status)
{
	json_t *answer, *rule, *found = NULL;
	size_t index;
	if ((*status = admin_call(client, "GET", "status", NULL, &answer)))
		return NULL;
	json_array_foreach (json_object_get(answer, "rules"), index, rule)
		if (!found && !g_strcmp0(json_string_value(json_object_get(rule, "name")), name))
			found = json_incref(rule);
	json_decref(answer);
	if (!found)
		print_error("there is no rule named `%s`", printable(penstock_text(name)).text);
	*status = found ? EXIT_OK : EXIT_BAD_INPUT;
	return found;
}

int bulk_send(struct admin_client *client, const struct bulk_send *send)
{
	int status;
	json_t *rule = fetch_rule(client, send->rule, &status);
	if (!rule)
		return status;
	struct sending sending = { client, send, .is_standing = g_strcmp0(send->value_name, "amount") != 0 };
	status = key_file_read(send->file, &(struct key_file_form){ rule, send->value_name, !sending.is_standing },
	                       &sending.file);
	if (!status) {
		g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, sending.file.rows->str, -1);
		sending.idempotency_key = send->idempotency_key ? g_strdup(send->idempotency_key)
		                                                : g_strjoin(" ", send->path, send->rule, digest, NULL);
		status = send_file(&sending);
	}
	g_free(sending.idempotency_key);
	json_decref(sending.incomplete);
	key_file_free(&sending.file);
	json_decref(rule);
	return status;
}

/* ---- Listing ---- */

static void print_cell(const json_t *value, char end)
{
	const char *text = json_is_string(value) ? json_string_value(value) : "";
	g_autoptr(GString) cell = g_string_new(text);
	const bool needs_quotes = strpbrk(text, ",;|\t\"\r\n") || *text == ' ' || g_str_has_suffix(text, " ");
	g_string_replace(cell, "\"", "\"\"", 0);
	printf(needs_quotes ? "\"%s\"%c" : "%s%c", cell->str, end);
}

static void print_standing(const json_t *row, size_t key_count, bool as_json)
{
	const json_t *key = json_object_get(row, "key");
	if (as_json) {
		json_dumpf(row, stdout, JSON_COMPACT);
		putchar('\n');
		return;
	}
	for (size_t i = 0; i < (key ? json_array_size(key) : key_count); i++)
		print_cell(key ? json_array_get(key, i) : json_object_get(row, "mask"), ',');
	print_cell(json_object_get(row, "limit"), '\n');
}

int bulk_list(struct admin_client *client, const char *rule, bool as_json)
{
	g_autofree char *name = g_uri_escape_string(rule, NULL, false), *after = g_strdup("");
	for (bool is_first = true; after; is_first = false) {
		g_autofree char *path =
		        g_strdup_printf("standing-overrides/%s?count=%d&after=%s", name, STANDING_ROWS, after);
		json_t *page, *item;
		size_t index;
		const int status = admin_call(client, "GET", path, NULL, &page);
		if (status)
			return status;
		const json_t *key_names = json_object_get(page, "key");
		if (is_first && !as_json) {
			json_array_foreach (key_names, index, item)
				print_cell(item, ',');
			puts(json_array_size(key_names) ? "limit" : "key,limit");
		}
		json_array_foreach (json_object_get(page, "keys"), index, item)
			print_standing(item, MAX(json_array_size(key_names), 1), as_json);
		g_free(after);
		after = g_strdup(json_string_value(json_object_get(page, "next")));
		json_decref(page);
	}
	return EXIT_OK;
}
