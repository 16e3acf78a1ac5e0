#include "rules/decision/trace.h"

#include <sodium.h>
#include <stdlib.h>

#include "penstock/room.h"
#include "rules/config/key_format.h"
#include "rules/decision/follow_up.h"
#include "rules/decision/inline_request.h"
#include "rules/decision/stages.h"
#include "rules/value/uri.h"
#include "util/buffer.h"

#define VALUES_MAX 64

/* The ids of a fleet must differ, so they start at a number that is not derived from anything that a node restores. */
void ps_caller_set_observer(struct penstock_caller *caller, struct decision_observer *observer)
{
	caller->observer = observer;
	randombytes_buf(&caller->next_trace_id, sizeof(caller->next_trace_id));
}

/* ---- The request ---- */

static struct penstock_text kept(struct evaluation *eval, struct penstock_text text)
{
	const char *bytes = ps_arena_copy(&eval->arena, text);
	return bytes ? (struct penstock_text){ bytes, text.length } : TEXT("");
}

static struct observed_attribute observe_value(struct evaluation *eval, uint32_t attribute,
                                               const struct attribute_value *value)
{
	const struct attribute_table *table = &eval->caller->match->matcher->attributes;
	const struct penstock_text *target =
	        table->kinds[attribute] == ATTRIBUTE_PATH ? ps_find_attribute(&eval->job->request, "path") : NULL;
	struct penstock_text text = value->exact, query;
	if (target) /* as it was sent, since a path that is decoded twice can become another */
		ps_split_target(*target, &text, &query);
	struct observed_attribute observed = { table->names[attribute], kept(eval, text), .is_amount = false };
	observed.key_form = observed.value;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		struct ip block;
		observed.is_amount |= part->rule->cost_attribute == attribute;
		for (size_t i = 0; i < part->rule->public.key_count; i++)
			if (part->rule->key[i] == attribute && !value->is_ip)
				observed.key_form = kept(eval, key_part(part->rule, value, &block));
	}
	return observed;
}

static struct trace *new_trace(struct evaluation *eval, uint64_t id)
{
	eval->trace = ps_arena_take(&eval->arena, sizeof(*eval->trace));
	if (eval->trace)
		*eval->trace = (struct trace){ .request = { .id = id, .cost = eval->job->request.cost } };
	return eval->trace;
}

/* Returns: how many values there are. With `out`, it also copies them. */
static size_t gather_values(struct evaluation *eval, struct observed_attribute *out)
{
	const struct match_state *match = eval->caller->match;
	const struct attribute_table *table = &match->matcher->attributes;
	size_t count = 0;
	for (uint32_t attribute = 0; attribute < table->count; attribute++)
		for (const struct attribute_value *value = sent_values(match, attribute); value && count < VALUES_MAX;
		     value = value->next) {
			if (value->is_second_reading || table->kinds[attribute] == ATTRIBUTE_COOKIE_HEADER)
				continue;
			if (out)
				out[count] = observe_value(eval, attribute, value);
			count++;
		}
	return count;
}

/* Returns: how many of the rules' key attributes come from the path. With `out`, it also copies them. */
static size_t gather_params(struct evaluation *eval, struct observed_attribute *out)
{
	struct match_state *match = eval->caller->match;
	size_t count = 0;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		for (size_t i = 0; i < part->rule->public.key_count; i++) {
			const uint32_t attribute = part->rule->key[i];
			const struct attribute_value *value =
			        match->views[attribute].kind == ATTRIBUTE_PARAM
			                ? ps_match_param(match, part->rule->selector, attribute)
			                : NULL;
			if (value && out)
				out[count] = observe_value(eval, attribute, value);
			count += value != NULL;
		}
	return count;
}

static struct trace *new_request_trace(struct evaluation *eval)
{
	eval->caller->next_trace_id += 2;
	return new_trace(eval, eval->caller->next_trace_id | 1);
}

void ps_trace_begin(struct evaluation *eval)
{
	struct trace *trace = new_request_trace(eval);
	const size_t count = trace ? gather_values(eval, NULL) + gather_params(eval, NULL) : 0;
	struct observed_attribute *attributes = count ? ps_arena_take(&eval->arena, count * sizeof(*attributes)) : NULL;
	if (!attributes)
		return;
	trace->request.attributes = attributes;
	trace->request.attribute_count = gather_values(eval, attributes);
	trace->request.params = attributes + trace->request.attribute_count;
	trace->request.param_count = gather_params(eval, attributes + trace->request.attribute_count);
}

void ps_trace_begin_inline(struct evaluation *eval, struct penstock_text key)
{
	struct trace *trace = new_request_trace(eval);
	char *bytes = trace ? ps_arena_take(&eval->arena, VARINT_BYTES_MAX + key.length) : NULL;
	if (bytes)
		trace->inline_key = text_between(bytes, ps_key_append_long(bytes, key, false));
}

void ps_trace_resume(struct evaluation *eval, uint64_t id)
{
	if (eval->caller->observer && new_trace(eval, id))
		eval->trace->is_charged = true;
}

/* ---- Observations ---- */

static void observe(const struct penstock_caller *caller, const struct observation *observation)
{
	caller->observer->observe(caller->observer, observation);
}

static struct observation observation_of(const struct evaluation *eval, enum observed_kind kind)
{
	return (struct observation){ .kind = kind,
		                     .unix_ns = eval->now.unix_ns,
		                     .id = eval->trace->request.id,
		                     .request = &eval->trace->request,
		                     .verdict = eval->job->answer.verdict };
}

static bool is_audited(const struct rule *rule)
{
	return rule->is_hard_cap && !rule->public.shadow;
}

/* A charge that was admitted while the store was away counts too, though what it leaves is not known. */
static void observe_charges(const struct evaluation *eval)
{
	struct observation observation = observation_of(eval, OBSERVED_CHARGE);
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		if (!is_audited(part->rule) || part->is_hidden || !part->cost)
			continue;
		observation.rule = &part->rule->public;
		observation.key = part->key;
		observation.amount = part->cost;
		observation.knows_remaining = !part->shared || !(part->shared->unasked || part->shared->is_estimate);
		observation.remaining = part->decision->remaining;
		observe(eval->caller, &observation);
		observation.request = NULL;
	}
}

static void observe_refusal(const struct evaluation *eval)
{
	static const char *const key_names[] = { "key" };
	static const struct rule inline_rule = { .public = { INLINE_RULE_NAME, .key = key_names, .key_count = 1 } };
	const struct penstock_answer *answer = &eval->job->answer;
	struct observation observation = observation_of(eval, OBSERVED_REFUSAL);
	for (size_t i = 0; i < answer->outcome_count; i++) {
		const struct penstock_outcome *outcome = &answer->outcomes[i];
		if (outcome->rule != answer->rule)
			continue;
		observation.rule = outcome->rule;
		observation.key = outcome->key;
		observation.amount = outcome->cost;
		observation.knows_remaining = !answer->is_unchecked;
		observation.remaining = outcome->decision.remaining;
	}
	if (eval->inline_rule) {
		observation.rule = &inline_rule.public;
		observation.key = eval->trace->inline_key;
		observation.request = NULL;
	}
	observe(eval->caller, &observation);
}

/* A visitor who is kept in line has not been refused, and asks again every few seconds. */
static bool is_kept_in_line(const struct penstock_answer *answer)
{
	return answer->place && answer->verdict != PENSTOCK_NEVER && answer->place->state != PENSTOCK_PLACE_FULL &&
	       answer->place->state != PENSTOCK_PLACE_OTHER_RULE;
}

void ps_trace_answer(struct evaluation *eval)
{
	const struct penstock_answer *answer = &eval->job->answer;
	if (answer->status || eval->is_read_only)
		return;
	eval->trace->is_charged = answer->verdict == PENSTOCK_ALLOW;
	if (eval->trace->is_charged)
		observe_charges(eval);
	else if (!is_kept_in_line(answer))
		observe_refusal(eval);
}

/* ---- Changes ---- */

/* A store does not say what a change leaves, so the observation waits here while the store looks the key up. */
struct lookup {
	struct follow_up follow_up;
	struct penstock_store_charge charge;
	struct observation observation;
	char keys[]; /* the observation's, and then the charge's */
};

static void end_lookup(struct follow_up *follow_up, bool is_answered)
{
	struct lookup *lookup = CONTAINER_OF(follow_up, struct lookup, follow_up);
	const struct penstock_store_charge *charge = &lookup->charge;
	lookup->observation.knows_remaining = is_answered && !charge->unasked && !charge->is_estimate &&
	                                      charge->decision.verdict != PENSTOCK_UNAVAILABLE;
	lookup->observation.remaining = charge->decision.remaining;
	observe(follow_up->caller, &lookup->observation);
	free(lookup);
}

static void observe_after_lookup(const struct evaluation *eval, const struct penstock_store_charge *changed,
                                 const struct observation *observation)
{
	struct lookup *lookup = malloc(sizeof(*lookup) + observation->key.length + changed->key.length);
	if (!lookup) {
		observe(eval->caller, observation);
		return;
	}
	*lookup = (struct lookup){ .follow_up.end = end_lookup, .charge = *changed, .observation = *observation };
	lookup->observation.key.bytes = lookup->keys;
	char *store_key = put_text(lookup->keys, observation->key);
	put_text(store_key, changed->key);
	struct penstock_store_charge *charge = &lookup->charge;
	charge->key.bytes = store_key;
	charge->cost = charge->headroom = 0;
	ps_follow_up_submit(eval, &lookup->follow_up, charge, 1);
}

void ps_trace_change(const struct evaluation *eval, const struct rule_part *part, enum observed_kind kind,
                     uint64_t amount)
{
	const struct trace *trace = eval->trace;
	if (!is_audited(part->rule) || part->is_hidden || (kind != OBSERVED_REFUND && !trace->is_charged))
		return;
	const struct moment now = eval_now(eval);
	struct observation observation = {
		.kind = kind,
		.unix_ns = now.unix_ns,
		.id = trace->is_charged ? trace->request.id : 0,
		.rule = &part->rule->public,
		.key = part->key,
		.amount = kind == OBSERVED_SETTLEMENT ? part->cost : amount,
		.true_cost = amount,
		.status = trace->status,
	};
	if (part->shared) {
		observe_after_lookup(eval, part->shared, &observation);
	} else if (part->local) {
		struct charge look = *part->local;
		look.cost = part_redirect(eval, part, 0, &look);
		look.headroom = 0;
		ps_keyed_limiter_decide(&look, 1, now, false);
		observation.knows_remaining = true;
		observation.remaining = look.decision.remaining;
		observe(eval->caller, &observation);
	}
}
