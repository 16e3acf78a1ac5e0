/* The overrides that a node knows of: the latest of each id. The set belongs to the node's thread. */
#pragma once

#include "node/overrides/override.h"
#include "util/log.h"

#define OVERRIDE_SET_ENTRIES_MAX 4096 /* including those that have ended */

struct override_set {
	struct link entries; /* in the order that they were made, which is the same on every node */
	size_t count;
	bool has_changed; /* since it was last put in force */
};

#define FOR_EACH_OVERRIDE(item, set) LIST_FOR_EACH (struct override, item, &(set)->entries, link)

void ps_overrides_init(struct override_set *set);
void ps_overrides_free(struct override_set *set);

struct override *ps_overrides_find(const struct override_set *set, const char *id);

/* Returns: the latest override of that hidden key with the spec's rule and kind, or NULL. */
struct override *ps_overrides_find_hidden(const struct override_set *set, const struct override_spec *spec,
                                          const char *hidden_key);

/* Takes over the override. Returns: whether it is kept, which it is if it is the latest of its id and has room. */
bool ps_overrides_add(struct override_set *set, struct override *override);

/* One override on each line, for the state file. The caller frees it. Returns: NULL if memory ran out. */
char *ps_overrides_format(const struct override_set *set);
/* Returns: false if ps_override_parse() fails for a line. */
bool ps_overrides_parse(struct override_set *set, struct penstock_text text);

/* A hash of the overrides and tombstones, which is the same on nodes that have the same ones. */
uint64_t ps_overrides_digest(const struct override_set *set, int64_t now_ms);

/* Drops what need not be kept any longer, and sets `has_changed` if an override in force has ended.
 * Returns: the Unix time at which the next one ends, or INT64_MAX. */
int64_t ps_overrides_expire(struct override_set *set, int64_t now_ms);

/* Makes a copy of `base` with the running overrides applied. Each that cannot be applied gets its `problem`. Keys that
 * the policy takes for secrets are hidden first. Returns: NULL if memory ran out. */
struct penstock_rules *ps_overrides_derive(struct override_set *set, const struct key_policy *policy,
                                           struct penstock_rules *base, int64_t now_ms);

/* For when the live keys do not fit in `memory` under the derived rules. Leaves out the overrides that can be the
 * cause: new ones that change a whole rule's limit. Returns: whether there were any. */
bool ps_overrides_exclude_unfit(struct override_set *set);

/* Call it once an engine is in force whose rules were derived at now_ms. Forces that engine's breakers, and logs the
 * overrides that have started or ended. */
void ps_overrides_commit(struct override_set *set, const struct key_policy *policy, struct penstock_engine *engine,
                         int64_t now_ms, struct logger *logger);
