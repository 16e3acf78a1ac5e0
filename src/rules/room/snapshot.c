/* Saves and loads a room. The bytes start with a version. A local room then has its secret, the next number, when the
 * epoch ends, and the spent bits with their length. A line is its id and length, then each visitor's order and the
 * seconds that it had left.
 *
 * In version 1, lines follow up to the end. Version 2 has two more parts before the lines, each with a count: the
 * recent tickets, and the passes with their secret. A shared room's secret is all zeros, and it has nothing but passes.
 */
#include <errno.h>
#include <sodium/utils.h>
#include <stdlib.h>

#include "rules/room/update.h"

enum {
	SAVED_VERSION = 2,
	HEAD_BYTES = 1 + sizeof(struct key_secret) + 4 + 8 + 4 + 4,
	PASSES_HEAD_BYTES = sizeof(struct key_secret) + 8 + 4,
	RECENT_TICKET_BYTES = 6,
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

static char *put_recent_tickets(char *out, const struct expiring_table *table)
{
	out = wire_put(out, table->count, 4);
	for (struct recent_ticket *recent = NULL; (recent = ps_expiring_next(table, recent ? &recent->entry : NULL));)
		out = wire_put(wire_put(wire_put(out, recent->entry.id, 4), recent->uses.all, 1), recent->uses.failed,
		               1);
	return out;
}

static char *put_passes(char *out, const struct penstock_passes *passes)
{
	out = wire_put(mempcpy(out, &passes->secret, sizeof(passes->secret)), (uint64_t)passes->secret_made_us, 8);
	out = wire_put(out, passes->entries.count, 4);
	for (struct pass_entry *entry = NULL;
	     (entry = ps_expiring_next(&passes->entries, entry ? &entry->entry : NULL));)
		out = pass_put(out, &entry->pass);
	return out;
}

static void put_local_room(char *out, const struct room *room)
{
	out = mempcpy(wire_put(out, SAVED_VERSION, 1), &room->secret, sizeof(room->secret));
	out = wire_put(wire_put(out, room->issued, 4), (uint64_t)room->epoch_ends_s, 8);
	out = wire_put(out, room->spent_bytes, 4);
	if (room->spent_bytes)
		out = mempcpy(out, room->spent, room->spent_bytes);
	out = put_passes(put_recent_tickets(out, &room->recent_tickets), room->passes);
	for (const struct line_bucket *bucket = room->buckets; bucket < room->buckets + ROOM_BUCKETS; bucket++)
		for (size_t i = 0; i < bucket->count; i++)
			out = put_line(out, &bucket->lines[i], room->swept_s);
}

static void put_shared_room(char *out, const struct room *room)
{
	memset(out, 0, HEAD_BYTES);
	wire_put(out, SAVED_VERSION, 1);
	put_passes(out + HEAD_BYTES, room->passes);
}

static size_t saved_size(const struct room *room)
{
	const size_t size = HEAD_BYTES + PASSES_HEAD_BYTES + room->passes->entries.count * PASS_RECORD_BYTES;
	return room->link ? size
	                  : size + room->spent_bytes + room->recent_tickets.count * RECENT_TICKET_BYTES +
	                            room->line_count * LINE_BYTES + room->waiting * VISITOR_BYTES;
}

int ps_room_save(struct room *room, int64_t unix_ns, char **bytes, size_t *length)
{
	*bytes = NULL;
	*length = 0;
	pthread_mutex_lock(&room->lock);
	pthread_mutex_lock(&room->passes->lock);
	ps_room_expire(room, room_time(room, unix_ns) / PENSTOCK_SECOND);
	ps_passes_expire(room->passes, unix_ns);
	const bool has_state = room->link ? room->passes->entries.count : room->has_epoch;
	if (has_state && (*bytes = malloc(saved_size(room)))) {
		(room->link ? put_shared_room : put_local_room)(*bytes, room);
		*length = saved_size(room);
	}
	pthread_mutex_unlock(&room->passes->lock);
	pthread_mutex_unlock(&room->lock);
	return has_state && !*bytes ? -ENOMEM : 0;
}

static int take_recent_tickets(struct room *room, struct wire_reader *wire, bool keeps)
{
	const uint64_t count = wire_take(wire, 4);
	struct wire_reader tickets = { .rest = wire_bytes(wire, count * RECENT_TICKET_BYTES) };
	if (wire->failed || count > ROOM_RECORDS_MAX)
		return -EINVAL;
	while (keeps && tickets.rest.length) {
		struct recent_ticket *recent = ps_room_recent_ticket(room, (uint32_t)wire_take(&tickets, 4));
		if (!recent)
			return -ENOMEM;
		recent->uses.all = wire_take(&tickets, 1) & TICKET_USES_MAX;
		recent->uses.failed = wire_take(&tickets, 1) & TICKET_USES_MAX;
	}
	return 0;
}

/* A table that has already been synced keeps the fleet's secret. */
static int take_passes(struct penstock_passes *passes, struct wire_reader *wire)
{
	const struct penstock_text secret = wire_bytes(wire, sizeof(passes->secret));
	const uint64_t made_us = wire_take(wire, 8), count = wire_take(wire, 4);
	struct wire_reader records = { .rest = wire_bytes(wire, count * PASS_RECORD_BYTES) };
	if (wire->failed || count > PASSES_MAX)
		return -EINVAL;
	pthread_mutex_lock(&passes->lock);
	if (!passes->has_synced)
		ps_passes_set_secret(passes, (const struct key_secret *)secret.bytes, (int64_t)made_us);
	int status = 0;
	while (!status && records.rest.length && text_equal(secret, BYTES_OF(passes->secret))) {
		const struct pass pass = pass_take(&records);
		status = ps_passes_merge(passes, &pass, true) ? 0 : -ENOMEM;
	}
	pthread_mutex_unlock(&passes->lock);
	return status;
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

static int take_epoch(struct room *room, struct wire_reader *wire, int64_t now_s, bool *is_taken)
{
	const struct penstock_text secret = wire_bytes(wire, sizeof(room->secret));
	const uint64_t issued = wire_take(wire, 4), epoch_ends_s = wire_take(wire, 8);
	const struct penstock_text spent = wire_bytes(wire, wire_take(wire, 4));
	if (wire->failed)
		return -EINVAL;
	*is_taken = !room->link && !sodium_is_zero((const unsigned char *)secret.bytes, secret.length);
	if (!*is_taken)
		return 0;
	ps_room_begin_epoch(room, (const struct key_secret *)secret.bytes);
	room->issued = (uint32_t)least(issued + NUMBERS_SKIPPED, SERIAL_NUMBERS);
	room->epoch_ends_s = epoch_ends_s ? (int64_t)epoch_ends_s : now_s + QUIET_EPOCH_S;
	room->swept_s = now_s;
	if (spent.length) {
		if (!(room->spent = malloc(spent.length)))
			return -ENOMEM;
		memcpy(room->spent, spent.bytes, room->spent_bytes = spent.length);
	}
	return 0;
}

static int take_room(struct room *room, struct wire_reader *wire, int64_t now_s)
{
	const uint64_t version = wire_take(wire, 1);
	bool has_epoch = false;
	int status = version && version <= SAVED_VERSION ? take_epoch(room, wire, now_s, &has_epoch) : -EINVAL;
	if (!status && version > 1 && !(status = take_recent_tickets(room, wire, has_epoch)))
		status = take_passes(room->passes, wire);
	while (!status && has_epoch && wire->rest.length)
		status = take_line(room, wire);
	return status;
}

int ps_room_load(struct room *room, struct penstock_text bytes, int64_t unix_ns)
{
	if (!bytes.length)
		return 0;
	pthread_mutex_lock(&room->lock);
	const int status = take_room(room, &(struct wire_reader){ .rest = bytes }, unix_ns / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
	return status;
}
