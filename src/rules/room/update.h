/* What changes in a waiting room: that a visitor waits, or that its ticket has been used. The copies of a shared room
 * send each other these updates, which may come late, twice or out of order. Every function needs the room's lock.
 * Private to src/rules/room. */
#pragma once

#include "rules/room/room.h"

#define LINE_ID_MASK UINT32_C(0x7fffffff)

struct room_update {
	uint32_t line, serial;
	struct ticket_uses uses;
	bool waits;
	uint8_t stamp; /* if it waits */
};

/* Visitors who came before the opening go first, in a random order that depends on the secret. */
uint32_t ps_room_order(const struct room *room, uint32_t serial);

/* A spent ticket that is no longer remembered is used up. */
struct ticket_uses ps_room_uses(const struct room *room, uint32_t serial);

/* Both return whether the update changed anything. The second also tells the other copies, and does nothing if the
 * visitor's epoch is over. */
bool ps_room_apply_uses(struct room *room, struct room_update update);
bool ps_room_publish(struct room *room, const struct visitor *visitor, struct room_update update);

/* Remember the ticket for at least return_ns more. Returns: NULL if there is no room for it. */
struct recent_ticket *ps_room_recent_ticket(struct room *room, uint32_t serial);

/* Apply what other copies have put in their outboxes. */
void ps_room_apply_records(struct room *room, struct wire_reader *records);

static inline void remember_until(struct room *room, struct recent_ticket *recent, int64_t until_ns)
{
	if (until_ns > recent->entry.expiry.due_ns)
		expiring_set(&room->recent_tickets, &recent->entry, until_ns);
}

static inline bool allows_another(struct ticket_uses uses)
{
	return uses.all < TICKET_USES_MAX && uses.all - uses.failed < TICKET_USES;
}
