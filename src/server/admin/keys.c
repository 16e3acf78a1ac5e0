/* The admin calls about keys: a rule's hot keys, what a request would be told and why, and resetting a key. */
#include <errno.h>

#include "server/admin/admin_call.h"

#define HOT_KEYS_SHOWN 10

static void write_hot_keys(struct admin_call *call, const char *name, const struct penstock_rule *rule,
                           enum penstock_ranking ranking)
{
	struct json_writer *json = &call->json;
	struct penstock_hot_key keys[HOT_KEYS_SHOWN];
	const size_t count = penstock_hot_keys(call->node->engine, rule, ranking, keys, HOT_KEYS_SHOWN);
	json_write_open(json, name, '[');
	for (const struct penstock_hot_key *key = keys; key < keys + count; key++) {
		char shown[SHOWN_KEY_SIZE];
		const bool is_masked = ps_key_show(&call->node->config->keys, call->node->engine, rule,
		                                   (struct penstock_text){ key->text, key->length }, shown);
		json_write_open(json, NULL, '{');
		json_write_string(json, "key", shown);
		json_write_bool(json, "masked", is_masked);
		json_write_unsigned(json, "count", key->count);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

void answer_hot_keys(struct admin_call *call)
{
	char name[PATH_NAME_SIZE];
	admin_name_in_path(call, name);
	const struct penstock_rule *rule = admin_find_rule(call, name);
	if (!rule)
		return;
	admin_begin_json(call);
	write_hot_keys(call, "busiest", rule, PENSTOCK_BUSIEST);
	write_hot_keys(call, "most_refused", rule, PENSTOCK_MOST_REFUSED);
	admin_end_json(call);
}

/* ---- Asking the rules ---- */

static void write_outcome(struct admin_call *call, size_t index)
{
	struct json_writer *json = &call->json;
	const struct penstock_answer *answer = &call->job.answer;
	const struct penstock_outcome *outcome = &answer->outcomes[index];
	const struct penstock_rule *rule = outcome->rule;
	char text[SHOWN_KEY_SIZE], key[SHOWN_KEY_SIZE];
	ps_key_show(&call->node->config->keys, call->node->engine, rule,
	            (struct penstock_text){ text, penstock_outcome_key(answer, index, text, sizeof(text)) }, key);
	json_write_open(json, NULL, '{');
	json_write_string(json, "rule", rule->name);
	json_write_string(json, "key", rule->key_count ? key : "");
	write_limit(json, rule, outcome->limit);
	json_write_bool(json, "shadow", rule->shadow);
	json_write_string(json, "verdict", penstock_verdict_name(outcome->decision.verdict));
	write_amount(json, "cost", rule, outcome->cost);
	write_amount(json, "remaining", rule, outcome->decision.remaining);
	write_seconds(json, "wait", outcome->decision.wait_ns);
	write_seconds(json, "retry_after", outcome->decision.retry_after_ns);
	write_seconds(json, "refill", outcome->refill_ns);
	json_write_optional(json, "note", ps_explain_outcome(&call->job, outcome));
	json_write_close(json, '}');
}

static void on_decided(struct penstock_job *job)
{
	struct admin_call *call = job->context;
	const struct penstock_answer *answer = &job->answer;
	if (answer->status) {
		admin_fail(call, answer->status == -EINVAL ? 400 : 503, "%s", answer->problem);
		return;
	}
	struct json_writer *json = admin_begin_json(call);
	json_write_string(json, "verdict", penstock_verdict_name(answer->verdict));
	if (answer->verdict != PENSTOCK_ALLOW && answer->rule)
		json_write_string(json, "rule", answer->rule->name);
	write_seconds(json, "wait", answer->wait_ns);
	write_seconds(json, "retry_after", answer->retry_after_ns);
	json_write_open(json, "rules", '[');
	for (size_t i = 0; i < answer->outcome_count; i++)
		write_outcome(call, i);
	json_write_close(json, ']');
	admin_end_json(call);
}

static void decide(struct admin_call *call, const struct penstock_request *request)
{
	struct penstock_job *job = &call->job;
	*job = (struct penstock_job){ .request = *request, .done = on_decided, .context = call };
	if (!penstock_submit(node_caller(call->node), &job, 1))
		on_decided(job);
}

void answer_explain(struct admin_call *call)
{
	json_t *given, *value;
	const char *name, *cost = "1";
	if (!admin_unpack(call, "{s:o, s?s}", "attributes", &given, "cost", &cost))
		return;
	struct penstock_attribute *attributes = calloc(json_object_size(given) + 1, sizeof(*attributes));
	struct penstock_request request = { .attributes = attributes, .rehearse = true, .details = true };
	json_object_foreach (given, name, value)
		if (attributes && json_is_string(value))
			attributes[request.attribute_count++] =
			        (struct penstock_attribute){ penstock_text(name),
				                             penstock_text(json_string_value(value)) };
	const char *problem = penstock_request_set_cost(&request, penstock_text(cost));
	if (!attributes)
		admin_fail(call, 503, "memory ran out");
	else if (!json_is_object(given) || request.attribute_count < json_object_size(given))
		admin_fail(call, 400, "`attributes` needs an object with a text for each name");
	else if (problem)
		admin_fail(call, 400, "the cost %s", problem);
	else
		decide(call, &request);
	free(attributes);
}

/* ---- One key ---- */

/* Returns: false once it has answered the call. */
static bool read_key_request(struct admin_call *call, struct key_request *request)
{
	const char *name, **details = request->details;
	json_t *key = NULL;
	if (!admin_unpack(call, "{s:s, s?o, s?s, s?s, s?s}", "rule", &name, "key", &key, "tier", &details[DETAIL_TIER],
	                  "limit", &details[DETAIL_LIMIT], "billing_date", &details[DETAIL_BILLING_DATE]))
		return false;
	const struct penstock_rule *rule = admin_find_rule(call, name);
	if (!rule)
		return false;
	struct penstock_error error;
	request->key = admin_read_key(key);
	const bool is_valid = ps_node_build_key_request(call->node, rule, request, &error);
	if (!is_valid)
		admin_fail(call, 400, "%s", error.message);
	return is_valid;
}

void answer_key(struct admin_call *call)
{
	struct key_request asked = { 0 };
	struct penstock_error error;
	if (!read_key_request(call, &asked))
		return;
	if (!ps_node_check_key_details(call->node, &asked, &error)) {
		admin_fail(call, 400, "%s", error.message);
		return;
	}
	asked.request.details = true; /* so that Redis is asked, also about a key that was just seen to be used up */
	decide(call, &asked.request);
}

void answer_reset(struct admin_call *call)
{
	struct key_request asked = { 0 };
	char key[SHOWN_KEY_SIZE];
	if (!read_key_request(call, &asked))
		return;
	const int code = ps_node_reset_key(call->node, call->exchange.client.text, &asked, key);
	if (code) {
		admin_fail(call, 503, "cannot reset the key: %s", strerror(-code));
		return;
	}
	struct json_writer *json = admin_begin_json(call);
	json_write_string(json, "rule", asked.request.only_rule->name);
	json_write_string(json, "key", key);
	if (call->node->redis && rule_of(asked.request.only_rule)->is_shared &&
	    !ps_fleet_reaches_all(call->node->generations.store))
		json_write_string(json, "warning",
		                  "Redis is down, so the key is not reset for the fleet until it is back");
	admin_end_json(call);
}
