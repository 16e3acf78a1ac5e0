/* The stages of a request that a waiting room covers. Before the rules are asked, the room either holds the request
 * back or sets its headroom. Afterwards it spends the ticket of an admitted request, and keeps or gives a place in line
 * for a refused one. */
#include "rules/decision/stages.h"
#include "rules/room/estimate.h"
#include "rules/room/store_call.h"

#define CATCH_UPS_MAX 256 /* enough reads for the updates of several million visitors */
#define BRIEF_REFUSAL_NS (2 * PENSTOCK_SECOND)

struct room_request {
	struct room_call call;
	unsigned catch_ups;
	bool has_updates;  /* it spent its ticket before it queued, and other copies are yet to be told */
	bool store_failed; /* so it goes by this process's copy of the room alone */

	struct evaluation *eval;
	struct rule_part *part;
	uint64_t reserve; /* for requests with priority */
	bool may_queue;   /* it can be given a place in line */
	struct credentials credentials;
	struct key client; /* for tickets_per_ip; zeroed if that does not count it */

	struct visitor visitor;
	bool was_held;                   /* the room refused it without asking the rules */
	struct penstock_decision denial; /* the decision in that case */
	struct penstock_answer answer;   /* what the job gets when the room is done with it */
	struct penstock_place place;
};

/* ---- Calls to the store ---- */

void ps_room_stage_end_call(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	request->store_failed = !ps_room_call_end(&request->call, eval_now(request->eval));
}

static enum stage send_call(struct room_request *request, enum stage next)
{
	return ps_call_store(request->eval, (struct penstock_store_call){ .errand = &request->call.public }, next);
}

static bool reaches_store(const struct room_request *request)
{
	return request->call.room->link && !request->store_failed;
}

/* ---- Estimates ---- */

static int64_t opens_in(const struct room_request *request)
{
	return later(request->call.settings->opens_ns - request->visitor.now_ns, 0);
}

/* Until the visitor's turn, if the limit has `saved` to start with. */
static int64_t estimate(const struct room_request *request, uint64_t ahead, uint64_t saved)
{
	const double needed = (double)(ahead + 1) * (double)request->part->cost - (double)saved;
	return opens_in(request) +
	       ps_estimate_wait(part_limit(request->part), needed, request->visitor.now_ns + opens_in(request));
}

/* ---- After the rules ---- */

static enum stage finish(struct room_request *request)
{
	request->eval->job->answer = request->answer;
	return STAGE_ANSWERED;
}

static const struct penstock_outcome *own_outcome(const struct room_request *request)
{
	for (size_t i = 0; i < request->answer.outcome_count; i++)
		if (request->answer.outcomes[i].rule == &request->part->rule->public)
			return &request->answer.outcomes[i];
	return NULL;
}

/* The earliest that the visitor's turn can come. If the rule was asked, its retry time is the best figure. Otherwise
 * only confirmed visitors are counted, since unconfirmed ones may drop out at any moment. */
static int64_t soonest_turn(const struct room_request *request)
{
	const struct penstock_outcome *own = own_outcome(request);
	if (request->was_held)
		return estimate(request, request->visitor.ahead.confirmed, limit_capacity(part_limit(request->part)));
	return own ? own->decision.retry_after_ns : 0;
}

static void set_place(struct room_request *request, int64_t poll_ns)
{
	request->answer.rule = &request->part->rule->public;
	request->answer.retry_after_ns = poll_ns;
	request->answer.place = &request->place;
	request->place.opens_in_ns = request->place.wait_ns = opens_in(request);
	ps_cookie_name(request->answer.rule, request->part->key, request->place.cookie_name);
}

static enum stage refuse_without_ticket(struct room_request *request, int64_t poll_ns)
{
	set_place(request, poll_ns);
	return finish(request);
}

static enum stage write_ticket(struct room_request *request)
{
	const struct visitor *visitor = &request->visitor;
	struct penstock_place *place = &request->place;
	if (!place->opens_in_ns) {
		place->number = visitor->ahead.count + 1;
		place->wait_ns = request->was_held ? estimate(request, visitor->ahead.count, 0)
		                                   : later(soonest_turn(request), request->answer.retry_after_ns);
	}
	place->expires_in_ns = earlier(place->wait_ns, PENSTOCK_DAY) + request->call.settings->keep_ns;
	ps_ticket_write(&visitor->secret, visitor->line, visitor->serial,
	                (visitor->now_ns + place->expires_in_ns) / PENSTOCK_SECOND, place->ticket);
	return finish(request);
}

/* Before the answer, send this copy's updates to the others if they are due. */
static enum stage flush_and_finish(struct room_request *request)
{
	if (reaches_store(request) && ps_room_call_flush(&request->call, eval_now(request->eval)))
		return send_call(request, STAGE_SYNC_REPLY);
	return request->answer.place ? write_ticket(request) : finish(request);
}

enum stage ps_stage_sync_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (!request->answer.place)
		return finish(request);
	ps_room_recount(request->call.room, &request->visitor);
	return write_ticket(request);
}

static enum stage keep_place(struct room_request *request, bool is_new)
{
	const int64_t poll_ns = earlier(ps_poll_interval(soonest_turn(request)), is_new ? POLL_FIRST_NS : INT64_MAX);
	ps_room_keep(request->call.room, request->call.settings, &request->visitor, poll_timeout(poll_ns), is_new);
	set_place(request, poll_ns);
	return flush_and_finish(request);
}

static enum stage give_ticket(struct room_request *request, uint32_t number)
{
	request->visitor.has_ticket = true;
	request->visitor.serial = number | (opens_in(request) ? SERIAL_EARLY : 0);
	return keep_place(request, true);
}

/* The reply may have brought a new epoch, in which the ticket that the visitor came with is good after all. */
enum stage ps_stage_number_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (request->store_failed)
		return refuse_without_ticket(request, POLL_FIRST_NS);
	request->visitor =
	        ps_room_find(request->call.room, request->part->key, &request->credentials, eval_now(request->eval));
	return request->visitor.has_ticket ? keep_place(request, false) : give_ticket(request, request->call.result);
}

static enum stage join_line(struct room_request *request)
{
	struct room *room = request->call.room;
	if (!request->visitor.has_space)
		return refuse_without_ticket(request, POLL_MOST_NS);
	if (request->store_failed)
		return refuse_without_ticket(request, POLL_FIRST_NS);
	if (request->client.low) {
		const struct penstock_decision allowance =
		        ps_keyed_limiter_take(room->per_ip, request->client, 1, eval_now(request->eval));
		if (allowance.verdict != PENSTOCK_ALLOW)
			return refuse_without_ticket(request, later(allowance.retry_after_ns, POLL_FIRST_NS));
	}
	uint32_t number;
	if (room->link && ps_room_call_number(&request->call))
		return send_call(request, STAGE_NUMBER_REPLY);
	if (!room->link && ps_room_number(room, &request->visitor, &number))
		return give_ticket(request, number);
	return refuse_without_ticket(request, POLL_FIRST_NS);
}

/* Refuse the request in the name of the room's rule alone. */
static void hold_back(struct room_request *request)
{
	struct evaluation *eval = request->eval;
	ps_release(eval, eval_now(request->eval));
	eval->slow->waits = NULL;
	eval->slow->guards = NULL;
	request->denial = (struct penstock_decision){
		PENSTOCK_DENY, .retry_after_ns = later(estimate(request, request->visitor.ahead.count, 0), 1)
	};
	const struct rule_part own = *request->part;
	request->part = eval->parts;
	*request->part =
	        (struct rule_part){ own.rule, own.key, own.cost, &request->denial, .limit_index = own.limit_index };
	eval->part_count = 1;
	request->was_held = true;
	ps_answer(eval, 0);
}

static void journal_spend(const struct room_request *request)
{
	const uint64_t words[] = { request->visitor.line, request->visitor.serial };
	const struct journal_record record = {
		JOURNAL_TICKET, .name = part_state(request->eval, request->part)->journal_names[LIMITER_MAIN],
		.saved = { room_epoch_name(&request->visitor.secret), 0, 2, words }
	};
	ps_journal_add(request->eval->caller, &record, request->call.settings->keep_ns);
}

static enum stage spend_ticket(struct room_request *request, enum stage next)
{
	if (!reaches_store(request))
		return next;
	request->store_failed = !ps_room_call_spend(&request->call, &request->visitor);
	return request->store_failed ? next : send_call(request, next);
}

/* Only the first request to spend a ticket gets its place. A later one counts as a newcomer, and may go ahead only if
 * nobody waits. The ticket is gone either way, unless the store could not be asked.
 * Returns: whether the request may go ahead. */
static bool finish_spend(struct room_request *request)
{
	if (request->store_failed && request->part->rule->shared.on_failure == PENSTOCK_FAILURE_REFUSE)
		return false;
	const bool is_first_here = ps_room_spend(request->call.room, &request->visitor);
	const bool is_first = reaches_store(request) ? request->call.result : is_first_here;
	if (is_first && !request->call.room->link)
		journal_spend(request);
	if (is_first && request->client.low && request->call.settings->per_ip_is_default)
		ps_keyed_limiter_refund(request->call.room->per_ip, request->client, 1, eval_now(request->eval));
	request->credentials.ticket_count = 0;
	request->visitor.has_ticket = false;
	if (!is_first)
		request->visitor = ps_room_find(request->call.room, request->part->key, NULL, eval_now(request->eval));
	return is_first || !request->visitor.ahead.count;
}

static enum stage revoke_admission(struct room_request *request)
{
	ps_undo_admission(request->eval);
	hold_back(request);
	request->answer = request->eval->job->answer;
	return request->visitor.has_ticket ? keep_place(request, false) : join_line(request);
}

enum stage ps_stage_spend_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	return finish_spend(request) ? flush_and_finish(request) : revoke_admission(request);
}

/* A request spends its ticket as it joins a bucket's queue. If the ticket stayed good until the request went ahead,
 * copies of it could fill the queue. */
enum stage ps_stage_enter(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	return request->visitor.has_ticket ? spend_ticket(request, STAGE_ENTER_REPLY) : STAGE_QUEUE;
}

enum stage ps_stage_enter_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	request->has_updates = true;
	return finish_spend(request) ? STAGE_QUEUE : revoke_admission(request);
}

/* A visitor whom another rule keeps refusing would hold up the line for ever, so it gets no place. The exception is a
 * brief refusal by a rule with no key, which meets every visitor alike. */
static bool another_rule_refuses(const struct room_request *request)
{
	for (size_t i = 0; i < request->answer.outcome_count; i++) {
		const struct penstock_outcome *outcome = &request->answer.outcomes[i];
		const struct penstock_decision *decision = &outcome->decision;
		if (outcome->rule->shadow || decision->verdict == PENSTOCK_ALLOW)
			continue;
		const bool is_brief_for_all = !outcome->rule->key_count && decision->retry_after_ns <= BRIEF_REFUSAL_NS;
		if (decision->verdict == PENSTOCK_NEVER ||
		    (outcome->rule != &request->part->rule->public && !is_brief_for_all))
			return true;
	}
	return false;
}

enum stage ps_stage_ticket(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	request->answer = eval->job->answer;
	if (request->answer.verdict == PENSTOCK_ALLOW && request->visitor.has_ticket)
		return spend_ticket(request, STAGE_SPEND_REPLY);
	if (request->answer.verdict == PENSTOCK_ALLOW)
		return request->has_updates ? flush_and_finish(request) : STAGE_ANSWERED;
	if (!request->may_queue || another_rule_refuses(request))
		return STAGE_ANSWERED;
	if (request->answer.queued_ns)
		request->visitor = ps_room_find(request->call.room, request->part->key, &request->credentials,
		                                eval_now(request->eval));
	if (request->visitor.has_ticket)
		return keep_place(request, false);
	const struct penstock_outcome *own = own_outcome(request);
	return !own || own->decision.verdict == PENSTOCK_ALLOW ? STAGE_ANSWERED : join_line(request);
}

/* ---- Before the rules ---- */

static enum stage check_line(struct room_request *request)
{
	struct evaluation *eval = request->eval;
	request->visitor = ps_room_find(request->call.room, request->part->key, &request->credentials, eval->now);
	const struct penstock_limit *limit = part_limit(request->part);
	uint64_t headroom = request->reserve;
	/* A reload does not send back those who were let in before it, and have been waiting for something else. */
	if (!eval->slow->was_let_in)
		headroom += ps_estimate_headroom(limit, request->part->cost, request->visitor.ahead);
	if (opens_in(request) || request->part->cost > excess(limit_capacity(limit), headroom)) {
		hold_back(request);
		return STAGE_TICKET;
	}
	if (part_headroom(request->part))
		*part_headroom(request->part) = headroom;
	return stage_after_room(eval);
}

enum stage ps_stage_room(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (!reaches_store(request) || request->catch_ups == CATCH_UPS_MAX ||
	    !ps_room_call_catch_up(&request->call, eval_now(request->eval)))
		return check_line(request);
	request->catch_ups++;
	return send_call(request, STAGE_ROOM);
}

/* A private address is most often a load balancer's, with all the visitors behind it. */
static bool is_private(const struct ip *ip)
{
#define V4(first, second, bits)                                                                                        \
	{                                                                                                              \
		{ { [10] = 0xff, 0xff, first, second } }, IP_V4_BITS + (bits)                                          \
	}
	static const struct ip_range ranges[] = {
		V4(10, 0, 8),
		V4(100, 64, 10),
		V4(127, 0, 8),
		V4(169, 254, 16),
		V4(172, 16, 12),
		V4(192, 168, 16),
		{ { { 0xfc } }, 7 },
		{ { { 0xfe, 0x80 } }, 10 },
		{ { { [15] = 1 } }, 128 },
	};
#undef V4
	for (size_t i = 0; i < LENGTH_OF(ranges); i++)
		if (ps_ip_in_range(ip, &ranges[i]))
			return true;
	return false;
}

static struct key client_key(const struct penstock_engine *engine, const struct room_settings *settings,
                             struct penstock_text text)
{
	struct ip ip = { 0 };
	const bool is_known = ps_parse_ip(text, &ip);
	if (settings->per_ip_is_default && (!is_known || is_private(&ip)))
		return (struct key){ 0 };
	if (is_known)
		ip = ip_client(ip);
	return ps_key_hash(&engine->secret, &ip, sizeof(ip));
}

void ps_room_plan(struct evaluation *eval, struct rule_part *part)
{
	const struct rule *rule = part->rule;
	const uint64_t reserve = part_headroom(part) ? *part_headroom(part) : 0;
	if (!part->cost || part->cost > excess(limit_capacity(part_limit(part)), reserve))
		return; /* waiting would change nothing */
	struct slow_path *slow = ps_slow_path(eval);
	if (!slow || slow->room)
		return;
	struct room_request *request = slow->room = ps_arena_take(&eval->arena, sizeof(*request));
	if (!request)
		return;
	const struct penstock_engine *engine = eval->caller->engine;
	*request = (struct room_request){
		.call = { .public.rule = &rule->public,
		          .room = engine->states[rule->public.index].room,
		          .settings = rule->room,
		          .arena = &eval->arena },
		.eval = eval,
		.part = part,
		.reserve = reserve,
	};
	if (eval->job->request.queues)
		ps_credentials_read(&request->credentials, &eval->job->request, &rule->public, part->key);
	request->may_queue = eval->job->request.queues && !request->credentials.is_subresource;
	if (!request->may_queue)
		request->credentials.ticket_count = 0;
	else if (rule->room->per_ip.count)
		request->client = client_key(engine, rule->room, request->credentials.ip);
}

size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	struct room *room = engine->states[rule->index].room;
	return room ? ps_room_waiting(room, clock_now(&engine->clock).unix_ns) : 0;
}
