#include "rules/room/update.h"

#include <stdlib.h>

#define LATE_ORDERS (UINT32_C(1) << 31)

/* An update is sent as records of a byte and a 32-bit word. If the word's top bit is clear, they are a stamp and a
 * serial. If it is set, the byte says what the rest of the word is. */
#define RECORD_BYTES ((size_t)5)
#define SPECIAL (~LINE_ID_MASK)
#define SPECIAL_LINE 0 /* the line that the following records are about */
/* Any other byte comes with a serial that was spent. Its low four bits count the uses, and its high four those that
 * failed. It also precedes each stamp of such a serial, so that a stamp from before a later use can be ignored. */
#define USES_BITS 4

uint32_t ps_room_order(const struct room *room, uint32_t serial)
{
	if (!(serial & SERIAL_EARLY))
		return LATE_ORDERS + serial;
	char bytes[4];
	wire_put(bytes, serial, sizeof(bytes));
	return ps_key_hash(&room->secret, bytes, sizeof(bytes)).high % LATE_ORDERS;
}

/* ---- Spent tickets ---- */

static bool is_spent(const struct room *room, uint32_t serial)
{
	const uint32_t number = serial % SERIAL_NUMBERS;
	return number / 8 < room->spent_bytes && room->spent[number / 8] >> number % 8 & 1;
}

static bool set_spent(struct room *room, uint32_t serial)
{
	const uint32_t number = serial % SERIAL_NUMBERS;
	if (number / 8 >= room->spent_bytes) {
		const size_t size = least(number / 8 + number / 32 + 256, SERIAL_NUMBERS / 8);
		unsigned char *spent = realloc(room->spent, size);
		if (!spent)
			return false;
		memset(spent + room->spent_bytes, 0, size - room->spent_bytes);
		room->spent = spent;
		room->spent_bytes = size;
	}
	room->spent[number / 8] |= (unsigned char)(1U << number % 8);
	return true;
}

static int64_t returns_end_ns(const struct room *room)
{
	return room->swept_s * PENSTOCK_SECOND + room->return_ns;
}

struct recent_ticket *ps_room_recent_ticket(struct room *room, uint32_t serial)
{
	struct expiring_table *table = &room->recent_tickets;
	struct recent_ticket *recent = ps_expiring_find(table, serial);
	if (!recent && table->count < ROOM_RECORDS_MAX)
		recent = ps_expiring_add(table, serial, sizeof(*recent), 0);
	if (recent)
		remember_until(room, recent, returns_end_ns(room));
	return recent;
}

struct ticket_uses ps_room_uses(const struct room *room, uint32_t serial)
{
	if (!is_spent(room, serial))
		return (struct ticket_uses){ 0 };
	const struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, serial);
	return recent && recent->uses.all ? recent->uses : (struct ticket_uses){ .all = TICKET_USES_MAX };
}

/* ---- Updates ---- */

static void leave_line(struct room *room, uint32_t line_id, uint32_t serial)
{
	struct room_line *line = ps_room_line(room, line_id, false);
	if (!line)
		return;
	room->waiting -= line->count;
	ps_line_remove(line, ps_room_order(room, serial));
	room->waiting += line->count;
}

bool ps_room_apply_uses(struct room *room, struct room_update update)
{
	const struct ticket_uses known = ps_room_uses(room, update.serial);
	const bool has_changed = update.uses.all > known.all || update.uses.failed > known.failed;
	if (!has_changed || known.all == TICKET_USES_MAX || !set_spent(room, update.serial))
		return false;
	if (update.uses.all > known.all)
		leave_line(room, update.line, update.serial);
	struct recent_ticket *recent = ps_room_recent_ticket(room, update.serial);
	if (recent) {
		recent->uses = (struct ticket_uses){ (uint8_t)greatest(update.uses.all, known.all),
			                             (uint8_t)greatest(update.uses.failed, known.failed) };
		recent->turn_ends_ns = recent->long_holds = 0;
		expiring_set(&room->recent_tickets, &recent->entry, returns_end_ns(room));
	}
	return true;
}

static bool apply_stamp(struct room *room, struct room_update update)
{
	const unsigned left_s = stamp_seconds_left(update.stamp, room->swept_s);
	if (!left_s || update.uses.all < ps_room_uses(room, update.serial).all)
		return false;
	struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, update.serial);
	if (recent)
		remember_until(room, recent, returns_end_ns(room) + left_s * PENSTOCK_SECOND);
	struct room_line *line = ps_room_line(room, update.line, true);
	if (!line)
		return false;
	room->waiting -= line->count;
	const bool changed = ps_line_put(line, ps_room_order(room, update.serial), update.stamp);
	room->waiting += line->count;
	return changed;
}

/* Returns: whether the update changed anything. */
static bool apply_update(struct room *room, struct room_update update)
{
	return update.waits ? apply_stamp(room, update) : ps_room_apply_uses(room, update);
}

void ps_room_apply_records(struct room *room, struct wire_reader *records)
{
	for (struct room_update update = { 0 }; records->rest.length >= RECORD_BYTES;) {
		const uint8_t byte = (uint8_t)wire_take(records, 1);
		const uint32_t word = (uint32_t)wire_take(records, 4);
		if (word & SPECIAL && byte == SPECIAL_LINE) {
			update = (struct room_update){ .line = word & ~SPECIAL };
			continue;
		}
		if (word & SPECIAL)
			update.uses = (struct ticket_uses){ byte & TICKET_USES_MAX, byte >> USES_BITS };
		else if (update.waits || word != update.serial)
			update.uses = (struct ticket_uses){ 0 };
		update = (struct room_update){ update.line, word & ~SPECIAL, update.uses, !(word & SPECIAL), byte };
		apply_update(room, update);
	}
}

static void add_record(struct room_outbox *outbox, uint8_t byte, uint32_t word)
{
	wire_put(wire_put(outbox->bytes + outbox->length, byte, 1), word, 4);
	outbox->length += RECORD_BYTES;
}

/* A full outbox drops the update. */
static void add_to_outbox(struct room_outbox *outbox, struct room_update update, int64_t now_s)
{
	if (outbox->length + 3 * RECORD_BYTES > OUTBOX_BYTES)
		return;
	if (!outbox->length)
		outbox->since_s = now_s;
	if (!outbox->length || outbox->line != update.line)
		add_record(outbox, SPECIAL_LINE, SPECIAL | update.line);
	outbox->line = update.line;
	if (update.uses.all)
		add_record(outbox, (uint8_t)(update.uses.failed << USES_BITS | update.uses.all),
		           SPECIAL | update.serial);
	if (update.waits)
		add_record(outbox, update.stamp, update.serial);
}

bool ps_room_publish(struct room *room, const struct visitor *visitor, struct room_update update)
{
	const bool changed = room_is_in_epoch(room, &visitor->secret) && apply_update(room, update);
	if (changed && room->link)
		add_to_outbox(&room->link->outbox, update, room->swept_s);
	return changed;
}
