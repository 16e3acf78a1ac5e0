/* One rule's waiting room: a line for each key that has a queue, a bit for each ticket that has been spent, and its
 * passes.
 *
 * Every process has its own copy of a shared room. The store only gives out ticket numbers, counts the uses of each
 * ticket, and passes updates between the copies (store_call.h). Any number of threads may share a room.
 *
 * Tickets, numbers and bits belong to an epoch, which has its own secret. An epoch ends when nobody has waited for as
 * long as a place is kept, or when its numbers run out. Passes belong to no epoch. */
#pragma once

#include <pthread.h>

#include "core/limiter/keyed_limiter.h"
#include "rules/config/room.h"
#include "rules/room/line.h"
#include "rules/room/passes.h"
#include "util/wire.h"

#define ROOM_LINES_MAX 262144
#define ROOM_BUCKETS 256
#define ROOM_VISITORS_MAX 10000000
#define OUTBOX_BYTES 65536
#define ROOM_RECORDS_MAX 500000 /* of recent tickets, and of keys whose stock is known */

/* A ticket admits its visitor once, and a few more times if it comes again soon. A use that failed does not count. */
#define TICKET_USES 4
#define TICKET_USES_MAX 15 /* with those that failed */
#define TICKET_RETURN_NS (2 * PENSTOCK_MINUTE)

struct ticket_uses {
	uint8_t all, failed;
};

/* A ticket that has just been used, or whose turn has come. Its id is the ticket's serial. */
struct recent_ticket {
	struct expiring_entry entry;
	struct ticket_uses uses;
	uint8_t long_holds;   /* how often it was held at the front for a person to come back */
	int64_t turn_ends_ns; /* 0 until a poll has found that its turn has come */
};

/* The updates that this copy has yet to send to the others. */
struct room_outbox {
	size_t length;
	uint32_t line;   /* of the last update */
	int64_t since_s; /* of the first, by the room's clock */
	char bytes[OUTBOX_BYTES];
};

/* How a copy of a shared room keeps up with the others. Times are monotonic but for the last two. */
struct room_link {
	struct room_outbox outbox;
	char cursor[48];          /* its position in the store's log of updates */
	int64_t read_ns;          /* when it last reached the end of that log */
	int64_t reading_until_ns; /* one call reads at a time, unless it lasts beyond this */
	int64_t writes_ns;        /* rate-limits the calls that only flush the outbox */
	int64_t epoch_ns;         /* when this epoch was first seen, by the store's clock */
	int64_t skew_ns;          /* the store's clock less this one's */
};

/* A hash bucket: the lines whose ids are equal modulo ROOM_BUCKETS, sorted by id. Ids are secret hashes, so the buckets
 * fill evenly. */
struct line_bucket {
	struct room_line *lines;
	size_t count;
};

struct room {
	pthread_mutex_t lock;
	struct room_link *link;       /* NULL for a local room */
	struct keyed_limiter *per_ip; /* NULL until it first has `tickets_per_ip` */
	struct penstock_passes *passes;
	int64_t return_ns;            /* how long after a use a ticket may be used again */
	_Atomic int64_t succeeded_ns; /* when a visitor's request last succeeded, on the monotonic clock */
	struct expiring_table stocks; /* see ps_room_recalls_stock */

	bool has_epoch;
	struct key_secret secret;
	uint32_t issued;      /* a local room's next number */
	int64_t epoch_ends_s; /* when a local room's epoch ends, unless somebody waits */
	unsigned char *spent;
	size_t spent_bytes;
	struct expiring_table recent_tickets;

	struct line_bucket buckets[ROOM_BUCKETS];
	size_t line_count;
	size_t waiting;
	int64_t swept_s;
};

/* A request as the room sees it. */
struct visitor {
	int64_t now_ns;           /* Unix time by the room's clock */
	struct key_secret secret; /* of the epoch that the other fields belong to */
	uint32_t line;
	bool has_ticket;
	uint32_t serial;
	struct ticket_uses uses;
	bool turn_is_over; /* its turn was held for it, and it did not come */
	struct line_position ahead;
	bool has_space;  /* for one more visitor */
	bool knows_line; /* false until a shared room has been read from its store */
};

/* Returns: 0 or -errno. */
int ps_room_new(const struct room_settings *settings, bool shared, struct room **room);
void ps_room_free(struct room *room);

/* Change the settings, while no other thread uses the room. Only the first step can fail, with -errno, and only the
 * second changes what the room admits. */
int ps_room_prepare(struct room *room, const struct room_settings *settings, struct moment now);
void ps_room_change(struct room *room, const struct room_settings *settings, struct moment now);

/* Find a request's place. credentials: NULL for a newcomer, who comes after everybody. A ticket that is forged, expired
 * or used up counts as none. */
struct visitor ps_room_find(struct room *room, struct penstock_text key, const struct credentials *credentials,
                            struct moment now);

/* Give a local room's next number. Returns: false if there is none to give. */
bool ps_room_number(struct room *room, const struct visitor *visitor, uint32_t *number);

/* Bring the visitor's time and position up to date. */
void ps_room_recount(struct room *room, struct visitor *visitor, struct moment now);

/* Count a visitor with a ticket as waiting for timeout_ns. */
void ps_room_keep(struct room *room, const struct room_settings *settings, const struct visitor *visitor,
                  int64_t timeout_ns, bool unconfirmed);

/* A visitor who has only polled must come for its turn within lasts_ns of the first call. Returns: whether it still
 * may. */
bool ps_room_hold_turn(struct room *room, const struct visitor *visitor, int64_t lasts_ns);

/* Returns: whether the visitor may once more keep the line waiting while a person sends its request again. */
bool ps_room_take_long_hold(struct room *room, const struct visitor *visitor);

/* Count a use of the visitor's ticket, and take it out of the line. store_uses: how many uses the store has counted,
 * with this one, or 0. Returns: whether the ticket was good for it. */
bool ps_room_spend(struct room *room, struct visitor *visitor, uint32_t store_uses);

/* Do not count the visitor's latest use. Returns: whether its ticket is good for another. */
bool ps_room_forgive(struct room *room, struct visitor *visitor);

/* A short memory of the keys whose stock was not gone, so that a whole line's polls need few calls to the store. That
 * it is gone is never remembered: that answer is final, and a restock must take effect at once. */
bool ps_room_recalls_stock(struct room *room, struct key key, struct moment now);
void ps_room_remember_stock(struct room *room, struct key key, struct moment now);

/* Spend a ticket again after a crash, if the room is local and still in that epoch. */
void ps_room_replay_spend(struct room *room, struct key epoch, uint32_t line, uint32_t serial, struct ticket_uses uses);

size_t ps_room_waiting(struct room *room, int64_t unix_ns);

/* A room as bytes that the caller frees; they hold its secrets. A shared room gives only its passes, and no bytes if it
 * has none. Returns: 0 or -ENOMEM. */
int ps_room_save(struct room *room, int64_t unix_ns, char **bytes, size_t *length);

/* Into a new room. Visitors have as long to come back as they had when it was saved.
 * Returns: 0, -EINVAL if the bytes are damaged or of another version, or -ENOMEM. */
int ps_room_load(struct room *room, struct penstock_text bytes, int64_t unix_ns);

/* ---- With the lock held ---- */

/* secret: NULL for no epoch. */
void ps_room_begin_epoch(struct room *room, const struct key_secret *secret);

/* Drop the visitors who have timed out, and end a local room's epoch if that is due. */
void ps_room_expire(struct room *room, int64_t now_s);

/* Returns: NULL if there is no such line and `create` is false, or there is no room for one. */
struct room_line *ps_room_line(struct room *room, uint32_t id, bool create);

static inline int64_t room_time(const struct room *room, int64_t unix_ns)
{
	return unix_ns + (room->link ? room->link->skew_ns : 0);
}

static inline bool room_is_in_epoch(const struct room *room, const struct key_secret *secret)
{
	return room->has_epoch && !memcmp(&room->secret, secret, sizeof(*secret));
}
