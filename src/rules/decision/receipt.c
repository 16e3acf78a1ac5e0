/* A receipt is a run of varints and counted texts: a head, and then each charge. Receipts outlive the process that
 * wrote them, so later releases must still read this layout. */
#include "rules/decision/receipt.h"

#include <errno.h>

#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/trace.h"
#include "rules/engine/limit_words.h"
#include "util/wire_buffer.h"

/* As a charge's refund_tally, this makes the refunds since then look too many to know. */
#define TALLY_UNKNOWN (UINT64_MAX / 2)

enum {
	IS_SHARED = 1,
	IS_ESTIMATE = 2, /* the store decided it alone, so only the same process knows what to undo */
	IS_HIDDEN = 4,
	HAS_SAME_KEY = 8, /* as the charge before */
	HAS_OWN_COUNT = 16,
	HAS_BILLING_DAY = 32,
};

struct receipt_head {
	uint64_t run_id, trace_id;
	struct moment charged_at;
	uint64_t count;
};

struct saved_charge {
	uint64_t flags;
	struct penstock_text rule_name, key;
	uint64_t algorithm, decimals, limiter_kind, limit_id, cost;
	struct penstock_mark mark;
	struct key_terms terms;
	/* The store's notes. For a local charge, the refund tally and a part of the key's hash. */
	uint64_t notes[LENGTH_OF(((struct penstock_store_charge *)NULL)->notes)];
};

static unsigned scope_of_flags(uint64_t flags)
{
	return flags & IS_SHARED && !(flags & IS_ESTIMATE) ? RECEIPT_SHARED : RECEIPT_LOCAL;
}

static uint64_t flags_of(const struct rule_part *part)
{
	const struct penstock_store_charge *shared = part->shared;
	return (shared ? IS_SHARED : 0) | (shared && (shared->is_estimate || shared->unasked) ? IS_ESTIMATE : 0) |
	       (part->is_hidden ? IS_HIDDEN : 0);
}

/* ---- Writing ---- */

static bool belongs_in_receipt(const struct evaluation *eval, const struct rule_part *part)
{
	return part_is_charged(eval, part) && wait_can_be_refunded(part->wait) && !eval->inline_rule;
}

static void write_charge(struct buffer *out, const struct rule_part *part, bool has_same_key)
{
	const struct penstock_mark *mark = part->local ? &part->local->mark : &part->shared->mark;
	const uint64_t numbers[] = { part_limit(part)->algorithm,
		                     part->rule->public.decimals,
		                     part->limiter_kind,
		                     part->limit_index ? limit_id(&part->rule->limits[part->limit_index]) : 0,
		                     part->cost,
		                     (uint64_t)mark->charged_ns,
		                     (uint64_t)mark->due_ns,
		                     (uint64_t)mark->ends_ns,
		                     mark->rate_tag };
	const struct key_terms terms = part->own_limit ? part->own_limit->terms : (struct key_terms){ 0 };
	buffer_append_varint(out, flags_of(part) | (has_same_key ? HAS_SAME_KEY : 0) |
	                                  (terms.has_count ? HAS_OWN_COUNT : 0) |
	                                  (terms.has_billing_day ? HAS_BILLING_DAY : 0));
	if (terms.has_count)
		buffer_append_varint(out, terms.count);
	if (terms.has_billing_day)
		buffer_append_varint(out, (uint64_t)terms.billing_day);
	buffer_append_counted(out, penstock_text(part->rule->public.name));
	if (!has_same_key)
		buffer_append_counted(out, part->key);
	for (size_t i = 0; i < LENGTH_OF(numbers); i++)
		buffer_append_varint(out, numbers[i]);
	const uint64_t local_notes[] = { part->local ? part->local->refund_tally : 0,
		                         part->local ? (uint32_t)part->local->key.low : 0 };
	const uint64_t *notes = part->local ? local_notes : part->shared->notes;
	size_t count = part->local ? LENGTH_OF(local_notes) : LENGTH_OF(part->shared->notes);
	while (count && !notes[count - 1])
		count--;
	buffer_append_varint(out, count);
	for (size_t i = 0; i < count; i++)
		buffer_append_varint(out, notes[i]);
}

unsigned ps_job_write_receipt(const struct penstock_job *job, struct buffer *out)
{
	const struct evaluation *eval = evaluation_of(job);
	const struct rule_part *const end = eval->parts + eval->part_count, *previous = NULL;
	size_t count = 0;
	for (const struct rule_part *part = eval->parts; part < end; part++)
		count += belongs_in_receipt(eval, part);
	buffer_append_varint(out, eval->caller->engine->common->run_id);
	buffer_append_varint(out, eval->trace ? eval->trace->request.id : 0);
	buffer_append_varint(out, (uint64_t)eval->now.monotonic_ns);
	buffer_append_varint(out, (uint64_t)eval->now.unix_ns);
	buffer_append_varint(out, count);
	unsigned scopes = 0;
	for (const struct rule_part *part = eval->parts; part < end; part++) {
		if (!belongs_in_receipt(eval, part))
			continue;
		write_charge(out, part, previous && text_equal(previous->key, part->key));
		scopes |= scope_of_flags(flags_of(part));
		previous = part;
	}
	return scopes;
}

int64_t ps_job_receipt_lasts_ns(const struct penstock_job *job)
{
	const struct evaluation *eval = evaluation_of(job);
	int64_t lasts_ns = 0;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		if (belongs_in_receipt(eval, part) && part_limit(part)->algorithm == PENSTOCK_TOTAL)
			return INT64_MAX;
		else if (belongs_in_receipt(eval, part))
			lasts_ns = later(lasts_ns, limit_lifetime_ns(part_limit(part)) + job->answer.wait_ns);
	return lasts_ns;
}

void ps_job_keep_permits_only(struct penstock_job *job)
{
	struct evaluation *eval = evaluation_of(job);
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		if (belongs_in_receipt(eval, part))
			part->charge_state = CHARGE_HANDED_OVER;
}

bool ps_job_has_permits(const struct penstock_job *job)
{
	const struct evaluation *eval = evaluation_of(job);
	for (const struct guard_part *guard = eval->slow ? eval->slow->guards : NULL; guard; guard = guard->next)
		if (guard->permit.gate || guard->pass.breaker)
			return true;
	return false;
}

/* ---- Reading ---- */

static struct receipt_head read_head(struct wire_reader *wire)
{
	struct receipt_head head;
	head.run_id = wire_take_varint(wire);
	head.trace_id = wire_take_varint(wire);
	head.charged_at.monotonic_ns = (int64_t)wire_take_varint(wire);
	head.charged_at.unix_ns = (int64_t)wire_take_varint(wire);
	head.count = wire_take_varint(wire);
	return head;
}

/* `saved` holds the charge before, if there is one. */
static void read_charge(struct wire_reader *wire, struct saved_charge *saved)
{
	saved->flags = wire_take_varint(wire);
	struct key_terms *terms = &saved->terms;
	terms->count = (terms->has_count = saved->flags & HAS_OWN_COUNT) ? wire_take_varint(wire) : 0;
	terms->billing_day =
	        (terms->has_billing_day = saved->flags & HAS_BILLING_DAY) ? (uint16_t)wire_take_varint(wire) : 0;
	saved->rule_name = wire_take_counted(wire);
	if (!(saved->flags & HAS_SAME_KEY))
		saved->key = wire_take_counted(wire);
	saved->algorithm = wire_take_varint(wire);
	saved->decimals = wire_take_varint(wire);
	saved->limiter_kind = wire_take_varint(wire);
	saved->limit_id = wire_take_varint(wire);
	saved->cost = wire_take_varint(wire);
	saved->mark.charged_ns = (int64_t)wire_take_varint(wire);
	saved->mark.due_ns = (int64_t)wire_take_varint(wire);
	saved->mark.ends_ns = (int64_t)wire_take_varint(wire);
	saved->mark.rate_tag = wire_take_varint(wire);
	const uint64_t count = wire_take_varint(wire);
	for (size_t i = 0; i < LENGTH_OF(saved->notes); i++)
		saved->notes[i] = i < count ? wire_take_varint(wire) : 0;
	wire->failed |= count > LENGTH_OF(saved->notes) || saved->limiter_kind > LIMITER_SEPARATE ||
	                saved->cost > PENSTOCK_COUNT_MAX || terms->count > PENSTOCK_COUNT_MAX;
}

/* Returns: NULL if the rule has gone, or no longer counts anything. */
static const struct rule *find_rule(const struct penstock_rules *rules, const struct saved_charge *saved)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		if (text_equal(penstock_text(rule->public.name), saved->rule_name))
			return rule->has_rate ? rule : NULL;
	return NULL;
}

/* After any other change, the key's use has been converted, and the charge can no longer be told from the rest. */
static bool counts_as_charged(const struct penstock_engine *engine, const struct rule *rule,
                              const struct saved_charge *saved)
{
	return rule->limits->algorithm == saved->algorithm && rule->public.decimals == saved->decimals &&
	       rule_is_local(engine, rule) == !(saved->flags & IS_SHARED);
}

const struct penstock_rule *ps_receipt_changed_rule(const struct penstock_caller *caller, struct penstock_text receipt)
{
	struct wire_reader wire = { .rest = receipt };
	struct saved_charge saved = { .key = TEXT("") };
	for (uint64_t left = read_head(&wire).count; left && !wire.failed; left--) {
		read_charge(&wire, &saved);
		const struct rule *rule = find_rule(caller->engine->rules, &saved);
		if (rule && !rule->public.shadow && !counts_as_charged(caller->engine, rule, &saved))
			return &rule->public;
	}
	return NULL;
}

/* Returns: false if the key that was charged is not here: it was hashed with a secret that has not been kept. */
static bool restore_local(struct evaluation *eval, struct rule_part *part, const struct saved_charge *saved,
                          bool is_same_run)
{
	const struct key key = part_hash(eval, part);
	if (part->limiter_kind == LIMITER_MAIN && ps_key_is_overridden(part_state(eval, part), key))
		part->limiter_kind = LIMITER_KEY_OVERRIDES; /* its use has moved there since */
	const struct rule_limiter *limiter = part_state(eval, part)->limiters[part->limiter_kind];
	if (!limiter || (uint32_t)key.low != saved->notes[1])
		return false;
	part->local = &eval->locals[eval->local_count++];
	charge_init(part->local, limiter->keyed_limiter, key, part->cost);
	part->local->limit_index = part->limit_index;
	part->local->mark = saved->mark;
	part->local->refund_tally = is_same_run ? saved->notes[0] : TALLY_UNKNOWN;
	return true;
}

static void restore_shared(struct evaluation *eval, struct rule_part *part, const struct saved_charge *saved)
{
	part->shared = &eval->shareds[eval->shared_count++];
	*part->shared = (struct penstock_store_charge){
		.rule = &part->rule->shared,
		.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = ps_key_in_store(part->key, part->limiter_kind, &eval->arena),
		.limit_index = part->limit_index,
		.cost = part->cost,
		.shadow = !part_is_enforced(part),
		.mark = saved->mark,
		.is_estimate = saved->flags & IS_ESTIMATE,
	};
	memcpy(part->shared->notes, saved->notes, sizeof(saved->notes));
}

static void restore_part(struct evaluation *eval, const struct saved_charge *saved, bool is_same_run)
{
	const struct rule *rule = find_rule(eval->caller->engine->rules, saved);
	if (!rule || !counts_as_charged(eval->caller->engine, rule, saved) ||
	    (saved->flags & IS_ESTIMATE && !is_same_run))
		return;
	const struct limit_set limits = { .limits = rule->limits, .count = rule->limit_count };
	const uint32_t index = saved->limit_id ? ps_limit_set_find(&limits, saved->limit_id, 0) : 0;
	struct rule_part *part = &eval->parts[eval->part_count];
	*part = (struct rule_part){ .rule = rule,
		                    .key = saved->key,
		                    .cost = saved->cost,
		                    .decision = &ps_allow_unlimited,
		                    .limit_index = index == MAP_NONE ? 0 : index,
		                    .limiter_kind = (uint8_t)saved->limiter_kind,
		                    .is_hidden = saved->flags & IS_HIDDEN };
	if (saved->flags & IS_SHARED)
		restore_shared(eval, part, saved);
	else if (!restore_local(eval, part, saved, is_same_run))
		return;
	if (rule_has_own_limits(rule) && part_limit(part)->count != PENSTOCK_UNLIMITED)
		part->own_limit = ps_key_limit_new(rule, part->limit_index, &saved->terms, &eval->arena);
	part_pass_own_limit(part);
	eval->part_count++;
	if (rule->guard && !part->is_hidden && limit_counts(part_limit(part))) /* else no failures are counted */
		ps_guard_plan(eval, part, 0, false);
}

/* The parts point into the receipt. Returns: 0, -EBADMSG or -ENOMEM. */
static int restore(struct evaluation *eval, struct penstock_text receipt)
{
	struct wire_reader wire = { .rest = receipt };
	const struct receipt_head head = read_head(&wire);
	eval->now = head.charged_at;
	if (head.count > wire.rest.length)
		return -EBADMSG;
	if (!ps_allocate_parts(eval, head.count))
		return -ENOMEM;
	struct saved_charge saved = { .key = TEXT("") };
	for (size_t i = 0; i < head.count; i++) {
		read_charge(&wire, &saved);
		if (!wire.failed)
			restore_part(eval, &saved, head.run_id == eval->caller->engine->common->run_id);
	}
	ps_trace_resume(eval, head.trace_id);
	return wire.failed || wire.rest.length ? -EBADMSG : eval->arena.exhausted ? -ENOMEM : 0;
}

/* Returns: whether an enforced rule's charge is refunded. */
static bool settle_restored(struct evaluation *eval, unsigned scope, const struct penstock_report *report,
                            const struct penstock_request *truth)
{
	const struct moment now = eval_now(eval);
	bool refunds = false;
	if (eval->trace && report)
		eval->trace->status = report->status;
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		const struct settlement settlement = ps_settlement_of(part, report, truth);
		const unsigned own_scope = scope_of_flags(flags_of(part));
		refunds |= settlement.refunds && part_is_enforced(part);
		if (scope & own_scope)
			ps_settlement_apply(eval, part, settlement, now);
		if (scope & (own_scope == RECEIPT_SHARED ? RECEIPT_APPLIED : RECEIPT_LOCAL))
			ps_settlement_conclude(eval, part, settlement, now);
	}
	return refunds;
}

int ps_receipt_settle(struct penstock_caller *caller, struct penstock_text receipt, unsigned scope,
                      const struct penstock_report *report, const struct penstock_request *truth, bool *refunds)
{
	const bool report_has_time = report && report->has_time;
	struct penstock_job job = { .request.has_time = truth->has_time || report_has_time };
	struct evaluation *eval = ps_open_evaluation(caller, &job);
	int status = eval ? restore(eval, receipt) : -ENOMEM;
	if (!status && !ps_truth_is_valid(eval, truth))
		status = -EINVAL;
	if (!status && eval->has_time) {
		const int64_t unix_ns = report_has_time ? report->unix_ns : truth->unix_ns;
		eval->now = moment_of(unix_ns, unix_ns);
	}
	const struct penstock_report full = report ? ps_report_completed(*report) : (struct penstock_report){ 0 };
	*refunds = !status && settle_restored(eval, scope, report ? &full : NULL, truth);
	penstock_finish(&job);
	return status;
}
