/* Common ownership of a piece of a rule's state. An engine's jobs outlast it, so it keeps what it has handed on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum piece {
	PIECE_QUEUES,
	PIECE_HOT_KEYS,
	PIECE_ROOM,
	PIECE_TALLY,
	PIECE_GATE,
	PIECE_BREAKER,
	PIECE_REPORTED_LOCKOUTS,
	PIECE_COUNT,
};

struct holding {
	atomic_size_t references;
	void *object;
	void (*free_object)(void *object);
};

/* Take over `object`, unless *holding is set already. Returns: false if it is NULL, or is freed for lack of memory. */
bool ps_hold(struct holding **holding, void *object, void (*free_object)(void *object));

/* Both take NULL. */
struct holding *ps_holding_share(struct holding *holding);
void ps_holding_release(struct holding *holding);
