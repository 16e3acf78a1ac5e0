#include "rules/room/room.h"

#include <errno.h>
#include <stdlib.h>

#define PER_IP_BYTES ((size_t)32 << 20)
#define LATE_ORDERS (UINT32_C(1) << 31)
#define CLOCK_JITTER_S 2
#define LONG_HOLDS_MAX 3
#define STOCK_MEMORY_NS (250 * PENSTOCK_MILLISECOND)
#define LINE_ID_MASK UINT32_C(0x7fffffff)

/* What the copies of a shared room tell each other: that a visitor waits, or how often its ticket has been used. */
struct room_update {
	uint32_t line, serial;
	struct ticket_uses uses;
	bool waits;
	uint8_t stamp; /* if it waits */
};

/* An update is sent as records of a byte and a 32-bit word. If the word's top bit is clear, they are a stamp and a
 * serial. If it is set, the byte says what the rest of the word is. */
#define RECORD_BYTES ((size_t)5)
#define SPECIAL (~LINE_ID_MASK)
#define SPECIAL_LINE 0 /* the line that the following records are about */
/* Any other byte comes with a serial that was spent. Its low four bits count the uses, and its high four those that
 * failed. It also precedes each stamp of such a serial, so that a stamp from before a later use can be ignored. */
#define USES_BITS 4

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

static int64_t returns_end_ns(const struct room *room)
{
	return room->swept_s * PENSTOCK_SECOND + room->return_ns;
}

static void remember_until(struct room *room, struct recent_ticket *recent, int64_t until_ns)
{
	if (until_ns > recent->entry.expiry.due_ns)
		expiring_set(&room->recent_tickets, &recent->entry, until_ns);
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

/* A spent ticket that is no longer remembered is used up. */
static struct ticket_uses uses_of(const struct room *room, uint32_t serial)
{
	if (!is_spent(room, serial))
		return (struct ticket_uses){ 0 };
	const struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, serial);
	return recent && recent->uses.all ? recent->uses : (struct ticket_uses){ .all = TICKET_USES_MAX };
}

static bool allows_another(struct ticket_uses uses)
{
	return uses.all < TICKET_USES_MAX && uses.all - uses.failed < TICKET_USES;
}

/* ---- Updates ---- */

static void leave_line(struct room *room, uint32_t line_id, uint32_t serial)
{
	struct room_line *line = ps_room_line(room, line_id, false);
	if (!line)
		return;
	room->waiting -= line->count;
	ps_line_remove(line, order_of(room, serial));
	room->waiting += line->count;
}

static bool apply_uses(struct room *room, struct room_update update)
{
	const struct ticket_uses known = uses_of(room, update.serial);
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
	if (!left_s || update.uses.all < uses_of(room, update.serial).all)
		return false;
	struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, update.serial);
	if (recent)
		remember_until(room, recent, returns_end_ns(room) + left_s * PENSTOCK_SECOND);
	struct room_line *line = ps_room_line(room, update.line, true);
	if (!line)
		return false;
	room->waiting -= line->count;
	const bool changed = ps_line_put(line, order_of(room, update.serial), update.stamp);
	room->waiting += line->count;
	return changed;
}

/* Returns: whether the update changed anything. */
static bool apply_update(struct room *room, struct room_update update)
{
	return update.waits ? apply_stamp(room, update) : apply_uses(room, update);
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
		                     allows_another(uses_of(room, visitor.serial));
	if (visitor.has_ticket) {
		struct recent_ticket *recent = ps_expiring_find(&room->recent_tickets, visitor.serial);
		visitor.uses = uses_of(room, visitor.serial);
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
	publish(room, visitor,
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
	struct ticket_uses before = uses_of(room, visitor->serial);
	before.all = (uint8_t)least(greatest(before.all, excess(store_uses, 1)), TICKET_USES_MAX);
	visitor->uses = (struct ticket_uses){ (uint8_t)least(before.all + 1U, TICKET_USES_MAX), before.failed };
	const bool is_good =
	        publish(room, visitor, (struct room_update){ visitor->line, visitor->serial, .uses = visitor->uses }) &&
	        allows_another(before);
	room->epoch_ends_s = later(room->epoch_ends_s, (visitor->now_ns + room->return_ns) / PENSTOCK_SECOND);
	pthread_mutex_unlock(&room->lock);
	return is_good;
}

bool ps_room_forgive(struct room *room, struct visitor *visitor)
{
	pthread_mutex_lock(&room->lock);
	struct ticket_uses uses = uses_of(room, visitor->serial);
	uses.failed = (uint8_t)least(uses.failed + 1U, uses.all);
	publish(room, visitor, (struct room_update){ visitor->line, visitor->serial, .uses = uses });
	visitor->uses = uses_of(room, visitor->serial);
	const bool is_good = room_is_in_epoch(room, &visitor->secret) && allows_another(visitor->uses);
	pthread_mutex_unlock(&room->lock);
	return is_good;
}

void ps_room_replay_spend(struct room *room, struct key epoch, uint32_t line, uint32_t serial, struct ticket_uses uses)
{
	pthread_mutex_lock(&room->lock);
	if (!room->link && room->has_epoch && secret_name(&room->secret).low == epoch.low)
		apply_uses(room, (struct room_update){ line, serial, .uses = uses });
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
