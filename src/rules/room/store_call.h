/* The calls that a shared room makes to its store; redis/lua/room.lua is the other end. No timer runs: requests make
 * the calls. There are about twenty a second for updates, however many visitors poll, and one for each ticket that is
 * given or spent. */
#pragma once

#include "penstock/store.h"
#include "rules/room/room.h"
#include "util/arena.h"

enum room_call_kind {
	ROOM_CALL_READ = 1, /* send this copy's updates, and fetch the others' */
	ROOM_CALL_WRITE,    /* only send them */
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
	uint32_t result; /* the number that was given, or how often the ticket has been used */
};

/* These four write the message. Returns: false if there is nothing to send, or memory is short. */

/* Sends only if this copy of the room is too old to decide by. */
bool ps_room_call_catch_up(struct room_call *call, struct moment now);
/* Sends only if the outbox has updates, and it is time for them to go. */
bool ps_room_call_flush(struct room_call *call, struct moment now);
bool ps_room_call_number(struct room_call *call);
bool ps_room_call_spend(struct room_call *call, const struct visitor *visitor);

/* Apply the reply. Call it once for each call that was sent, even a cancelled one. Returns: whether the store
 * answered. */
bool ps_room_call_end(struct room_call *call, struct moment now);
