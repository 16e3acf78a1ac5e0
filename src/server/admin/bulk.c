/* The admin calls that take one key or many: standing overrides, restocking, top-ups and loading past use. */
#include <errno.h>
#include <inttypes.h>

#include "server/admin/admin_call.h"
#include "util/error.h"

#define STANDING_ROWS_MAX 10000
#define PAGE_DEFAULT 1000
#define PAGE_MAX 10000

/* ---- Reading the rows ---- */

/* A body has the fields of one key itself, or a list of such objects under `keys`. */
struct bulk_body {
	struct key_rows rows;
	bool is_list;
	const char *idempotency_key;
	json_t *one; /* without a list: the fields that are about the key */
};

static void fail_at_row(struct admin_call *call, const struct bulk_body *body, unsigned status, const char *problem)
{
	const bool names_row = body->is_list && body->rows.bad_index < body->rows.count;
	char detail[sizeof(struct penstock_error) + 32];
	snprintf(detail, sizeof(detail), "keys[%zu]: %s", body->rows.bad_index, problem);
	struct json_writer *json = admin_begin_problem(call, status, names_row ? detail : problem);
	if (names_row)
		json_write_unsigned(json, "index", body->rows.bad_index);
	admin_end_problem(call, status);
}

/* Returns: where the row keeps that field, or NULL if it has no such field. */
static const char **place_of(struct key_row *row, const char *name, bool is_standing)
{
	if (!strcmp(name, is_standing ? "limit" : "amount"))
		return &row->value;
	if (is_standing)
		return NULL;
	return !strcmp(name, "at")             ? &row->at
	       : !strcmp(name, "tier")         ? &row->details[DETAIL_TIER]
	       : !strcmp(name, "limit")        ? &row->details[DETAIL_LIMIT]
	       : !strcmp(name, "billing_date") ? &row->details[DETAIL_BILLING_DATE]
	                                       : NULL;
}

/* A whole number is turned into text, which lasts as long as the body. One with decimals may not be exact. */
static bool read_row(json_t *fields, bool is_standing, struct key_row *row, struct penstock_error *error)
{
	const char *name = is_standing ? "limit" : "amount";
	json_t *value;
	if (!json_object_get(fields, name))
		return fails(error, "`%s` is missing", name);
	row->key = admin_read_key(json_object_get(fields, "key"));
	json_object_foreach (fields, name, value) {
		const char **place = place_of(row, name, is_standing);
		if (!strcmp(name, "key") || (is_standing && place && json_is_null(value)))
			continue;
		if (!place)
			return fails(error, "there is no field named `%.80s`", name);
		if (json_is_integer(value))
			json_object_set_new(fields, name,
			                    json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value)));
		if (!(*place = json_string_value(json_object_get(fields, name))))
			return fails(error, "`%s` must be a text in quotes, or a whole number", name);
	}
	return true;
}

/* Free it either way. Returns: false once it has answered the call. */
static bool read_body(struct admin_call *call, bool is_standing, struct bulk_body *body)
{
	struct key_rows *rows = &body->rows;
	const char *name;
	int is_dry_run = false;
	json_t *list = NULL;
	body->is_list = json_object_get(call->fields, "keys");
	if (!admin_unpack(call, body->is_list ? "{s:s, s?b, s?s, s:o}" : "{s:s, s?b, s?s *}", "rule", &name, "dry_run",
	                  &is_dry_run, "idempotency_key", &body->idempotency_key, "keys", &list) ||
	    !(rows->rule = admin_find_rule(call, name)))
		return false;
	const size_t most = is_standing ? STANDING_ROWS_MAX : ADJUSTMENT_ROWS_MAX;
	rows->is_dry_run = is_dry_run;
	rows->count = list ? json_array_size(list) : 1;
	if (!rows->count || rows->count > most) {
		admin_fail(call, 400, "`keys` must be a list of 1 to %zu objects", most);
		return false;
	}
	if (!(body->one = json_copy(call->fields)) || !(rows->rows = calloc(rows->count, sizeof(*rows->rows)))) {
		admin_fail(call, 503, "memory ran out");
		return false;
	}
	for (const char *const *common = NAMES("rule", "dry_run", "idempotency_key"); *common; common++)
		json_object_del(body->one, *common);
	struct penstock_error error;
	for (rows->bad_index = 0; rows->bad_index < rows->count; rows->bad_index++) {
		if (read_row(list ? json_array_get(list, rows->bad_index) : body->one, is_standing,
		             &rows->rows[rows->bad_index], &error))
			continue;
		fail_at_row(call, body, 400, error.message);
		return false;
	}
	return true;
}

static void free_body(struct bulk_body *body)
{
	free(body->rows.rows);
	json_decref(body->one);
}

/* Returns: whether the call is answered, because the action failed or was a dry run. */
static bool answer_early(struct admin_call *call, const struct bulk_body *body, int code,
                         const struct penstock_error *error)
{
	if (code) {
		fail_at_row(call, body, code == -EINVAL || code == -ENOSPC ? 400 : 503, error->message);
	} else if (body->rows.is_dry_run) {
		json_write_unsigned(admin_begin_json(call), "checked", body->rows.count);
		admin_end_json(call);
	}
	return code || body->rows.is_dry_run;
}

/* ---- Standing overrides ---- */

static void confirm_standing(struct admin_call *call, const char *rule, struct standing_changes changes)
{
	struct json_writer *json = admin_begin_json(call);
	json_write_string(json, "rule", rule);
	json_write_unsigned(json, "set", changes.set);
	json_write_unsigned(json, "ended", changes.ended);
	admin_end_change(call, rule, true);
}

void answer_standing_change(struct admin_call *call)
{
	struct bulk_body body = { 0 };
	if (read_body(call, true, &body)) {
		struct standing_changes changes;
		struct penstock_error error;
		const int code =
		        ps_node_change_standing(call->node, call->exchange.client.text, &body.rows, &changes, &error);
		if (!answer_early(call, &body, code, &error))
			confirm_standing(call, body.rows.rule->name, changes);
	}
	free_body(&body);
}

/* Standing overrides outlast their rule. Returns: false once it has answered the call. */
static bool find_standing_rule(struct admin_call *call, char name[PATH_NAME_SIZE])
{
	admin_name_in_path(call, name);
	for (const struct standing_table *table = call->node->standing.set.tables; table; table = table->next)
		if (!strcmp(table->rule, name))
			return true;
	return admin_find_rule(call, name);
}

void answer_end_of_stale_standing(struct admin_call *call)
{
	char name[PATH_NAME_SIZE];
	struct standing_changes changes = { 0 };
	if (!find_standing_rule(call, name))
		return;
	const int code = ps_node_end_stale_standing(call->node, call->exchange.client.text, name, &changes.ended);
	if (code)
		admin_fail(call, 503, "cannot end them all: %s", strerror(-code));
	else
		confirm_standing(call, name, changes);
}

static void write_standing(void *context, const struct listed_standing *listed)
{
	struct json_writer *json = context;
	json_write_open(json, NULL, '{');
	if (listed->key.is_given)
		write_key_values(json, "key", &listed->key);
	else
		json_write_string(json, "mask", listed->shown);
	write_rate(json, listed->value.count,
	           listed->value.period_ns < PENSTOCK_PERIOD_MAX ? listed->value.period_ns : 0);
	json_write_optional(json, "problem", listed->problem);
	json_write_close(json, '}');
}

void answer_standing_list(struct admin_call *call)
{
	char name[PATH_NAME_SIZE], next[DECIMAL_BYTES_MAX + 1];
	int64_t after = 0, count = PAGE_DEFAULT;
	for (struct penstock_text rest = call->query; rest.length && after >= 0 && count > 0;) {
		struct penstock_text value = text_cut(&rest, '&');
		const struct penstock_text field = text_cut(&value, '=');
		if (text_is(field, "after"))
			after = value.length ? text_number(value, INT64_MAX / 16) : 0;
		else
			count = text_is(field, "count") ? text_number(value, PAGE_MAX) : -1;
	}
	if (after < 0 || count <= 0) {
		admin_fail(call, 400,
		           "the query takes `count`, from 1 to %d, and `after`, the `next` of the page before",
		           PAGE_MAX);
		return;
	}
	if (!find_standing_rule(call, name))
		return;
	uint64_t cursor = (uint64_t)after;
	struct json_writer *json = admin_begin_json(call);
	write_key_names(json, ps_rules_find(node_rules(call->node), name));
	json_write_open(json, "keys", '[');
	ps_node_list_standing(call->node, name, &cursor, (size_t)count, write_standing, json);
	json_write_close(json, ']');
	snprintf(next, sizeof(next), "%" PRIu64, cursor);
	json_write_string(json, "next", cursor ? next : NULL);
	admin_end_json(call);
}

/* ---- Restocking, top-ups and past use ---- */

static void write_adjusted(struct json_writer *json, const struct adjustment_result *result)
{
	json_write_string(json, "rule", result->rule);
	json_write_bool(json, "done", result->outcome == ADJUSTMENT_DONE);
	json_write_bool(json, "shared", result->is_shared);
	json_write_bool(json, "repeated", result->is_repeat);
	json_write_open(json, "keys", '[');
	for (const struct adjusted_row *row = result->rows; row < result->rows + result->count; row++) {
		char amount[PENSTOCK_AMOUNT_SIZE];
		json_write_open(json, NULL, '{');
		json_write_string(json, "key", row->key);
		json_write_bool(json, "done", row->is_done);
		json_write_optional(json, "remaining",
		                    row->has_remaining ? penstock_amount_format(row->remaining, amount) : NULL);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void on_adjusted(void *context, const struct adjustment_result *result)
{
	struct admin_call *call = context;
	const char *problem = result->problem ? result->problem : "memory ran out";
	char detail[sizeof(struct penstock_error)];
	switch (result->outcome) {
	case ADJUSTMENT_DONE:
		write_adjusted(admin_begin_json(call), result);
		admin_end_json(call);
		break;
	case ADJUSTMENT_PARTIAL:
		snprintf(detail, sizeof(detail), "%s is not confirmed, since %s: look %s up before you try again",
		         result->count == 1 ? "it" : "the change of some keys", problem,
		         result->count == 1 ? "the key" : "those");
		write_adjusted(admin_begin_problem(call, 503, detail), result);
		admin_end_problem(call, 503);
		break;
	case ADJUSTMENT_NOT_DONE:
		admin_fail(call, 503, "nothing was changed: %s", problem);
		break;
	case ADJUSTMENT_KEY_REUSED:
	case ADJUSTMENT_BUSY:
		admin_fail(call, result->outcome == ADJUSTMENT_BUSY ? 409 : 422, "%s", problem);
		break;
	}
}

static void adjust(struct admin_call *call, enum adjustment_kind kind)
{
	struct bulk_body body = { 0 };
	if (read_body(call, false, &body)) {
		const struct adjustment_request request = {
			kind, call->exchange.client.text, body.idempotency_key, &call->admin->calls, on_adjusted, call
		};
		struct penstock_error error;
		const int code = ps_adjustment_start(call->node, &request, &body.rows, &call->adjustment, &error);
		answer_early(call, &body, code, &error);
	}
	free_body(&body);
}

void answer_restock(struct admin_call *call)
{
	adjust(call, ADJUST_RESTOCK);
}

void answer_top_up(struct admin_call *call)
{
	adjust(call, ADJUST_TOP_UP);
}

void answer_load(struct admin_call *call)
{
	adjust(call, ADJUST_LOAD);
}
