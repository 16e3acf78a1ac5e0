#include "rules/room/room.h"

#include <errno.h>
#include <stdlib.h>

#define PER_IP_BYTES ((size_t)32 << 20)
#define LATE_ORDERS (UINT32_C(1) << 31)
#define CLOCK_JITTER_S 2
#define LINE_ID_MASK UINT32_C(0x7fffffff)

/* What the copies of a shared room tell each other: that a visitor waits, or that its ticket is spent. */
struct room_update {
	uint32_t line, serial;
	bool spent;
	uint8_t stamp; /* unless it is spent */
};

/* An update is sent as records of a byte and a 32-bit word. If the word's top bit is clear, they are a stamp and a
 * serial. If it is set, the byte says what the rest of the word is. */
#define RECORD_BYTES ((size_t)5)
#define SPECIAL (~LINE_ID_MASK)
#define SPECIAL_LINE 0  /* the line that the following records are about */
#define SPECIAL_SPENT 1 /* a serial that was spent */

static int begin_own_epoch(struct room *room)
{
	struct key_secret secret;
	const int status = ps_key_secret_random(&secret);
	ps_room_begin_epoch(room, status ? NULL : &secret);
	return status;
}

int ps_room_prepare(struct room *room, const struct room_settings *settings, struct moment now)
{
	const struct keyed_limiter_options options = { &settings->per_ip, 1, PER_IP_BYTES, .evict = true };
	if (!settings->per_ip.count)
		return 0;
	return room->per_ip ? ps_keyed_limiter_prepare(room->per_ip, &options, now)
	                    : ps_keyed_limiter_new(&options, &room->per_ip);
}

void ps_room_change(struct room *room, const struct room_settings *settings, struct moment now)
{
	if (settings->per_ip.count)
		ps_keyed_limiter_change(room->per_ip, &settings->per_ip, 1, NULL, now);
}

int ps_room_new(const struct room_settings *settings, bool shared, struct room **room)
{
	struct room *made = malloc(sizeof(*made));
	if (!made)
		return -ENOMEM;
	*made = (struct room){ .lock = PTHREAD_MUTEX_INITIALIZER };
	int status = ps_room_prepare(made, settings, (struct moment){ 0 });
	if (!status && shared && !(made->link = calloc(1, sizeof(*made->link))))
		status = -ENOMEM;
	if (!status && !shared)
		status = begin_own_epoch(made);
	if (status)
		ps_room_free(made);
	else
		*room = made;
	return status;
}

void ps_room_free(struct room *room)
{
	ps_room_begin_epoch(room, NULL);
	ps_keyed_limiter_free(room->per_ip);
	pthread_mutex_destroy(&room->lock);
	free(room->link);
	free(room);
}

/* ---- Lines ---- */

static void forget_lines(struct room *room)
{
	for (struct line_bucket *bucket = room->buckets; bucket < room->buckets + ROOM_BUCKETS; bucket++) {
		for (size_t i = 0; i < bucket->count; i++)
			ps_line_free(&bucket->lines[i]);
		free(bucket->lines);
		*bucket = (struct line_bucket){ 0 };
	}
	room->line_count = room->waiting = 0;
}

void ps_room_begin_epoch(struct room *room, const struct key_secret *secret)
{
	forget_lines(room);
	free(room->spent);
	room->spent = NULL;
	room->spent_bytes = 0;
	room->issued = 0;
	room->epoch_ends_s = 0;
	room->has_epoch = secret;
	if (secret)
		room->secret = *secret;
	if (room->link)
		room->link->outbox.length = 0;
}

static void sweep_bucket(struct room *room, struct line_bucket *bucket, int64_t now_s)
{
	size_t kept = 0;
	for (size_t i = 0; i < bucket->count; i++) {
		struct room_line *line = &bucket->lines[i];
		ps_line_sweep(line, now_s);
		room->waiting += line->count;
		if (line->count)
			bucket->lines[kept++] = *line;
		else
			ps_line_free(line);
	}
	room->line_count += bucket->count = kept;
}

void ps_room_expire(struct room *room, int64_t now_s)
{
	const int64_t passed_s = now_s - room->swept_s;
	if (passed_s <= 0 && passed_s >= -CLOCK_JITTER_S)
		return;
	room->swept_s = now_s;
	if (!room->link && (room->issued >= SERIAL_NUMBERS || (room->epoch_ends_s && now_s > room->epoch_ends_s)))
		begin_own_epoch(room);
	if (passed_s < 0 || passed_s > STAMP_REACH_S)
		forget_lines(room);
	room->line_count = room->waiting = 0;
	for (struct line_bucket *bucket = room->buckets; bucket < room->buckets + ROOM_BUCKETS; bucket++)
		sweep_bucket(room, bucket, now_s);
}

struct room_line *ps_room_line(struct room *room, uint32_t id, bool create)
{
	struct line_bucket *bucket = &room->buckets[id % ROOM_BUCKETS];
	size_t place = 0;
	for (size_t end = bucket->count; place < end;) {
		const size_t middle = (place + end) / 2;
		if (bucket->lines[middle].id == id)
			return &bucket->lines[middle];
		if (bucket->lines[middle].id < id)
			place = middle + 1;
		else
			end = middle;
	}
	if (!create || room->line_count >= ROOM_LINES_MAX)
		return NULL;
	struct room_line *lines = realloc(bucket->lines, (bucket->count + 1) * sizeof(*lines));
	if (!lines)
		return NULL;
	memmove(lines + place + 1, lines + place, (bucket->count++ - place) * sizeof(*lines));
	lines[place] = (struct room_line){ .id = id };
	bucket->lines = lines;
	room->line_count++;
	return &lines[place];
}

/* Visitors who came before the opening go first, in a random order that depends on the secret. */
static uint32_t order_of(const struct room *room, uint32_t serial)
{
	if (!(serial & SERIAL_EARLY))
		return LATE_ORDERS + serial;
	char bytes[4];
	wire_put(bytes, serial, sizeof(bytes));
	return ps_key_hash(&room->secret, bytes, sizeof(bytes)).high % LATE_ORDERS;
}

static void count_ahead(struct room *room, struct visitor *visitor)
{
	const struct room_line *line = ps_room_line(room, visitor->line, false);
	const uint32_t order = visitor->has_ticket ? order_of(room, visitor->serial) : UINT32_MAX;
	visitor->ahead = line ? ps_line_ahead(line, order) : (struct line_position){ 0 };
	visitor->has_space = room->waiting < ROOM_VISITORS_MAX;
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

/* ---- Updates ---- */

/* Returns: whether the update changed anything. */
static bool apply_update(struct room *room, struct room_update update)
{
	if (is_spent(room, update.serial))
		return false;
	if (update.spent ? !set_spent(room, update.serial) : !stamp_seconds_left(update.stamp, room->swept_s))
		return false;
	struct room_line *line = ps_room_line(room, update.line, !update.spent);
	if (!line)
		return update.spent;
	bool changed = true;
	room->waiting -= line->count;
	if (update.spent)
		ps_line_remove(line, order_of(room, update.serial));
	else
		changed = ps_line_put(line, order_of(room, update.serial), update.stamp);
	room->waiting += line->count;
	return changed;
}

void ps_room_apply_records(struct room *room, struct wire_reader *records)
{
	for (uint32_t line = 0; records->rest.length >= RECORD_BYTES;) {
		const uint8_t byte = (uint8_t)wire_take(records, 1);
		const uint32_t word = (uint32_t)wire_take(records, 4);
		if (word & SPECIAL && byte == SPECIAL_LINE)
			line = word & ~SPECIAL;
		else
			apply_update(room, (struct room_update){ line, word & ~SPECIAL, word & SPECIAL, byte });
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
	if (outbox->length + 2 * RECORD_BYTES > OUTBOX_BYTES)
		return;
	if (!outbox->length)
		outbox->since_s = now_s;
	if (!outbox->length || outbox->line != update.line)
		add_record(outbox, SPECIAL_LINE, SPECIAL | update.line);
	outbox->line = update.line;
	add_record(outbox, update.spent ? SPECIAL_SPENT : update.stamp, (update.spent ? SPECIAL : 0) | update.serial);
}

static bool publish(struct room *room, const struct visitor *visitor, struct room_update update)
{
	const bool changed = room_is_in_epoch(room, &visitor->secret) && apply_update(room, update);
	if (changed && room->link)
		add_to_outbox(&room->link->outbox, update, room->swept_s);
	return changed;
}

/* ---- Visitors ---- */

struct visitor ps_room_find(struct room *room, struct penstock_text key, const struct credentials *credentials,
                            struct moment now)
{
	pthread_mutex_lock(&room->lock);
	struct visitor visitor = { .now_ns = room_time(room, now.unix_ns) };
	const int64_t now_s = visitor.now_ns / PENSTOCK_SECOND;
	ps_room_expire(room, now_s);
	visitor.secret = room->secret;
	visitor.line = key.length ? ps_key_hash(&room->secret, key.bytes, key.length).high & LINE_ID_MASK : 0;
	for (size_t i = 0; room->has_epoch && credentials && i < credentials->ticket_count && !visitor.has_ticket; i++)
		visitor.has_ticket = ps_ticket_check(&credentials->tickets[i], &room->secret, visitor.line, now_s,
		                                     &visitor.serial) &&
		                     !is_spent(room, visitor.serial);
	count_ahead(room, &visitor);
	pthread_mutex_unlock(&room->lock);
	return visitor;
}

size_t ps_room_waiting(struct room *room, int64_t unix_ns)
{
	pthread_mutex_lock(&room->lock);
	ps_room_expire(room, room_time(room, unix_ns) / PENSTOCK_SECOND);
	const size_t waiting = room->waiting;
	pthread_mutex_unlock(&room->lock);
	return waiting;
}

bool ps_room_number(struct room *room, const struct visitor *visitor, uint32_t *number)
{
	pthread_mutex_lock(&room->lock);
	const bool has_one = room_is_in_epoch(room, &visitor->secret) && room->issued < SERIAL_NUMBERS;
	*number = room->issued;
	room->issued += has_one;
	pthread_mutex_unlock(&room->lock);
	return has_one;
}

void ps_room_recount(struct room *room, struct visitor *visitor)
{
	pthread_mutex_lock(&room->lock);
	count_ahead(room, visitor);
	pthread_mutex_unlock(&room->lock);
}

void ps_room_keep(struct room *room, const struct room_settings *settings, const struct visitor *visitor,
                  int64_t timeout_ns, bool unconfirmed)
{
	const int64_t drops_out_s = (visitor->now_ns + timeout_ns + PENSTOCK_SECOND / 2) / PENSTOCK_SECOND;
	pthread_mutex_lock(&room->lock);
	publish(room, visitor,
	        (struct room_update){ visitor->line, visitor->serial, .stamp = stamp_of(drops_out_s, unconfirmed) });
	room->epoch_ends_s = later(room->epoch_ends_s, drops_out_s + settings->keep_ns / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
}

bool ps_room_spend(struct room *room, const struct visitor *visitor)
{
	pthread_mutex_lock(&room->lock);
	const bool is_first =
	        publish(room, visitor, (struct room_update){ visitor->line, visitor->serial, .spent = true });
	pthread_mutex_unlock(&room->lock);
	return is_first;
}

void ps_room_replay_spend(struct room *room, struct key epoch, uint32_t line, uint32_t serial)
{
	pthread_mutex_lock(&room->lock);
	if (!room->link && room->has_epoch && room_epoch_name(&room->secret).low == epoch.low)
		apply_update(room, (struct room_update){ line, serial, .spent = true });
	pthread_mutex_unlock(&room->lock);
}
