/* What the copies of a shared room tell each other: that a visitor waits, or that its ticket is spent.
 *
 * A record is a byte and a 32-bit word. If the word's top bit is clear, they are a stamp and a serial. If it is set,
 * the byte says what the rest of the word is: a serial that was spent, or the line that the following records are
 * about. */
#pragma once

#include "util/wire.h"

#define LINE_ID_MASK UINT32_C(0x7fffffff)
#define OUTBOX_BYTES 65536

struct room_update {
	uint32_t line, serial;
	bool spent;
	uint8_t stamp; /* unless it is spent */
};

struct room_outbox {
	size_t length;
	uint32_t line;   /* of the last update */
	int64_t since_s; /* of the first, by the room's clock */
	char bytes[OUTBOX_BYTES];
};

/* A full outbox drops the update. */
void ps_outbox_add(struct room_outbox *outbox, struct room_update update, int64_t now_s);

/* Read the next update into *update, which must still hold the one before. Returns: false at the end. */
bool ps_update_read(struct wire_reader *records, struct room_update *update);
