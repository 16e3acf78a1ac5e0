/* The replay's summary: who would have been refused, and by which rule. */
#pragma once

#include <stdio.h>

#include "cli/common/format.h"
#include "cli/replay/forecast.h"
#include "node/overrides/key_mask.h"

struct verdict_counts {
	uint64_t requests;
	uint64_t verdicts[PENSTOCK_UNAVAILABLE + 1];
	uint64_t delayed;
	int64_t longest_wait_ns;
};

void verdict_counts_add(struct verdict_counts *counts, enum penstock_verdict verdict, int64_t wait_ns);

/* Rounded up to the millisecond, so that a wait never shows as none. */
struct short_text wait_text(int64_t wait_ns);

struct replay_summary {
	const struct penstock_rules *rules;
	int64_t first_ns, last_ns;
	uint64_t uncovered, unmatched; /* requests that no rule covers: allowed, and refused */
	struct verdict_counts all;
	/* A request that a rule allows and another refuses counts only in the first one's `requests`. */
	struct verdict_counts *by_rule;
	struct forecast forecast;
};

/* Returns: false if out of memory. */
bool summary_init(struct replay_summary *summary, const struct penstock_rules *rules, struct arena *arena);

void summary_add(struct replay_summary *summary, int64_t time_ns, const struct penstock_answer *answer);

#define SUMMARY_KEYS_MAX 100

/* Lists up to key_count of each rule's most refused keys. Unless `masks` is NULL, keys that could be secrets are masked
 * as on the dashboard, since a report may be passed on. */
void summary_print(FILE *out, const struct replay_summary *summary, uint64_t damaged_lines,
                   struct penstock_engine *engine, size_t key_count, const struct key_policy *masks);
