/* A circuit breaker's window: how many of the recent calls failed or were slow. It is a ring of slots, each either one
 * call or a twentieth of the window's time. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "util/arithmetic.h"

#define CALL_WINDOW_TIME_SLOTS 20

struct call_counts {
	uint64_t calls, failures, slow_calls;
};

struct call_window {
	struct call_counts total;
	struct call_counts *slots;
	uint32_t slot_count;
	int64_t window_ns; /* 0: a slot is a call */
	uint64_t newest;   /* the newest slot's number; slot n is stored at n % slot_count */
};

static inline void call_window_clear(struct call_window *window)
{
	memset(window->slots, 0, window->slot_count * sizeof *window->slots);
	window->total = (struct call_counts){ 0 };
}

static inline void call_window_open_slot(struct call_window *window)
{
	struct call_counts *slot = &window->slots[++window->newest % window->slot_count];
	window->total.calls -= slot->calls;
	window->total.failures -= slot->failures;
	window->total.slow_calls -= slot->slow_calls;
	*slot = (struct call_counts){ 0 };
}

static inline void call_window_advance(struct call_window *window, int64_t now_ns)
{
	if (!window->window_ns)
		return;
	const uint64_t present = scale_down((uint64_t)now_ns, CALL_WINDOW_TIME_SLOTS, (uint64_t)window->window_ns);
	window->newest = greatest(window->newest, excess(present, CALL_WINDOW_TIME_SLOTS));
	while (window->newest < present)
		call_window_open_slot(window);
}

static inline void call_counts_add(struct call_counts *counts, bool failed, bool slow)
{
	counts->calls++;
	counts->failures += failed;
	counts->slow_calls += slow;
}

static inline void call_window_add(struct call_window *window, bool failed, bool slow, int64_t now_ns)
{
	call_window_advance(window, now_ns);
	if (!window->window_ns)
		call_window_open_slot(window);
	call_counts_add(&window->slots[window->newest % window->slot_count], failed, slow);
	call_counts_add(&window->total, failed, slow);
}
