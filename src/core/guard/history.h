/* A breaker's window: how many of the recent calls failed or were slow. It is a ring of slots, each either one call or
 * a twentieth of the window's time. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "util/arithmetic.h"

#define HISTORY_TIME_SLOTS 20

struct counts {
	uint64_t calls, failures, slow_calls;
};

struct history {
	struct counts total;
	struct counts *slots;
	uint32_t slot_count;
	int64_t window_ns; /* 0: a slot is a call */
	uint64_t newest;   /* slots are numbered from the start, and stored round the ring */
};

static inline void history_clear(struct history *history)
{
	memset(history->slots, 0, history->slot_count * sizeof *history->slots);
	history->total = (struct counts){ 0 };
}

static inline void history_open_slot(struct history *history)
{
	struct counts *slot = &history->slots[++history->newest % history->slot_count];
	history->total.calls -= slot->calls;
	history->total.failures -= slot->failures;
	history->total.slow_calls -= slot->slow_calls;
	*slot = (struct counts){ 0 };
}

static inline void history_age(struct history *history, int64_t now_ns)
{
	if (!history->window_ns)
		return;
	const uint64_t present = scale_down((uint64_t)now_ns, HISTORY_TIME_SLOTS, (uint64_t)history->window_ns);
	history->newest = greatest(history->newest, excess(present, HISTORY_TIME_SLOTS));
	while (history->newest < present)
		history_open_slot(history);
}

static inline void counts_add(struct counts *counts, bool failed, bool slow)
{
	counts->calls++;
	counts->failures += failed;
	counts->slow_calls += slow;
}

static inline void history_add(struct history *history, bool failed, bool slow, int64_t now_ns)
{
	history_age(history, now_ns);
	if (!history->window_ns)
		history_open_slot(history);
	counts_add(&history->slots[history->newest % history->slot_count], failed, slow);
	counts_add(&history->total, failed, slow);
}
