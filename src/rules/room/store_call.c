#include "rules/room/store_call.h"

#include <stdlib.h>

#include "rules/room/estimate.h"
#include "rules/room/update.h"

#define FRESH_NS (100 * PENSTOCK_MILLISECOND)
#define USABLE_NS PENSTOCK_SECOND /* how old the copy may be while another request is refreshing it */

/* In light traffic each update is sent at once, since no later request may come to carry it. */
#define WRITE_GAP_NS (100 * PENSTOCK_MILLISECOND)
#define WRITE_BURST_NS (50 * WRITE_GAP_NS)
#define OUTBOX_URGENT_BYTES (OUTBOX_BYTES / 4)
#define OUTBOX_STALE_S 10 /* this plus the 45 s that the store keeps updates is less than STAMP_REACH_S */

/* A message is: the kind, a number, the seconds that the epoch must last, a secret, the cursor with a NUL, and
 * updates. */
static bool compose(struct room_call *call, enum room_call_kind kind, uint32_t number, const struct key_secret *secret,
                    const char *cursor, struct penstock_text updates)
{
	const size_t size = 1 + 4 + 4 + sizeof(*secret) + strlen(cursor) + 1 + updates.length;
	char *start = ps_arena_take(call->arena, size);
	if (!start)
		return false;
	const int64_t lasts_ns = call->settings->keep_ns + poll_timeout(POLL_MOST_NS);
	char *out = wire_put(wire_put(wire_put(start, kind, 1), number, 4), (uint64_t)(lasts_ns / PENSTOCK_SECOND), 4);
	memcpy(stpcpy(mempcpy(out, secret, sizeof(*secret)), cursor) + 1, updates.bytes, updates.length);
	call->kind = kind;
	call->public.message = (struct penstock_text){ start, size };
	return true;
}

static bool may_read(const struct room_link *link, struct moment now)
{
	return now.monotonic_ns >= link->reading_until_ns;
}

static bool compose_sync(struct room_call *call, struct moment now)
{
	struct room_link *link = call->room->link;
	const enum room_call_kind kind = may_read(link, now) ? ROOM_CALL_READ : ROOM_CALL_WRITE;
	const bool are_stale =
	        room_time(call->room, now.unix_ns) / PENSTOCK_SECOND > link->outbox.since_s + OUTBOX_STALE_S;
	const struct penstock_text updates = { link->outbox.bytes, are_stale ? 0 : link->outbox.length };
	if (!compose(call, kind, 0, &call->room->secret, link->cursor, updates))
		return false;
	link->outbox.length = 0;
	if (kind == ROOM_CALL_READ)
		link->reading_until_ns = now.monotonic_ns + USABLE_NS;
	return true;
}

/* If another request is already reading and the copy is too old to use, this one sends a write. That delays it for
 * about as long as the read takes. */
bool ps_room_call_catch_up(struct room_call *call, struct moment now)
{
	const struct room_link *link = call->room->link;
	pthread_mutex_lock(&call->room->lock);
	const bool is_old =
	        !link->read_ns || now.monotonic_ns - link->read_ns > (may_read(link, now) ? FRESH_NS : USABLE_NS);
	const bool sends = is_old && compose_sync(call, now);
	pthread_mutex_unlock(&call->room->lock);
	return sends;
}

bool ps_room_call_flush(struct room_call *call, struct moment now)
{
	struct room_link *link = call->room->link;
	pthread_mutex_lock(&call->room->lock);
	const bool is_time = link->outbox.length && link->writes_ns < now.monotonic_ns + WRITE_BURST_NS;
	if (is_time)
		link->writes_ns = later(link->writes_ns, now.monotonic_ns) + WRITE_GAP_NS;
	const bool sends = (is_time || link->outbox.length >= OUTBOX_URGENT_BYTES) && compose_sync(call, now);
	pthread_mutex_unlock(&call->room->lock);
	return sends;
}

/* The store takes the proposed secret if it needs to begin a new epoch. */
bool ps_room_call_number(struct room_call *call)
{
	struct key_secret proposal;
	return !ps_key_secret_random(&proposal) && compose(call, ROOM_CALL_NUMBER, 0, &proposal, "", penstock_text(""));
}

bool ps_room_call_spend(struct room_call *call, const struct visitor *visitor)
{
	return compose(call, ROOM_CALL_SPEND, visitor->serial % SERIAL_NUMBERS, &visitor->secret, "",
	               penstock_text(""));
}

/* Adopt the store's epoch. Replies arrive on many threads, so one from an earlier epoch may come late.
 * Returns: false for such a reply. */
static bool follow_epoch(struct room *room, const struct key_secret *secret, int64_t store_ns)
{
	if (secret ? room_is_in_epoch(room, secret) : !room->has_epoch)
		return true;
	if (store_ns < room->link->epoch_ns && store_ns > room->link->epoch_ns - PENSTOCK_MINUTE)
		return false;
	ps_room_begin_epoch(room, secret);
	room->link->epoch_ns = store_ns;
	room->swept_s = store_ns / PENSTOCK_SECOND; /* until the first reply it went by this process's clock */
	return true;
}

static void read_updates(struct room *room, struct wire_reader *reply, bool has_more, struct moment now)
{
	struct room_link *link = room->link;
	const struct penstock_text cursor = text_cut(&reply->rest, '\0');
	if (cursor.length < sizeof(link->cursor))
		*(char *)mempcpy(link->cursor, cursor.bytes, cursor.length) = '\0';
	ps_room_apply_records(room, reply);
	if (!has_more)
		link->read_ns = now.monotonic_ns;
}

/* A reply is: the store's time, a result, the epoch's secret with its length, and for a read the next cursor and
 * updates. */
static bool apply_reply(struct room_call *call, struct wire_reader *reply, struct moment now)
{
	struct room *room = call->room;
	const int64_t store_ns = (int64_t)least(wire_take(reply, 7), PENSTOCK_TIME_MAX / 1000) * 1000;
	call->result = (uint32_t)wire_take(reply, 4);
	const struct penstock_text secret = wire_bytes(reply, wire_take(reply, 1) ? sizeof(room->secret) : 0);
	if (reply->failed || !follow_epoch(room, secret.length ? (const void *)secret.bytes : NULL, store_ns))
		return false;
	room->link->skew_ns = store_ns - now.unix_ns;
	ps_room_expire(room, store_ns / PENSTOCK_SECOND);
	if (call->kind == ROOM_CALL_READ)
		read_updates(room, reply, call->result, now);
	return true;
}

bool ps_room_call_end(struct room_call *call, struct moment now)
{
	struct wire_reader reply = { .rest = { call->public.reply, call->public.reply_length } };
	pthread_mutex_lock(&call->room->lock);
	if (call->kind == ROOM_CALL_READ)
		call->room->link->reading_until_ns = 0;
	const bool answered = call->public.reply && apply_reply(call, &reply, now);
	pthread_mutex_unlock(&call->room->lock);
	free(call->public.reply);
	call->public.reply = NULL;
	return answered;
}
