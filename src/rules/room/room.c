#include "rules/room/room.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/room/update.h"

#define PER_IP_BYTES ((size_t)32 << 20)
#define CLOCK_JITTER_S 2
#define LONG_HOLDS_MAX 3
#define STOCK_MEMORY_NS (250 * PENSTOCK_MILLISECOND)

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

/* A ticket fetches its pass again. It must not outlast the memory of that pass, or it would earn another. */
static int64_t return_time(const struct room_settings *settings)
{
	return settings->pass_ns ? earlier(settings->pass_ns, TICKET_RETURN_NS) : TICKET_RETURN_NS;
}

void ps_room_change(struct room *room, const struct room_settings *settings, struct moment now)
{
	room->return_ns = return_time(settings);
	if (settings->per_ip.count)
		ps_keyed_limiter_change(room->per_ip, &settings->per_ip, 1, NULL, now);
}

int ps_room_new(const struct room_settings *settings, bool shared, struct room **room)
{
	struct room *made = malloc(sizeof(*made));
	if (!made)
		return -ENOMEM;
	*made = (struct room){ .lock = PTHREAD_MUTEX_INITIALIZER, .return_ns = return_time(settings) };
	int status = ps_room_prepare(made, settings, (struct moment){ 0 });
	if (!status)
		status = ps_passes_new(shared, &made->passes);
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
	ps_passes_release(room->passes);
	ps_expiring_clear(&room->stocks);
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
	ps_expiring_clear(&room->recent_tickets);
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
	ps_expiring_sweep(&room->recent_tickets, now_s * PENSTOCK_SECOND);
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

static void count_ahead(struct room *room, struct visitor *visitor)
{
	const struct room_line *line = ps_room_line(room, visitor->line, false);
	const uint32_t order = visitor->has_ticket ? ps_room_order(room, visitor->serial) : UINT32_MAX;
	visitor->ahead = line ? ps_line_ahead(line, order) : (struct line_position){ 0 };
	visitor->has_space = room->waiting < ROOM_VISITORS_MAX;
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
	visitor.knows_line = !room->link || room->link->read_ns;
	visitor.line = key.length ? ps_key_hash(&room->secret, key.bytes, key.length).high & LINE_ID_MASK : 0;
	for (size_t i = 0; room->has_epoch && credentials && i < credentials->ticket_count && !visitor.has_ticket; i++)
		visitor.has_ticket = ps_ticket_check(&credentials->tickets[i], &room->secret, visitor.line, now_s,
		                                     &visitor.serial) &&
		                     allows_another(ps_room_uses(room, visitor.serial));
	if (visitor.has_ticket) {
		struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, visitor.serial);
		visitor.uses = ps_room_uses(room, visitor.serial);
		visitor.turn_is_over = recent && recent->turn_ends_ns && recent->turn_ends_ns <= visitor.now_ns;
		if (visitor.turn_is_over) /* or its turn would begin again as soon as it was forgotten */
			remember_until(room, recent, visitor.now_ns + TICKET_RETURN_NS);
	}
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

void ps_room_recount(struct room *room, struct visitor *visitor, struct moment now)
{
	pthread_mutex_lock(&room->lock);
	visitor->now_ns = room_time(room, now.unix_ns);
	ps_room_expire(room, visitor->now_ns / PENSTOCK_SECOND);
	count_ahead(room, visitor);
	pthread_mutex_unlock(&room->lock);
}

void ps_room_keep(struct room *room, const struct room_settings *settings, const struct visitor *visitor,
                  int64_t timeout_ns, bool unconfirmed)
{
	const int64_t drops_out_s = (visitor->now_ns + timeout_ns + PENSTOCK_SECOND / 2) / PENSTOCK_SECOND;
	pthread_mutex_lock(&room->lock);
	ps_room_publish(room, visitor,
	                (struct room_update){ visitor->line, visitor->serial, visitor->uses, true,
	                                      stamp_of(drops_out_s, unconfirmed) });
	room->epoch_ends_s = later(room->epoch_ends_s, drops_out_s + settings->keep_ns / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
}

bool ps_room_hold_turn(struct room *room, const struct visitor *visitor, int64_t lasts_ns)
{
	pthread_mutex_lock(&room->lock);
	struct recent_ticket *recent = ps_room_recent_ticket(room, visitor->serial);
	if (recent && !recent->turn_ends_ns)
		recent->turn_ends_ns = visitor->now_ns + lasts_ns;
	const bool is_held = recent && visitor->now_ns < recent->turn_ends_ns;
	pthread_mutex_unlock(&room->lock);
	return is_held;
}

bool ps_room_take_long_hold(struct room *room, const struct visitor *visitor)
{
	pthread_mutex_lock(&room->lock);
	struct recent_ticket *recent = ps_room_recent_ticket(room, visitor->serial);
	const bool is_held = recent && recent->long_holds < LONG_HOLDS_MAX;
	if (is_held) {
		recent->long_holds++;
		recent->turn_ends_ns = 0;
	}
	pthread_mutex_unlock(&room->lock);
	return is_held;
}

bool ps_room_spend(struct room *room, struct visitor *visitor, uint32_t store_uses)
{
	pthread_mutex_lock(&room->lock);
	struct ticket_uses before = ps_room_uses(room, visitor->serial);
	before.all = (uint8_t)least(greatest(before.all, excess(store_uses, 1)), TICKET_USES_MAX);
	visitor->uses = (struct ticket_uses){ (uint8_t)least(before.all + 1U, TICKET_USES_MAX), before.failed };
	const bool is_good =
	        ps_room_publish(room, visitor,
	                        (struct room_update){ visitor->line, visitor->serial, .uses = visitor->uses }) &&
	        allows_another(before);
	room->epoch_ends_s = later(room->epoch_ends_s, (visitor->now_ns + room->return_ns) / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
	return is_good;
}

bool ps_room_forgive(struct room *room, struct visitor *visitor)
{
	pthread_mutex_lock(&room->lock);
	struct ticket_uses uses = ps_room_uses(room, visitor->serial);
	uses.failed = (uint8_t)least(uses.failed + 1U, uses.all);
	ps_room_publish(room, visitor, (struct room_update){ visitor->line, visitor->serial, .uses = uses });
	visitor->uses = ps_room_uses(room, visitor->serial);
	const bool is_good = room_is_in_epoch(room, &visitor->secret) && allows_another(visitor->uses);
	pthread_mutex_unlock(&room->lock);
	return is_good;
}

void ps_room_replay_spend(struct room *room, struct key epoch, uint32_t line, uint32_t serial, struct ticket_uses uses)
{
	pthread_mutex_lock(&room->lock);
	if (!room->link && room->has_epoch && secret_name(&room->secret).low == epoch.low)
		ps_room_apply_uses(room, (struct room_update){ line, serial, .uses = uses });
	pthread_mutex_unlock(&room->lock);
}

/* ---- Stock ---- */

bool ps_room_recalls_stock(struct room *room, struct key key, struct moment now)
{
	pthread_mutex_lock(&room->lock);
	ps_expiring_sweep(&room->stocks, now.monotonic_ns);
	const bool is_known = ps_expiring_find(&room->stocks, key.low);
	pthread_mutex_unlock(&room->lock);
	return is_known;
}

void ps_room_remember_stock(struct room *room, struct key key, struct moment now)
{
	pthread_mutex_lock(&room->lock);
	if (room->stocks.count < ROOM_RECORDS_MAX && !ps_expiring_find(&room->stocks, key.low))
		ps_expiring_add(&room->stocks, key.low, sizeof(struct expiring_entry),
		                now.monotonic_ns + STOCK_MEMORY_NS);
	pthread_mutex_unlock(&room->lock);
}
