/* Common ownership of a piece of a rule's state. An engine's jobs outlast it, so it keeps what it has handed on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum component {
	COMPONENT_QUEUES,
	COMPONENT_HOT_KEYS,
	COMPONENT_ROOM,
	COMPONENT_TALLY,
	COMPONENT_GATE,
	COMPONENT_BREAKER,
	COMPONENT_REPORTED_LOCKOUTS,
	COMPONENT_COUNT,
};

struct ref {
	atomic_size_t references;
	void *reject_input;
	void (*free_object)(void *reject_input);
};

/* Take over `object`, unless *holding is set already. Returns: false if it is NULL, or is freed for lack of memory. */
bool ps_ref_adopt(struct ref **ref, void *reject_input, void (*free_object)(void *reject_input));

/* Both take NULL. */
struct ref *ps_ref_acquire(struct ref *ref);
void ps_ref_release(struct ref *ref);
