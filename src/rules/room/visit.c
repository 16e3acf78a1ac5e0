#include "rules/room/visit.h"

#include "rules/room/errand.h"
#include "rules/room/turn.h"

#define CATCH_UPS_MAX 256 /* enough pages for the notes of several million visitors */
#define BRIEF_REFUSAL_NS (2 * PENSTOCK_SECOND)
#define IPV6_CLIENT_BITS 64

struct visit {
	struct errand errand;
	unsigned catch_ups;
	bool has_notes; /* for the other copies, of a ticket that it spent before it waited */
	bool cut_off;   /* an errand has failed, so this copy of the room is all there is */

	struct penstock_receipt *receipt;
	struct part *part;
	const struct penstock_limit *limit;
	uint64_t cost;
	uint64_t reserve; /* for requests with priority */
	bool queues;
	struct papers papers;
	struct key client; /* for tickets_per_ip; zeroed if that does not count it */

	struct visitor visitor;
	bool was_held;                   /* without asking the rules */
	struct penstock_decision denial; /* for that */
	struct penstock_answer answer;   /* the job's, once the visit is over */
	struct penstock_place place;
};

static struct room *room_of(const struct visit *visit)
{
	return visit->errand.room;
}

static const struct rule *rule_at(const struct visit *visit)
{
	return visit->part->rule;
}

static struct moment now_of(const struct visit *visit)
{
	return receipt_now(visit->receipt);
}

/* ---- Errands ---- */

void ps_visit_end_errand(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	visit->cut_off = !ps_errand_end(&visit->errand, now_of(visit));
}

static enum stage send_errand(struct visit *visit, enum stage next)
{
	return ps_send_errand(visit->receipt, &visit->errand.public, next);
}

static bool reaches_store(const struct visit *visit)
{
	return room_of(visit)->link && !visit->cut_off;
}

/* ---- Estimates ---- */

static int64_t opens_in(const struct visit *visit)
{
	return later(rule_at(visit)->room->opens_ns - visit->visitor.now_ns, 0);
}

/* Until the visitor's turn, if the limit has `saved` to start with. */
static int64_t estimate(const struct visit *visit, uint64_t ahead, uint64_t saved)
{
	const double needed = (double)(ahead + 1) * (double)visit->cost - (double)saved;
	return opens_in(visit) + ps_turn_wait(visit->limit, needed, visit->visitor.now_ns + opens_in(visit));
}

/* ---- After the rules ---- */

static enum stage finish(struct visit *visit)
{
	visit->receipt->job->answer = visit->answer;
	return STAGE_ANSWERED;
}

static bool has_notes_to_pass(struct visit *visit)
{
	return reaches_store(visit) && ps_errand_pass_notes(&visit->errand, now_of(visit));
}

static enum stage admit(struct visit *visit)
{
	return has_notes_to_pass(visit) ? send_errand(visit, STAGE_TICKET_NOTED) : finish(visit);
}

static const struct penstock_outcome *own_outcome(const struct visit *visit)
{
	for (size_t i = 0; i < visit->answer.outcome_count; i++)
		if (visit->answer.outcomes[i].rule == &rule_at(visit)->public)
			return &visit->answer.outcomes[i];
	return NULL;
}

/* The rule knows best when it will have enough, if it was asked. New tickets may be gone in a moment. */
static int64_t soonest_turn(const struct visit *visit)
{
	const struct penstock_outcome *own = own_outcome(visit);
	if (visit->was_held)
		return estimate(visit, visit->visitor.ahead.tried, limit_capacity(visit->limit));
	return own ? own->decision.retry_after_ns : 0;
}

static void show_place(struct visit *visit, int64_t return_ns)
{
	visit->answer.rule = &rule_at(visit)->public;
	visit->answer.retry_after_ns = return_ns;
	visit->answer.place = &visit->place;
	visit->place.opens_in_ns = visit->place.wait_ns = opens_in(visit);
	ps_cookie_name(visit->answer.rule, visit->part->key, visit->place.cookie_name);
}

static enum stage turn_away(struct visit *visit, int64_t return_ns)
{
	show_place(visit, return_ns);
	return finish(visit);
}

static enum stage hand_over_ticket(struct visit *visit)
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

enum stage ps_stage_ticket_noted(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	if (!visit->answer.place)
		return finish(visit);
	ps_room_recount(room_of(visit), &visit->visitor);
	return hand_over_ticket(visit);
}

static enum stage keep_place(struct visit *visit, bool is_new)
{
	const int64_t return_ns = earlier(ps_turn_return(soonest_turn(visit)), is_new ? RETURN_FIRST_NS : INT64_MAX);
	ps_room_keep(room_of(visit), rule_at(visit)->room, &visit->visitor, turn_patience(return_ns), is_new);
	show_place(visit, return_ns);
	return has_notes_to_pass(visit) ? send_errand(visit, STAGE_TICKET_NOTED) : hand_over_ticket(visit);
}

static enum stage give_ticket(struct visit *visit, uint32_t number)
{
	visit->visitor.has_ticket = true;
	visit->visitor.serial = number | (opens_in(visit) ? SERIAL_EARLY : 0);
	return keep_place(visit, true);
}

/* The reply may have brought a new era, in which the ticket that the visitor came with is good after all. */
enum stage ps_stage_ticket_numbered(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	if (visit->cut_off)
		return turn_away(visit, RETURN_FIRST_NS);
	visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->papers, now_of(visit));
	return visit->visitor.has_ticket ? keep_place(visit, false) : give_ticket(visit, visit->errand.result);
}

static enum stage join(struct visit *visit)
{
	struct room *room = room_of(visit);
	if (!visit->visitor.finds_room)
		return turn_away(visit, RETURN_MOST_NS);
	if (visit->cut_off)
		return turn_away(visit, RETURN_FIRST_NS);
	if (visit->client.low) {
		const struct penstock_decision allowance =
		        ps_ledger_take(room->per_ip, visit->client, 1, now_of(visit));
		if (allowance.verdict != PENSTOCK_ALLOW)
			return turn_away(visit, later(allowance.retry_after_ns, RETURN_FIRST_NS));
	}
	uint32_t number;
	if (room->link && ps_errand_number(&visit->errand))
		return send_errand(visit, STAGE_TICKET_NUMBERED);
	if (!room->link && ps_room_number(room, &visit->visitor, &number))
		return give_ticket(visit, number);
	return turn_away(visit, RETURN_FIRST_NS);
}

/* Refuse the request in the name of the room's rule alone. */
static void hold(struct visit *visit)
{
	struct penstock_receipt *receipt = visit->receipt;
	ps_release(receipt, now_of(visit));
	receipt->progress->waits = NULL;
	receipt->progress->guards = NULL;
	visit->denial = (struct penstock_decision){ PENSTOCK_DENY,
		                                    .retry_after_ns =
		                                            later(estimate(visit, visit->visitor.ahead.count, 0), 1) };
	const struct part own = *visit->part;
	visit->part = receipt->parts;
	*visit->part = (struct part){ own.rule, own.key, own.cost, &visit->denial, .limit_index = own.limit_index };
	receipt->part_count = 1;
	visit->was_held = true;
	ps_answer(receipt, 0);
}

static void journal_spending(const struct visit *visit)
{
	struct penstock_caller *caller = visit->receipt->caller;
	const uint64_t words[] = { visit->visitor.line, visit->visitor.serial };
	const struct journal_record record = {
		JOURNAL_TICKET, .name = part_state(visit->receipt, visit->part)->journal_names[USAGE_MAIN],
		.saved = { room_era_name(&visit->visitor.secret), 0, 2, words }
	};
	ps_journal_add(caller, &record, rule_at(visit)->room->keep_ns);
}

static enum stage spend_ticket(struct visit *visit, enum stage next)
{
	if (!reaches_store(visit))
		return next;
	visit->cut_off = !ps_errand_spend(&visit->errand, &visit->visitor);
	return visit->cut_off ? next : send_errand(visit, next);
}

/* Whoever is second with a ticket is a newcomer, and may go ahead as one if nobody waits.
 * Returns: whether it may. Its ticket is gone either way, unless the store could not be asked. */
static bool end_spending(struct visit *visit)
{
	if (visit->cut_off && rule_at(visit)->shared.on_failure == PENSTOCK_FAILURE_REFUSE)
		return false;
	const bool is_first_here = ps_room_spend(room_of(visit), &visit->visitor);
	const bool is_first = reaches_store(visit) ? visit->errand.result : is_first_here;
	if (is_first && !room_of(visit)->link)
		journal_spending(visit);
	if (is_first && visit->client.low && rule_at(visit)->room->per_ip_is_default)
		ps_ledger_refund(room_of(visit)->per_ip, visit->client, 1, now_of(visit));
	visit->papers.ticket_count = 0;
	visit->visitor.has_ticket = false;
	if (!is_first)
		visit->visitor = ps_room_find(room_of(visit), visit->part->key, NULL, now_of(visit));
	return is_first || !visit->visitor.ahead.count;
}

static enum stage send_back(struct visit *visit)
{
	ps_take_back(visit->receipt);
	hold(visit);
	visit->answer = visit->receipt->job->answer;
	return visit->visitor.has_ticket ? keep_place(visit, false) : join(visit);
}

enum stage ps_stage_ticket_spent(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	return end_spending(visit) ? admit(visit) : send_back(visit);
}

/* If the ticket lasted until the request goes ahead, its copies could fill the queue. */
enum stage ps_stage_enter(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	return visit->visitor.has_ticket ? spend_ticket(visit, STAGE_ENTERED) : STAGE_QUEUE;
}

enum stage ps_stage_entered(struct penstock_receipt *receipt)
{
	struct visit *visit = receipt->progress->visit;
	visit->has_notes = true;
	return end_spending(visit) ? STAGE_QUEUE : send_back(visit);
}

/* A visitor whom another rule goes on refusing would hold up the line for ever. It keeps its place through a brief
 * refusal that meets everybody alike. */
static bool another_rule_objects(const struct visit *visit)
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
	struct visit *visit = receipt->progress->visit;
	visit->answer = receipt->job->answer;
	if (visit->answer.verdict == PENSTOCK_ALLOW && visit->visitor.has_ticket)
		return spend_ticket(visit, STAGE_TICKET_SPENT);
	if (visit->answer.verdict == PENSTOCK_ALLOW)
		return visit->has_notes ? admit(visit) : STAGE_ANSWERED;
	if (!visit->queues || another_rule_objects(visit))
		return STAGE_ANSWERED;
	if (visit->answer.queued_ns)
		visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->papers, now_of(visit));
	if (visit->visitor.has_ticket)
		return keep_place(visit, false);
	const struct penstock_outcome *own = own_outcome(visit);
	return !own || own->decision.verdict == PENSTOCK_ALLOW ? STAGE_ANSWERED : join(visit);
}

static enum stage after_room(const struct penstock_receipt *receipt)
{
	return receipt->progress->has_earlier_use ? STAGE_OVERRIDE : STAGE_LOOK;
}

/* ---- Before the rules ---- */

static enum stage judge(struct visit *visit)
{
	struct penstock_receipt *receipt = visit->receipt;
	visit->visitor = ps_room_find(room_of(visit), visit->part->key, &visit->papers, receipt->now);
	/* A reload does not send back those who were let in before it, and have been waiting for something else. */
	const uint64_t headroom =
	        visit->reserve +
	        (receipt->progress->was_let_in ? 0 : ps_turn_headroom(visit->limit, visit->cost, visit->visitor.ahead));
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
	struct visit *visit = receipt->progress->visit;
	if (!visit)
		return after_room(receipt);
	if (!reaches_store(visit) || visit->catch_ups == CATCH_UPS_MAX ||
	    !ps_errand_catch_up(&visit->errand, now_of(visit)))
		return judge(visit);
	visit->catch_ups++;
	return send_errand(visit, STAGE_ROOM);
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

void ps_visit_plan(struct penstock_receipt *receipt, struct part *part)
{
	const struct rule *rule = part->rule;
	const struct penstock_limit *limit = part_limit(part);
	const uint64_t cost = part->cost, reserve = part_headroom(part) ? *part_headroom(part) : 0;
	if (!cost || cost > excess(limit_capacity(limit), reserve))
		return; /* waiting would change nothing */
	struct progress *progress = ps_progress(receipt);
	if (!progress || progress->visit)
		return;
	struct visit *visit = progress->visit = ps_arena_take(&receipt->arena, sizeof(*visit));
	if (!visit)
		return;
	const struct penstock_engine *engine = receipt->caller->engine;
	*visit = (struct visit){
		.errand = { .public.rule = &rule->public,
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
		ps_papers_read(&visit->papers, &receipt->job->request, &rule->public, part->key);
	visit->queues = receipt->job->request.queues && !visit->papers.is_page_part;
	if (!visit->queues)
		visit->papers.ticket_count = 0;
	else if (rule->room->per_ip.count)
		visit->client = client_key(engine, rule->room, visit->papers.ip);
}

size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	struct room *room = engine->states[rule->index].room;
	return room ? ps_room_waiting(room, clock_now(&engine->clock).unix_ns) : 0;
}
