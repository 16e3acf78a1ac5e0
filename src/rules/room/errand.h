/* What a shared room asks of its store; redis/lua/room.lua is the other end. No timer runs: requests carry the errands,
 * about twenty a second for notes however many visitors come back, and one for each ticket given or spent. */
#pragma once

#include "penstock/store.h"
#include "rules/room/room.h"
#include "util/arena.h"

enum errand_kind {
	ERRAND_READ = 1, /* pass on this copy's notes, and fetch the others' */
	ERRAND_WRITE,    /* only the first */
	ERRAND_NUMBER,
	ERRAND_SPEND,
};

/* Set the room, the settings and the arena. */
struct errand {
	struct penstock_store_errand public;
	struct room *room;
	const struct room_settings *settings;
	struct arena *arena; /* for the message */
	enum errand_kind kind;
	uint32_t result; /* the number that was given, or whether the ticket was unspent */
};

/* These write the message. Returns: false if there is nothing to send, or memory is short. */

/* While this copy is too old to judge by. */
bool ps_errand_catch_up(struct errand *errand, struct moment now);
/* If there are notes, and it is time to send them. */
bool ps_errand_pass_notes(struct errand *errand, struct moment now);
bool ps_errand_number(struct errand *errand);
bool ps_errand_spend(struct errand *errand, const struct visitor *visitor);

/* Once for each errand that was sent, even if it was cancelled. Returns: whether the store answered. */
bool ps_errand_end(struct errand *errand, struct moment now);
