#include "cli/replay/decision_log.h"

#include <inttypes.h>

#include "cli/common/errors.h"
#include "node/overrides/key_mask.h"
#include "rules/config/statuses.h"
#include "rules/decision/receipt.h"
#include "rules/engine.h"
#include "util/json_reader.h"

#define SWEEP_LEAST 1024

/* A record holds these after the traffic's own fields. Only a line that settles a request has more than the first. */
enum logged_field {
	LOGGED_ID,
	LOGGED_RULE,
	LOGGED_STATUS,
	LOGGED_TRUE_COST,
	LOGGED_FIELDS
};

static const char *const LOGGED_NAMES[LOGGED_FIELDS] = { "id", "rule", "status", "true_cost" };

/* ---- Reading ---- */

bool decision_log_recognise(struct penstock_text line)
{
	static const char member[] = "\"decision_log\"";
	return memmem(line.bytes, line.length, member, strlen(member));
}

struct logged_line {
	const struct traffic_fields *fields;
	struct traffic_record *record;
	struct decision_log_gaps *gaps;
	struct penstock_text event, logged[LOGGED_FIELDS];
};

static void read_member(void *context, struct penstock_text name, struct penstock_text value)
{
	struct logged_line *line = context;
	const struct traffic_fields *fields = line->fields;
	if (!value.bytes)
		return;
	if (text_starts_any_case(name, TEXT("request."))) {
		const size_t field = fields_find(fields, text_from(name, strlen("request.")));
		if (field >= fields->attribute_count || field == fields->time || field == fields->cost)
			return;
		record_add(line->record, field, value);
		if (memmem(value.bytes, value.length, KEY_MASK, strlen(KEY_MASK)))
			line->gaps->masked = fields->names[field].bytes;
	} else if (text_is_one_of(name, NAMES("time", "cost"))) {
		record_add(line->record, fields_find(fields, name), value);
	} else if (text_is(name, "event")) {
		line->event = value;
	}
	for (size_t i = 0; i < LOGGED_FIELDS; i++)
		if (text_is(name, LOGGED_NAMES[i]))
			line->logged[i] = value;
}

const char *decision_log_parse(char *line, size_t length, const struct traffic_fields *fields,
                               struct traffic_record *record, struct decision_log_gaps *gaps)
{
	static const char request_member[] = "\"request\":";
	const bool is_request = memmem(line, length, request_member, strlen(request_member));
	struct logged_line read = { fields, record, gaps, .event = TEXT("") };
	size_t offset;
	const char *problem = ps_json_flatten(line, length, read_member, &read, &offset);
	if (problem)
		return problem;
	const bool settles = read.logged[LOGGED_TRUE_COST].length || read.logged[LOGGED_STATUS].length;
	for (size_t i = 0; i < (settles ? LOGGED_FIELDS : 1); i++)
		if (read.logged[i].length)
			record_add(record, fields->count + i, read.logged[i]);
	if (!is_request && !settles)
		record->count = 0;
	if (text_is(read.event, "lost"))
		gaps->losses++;
	else if (!read.logged[LOGGED_ID].length)
		gaps->actions++;
	return NULL;
}

void decision_log_report(const struct decision_log_gaps *gaps, const char *file_name)
{
	if (gaps->losses)
		print_error("%s: note: the log says that it has lost lines, so it is not the whole traffic", file_name);
	if (gaps->actions)
		print_error("%s: note: lines that belong to no request, such as operators' actions, were not replayed: "
		            "%" PRIu64,
		            file_name, gaps->actions);
	if (gaps->masked)
		print_error(
		        "%s: note: `%s` is masked in the log. A mask serves as a key, but matches no pattern, tier or "
		        "override; `admin.show_keys` lifts it",
		        file_name, gaps->masked);
}

/* ---- Settling ---- */

static struct penstock_text logged(const struct traffic_fields *fields, const struct packed_request *packed,
                                   enum logged_field field)
{
	return payload_find(packed, fields->count + field);
}

struct logged_receipt {
	int64_t expires_ns;
	GSList *settled; /* the names of the attributes whose true values it has been given */
	size_t length;
	char bytes[];
};

static void free_receipt(void *receipt)
{
	g_slist_free(((struct logged_receipt *)receipt)->settled);
	g_free(receipt);
}

static gboolean has_expired(__attribute__((unused)) void *id, void *receipt, void *now_ns)
{
	return ((const struct logged_receipt *)receipt)->expires_ns < *(const int64_t *)now_ns;
}

void logged_receipts_keep(struct logged_receipts *receipts, const struct traffic_fields *fields,
                          const struct packed_request *packed, struct penstock_job *job)
{
	const struct penstock_text id = logged(fields, packed, LOGGED_ID);
	if (job->answer.status || job->answer.verdict != PENSTOCK_ALLOW || !id.length)
		return;
	int64_t now_ns = packed->time_ns;
	if (!receipts->by_id)
		receipts->by_id = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_receipt);
	if (g_hash_table_size(receipts->by_id) > 2 * receipts->live_count) {
		g_hash_table_foreach_remove(receipts->by_id, has_expired, &now_ns);
		receipts->live_count = greatest(g_hash_table_size(receipts->by_id), SWEEP_LEAST);
	}
	struct buffer bytes = { 0 };
	ps_job_write_receipt(job, &bytes);
	struct logged_receipt *receipt = g_malloc(sizeof(*receipt) + bytes.length);
	*receipt = (struct logged_receipt){ now_ns + earlier(ps_job_receipt_lasts_ns(job), INT64_MAX - now_ns), NULL,
		                            bytes.length };
	put_text(receipt->bytes, buffer_text(&bytes));
	g_hash_table_insert(receipts->by_id, g_strndup(id.bytes, id.length), receipt);
	ps_buffer_free(&bytes);
	ps_job_keep_permits_only(job);
}

/* A settlement has a line for each hard cap. A reported status is reported again, so that the rules of the replay
 * decide what it refunds. Returns: false if the line gave only one attribute's true value, so that others may follow.
 */
static bool settle(struct penstock_caller *caller, struct logged_receipt *receipt, const struct traffic_fields *fields,
                   const struct packed_request *packed)
{
	struct penstock_report report = { .has_time = true, .unix_ns = packed->time_ns };
	struct penstock_request truth = { .has_time = true, .unix_ns = packed->time_ns };
	struct penstock_attribute amount = { .value = logged(fields, packed, LOGGED_TRUE_COST) };
	const bool is_reported = ps_parse_status(logged(fields, packed, LOGGED_STATUS), &report.status);
	if (!is_reported && !penstock_request_set_cost(&truth, amount.value) && !truth.look_only) {
		const struct penstock_text name = logged(fields, packed, LOGGED_RULE);
		g_autofree char *rule_name = g_strndup(name.bytes, name.length);
		const struct penstock_rule *rule = ps_rules_find(ps_engine_rules(ps_caller_engine(caller)), rule_name);
		if (!rule ||
		    (rule->cost && g_slist_find_custom(receipt->settled, rule->cost, (GCompareFunc)strcasecmp)))
			return false;
		if (rule->cost) {
			receipt->settled = g_slist_prepend(receipt->settled, (void *)rule->cost);
			amount.name = penstock_text(rule->cost);
			truth = (struct penstock_request){ &amount, 1, .has_time = true, .unix_ns = packed->time_ns };
		}
	}
	bool refunds;
	ps_receipt_settle(caller, (struct penstock_text){ receipt->bytes, receipt->length }, RECEIPT_LOCAL,
	                  is_reported ? &report : NULL, &truth, &refunds);
	return !truth.attribute_count;
}

bool logged_receipts_settle(struct logged_receipts *receipts, const struct traffic_fields *fields,
                            const struct packed_request *packed, struct penstock_caller *caller)
{
	if (!logged(fields, packed, LOGGED_RULE).length)
		return false;
	const struct penstock_text id = logged(fields, packed, LOGGED_ID);
	g_autofree char *key = g_strndup(id.bytes, id.length);
	struct logged_receipt *receipt = receipts->by_id ? g_hash_table_lookup(receipts->by_id, key) : NULL;
	if (receipt && settle(caller, receipt, fields, packed))
		g_hash_table_remove(receipts->by_id, key);
	return true;
}

void logged_receipts_free(struct logged_receipts *receipts)
{
	g_clear_pointer(&receipts->by_id, g_hash_table_unref);
}
