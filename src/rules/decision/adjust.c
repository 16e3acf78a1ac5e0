/* An operator's change to one key: a top-up, or past use. The job has one part, and under an override that counts
 * separately also a hidden one, which gets the same change. Nothing is left to settle afterwards. */
#include "rules/decision/stages.h"

/* A limit of 0 or unlimited keeps its keys' use under another, whose `remaining` would mislead. */
static enum stage answer(struct evaluation *eval)
{
	struct rule_part *part = eval->parts;
	if (eval->part_count && part_headroom(part) && !limit_counts(part_limit(part)))
		(part->local ? &part->local->decision : &part->shared->decision)->remaining = part_limit(part)->count;
	if (eval->part_count && !part_headroom(part))
		ps_refuse(eval, part, ps_never);
	ps_answer(eval, 0);
	return STAGE_ANSWERED;
}

static enum stage ask_store(struct evaluation *eval, struct penstock_store_charge *charge)
{
	charge->operation = eval->job->request.operation;
	charge->used_unix_ns = eval->job->request.used_unix_ns;
	charge->headroom = 0;
	charge->shadow = false;
	eval->asked_store = true;
	return ps_ask_store(eval, charge, 1, false, STAGE_ADJUST_REPLY);
}

enum stage ps_stage_adjust(struct evaluation *eval)
{
	const struct penstock_request *request = &eval->job->request;
	ps_redirect_charges(eval);
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count && part->local; part++) {
		part->local->headroom = 0;
		if (ps_keyed_limiter_adjust(part->local, request->operation, request->used_unix_ns, eval->now))
			break;
		ps_journal_adjustment(eval, part);
	}
	return eval->shared_count ? ask_store(eval, eval->shareds) : answer(eval);
}

enum stage ps_stage_adjust_reply(struct evaluation *eval)
{
	struct penstock_store_charge *done = eval->call.charges;
	const bool has_next = done->decision.verdict == PENSTOCK_ALLOW && done + 1 < eval->shareds + eval->shared_count;
	return has_next ? ask_store(eval, done + 1) : answer(eval);
}
