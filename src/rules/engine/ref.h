/* Reference counts for the components of a rule's state. After a reload the old engine's jobs go on, so the old engine
 * and the new one both hold each component. */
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

/* Give `object` its first reference, unless *ref is set already.
 * Returns: false if the object is NULL, or if memory ran out, in which case it has been freed. */
bool ps_ref_adopt(struct ref **ref, void *reject_input, void (*free_object)(void *reject_input));

/* Both take NULL. */
struct ref *ps_ref_acquire(struct ref *ref);
void ps_ref_release(struct ref *ref);
