/* A request that a waiting room covers, and that holds no pass for it. room_stage.c has the steps before the rules are
 * asked, ticket_stage.c those after, and room_place.c the answer for a visitor who must wait. Private to src/rules. */
#pragma once

#include "rules/decision/visit.h"
#include "rules/room/estimate.h"
#include "rules/room/store_call.h"

struct room_request {
	struct room_call call;
	unsigned catch_ups;
	bool store_failed; /* so it goes by this process's copy of the room alone */

	struct evaluation *eval;
	struct rule_part *part;
	uint64_t reserve; /* for requests with priority */
	bool has_priority;
	bool may_queue; /* it can be given a place in line */
	struct credentials credentials;
	struct key client; /* for tickets_per_ip; zeroed if that does not count it */

	struct penstock_attribute *stock_key; /* the key of the rule that `closes_with` names, or NULL */
	struct penstock_store_charge stock;
	struct penstock_limit stock_limit; /* if that key has a standing override */

	struct visit *visit;       /* NULL unless the room has `pass` */
	bool has_next_room;        /* it needs a pass for another room too, so this request can only fetch the first */
	struct pass_supply supply; /* for its key */
	struct pass pass;          /* the one that it is about to get */
	bool asks_for_pass;        /* the call in flight is for that pass */

	struct visitor visitor;
	bool has_spent;                  /* this request has used the visitor's ticket */
	bool was_held;                   /* the room refused it without asking the rules */
	struct penstock_decision denial; /* the decision in that case */
	struct penstock_answer answer;   /* what the job gets when the room is done with it */
	struct penstock_place place;     /* its state is that of the line, until the answer is known */
	struct penstock_visit returning; /* the ticket for one who was admitted without any */
};

static inline bool room_reaches_store(const struct room_request *request)
{
	return request->call.room->link && !request->store_failed;
}

static inline enum stage room_send_call(struct room_request *request, enum stage next)
{
	return ps_call_store(request->eval, (struct penstock_store_call){ .errand = &request->call.public }, next);
}

/* Whether each node may hold `max_visitors` by its own copy while the store is down. */
static inline bool may_exceed_cap(const struct room_request *request)
{
	return request->part->rule->shared.on_failure == PENSTOCK_FAILURE_ALLOW;
}

static inline int64_t room_opens_in(const struct room_request *request)
{
	return request->has_priority ? 0 : later(request->call.settings->opens_ns - request->visitor.now_ns, 0);
}

/* ---- room_place.c. Those that return a stage work on request->answer. ---- */

/* Refuse the request in the name of the room's rule alone. */
void ps_room_hold_back(struct room_request *request, enum penstock_verdict verdict);

/* Returns: the outcome of the room's own rule, or NULL. */
const struct penstock_outcome *ps_room_outcome(const struct room_request *request);

/* Give the answer a place, with the visitor's ticket if it has one. This does not keep the visitor in line. */
enum stage ps_room_tell_place(struct room_request *request, int64_t retry_ns);

/* Keep the visitor in line, or put it at the end if it has no ticket. */
enum stage ps_room_wait_in_line(struct room_request *request);

/* For a poll that finds that the request would be admitted. */
enum stage ps_room_tell_turn(struct room_request *request);

/* For an admitted request that has failed. is_held: the line waits for it. */
void ps_room_tell_failure(struct room_request *request, bool is_held);

/* Give the job its answer. The first sends this copy's updates to the others before that, if they are due. */
enum stage ps_room_flush_and_finish(struct room_request *request);
enum stage ps_room_finish(struct room_request *request);

/* ---- room_stock.c ---- */

enum stock_state {
	STOCK_UNKNOWN,
	STOCK_LEFT,
	STOCK_GONE,
};

/* Reads the request's attributes. If memory is short, eval->arena says so. */
void ps_room_stock_plan(struct room_request *request);

/* Returns: STOCK_UNKNOWN if the store must be asked about request->stock. */
enum stock_state ps_room_stock_look(struct room_request *request);
enum stock_state ps_room_stock_from_store(struct room_request *request);
