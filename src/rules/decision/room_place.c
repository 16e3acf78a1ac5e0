/* The answer for a visitor who must wait: its ticket, its place, the estimate of its wait, and when it should come
 * back. */
#include "rules/decision/room_request.h"

#define PAUSED_POLL_NS (2 * PENSTOCK_SECOND)   /* at the least */
#define FAILURE_RETRY_NS (2 * PENSTOCK_SECOND) /* for each failure so far */
#define FAILURE_RETRY_MOST_NS (10 * PENSTOCK_SECOND)

/* The line waits for a person to send a request for the time of a few turns, within these bounds. */
#define TURNS_HELD 3
#define TURN_HELD_LEAST_NS (5 * PENSTOCK_SECOND)
#define TURN_HELD_MOST_NS (30 * PENSTOCK_SECOND)
#define TIMEOUT_MOST_NS ((STAMP_REACH_S - 3) * PENSTOCK_SECOND)

/* ---- Estimates ---- */

/* A line that a limit of 0 has paused is expected to move again by the rule's own limit. */
static const struct penstock_limit *expected_limit(const struct room_request *request)
{
	static const struct penstock_limit guess = { PENSTOCK_TOKEN_BUCKET, 1, .period_ns = PENSTOCK_SECOND };
	const struct penstock_limit *limit = part_limit(request->part), *own = request->part->rule->limits;
	return limit->count ? limit : own->count ? own : &guess;
}

/* Until the visitor's turn, if the limit has `saved` to start with. */
static int64_t estimate(const struct room_request *request, uint64_t ahead, uint64_t saved)
{
	const double needed = (double)(ahead + 1) * (double)request->part->cost - (double)saved;
	const int64_t opens_in_ns = room_opens_in(request);
	return opens_in_ns + ps_estimate_wait(expected_limit(request), needed, request->visitor.now_ns + opens_in_ns);
}

static int64_t estimate_for_pass(const struct room_request *request)
{
	const uint64_t lacking = excess(request->visitor.ahead.count + 1, request->supply.left);
	return (int64_t)least(capped_product(lacking, (uint64_t)request->supply.interval_ns), PENSTOCK_PERIOD_MAX);
}

static int64_t held_wait(const struct room_request *request)
{
	return later(estimate(request, request->visitor.ahead.count, 0), estimate_for_pass(request));
}

const struct penstock_outcome *ps_room_outcome(const struct room_request *request)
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
	const struct penstock_outcome *own = ps_room_outcome(request);
	if (request->was_held)
		return estimate(request, request->visitor.ahead.confirmed, limit_capacity(expected_limit(request)));
	return own ? own->decision.retry_after_ns : 0;
}

static int64_t expected_wait(const struct room_request *request)
{
	if (request->place.state == PENSTOCK_PLACE_TURN)
		return 0;
	return request->was_held ? held_wait(request) : later(soonest_turn(request), request->answer.retry_after_ns);
}

static int64_t turn_held_ns(const struct room_request *request)
{
	const int64_t turn_ns =
	        ps_estimate_wait(expected_limit(request), (double)request->part->cost, request->visitor.now_ns);
	return later(earlier(TURNS_HELD * turn_ns, TURN_HELD_MOST_NS), TURN_HELD_LEAST_NS);
}

/* ---- The answer ---- */

void ps_room_hold_back(struct room_request *request, enum penstock_verdict verdict)
{
	struct evaluation *eval = request->eval;
	ps_release(eval, eval_now(eval));
	eval->slow->waits = NULL;
	eval->slow->guards = NULL;
	request->denial = (struct penstock_decision){ .verdict = verdict };
	if (verdict == PENSTOCK_DENY)
		request->denial.retry_after_ns = later(held_wait(request), 1);
	struct rule_part *own = memmove(eval->parts, request->part, sizeof(*own));
	own->decision = &request->denial;
	own->local = NULL;
	own->shared = NULL;
	own->guard = NULL;
	own->wait = NULL;
	request->part = own;
	eval->part_count = 1;
	request->was_held = true;
	ps_answer(eval, 0);
	request->answer = eval->job->answer;
}

static void write_place(struct room_request *request)
{
	const struct visitor *visitor = &request->visitor;
	struct penstock_place *place = &request->place;
	place->opens_in_ns = place->wait_ns = room_opens_in(request);
	if (place->state == PENSTOCK_PLACE_WAITING && !visitor->has_ticket)
		place->state = PENSTOCK_PLACE_FULL;
	else if (place->state == PENSTOCK_PLACE_WAITING && place->opens_in_ns)
		place->state = PENSTOCK_PLACE_EARLY;
	ps_cookie_name(place->rule, request->part->key, place->cookie_name);
	if (!visitor->has_ticket)
		return;
	if (!place->opens_in_ns) {
		place->number = visitor->ahead.count + 1;
		place->wait_ns = expected_wait(request);
	}
	place->expires_in_ns = earlier(place->wait_ns, PENSTOCK_DAY) + request->call.settings->keep_ns;
	ps_ticket_write(&visitor->secret, visitor->line, visitor->serial,
	                (visitor->now_ns + place->expires_in_ns) / PENSTOCK_SECOND, place->ticket);
}

enum stage ps_room_finish(struct room_request *request)
{
	if (request->answer.place == &request->place && request->answer.verdict != PENSTOCK_NEVER)
		write_place(request);
	request->eval->job->answer = request->answer;
	return STAGE_ANSWERED;
}

enum stage ps_room_flush_and_finish(struct room_request *request)
{
	if (room_reaches_store(request) && ps_room_call_flush(&request->call, eval_now(request->eval)))
		return room_send_call(request, STAGE_SYNC_REPLY);
	return ps_room_finish(request);
}

enum stage ps_stage_sync_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (request->answer.place)
		ps_room_recount(request->call.room, &request->visitor, eval_now(eval));
	return ps_room_finish(request);
}

static void set_place(struct room_request *request, int64_t retry_ns)
{
	if (request->place.state != PENSTOCK_PLACE_OTHER_RULE)
		request->answer.rule = request->place.rule;
	request->answer.retry_after_ns = retry_ns;
	request->answer.place = &request->place;
}

enum stage ps_room_tell_place(struct room_request *request, int64_t retry_ns)
{
	set_place(request, retry_ns);
	return ps_room_finish(request);
}

/* ---- Staying in line ---- */

/* A person who is told to wait is kept in line for that long. At the front that happens only a few times, or a client
 * could hold up the line for ever by asking just too early. */
static int64_t timeout_of(const struct room_request *request, int64_t poll_ns)
{
	const struct penstock_request *sent = &request->eval->job->request;
	if (!sent->returns_by_hand || sent->polls ||
	    (!request->was_held && !ps_room_take_long_hold(request->call.room, &request->visitor)))
		return poll_timeout(poll_ns);
	return later(earlier(expected_wait(request) + turn_held_ns(request), TIMEOUT_MOST_NS), poll_timeout(poll_ns));
}

static enum stage keep_place(struct room_request *request, bool is_new)
{
	const bool is_paused = request->place.state == PENSTOCK_PLACE_PAUSED;
	const int64_t poll_ns = earlier(later(ps_poll_interval(soonest_turn(request)), is_paused ? PAUSED_POLL_NS : 0),
	                                is_new ? POLL_FIRST_NS : INT64_MAX);
	if (!request->eval->job->request.polls || !request->visitor.turn_is_over || is_paused)
		ps_room_keep(request->call.room, request->call.settings, &request->visitor,
		             timeout_of(request, poll_ns), is_new);
	request->place.is_new = is_new;
	set_place(request, poll_ns);
	return ps_room_flush_and_finish(request);
}

enum stage ps_room_tell_turn(struct room_request *request)
{
	if (ps_room_hold_turn(request->call.room, &request->visitor, turn_held_ns(request)))
		ps_room_keep(request->call.room, request->call.settings, &request->visitor, poll_timeout(POLL_NEAR_NS),
		             false);
	request->place.state = PENSTOCK_PLACE_TURN;
	request->answer.verdict = PENSTOCK_DENY;
	set_place(request, POLL_NEAR_NS);
	return ps_room_flush_and_finish(request);
}

void ps_room_tell_failure(struct room_request *request, bool is_held)
{
	const int64_t retry_ns = earlier(request->visitor.uses.failed * FAILURE_RETRY_NS, FAILURE_RETRY_MOST_NS);
	request->answer = request->eval->job->answer;
	request->place.state = PENSTOCK_PLACE_FAILED;
	set_place(request, retry_ns);
	if (is_held)
		ps_room_keep(request->call.room, request->call.settings, &request->visitor,
		             timeout_of(request, retry_ns), false);
	ps_room_finish(request);
}

/* ---- Joining ---- */

static enum stage give_ticket(struct room_request *request, uint32_t number)
{
	struct visitor *visitor = &request->visitor;
	*visitor = (struct visitor){ .now_ns = visitor->now_ns,
		                     .secret = visitor->secret,
		                     .line = visitor->line,
		                     .has_ticket = true,
		                     .serial = number | (room_opens_in(request) ? SERIAL_EARLY : 0),
		                     .ahead = visitor->ahead };
	return keep_place(request, true);
}

/* The reply may have brought a new epoch, in which the ticket that the visitor came with is good after all. */
enum stage ps_stage_number_reply(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (request->store_failed)
		return ps_room_tell_place(request, POLL_FIRST_NS);
	request->visitor = ps_room_find(request->call.room, request->part->key, &request->credentials, eval_now(eval));
	return request->visitor.has_ticket ? keep_place(request, false) : give_ticket(request, request->call.result);
}

enum stage ps_room_wait_in_line(struct room_request *request)
{
	struct room *room = request->call.room;
	if (request->visitor.has_ticket)
		return keep_place(request, false);
	request->place.is_new = true;
	if (!request->visitor.has_space)
		return ps_room_tell_place(request, POLL_MOST_NS);
	if (request->store_failed)
		return ps_room_tell_place(request, POLL_FIRST_NS);
	if (request->client.low) {
		const struct penstock_decision allowance =
		        ps_keyed_limiter_take(room->per_ip, request->client, 1, eval_now(request->eval));
		if (allowance.verdict != PENSTOCK_ALLOW)
			return ps_room_tell_place(request, later(allowance.retry_after_ns, POLL_FIRST_NS));
	}
	uint32_t number;
	if (room->link && ps_room_call_number(&request->call))
		return room_send_call(request, STAGE_NUMBER_REPLY);
	if (!room->link && ps_room_number(room, &request->visitor, &number))
		return give_ticket(request, number);
	return ps_room_tell_place(request, POLL_FIRST_NS);
}
