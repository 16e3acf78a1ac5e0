/* Joins a set of standing overrides to the rules that they are for. */
#pragma once

#include "node/overrides/key_mask.h"
#include "node/standing/set.h"
#include "util/log.h"

/* Gives each rule of a derived set its table, if it has one that applies. */
void ps_standing_attach(struct standing_set *set, const struct key_policy *policy, struct penstock_rules *derived);

/* Call it once an engine with those rules is in force. Sets each table's `problem`, and logs the new ones. */
void ps_standing_note_attached(struct standing_set *set, const struct key_policy *policy,
                               const struct penstock_rules *rules, struct logger *logger);

/* A rule's keys take more memory once it has a table. For when the live keys do not fit: leaves out the tables that are
 * not in force yet, until ps_standing_readmit(). Returns: whether there were any. */
bool ps_standing_exclude_unfit(struct standing_set *set);
void ps_standing_readmit(struct standing_set *set);
