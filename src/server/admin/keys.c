#include <errno.h>
#include <glib.h>

#include "node/overrides/key_mask.h"
#include "penstock/protection.h"
#include "penstock/room.h"
#include "rules/config/key_format.h"
#include "rules/config/override.h"
#include "rules/config/room.h"
#include "rules/decision/evaluation.h"
#include "rules/engine/internal.h"
#include "server/admin/admin_call.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/text.h"

#define HOT_KEYS_SHOWN 10

static json_t *list_hot_keys(struct penstock_engine *engine, const struct penstock_rule *rule,
                             enum penstock_ranking ranking)
{
	struct penstock_hot_key keys[HOT_KEYS_SHOWN];
	json_t *list = json_array();
	const size_t count = penstock_hot_keys(engine, rule, ranking, keys, HOT_KEYS_SHOWN);
	for (const struct penstock_hot_key *key = keys; key < keys + count; key++) {
		char shown[SHOWN_KEY_SIZE];
		const bool is_masked = show_key(engine, rule, (struct penstock_text){ key->text, key->length }, shown);
		json_array_append_new(list, json_pack("{s:s, s:b, s:I}", "key", shown, "masked", is_masked, "count",
		                                      (json_int_t)key->count));
	}
	return list;
}

void answer_hot_keys(struct admin_call *call)
{
	struct penstock_engine *engine = call->admin->reloader->engine;
	g_autofree char *name = g_uri_unescape_segment(call->rest.bytes, call->rest.bytes + call->rest.length, NULL);
	const struct penstock_rule *rule = admin_find_rule(call, name ? name : "");
	if (rule)
		admin_answer(call, json_pack("{s:o, s:o}", "busiest", list_hot_keys(engine, rule, PENSTOCK_BUSIEST),
		                             "most_refused", list_hot_keys(engine, rule, PENSTOCK_MOST_REFUSED)));
}

/* ---- Asking the rules ---- */

/* What a look does not show in its verdict. */
static const char *note_on(struct penstock_engine *engine, const struct penstock_outcome *outcome)
{
	const struct rule *rule = rule_of(outcome->rule);
	const struct penstock_rule_status status = penstock_rule_status(engine, outcome->rule);
	const struct penstock_decision *decision = &outcome->decision;
	if (decision->verdict == PENSTOCK_UNAVAILABLE && status.has_breaker && status.breaker.retry_after_ns)
		return "its breaker is open";
	if (decision->verdict == PENSTOCK_UNAVAILABLE)
		return engine->shared && rule->is_shared ? "Redis does not answer"
		                                         : "there is no room for the key in `memory`";
	if (decision->verdict == PENSTOCK_NEVER)
		return text_equal(outcome->key, KEY_MISSING) && rule->missing_key == MISSING_KEY_REFUSE
		               ? "the request lacks its key"
		               : "the cost is more than the limit ever allows";
	if (decision->verdict == PENSTOCK_DENY)
		return guard_locks_out(rule->guard) ? "the key has used up its limit, or is locked out for that"
		                                    : "the key has used up its limit";
	if (status.has_gate && !decision->remaining)
		return rule->guard->max_wait_ns ? "no permit is free, so it would queue for one"
		                                : "no permit is free, so it would be refused";
	if (rule->room && (rule->room->opens_ns > system_unix_ns() || penstock_room_waiting(engine, outcome->rule)))
		return "its waiting room may put the request in line";
	return NULL;
}

static json_t *describe_outcome(struct penstock_engine *engine, const struct penstock_answer *answer, size_t index)
{
	const struct penstock_outcome *outcome = &answer->outcomes[index];
	const struct penstock_rule *rule = outcome->rule;
	char text[SHOWN_KEY_SIZE], key[SHOWN_KEY_SIZE];
	show_key(engine, rule, (struct penstock_text){ text, penstock_outcome_key(answer, index, text, sizeof(text)) },
	         key);
	return json_pack("{s:s, s:s, s:o, s:b, s:s, s:o, s:o, s:o, s:o, s:o, s:s*}", "rule", rule->name, "key",
	                 rule->key_count ? key : "", "limit", describe_limit(rule, outcome->limit), "shadow",
	                 rule->shadow, "verdict", penstock_verdict_name(outcome->decision.verdict), "cost",
	                 describe_amount(rule, outcome->cost), "remaining",
	                 describe_amount(rule, outcome->decision.remaining), "wait",
	                 json_seconds(outcome->decision.wait_ns), "retry_after",
	                 json_seconds(outcome->decision.retry_after_ns), "refill", json_seconds(outcome->refill_ns),
	                 "note", note_on(engine, outcome));
}

static void on_asked(struct penstock_job *job)
{
	struct admin_call *call = job->context;
	const struct penstock_answer *answer = &job->answer;
	if (answer->status) {
		admin_fail(call, answer->status == -EINVAL ? 400 : 503, "%s", answer->problem);
		return;
	}
	json_t *outcomes = json_array();
	for (size_t i = 0; i < answer->outcome_count; i++)
		json_array_append_new(outcomes, describe_outcome(job->receipt->caller->engine, answer, i));
	const bool is_refused = answer->verdict != PENSTOCK_ALLOW;
	admin_answer(call, json_pack("{s:s, s:s*, s:o, s:o, s:o}", "verdict", penstock_verdict_name(answer->verdict),
	                             "rule", is_refused && answer->rule ? answer->rule->name : NULL, "wait",
	                             json_seconds(answer->wait_ns), "retry_after", json_seconds(answer->retry_after_ns),
	                             "rules", outcomes));
}

static void ask(struct admin_call *call, const struct penstock_request *request)
{
	struct penstock_job *job = &call->job;
	*job = (struct penstock_job){ .request = *request, .done = on_asked, .context = call };
	if (!penstock_submit(call->admin->reloader->generations.current->caller, &job, 1))
		on_asked(job);
}

void answer_explain(struct admin_call *call)
{
	json_t *given, *value;
	const char *name, *cost = "1";
	if (!admin_unpack(call, "{s:o, s?s}", "attributes", &given, "cost", &cost))
		return;
	g_autofree struct penstock_attribute *attributes = g_new(struct penstock_attribute, json_object_size(given));
	struct penstock_request request = { .attributes = attributes, .rehearse = true };
	json_object_foreach (given, name, value)
		if (json_is_string(value))
			attributes[request.attribute_count++] =
			        (struct penstock_attribute){ penstock_text(name),
				                             penstock_text(json_string_value(value)) };
	const char *problem = penstock_request_set_cost(&request, penstock_text(cost));
	if (!json_is_object(given) || request.attribute_count < json_object_size(given))
		admin_fail(call, 400, "`attributes` needs an object with a text for each name");
	else if (problem)
		admin_fail(call, 400, "the cost %s", problem);
	else
		ask(call, &request);
}

/* ---- One key ---- */

struct key_request {
	struct penstock_request request;
	struct penstock_attribute attributes[KEY_ATTRIBUTES_MAX + 1];
	json_t *key;
};

/* Returns: false once it has answered the inquiry. */
static bool read_key_request(struct admin_call *call, struct key_request *result)
{
	const char *name, *tier = NULL, *values[KEY_ATTRIBUTES_MAX];
	struct penstock_error error;
	result->key = NULL;
	if (!admin_unpack(call, "{s:s, s?o, s?s}", "rule", &name, "key", &result->key, "tier", &tier))
		return false;
	const struct penstock_rule *rule = admin_find_rule(call, name);
	if (!rule)
		return false;
	const struct limit_table *tiers = rule_of(rule)->tiers;
	if (tier && !tiers) {
		admin_fail(call, 400, "`%s` has no tiers", name);
		return false;
	}
	if (!key_values_read(rule, result->key, values, &error)) {
		admin_fail(call, 400, "%s", error.message);
		return false;
	}
	size_t count = 0;
	for (; count < rule->key_count; count++)
		result->attributes[count] =
		        (struct penstock_attribute){ penstock_text(rule->key[count]),
			                             ps_operator_value(rule->key[count], values[count]) };
	if (tier)
		result->attributes[count++] = (struct penstock_attribute){
			call->admin->reloader->engine->rules->matcher->attributes.names[tiers->attribute],
			penstock_text(tier)
		};
	result->request = (struct penstock_request){ result->attributes, count, .look_only = true, .only_rule = rule };
	return true;
}

void answer_key(struct admin_call *call)
{
	struct key_request asked;
	if (read_key_request(call, &asked))
		ask(call, &asked.request);
}

void answer_reset(struct admin_call *call)
{
	const struct reloader *reloader = call->admin->reloader;
	struct key_request asked;
	if (!read_key_request(call, &asked))
		return;
	const struct penstock_rule *rule = asked.request.only_rule;
	const int code = penstock_forget(reloader->generations.current->caller, &asked.request, NULL);
	char key[SHOWN_KEY_SIZE];
	show_key_values(reloader->engine, rule->name, rule->key_count ? asked.key : NULL, key);
	if (code) {
		admin_fail(call, 503, "cannot reset the key: %s", strerror(-code));
		return;
	}
	LOG_EVENT("key_reset", rule->name, "the key%s%s was reset from %s", *key ? " " : "", key,
	          call->exchange.client.text);
	admin_answer(call, json_pack("{s:s, s:s}", "rule", rule->name, "key", key));
}
