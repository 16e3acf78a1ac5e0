#include "rules/decision/room_stage.h"

#include "rules/room/estimate.h"
#include "rules/room/store_call.h"

#define CATCH_UPS_MAX 256 /* enough pages for the notes of several million visitors */
#define BRIEF_REFUSAL_NS (2 * PENSTOCK_SECOND)
#define IPV6_CLIENT_BITS 64

struct room_request {
	struct room_call call;
	unsigned catch_ups;
	bool has_updates;  /* for the other copies, of a ticket that it spent before it waited */
	bool store_failed; /* an errand has failed, so this copy of the room is all there is */

	struct penstock_receipt *receipt;
	struct rule_part *part;
	const struct penstock_limit *limit;
	uint64_t cost;
	uint64_t reserve; /* for requests with priority */
	bool queues;
	struct credentials credentials;
	struct key client; /* for tickets_per_ip; zeroed if that does not count it */

	struct visitor visitor;
	bool was_held;                   /* without asking the rules */
	struct penstock_decision denial; /* for that */
	struct penstock_answer answer;   /* the job's, once the visit is over */
	struct penstock_place place;
};

static struct room *room_of(const struct room_request *visit)
{
	return visit->call.room;
}

static const struct rule *rule_at(const struct room_request *visit)
{
	return visit->part->rule;
}

static struct moment now_of(const struct room_request *visit)
{
	return receipt_now(visit->receipt);
}

/* ---- Errands ---- */

void ps_room_stage_end_call(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	visit->store_failed = !ps_room_call_end(&visit->call, now_of(visit));
}

static enum stage send_call(struct room_request *visit, enum stage next)
{
	return ps_call_room_store(visit->receipt, &visit->call.public, next);
}

static bool reaches_store(const struct room_request *visit)
{
	return room_of(visit)->link && !visit->store_failed;
}

/* ---- Estimates ---- */

static int64_t opens_in(const struct room_request *visit)
{
	return later(rule_at(visit)->room->opens_ns - visit->visitor.now_ns, 0);
}

/* Until the visitor's turn, if the limit has `saved` to start with. */
static int64_t estimate(const struct room_request *visit, uint64_t ahead, uint64_t saved)
{
	const double needed = (double)(ahead + 1) * (double)visit->cost - (double)saved;
	return opens_in(visit) + ps_estimate_wait(visit->limit, needed, visit->visitor.now_ns + opens_in(visit));
}

/* ---- After the rules ---- */

static enum stage finish(struct room_request *visit)
{
	visit->receipt->job->answer = visit->answer;
	return STAGE_ANSWERED;
}

static bool should_flush(struct room_request *visit)
{
	return reaches_store(visit) && ps_room_call_flush(&visit->call, now_of(visit));
}

static enum stage admit(struct room_request *visit)
{
	return should_flush(visit) ? send_call(visit, STAGE_SYNC_REPLY) : finish(visit);
}

static const struct penstock_outcome *own_outcome(const struct room_request *visit)
{
	for (size_t i = 0; i < visit->answer.outcome_count; i++)
		if (visit->answer.outcomes[i].rule == &rule_at(visit)->public)
			return &visit->answer.outcomes[i];
	return NULL;
}

/* The rule knows best when it will have enough, if it was asked. New tickets may be gone in a moment. */
static int64_t soonest_turn(const struct room_request *visit)
{
	const struct penstock_outcome *own = own_outcome(visit);
	if (visit->was_held)
		return estimate(visit, visit->visitor.ahead.confirmed, limit_capacity(visit->limit));
	return own ? own->decision.retry_after_ns : 0;
}

static void show_place(struct room_request *visit, int64_t poll_ns)
{
	visit->answer.rule = &rule_at(visit)->public;
	visit->answer.retry_after_ns = poll_ns;
	visit->answer.place = &visit->place;
	visit->place.opens_in_ns = visit->place.wait_ns = opens_in(visit);
	ps_cookie_name(visit->answer.rule, visit->part->key, visit->place.cookie_name);
}

static enum stage turn_away(struct room_request *visit, int64_t poll_ns)
{
	show_place(visit, poll_ns);
	return finish(visit);
}

static enum stage hand_over_ticket(struct room_request *visit)
{
	const struct visitor *visitor = &visit->visitor;
	struct penstock_place *place = &visit->place;
	if (!place->opens_in_ns) {
		place->number = visitor->ahead.count + 1;
		place->wait_ns = visit->was_held ? estimate(visit, visitor->ahead.count, 0)
		                                 : later(soonest_turn(visit), visit->answer.retry_after_ns);
	}
	place->expires_in_ns = earlier(place->wait_ns, PENSTOCK_DAY) + rule_at(visit)->room->keep_ns;
	ps_ticket_write(&visitor->secret, visitor->line, visitor->serial,
	                (visitor->now_ns + place->expires_in_ns) / PENSTOCK_SECOND, place->ticket);
	return finish(visit);
}

enum stage ps_stage_sync_reply(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	if (!visit->answer.place)
		return finish(visit);
	ps_room_recount(room_of(visit), &visit->visitor);
	return hand_over_ticket(visit);
}

static enum stage keep_place(struct room_request *visit, bool is_new)
{
	const int64_t poll_ns = earlier(ps_poll_interval(soonest_turn(visit)), is_new ? POLL_FIRST_NS : INT64_MAX);
	ps_room_keep(room_of(visit), rule_at(visit)->room, &visit->visitor, poll_timeout(poll_ns), is_new);
	show_place(visit, poll_ns);
	return should_flush(visit) ? send_call(visit, STAGE_SYNC_REPLY) : hand_over_ticket(visit);
}

static enum stage give_ticket(struct room_request *visit, uint32_t number)
{
	visit->visitor.has_ticket = true;
	visit->visitor.serial = number | (opens_in(visit) ? SERIAL_EARLY : 0);
	return keep_place(visit, true);
}

/* The reply may have brought a new era, in which the ticket that the visitor came with is good after all. */
enum stage ps_stage_number_reply(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	if (visit->store_failed)
		return turn_away(visit, POLL_FIRST_NS);
	visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->credentials, now_of(visit));
	return visit->visitor.has_ticket ? keep_place(visit, false) : give_ticket(visit, visit->call.result);
}

static enum stage join(struct room_request *visit)
{
	struct room *room = room_of(visit);
	if (!visit->visitor.has_space)
		return turn_away(visit, POLL_MOST_NS);
	if (visit->store_failed)
		return turn_away(visit, POLL_FIRST_NS);
	if (visit->client.low) {
		const struct penstock_decision allowance =
		        ps_keyed_limiter_take(room->per_ip, visit->client, 1, now_of(visit));
		if (allowance.verdict != PENSTOCK_ALLOW)
			return turn_away(visit, later(allowance.retry_after_ns, POLL_FIRST_NS));
	}
	uint32_t number;
	if (room->link && ps_room_call_number(&visit->call))
		return send_call(visit, STAGE_NUMBER_REPLY);
	if (!room->link && ps_room_number(room, &visit->visitor, &number))
		return give_ticket(visit, number);
	return turn_away(visit, POLL_FIRST_NS);
}

/* Refuse the request in the name of the room's rule alone. */
static void hold(struct room_request *visit)
{
	struct penstock_receipt *receipt = visit->receipt;
	ps_release(receipt, now_of(visit));
	receipt->slow->waits = NULL;
	receipt->slow->guards = NULL;
	visit->denial = (struct penstock_decision){ PENSTOCK_DENY,
		                                    .retry_after_ns =
		                                            later(estimate(visit, visit->visitor.ahead.count, 0), 1) };
	const struct rule_part own = *visit->part;
	visit->part = receipt->parts;
	*visit->part =
	        (struct rule_part){ own.rule, own.key, own.cost, &visit->denial, .limit_index = own.limit_index };
	receipt->part_count = 1;
	visit->was_held = true;
	ps_answer(receipt, 0);
}

static void journal_spending(const struct room_request *visit)
{
	struct penstock_caller *caller = visit->receipt->caller;
	const uint64_t words[] = { visit->visitor.line, visit->visitor.serial };
	const struct journal_record record = {
		JOURNAL_TICKET, .name = part_state(visit->receipt, visit->part)->journal_names[LIMITER_MAIN],
		.saved = { room_epoch_name(&visit->visitor.secret), 0, 2, words }
	};
	ps_journal_add(caller, &record, rule_at(visit)->room->keep_ns);
}

static enum stage spend_ticket(struct room_request *visit, enum stage next)
{
	if (!reaches_store(visit))
		return next;
	visit->store_failed = !ps_room_call_spend(&visit->call, &visit->visitor);
	return visit->store_failed ? next : send_call(visit, next);
}

/* Whoever is second with a ticket is a newcomer, and may go ahead as one if nobody waits.
 * Returns: whether it may. Its ticket is gone either way, unless the store could not be asked. */
static bool end_spending(struct room_request *visit)
{
	if (visit->store_failed && rule_at(visit)->shared.on_failure == PENSTOCK_FAILURE_REFUSE)
		return false;
	const bool is_first_here = ps_room_spend(room_of(visit), &visit->visitor);
	const bool is_first = reaches_store(visit) ? visit->call.result : is_first_here;
	if (is_first && !room_of(visit)->link)
		journal_spending(visit);
	if (is_first && visit->client.low && rule_at(visit)->room->per_ip_is_default)
		ps_keyed_limiter_refund(room_of(visit)->per_ip, visit->client, 1, now_of(visit));
	visit->credentials.ticket_count = 0;
	visit->visitor.has_ticket = false;
	if (!is_first)
		visit->visitor = ps_room_find(room_of(visit), visit->part->key, NULL, now_of(visit));
	return is_first || !visit->visitor.ahead.count;
}

static enum stage send_back(struct room_request *visit)
{
	ps_undo_admission(visit->receipt);
	hold(visit);
	visit->answer = visit->receipt->job->answer;
	return visit->visitor.has_ticket ? keep_place(visit, false) : join(visit);
}

enum stage ps_stage_spend_reply(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	return end_spending(visit) ? admit(visit) : send_back(visit);
}

/* If the ticket lasted until the request goes ahead, its copies could fill the queue. */
enum stage ps_stage_enter(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	return visit->visitor.has_ticket ? spend_ticket(visit, STAGE_ENTER_REPLY) : STAGE_QUEUE;
}

enum stage ps_stage_enter_reply(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	visit->has_updates = true;
	return end_spending(visit) ? STAGE_QUEUE : send_back(visit);
}

/* A visitor whom another rule goes on refusing would hold up the line for ever. It keeps its place through a brief
 * refusal that meets everybody alike. */
static bool another_rule_objects(const struct room_request *visit)
{
	for (size_t i = 0; i < visit->answer.outcome_count; i++) {
		const struct penstock_outcome *outcome = &visit->answer.outcomes[i];
		const struct penstock_decision *decision = &outcome->decision;
		if (outcome->rule->shadow || decision->verdict == PENSTOCK_ALLOW)
			continue;
		const bool passes = !outcome->rule->key_count && decision->retry_after_ns <= BRIEF_REFUSAL_NS;
		if (decision->verdict == PENSTOCK_NEVER || (outcome->rule != &rule_at(visit)->public && !passes))
			return true;
	}
	return false;
}

enum stage ps_stage_ticket(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	visit->answer = receipt->job->answer;
	if (visit->answer.verdict == PENSTOCK_ALLOW && visit->visitor.has_ticket)
		return spend_ticket(visit, STAGE_SPEND_REPLY);
	if (visit->answer.verdict == PENSTOCK_ALLOW)
		return visit->has_updates ? admit(visit) : STAGE_ANSWERED;
	if (!visit->queues || another_rule_objects(visit))
		return STAGE_ANSWERED;
	if (visit->answer.queued_ns)
		visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->credentials, now_of(visit));
	if (visit->visitor.has_ticket)
		return keep_place(visit, false);
	const struct penstock_outcome *own = own_outcome(visit);
	return !own || own->decision.verdict == PENSTOCK_ALLOW ? STAGE_ANSWERED : join(visit);
}

static enum stage after_room(const struct penstock_receipt *receipt)
{
	return receipt->slow->has_earlier_use ? STAGE_OVERRIDE : STAGE_PRECHECK;
}

/* ---- Before the rules ---- */

static enum stage judge(struct room_request *visit)
{
	struct penstock_receipt *receipt = visit->receipt;
	visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->credentials, receipt->now);
	/* A reload does not send back those who were let in before it, and have been waiting for something else. */
	const uint64_t headroom =
	        visit->reserve +
	        (receipt->slow->was_let_in ? 0 : ps_estimate_headroom(visit->limit, visit->cost, visit->visitor.ahead));
	if (opens_in(visit) || visit->cost > excess(limit_capacity(visit->limit), headroom)) {
		hold(visit);
		return STAGE_TICKET;
	}
	if (part_headroom(visit->part))
		*part_headroom(visit->part) = headroom;
	return after_room(receipt);
}

enum stage ps_stage_room(struct penstock_receipt *receipt)
{
	struct room_request *visit = receipt->slow->visit;
	if (!visit)
		return after_room(receipt);
	if (!reaches_store(visit) || visit->catch_ups == CATCH_UPS_MAX ||
	    !ps_room_call_catch_up(&visit->call, now_of(visit)))
		return judge(visit);
	visit->catch_ups++;
	return send_call(visit, STAGE_ROOM);
}

/* Such an address is most often a balancer's, with all the visitors behind it. */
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
	if (is_known && !ps_ip_is_v4(&ip))
		ip = ps_ip_truncate(ip, IPV6_CLIENT_BITS);
	return ps_key_hash(&engine->secret, &ip, sizeof(ip));
}

void ps_room_plan(struct penstock_receipt *receipt, struct rule_part *part)
{
	const struct rule *rule = part->rule;
	const struct penstock_limit *limit = part_limit(part);
	const uint64_t cost = part->cost, reserve = part_headroom(part) ? *part_headroom(part) : 0;
	if (!cost || cost > excess(limit_capacity(limit), reserve))
		return; /* waiting would change nothing */
	struct slow_path *slow = ps_slow_path(receipt);
	if (!slow || slow->visit)
		return;
	struct room_request *visit = slow->visit = ps_arena_take(&receipt->arena, sizeof(*visit));
	if (!visit)
		return;
	const struct penstock_engine *engine = receipt->caller->engine;
	*visit = (struct room_request){
		.call = { .public.rule = &rule->public,
		          .room = engine->states[rule->public.index].room,
		          .settings = rule->room,
		          .arena = &receipt->arena },
		.receipt = receipt,
		.part = part,
		.limit = limit,
		.cost = cost,
		.reserve = reserve,
	};
	if (receipt->job->request.queues)
		ps_credentials_read(&visit->credentials, &receipt->job->request, &rule->public, part->key);
	visit->queues = receipt->job->request.queues && !visit->credentials.is_subresource;
	if (!visit->queues)
		visit->credentials.ticket_count = 0;
	else if (rule->room->per_ip.count)
		visit->client = client_key(engine, rule->room, visit->credentials.ip);
}

size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	struct room *room = engine->states[rule->index].room;
	return room ? ps_room_waiting(room, clock_now(&engine->clock).unix_ns) : 0;
}
