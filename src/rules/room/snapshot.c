/* Saves and loads a local room. The bytes are: a version, the secret, the next number, when the epoch ends, the spent
 * bits with their length, and then lines up to the end. A line is its id and length, then each visitor's order and the
 * seconds that it had left. */
#include <errno.h>
#include <stdlib.h>

#include "rules/room/room.h"

enum {
	SAVED_VERSION = 1,
	HEAD_BYTES = 1 + sizeof(struct key_secret) + 4 + 8 + 4,
	LINE_BYTES = 8,
	VISITOR_BYTES = 5,
	NUMBERS_SKIPPED = 1 << 21, /* more than can have been given between the last save and a crash */
	QUIET_EPOCH_S = 600,       /* if no ticket predates the save: how long those given after it have to come back */
};

static char *put_line(char *out, const struct room_line *line, int64_t now_s)
{
	out = wire_put(wire_put(out, line->id, 4), line->count, 4);
	for (const struct block_index *entry = line->entries; entry < line->entries + line->entry_count; entry++) {
		for (size_t i = 0; i < entry->count; i++) {
			const uint8_t stamp = stamps_of(entry->block)[i];
			out = wire_put(out, entry->block->orders[i], 4);
			out = wire_put(out, stamp_of(stamp_seconds_left(stamp, now_s), stamp & STAMP_UNCONFIRMED), 1);
		}
	}
	return out;
}

static void put_room(char *out, const struct room *room)
{
	out = mempcpy(wire_put(out, SAVED_VERSION, 1), &room->secret, sizeof(room->secret));
	out = wire_put(wire_put(out, room->issued, 4), (uint64_t)room->epoch_ends_s, 8);
	out = wire_put(out, room->spent_bytes, 4);
	if (room->spent_bytes)
		out = mempcpy(out, room->spent, room->spent_bytes);
	for (const struct line_bucket *bucket = room->buckets; bucket < room->buckets + ROOM_BUCKETS; bucket++)
		for (size_t i = 0; i < bucket->count; i++)
			out = put_line(out, &bucket->lines[i], room->swept_s);
}

int ps_room_save(struct room *room, int64_t unix_ns, char **bytes, size_t *length)
{
	*bytes = NULL;
	*length = 0;
	pthread_mutex_lock(&room->lock);
	ps_room_expire(room, room_time(room, unix_ns) / PENSTOCK_SECOND);
	const bool has_state = !room->link && room->has_epoch;
	const size_t size =
	        HEAD_BYTES + room->spent_bytes + room->line_count * LINE_BYTES + room->waiting * VISITOR_BYTES;
	if (has_state && (*bytes = malloc(size))) {
		put_room(*bytes, room);
		*length = size;
	}
	pthread_mutex_unlock(&room->lock);
	return has_state && !*bytes ? -ENOMEM : 0;
}

static int take_line(struct room *room, struct wire_reader *wire)
{
	const uint32_t id = (uint32_t)wire_take(wire, 4);
	const uint64_t count = wire_take(wire, 4);
	if (wire->failed || count * VISITOR_BYTES > wire->rest.length || room->line_count >= ROOM_LINES_MAX)
		return -EINVAL;
	struct room_line *line = ps_room_line(room, id, true);
	if (!line)
		return -ENOMEM;
	if (line->count)
		return -EINVAL;
	int status = 0;
	for (uint64_t i = 0, lowest = 0; !status && i < count; i++) {
		const uint32_t order = (uint32_t)wire_take(wire, 4);
		const uint8_t left = (uint8_t)wire_take(wire, 1);
		if (order < lowest)
			status = -EINVAL;
		else if (!ps_line_put(line, order,
		                      stamp_of(room->swept_s + (left & STAMP_SECONDS), left & STAMP_UNCONFIRMED)))
			status = -ENOMEM;
		lowest = (uint64_t)order + 1;
	}
	room->waiting += line->count;
	return status;
}

static int take_room(struct room *room, struct wire_reader *wire, int64_t now_s)
{
	const uint64_t version = wire_take(wire, 1);
	const struct penstock_text secret = wire_bytes(wire, sizeof(room->secret));
	const uint64_t issued = wire_take(wire, 4), epoch_ends_s = wire_take(wire, 8);
	const struct penstock_text spent = wire_bytes(wire, wire_take(wire, 4));
	if (wire->failed || version != SAVED_VERSION)
		return -EINVAL;
	ps_room_begin_epoch(room, (const struct key_secret *)secret.bytes);
	room->issued = (uint32_t)least(issued + NUMBERS_SKIPPED, SERIAL_NUMBERS);
	room->epoch_ends_s = epoch_ends_s ? (int64_t)epoch_ends_s : now_s + QUIET_EPOCH_S;
	room->swept_s = now_s;
	if (spent.length) {
		if (!(room->spent = malloc(spent.length)))
			return -ENOMEM;
		memcpy(room->spent, spent.bytes, room->spent_bytes = spent.length);
	}
	int status = 0;
	while (!status && wire->rest.length)
		status = take_line(room, wire);
	return status;
}

int ps_room_load(struct room *room, struct penstock_text bytes, int64_t unix_ns)
{
	if (room->link || !bytes.length)
		return 0;
	pthread_mutex_lock(&room->lock);
	const int status = take_room(room, &(struct wire_reader){ .rest = bytes }, unix_ns / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
	return status;
}
