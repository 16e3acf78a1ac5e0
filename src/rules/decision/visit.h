/* A request's part in a room with `pass`: the passes that it holds, or the one that it is about to get. It is worked
 * out before the rules are planned, since they may read visitor.RULE. Private to src/rules. */
#pragma once

#include "rules/decision/key_limit.h"
#include "rules/decision/stages.h"
#include "rules/room/passes.h"

enum visit_kind {
	VISIT_AT_DOOR, /* the room's rule covers the request */
	VISIT_PROTECTED,
	VISIT_ELSEWHERE,
};

struct visit {
	struct penstock_visit public;
	struct visit *next;
	const struct rule *rule;
	struct penstock_passes *passes;
	enum visit_kind kind;

	struct pass_token *tokens; /* all that the request brings, valid or not */
	size_t token_count;
	struct pass *held; /* the first gives the visitor's id */
	size_t held_count;
	char *cookie; /* space for its value, if the request may be given a pass */

	bool decides; /* in place of the rule's rate */
	struct penstock_decision decision;
	struct key_limit limit;      /* that the decision is by */
	struct penstock_place place; /* if it needs a pass */

	uint64_t new_id;    /* of the pass that it gets if it is let in; 0 if it can get none */
	bool is_by_ticket;  /* new_id follows from its ticket, so every copy of that ticket gets the same pass */
	bool drops_ticket;  /* its ticket has already earned a pass */
	bool is_new_holder; /* it was let in by this request */
};

/* Returns: NULL if the request has no visit in the rule's room. */
struct visit *ps_visit_of(const struct evaluation *eval, const struct rule *rule);

/* The visitor now holds this pass, and the answer gives it. */
void ps_visit_give(const struct evaluation *eval, struct visit *visit, const struct pass *pass, struct moment now);

void ps_visit_end(const struct evaluation *eval, struct visit *visit);
