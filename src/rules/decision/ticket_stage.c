/* The stages of a waiting room once the rules have decided. An admitted request spends its ticket and may get a pass. A
 * refused one keeps or gets a place in line. */
#include <stdlib.h>

#include "rules/decision/room_request.h"
#include "rules/room/pass_call.h"

#define BRIEF_REFUSAL_NS (2 * PENSTOCK_SECOND)
#define HEALTHY_NS (2 * PENSTOCK_SECOND) /* with no success for this long, a failure is taken to be the upstream's */
#define SCARCE_REQUESTS 16

/* ---- Spending ---- */

static void journal_uses(const struct room_request *request)
{
	const struct visitor *visitor = &request->visitor;
	const uint64_t words[] = { visitor->line, visitor->serial, visitor->uses.all, visitor->uses.failed };
	const struct journal_record record = {
		JOURNAL_TICKET, .name = part_state(request->eval, request->part)->journal_names[LIMITER_MAIN],
		.saved = { secret_name(&visitor->secret), 0, LENGTH_OF(words), words }
	};
	if (!request->call.room->link)
		ps_journal_add(request->eval->caller, &record, request->call.settings->keep_ns);
}

static enum stage spend_ticket(struct room_request *request, enum stage next)
{
	if (!room_reaches_store(request))
		return next;
	request->store_failed = !ps_room_call_spend(&request->call, &request->visitor);
	return request->store_failed ? next : room_send_call(request, next);
}

static void become_newcomer(struct room_request *request)
{
	request->credentials.ticket_count = 0;
	request->visitor = ps_room_find(request->call.room, request->part->key, NULL, eval_now(request->eval));
}

/* A request whose ticket turns out to be used up counts as a newcomer, and may go ahead only if nobody waits.
 * Returns: whether the request may go ahead. */
static bool finish_spend(struct room_request *request)
{
	struct room *room = request->call.room;
	if (request->store_failed && request->part->rule->shared.on_failure == PENSTOCK_FAILURE_REFUSE)
		return false;
	const bool has_count = room_reaches_store(request);
	request->has_spent = (!has_count || request->call.result) &&
	                     ps_room_spend(room, &request->visitor, has_count ? request->call.result : 0);
	if (!request->has_spent) {
		become_newcomer(request);
		return !request->visitor.ahead.count;
	}
	journal_uses(request);
	if (request->visitor.uses.all == 1 && request->client.low && request->call.settings->per_ip_is_default &&
	    !request->visit)
		ps_keyed_limiter_refund(room->per_ip, request->client, 1, eval_now(request->eval));
	return true;
}

/* The request did not get what its ticket was spent on. */
static void forgive_use(struct room_request *request)
{
	ps_room_recount(request->call.room, &request->visitor, eval_now(request->eval));
	const bool is_good = ps_room_forgive(request->call.room, &request->visitor);
	journal_uses(request);
	request->has_spent = false;
	if (!is_good)
		become_newcomer(request);
}

static enum stage revoke_admission(struct room_request *request)
{
	ps_undo_admission(request->eval);
	if (request->has_spent)
		forgive_use(request);
	ps_room_hold_back(request, PENSTOCK_DENY);
	return ps_room_wait_in_line(request);
}

/* A request spends its ticket as it joins a bucket's queue. If the ticket stayed good until the request went ahead,
 * copies of it could fill the queue. */
enum stage ps_stage_enter(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	return request->visitor.has_ticket && !request->has_spent ? spend_ticket(request, STAGE_ENTER_REPLY)
	                                                          : STAGE_QUEUE;
}

enum stage ps_stage_enter_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	return finish_spend(request) ? STAGE_QUEUE : revoke_admission(request);
}

/* ---- Passes ---- */

/* most: the cap that this process must hold, because no store has. */
static enum stage give_pass(struct room_request *request, uint64_t most)
{
	struct evaluation *eval = request->eval;
	const struct moment now = eval_now(eval);
	if (!ps_pass_grant(request->visit->passes, &request->pass, most, now.unix_ns))
		return revoke_admission(request);
	if (request->client.low && !request->has_spent)
		ps_keyed_limiter_take(request->call.room->per_ip, request->client, 1, now);
	request->part->charge_state = CHARGE_HANDED_OVER; /* the visitor is in, however this request ends */
	request->visit->is_new_holder = true;
	ps_visit_give(eval, request->visit, &request->pass, now);
	eval->job->answer = request->answer;
	ps_visits_answer(eval);
	request->answer = eval->job->answer;
	if (!request->has_next_room)
		return ps_room_flush_and_finish(request);
	eval->admitted = request->answer.holds = request->visitor.has_ticket = false;
	request->answer.verdict = PENSTOCK_DENY;
	request->place.state = PENSTOCK_PLACE_TURN;
	return ps_room_tell_place(request, POLL_LEAST_NS);
}

static enum stage give_pass_without_store(struct room_request *request)
{
	return may_exceed_cap(request) ? give_pass(request, request->call.settings->max_visitors)
	                               : revoke_admission(request);
}

static enum stage ask_for_pass(struct room_request *request)
{
	const struct room_settings *settings = request->call.settings;
	struct penstock_passes *passes = request->visit->passes;
	request->pass = ps_pass_draft(passes, settings, request->part->key, request->visit->new_id,
	                              eval_now(request->eval).unix_ns);
	if (!passes->is_shared || settings->max_visitors == PENSTOCK_UNLIMITED)
		return give_pass(request, settings->max_visitors);
	char *message = request->store_failed ? NULL : ps_arena_take(&request->eval->arena, PASS_GRANT_BYTES);
	if (!message)
		return give_pass_without_store(request);
	ps_pass_call_grant(passes, &request->pass, settings->max_visitors, message);
	request->call.public.message = (struct penstock_text){ message, PASS_GRANT_BYTES };
	request->asks_for_pass = true;
	return room_send_call(request, STAGE_PASS_REPLY);
}

enum stage ps_stage_pass_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (request->store_failed)
		return give_pass_without_store(request);
	if (request->call.result)
		return give_pass(request, PENSTOCK_UNLIMITED);
	request->supply.left = 0;
	return revoke_admission(request);
}

void ps_room_stage_end_call(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	struct penstock_store_errand *errand = &request->call.public;
	if (!request->asks_for_pass) {
		request->store_failed = !ps_room_call_end(&request->call, eval_now(eval));
		return;
	}
	request->asks_for_pass = false;
	request->store_failed = !errand->reply;
	request->call.result = errand->reply &&
	                       ps_pass_call_was_granted((struct penstock_text){ errand->reply, errand->reply_length });
	free(errand->reply);
	errand->reply = NULL;
	/* The store may yet add the pass. Without a ticket nobody could fetch it, and it would only take up a place. */
	if (request->store_failed && !request->visit->is_by_ticket && !may_exceed_cap(request))
		ps_pass_end(request->visit->passes, &request->pass);
}

/* ---- A ticket to come back with ---- */

static enum stage give_return_ticket(struct room_request *request, uint32_t number)
{
	struct penstock_visit *visit = &request->returning;
	struct visitor *visitor = &request->visitor;
	visitor->has_ticket = true;
	visitor->serial = number;
	if (!(request->has_spent = ps_room_spend(request->call.room, visitor, 0)))
		return ps_room_finish(request);
	*visit = (struct penstock_visit){ request->answer.visit, request->place.rule,
		                          .cookie_name = request->place.cookie_name, .cookie = visit->ticket,
		                          .cookie_lasts_ns = TICKET_RETURN_NS };
	ps_cookie_name(visit->rule, request->part->key, request->place.cookie_name);
	ps_ticket_write(&visitor->secret, visitor->line, number, (visitor->now_ns + TICKET_RETURN_NS) / PENSTOCK_SECOND,
	                visit->ticket);
	request->answer.visit = visit;
	request->answer.holds = true;
	return ps_room_flush_and_finish(request);
}

enum stage ps_stage_return_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (request->store_failed)
		return ps_room_finish(request);
	become_newcomer(request); /* the reply may have brought a new epoch */
	return give_return_ticket(request, request->call.result);
}

/* While much of the limit is left, no line is about to form, and a cookie would only make the response uncacheable. */
static enum stage offer_return_ticket(struct room_request *request)
{
	const struct penstock_outcome *own = ps_room_outcome(request);
	const uint64_t scarce = greatest(capped_product(request->part->cost, SCARCE_REQUESTS),
	                                 limit_capacity(part_limit(request->part)) / 10);
	struct room *room = request->call.room;
	uint32_t number;
	if (!own || own->decision.remaining >= scarce)
		return ps_room_finish(request);
	if (room_reaches_store(request) && ps_room_call_number(&request->call))
		return room_send_call(request, STAGE_RETURN_REPLY);
	ps_room_recount(room, &request->visitor, eval_now(request->eval));
	if (!room->link && ps_room_number(room, &request->visitor, &number))
		return give_return_ticket(request, number);
	return ps_room_finish(request);
}

/* ---- After the rules ---- */

static enum stage let_in(struct room_request *request)
{
	if (request->visit)
		return ask_for_pass(request);
	if (!request->has_spent)
		return offer_return_ticket(request);
	request->answer.holds = true;
	return ps_room_flush_and_finish(request);
}

enum stage ps_stage_spend_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	return finish_spend(request) ? let_in(request) : revoke_admission(request);
}

/* A visitor whom another rule keeps refusing would hold up the line for ever, so it is not kept in line. The exception
 * is a brief refusal by a rule with no key, which meets every visitor alike. */
static bool another_rule_refuses(const struct room_request *request)
{
	for (size_t i = 0; i < request->answer.outcome_count; i++) {
		const struct penstock_outcome *outcome = &request->answer.outcomes[i];
		const struct penstock_decision *decision = &outcome->decision;
		const bool is_brief_for_all = !outcome->rule->key_count && decision->retry_after_ns <= BRIEF_REFUSAL_NS;
		if (!outcome->rule->shadow && decision->verdict != PENSTOCK_ALLOW &&
		    outcome->rule != request->place.rule && !is_brief_for_all)
			return true;
	}
	return false;
}

static enum stage after_refusal(struct room_request *request)
{
	if (request->has_spent)
		forgive_use(request);
	else if (request->answer.queued_ns)
		request->visitor = ps_room_find(request->call.room, request->part->key, &request->credentials,
		                                eval_now(request->eval));
	const bool has_ticket = request->visitor.has_ticket, is_others = another_rule_refuses(request);
	const struct penstock_outcome *own = ps_room_outcome(request);
	if (request->answer.verdict == PENSTOCK_NEVER ||
	    (!has_ticket && (is_others || !own || own->decision.verdict == PENSTOCK_ALLOW)))
		return STAGE_ANSWERED;
	if (!is_others)
		return ps_room_wait_in_line(request);
	request->place.state = PENSTOCK_PLACE_OTHER_RULE;
	return ps_room_tell_place(request,
	                          request->answer.retry_after_ns ? request->answer.retry_after_ns : POLL_FIRST_NS);
}

enum stage ps_stage_ticket(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	request->answer = eval->job->answer;
	if (!request->may_queue)
		return STAGE_ANSWERED;
	if (request->answer.verdict != PENSTOCK_ALLOW)
		return after_refusal(request);
	if (eval->job->request.polls)
		return ps_room_tell_turn(request);
	return request->visitor.has_ticket && !request->has_spent ? spend_ticket(request, STAGE_SPEND_REPLY)
	                                                          : let_in(request);
}

/* ---- After the upstream ---- */

/* Each invented key has a limit of its own, so it would give anyone a pass for the protected pages at once. While the
 * upstream fails, the line waits for the visitor that failed, or all the others would be sent to fail in turn. */
void ps_room_report(struct evaluation *eval, const struct penstock_report *report, struct moment now)
{
	struct room_request *request = eval->slow->room;
	struct room *room = request->call.room;
	if (request->visit && request->visit->is_new_holder && report->status == 404)
		ps_visit_end(eval, request->visit);
	if (request->visit)
		return;
	if (report->result == PENSTOCK_SUCCESS)
		room->succeeded_ns = now.monotonic_ns;
	if (report->result != PENSTOCK_FAILURE || !request->has_spent)
		return;
	forgive_use(request);
	const int64_t succeeded_ns = room->succeeded_ns;
	if (request->visitor.has_ticket)
		ps_room_tell_failure(request, !succeeded_ns || now.monotonic_ns - succeeded_ns > HEALTHY_NS);
}
