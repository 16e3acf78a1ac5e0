/* One engine follows another in two steps. First it shares the old rules' state by name and makes all the room that it
 * will need, while the old one goes on deciding. Then it takes over, which puts its limits in force. */
#ifndef PENSTOCK_RULES_STATE_SUCCESSION_H
#define PENSTOCK_RULES_STATE_SUCCESSION_H

#include "rules/engine.h"

/* The first step, for an engine whose states are still zeroed. Returns: 0, -ENOSPC or -ENOMEM. */
int ps_succession_begin(struct penstock_engine *engine, struct penstock_engine *old);

/* Make whatever the rule has not inherited. Returns: 0 or -errno. */
int ps_rule_state_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state);

/* Undo the first step, if the engine has not taken over. */
void ps_succession_abandon(struct penstock_engine *engine);

/* Give the keys that an operator has named their own limits, without waiting for their next requests. */
void ps_move_pinned_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now);

/* The rule's ledger has just been given the rule's limits, and may outlive the calendars in them. */
void ps_keep_calendars(struct penstock_engine *engine, const struct rule *rule);

#endif
