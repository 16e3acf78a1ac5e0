/* What a shared room asks of its store; redis/lua/room.lua is the other end. No timer runs: requests carry the errands,
 * about twenty a second for notes however many visitors come back, and one for each ticket given or spent. */
#pragma once

#include "penstock/store.h"
#include "rules/room/room.h"
#include "util/arena.h"

enum room_call_kind {
	ROOM_CALL_READ = 1, /* pass on this copy's notes, and fetch the others' */
	ROOM_CALL_WRITE,    /* only the first */
	ROOM_CALL_NUMBER,
	ROOM_CALL_SPEND,
};

/* Set the room, the settings and the arena. */
struct room_call {
	struct penstock_store_errand public;
	struct room *room;
	const struct room_settings *settings;
	struct arena *arena; /* for the message */
	enum room_call_kind kind;
	uint32_t result; /* the number that was given, or whether the ticket was unspent */
};

/* These write the message. Returns: false if there is nothing to send, or memory is short. */

/* While this copy is too old to judge by. */
bool ps_room_call_catch_up(struct room_call *call, struct moment now);
/* If there are notes, and it is time to send them. */
bool ps_room_call_flush(struct room_call *call, struct moment now);
bool ps_room_call_number(struct room_call *call);
bool ps_room_call_spend(struct room_call *call, const struct visitor *visitor);

/* Once for each errand that was sent, even if it was cancelled. Returns: whether the store answered. */
bool ps_room_call_end(struct room_call *call, struct moment now);
