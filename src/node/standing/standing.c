#include "node/standing/standing.h"

#include <errno.h>

#define POLL_MS 250
/* Changes come in runs, and an operator's call waits until every node has its change. */
#define BUSY_POLL_MS 10
#define BUSY_FOR_MS 1000
#define SAVE_RETRY_MS 4000
#define UNWRITTEN_BYTES_MAX ((size_t)4 << 20)

static uint64_t now_ms(const struct standing *standing)
{
	return uv_now(standing->timer.loop);
}

static void save(struct standing *standing)
{
	struct standing_file *file = &standing->file;
	const int before = file->failure;
	ps_standing_file_save(file, &standing->set);
	standing->saved_ms = now_ms(standing);
	if (file->failure && !before)
		LOG_ERROR_TO(standing->logger, "cannot save the standing overrides to %s: %s", file->path,
		             strerror(-file->failure));
	else if (!file->failure && before)
		LOG_INFO_TO(standing->logger, "the standing overrides are saved to %s again", file->path);
}

/* ---- What Redis is still to be told ---- */

static size_t unsent_count(const struct standing *standing)
{
	return standing->unsent.length / sizeof(struct standing_key) - standing->sent;
}

/* Returns: false if memory ran out. */
static bool queue(struct standing *standing, struct standing_key key)
{
	if (!buffer_reserve(&standing->unsent, sizeof(key)))
		return false;
	buffer_append(&standing->unsent, BYTES_OF(key));
	standing->queued++;
	return true;
}

static bool queue_what_redis_lacks(struct standing *standing)
{
	for (struct standing_key key = { 0 }; ps_standing_set_next(&standing->set, &key);)
		if (!key.override->position && !queue(standing, key))
			return false;
	return true;
}

/* If memory is short the record stays in Redis, where it does no harm. */
static void mark_outdated(struct standing *standing, uint64_t position)
{
	if (position)
		buffer_append(&standing->outdated, BYTES_OF(position));
}

static void confirm_sending(struct standing *standing)
{
	standing->sent += standing->sending;
	standing->shared += standing->sending;
	if (standing->sent >= unsent_count(standing)) {
		ps_buffer_drop_front(&standing->unsent, standing->sent * sizeof(struct standing_key));
		standing->sent = 0;
	}
	if (!standing->unsent.length)
		buffer_clear(&standing->unsent);
	ps_buffer_drop_front(&standing->outdated, standing->removing * sizeof(uint64_t));
}

/* ---- Reading the log ---- */

/* A record that cannot be read may be from a later version of Penstock, and is left alone. A node removes only the
 * records that lose to what it has already, since the maker of a later one removes what it replaced.
 * Returns: false if memory ran out. */
static bool read_record(struct standing *standing, struct log_record read)
{
	struct standing_record record;
	if (!ps_standing_record_take(&read.bytes, &record) || read.bytes.length)
		return true;
	struct standing_key key = ps_standing_set_find(&standing->set, &record);
	const struct standing_record known = key.override ? ps_standing_record_of(key) : (struct standing_record){ 0 };
	const int order = ps_standing_record_compare(&record, &known);
	const int code = order > 0 ? ps_standing_set_put(&standing->set, &record, &key) : 0;
	if (code) {
		LOG_ERROR_TO(standing->logger, "cannot take a standing override from Redis: %s",
		             code == -ENOSPC ? "there are too many" : strerror(-code));
		return code != -ENOMEM;
	}
	assert(key.override); /* a record that can be read is later than none */
	if (order > 0)
		ps_standing_file_add(&standing->file, &record);
	if (order < 0)
		mark_outdated(standing, read.position);
	else
		key.override->position = read.position;
	return true;
}

static void start_over(struct standing *standing)
{
	LOG_WARNING_TO(standing->logger,
	               "Redis may have lost standing overrides, so this node will restore those it has");
	for (struct standing_key key = { 0 }; ps_standing_set_next(&standing->set, &key);)
		key.override->position = 0;
	buffer_clear(&standing->outdated);
	standing->read_up_to = standing->complete_up_to = 0;
	standing->has_read_all = false;
}

static void reach_end(struct standing *standing)
{
	standing->has_read_all = standing->has_read_all || queue_what_redis_lacks(standing);
	if (standing->complete_up_to == standing->log.head)
		return;
	standing->complete_up_to = standing->log.head;
	standing->changed_ms = now_ms(standing);
	standing->caught_up(standing);
}

/* Returns: whether there is more to do at once. */
static bool take_answer(struct standing *standing, enum log_outcome outcome, const struct log_record *read,
                        size_t count)
{
	if (outcome == LOG_FULL && !standing->is_redis_full)
		LOG_ERROR_TO(standing->logger, "Redis is full, so it cannot take this node's standing overrides");
	standing->is_redis_full = outcome == LOG_FULL;
	if (outcome == LOG_WRITTEN)
		confirm_sending(standing);
	for (size_t i = 0; i < count; standing->read_up_to = read[i++].position)
		if (!read_record(standing, read[i]))
			return false;
	if (count == RECORD_LOG_BATCH)
		return true;
	reach_end(standing);
	return outcome == LOG_WRITTEN && (unsent_count(standing) || standing->outdated.length);
}

static void on_timer(uv_timer_t *timer);

static void on_log_done(struct record_log *log, enum log_outcome outcome, const struct log_record *read, size_t count)
{
	struct standing *standing = CONTAINER_OF(log, struct standing, log);
	if (uv_is_closing((uv_handle_t *)&standing->timer) || outcome == LOG_FAILED)
		return;
	if (outcome == LOG_LOST)
		start_over(standing);
	const bool has_more = outcome == LOG_LOST || take_answer(standing, outcome, read, count);
	if (!standing->file.failure && (!has_more || standing->file.unwritten.length > UNWRITTEN_BYTES_MAX))
		save(standing);
	const bool is_busy = now_ms(standing) - standing->changed_ms < BUSY_FOR_MS;
	uv_timer_start(&standing->timer, on_timer, has_more ? 0 : is_busy ? BUSY_POLL_MS : POLL_MS, POLL_MS);
}

/* ---- Calling Redis ---- */

/* A record is removed no sooner than the one that replaces it is added, so the removals wait for the last of those. */
static void call_redis(struct standing *standing)
{
	struct penstock_text appends[RECORD_LOG_BATCH];
	struct buffer bytes = { 0 };
	struct log_request request = { .read_after = standing->read_up_to,
		                       .appends = appends,
		                       .removals = (const void *)standing->outdated.bytes };
	const struct standing_key *keys = (const void *)standing->unsent.bytes;
	const size_t unsent = unsent_count(standing);
	for (standing->sending = 0; standing->sending < unsent && request.append_count < RECORD_LOG_BATCH;) {
		const struct standing_key key = keys[standing->sent + standing->sending++];
		if (key.override->position) /* another node has sent it */
			continue;
		const struct standing_record record = ps_standing_record_of(key);
		const size_t start = bytes.length;
		ps_standing_record_write(&record, &bytes);
		appends[request.append_count++].length = bytes.length - start;
	}
	for (size_t i = 0, start = 0; i < request.append_count && !bytes.failed; start += appends[i++].length)
		appends[i].bytes = bytes.bytes + start;
	if (standing->sending == unsent)
		request.removal_count = least(standing->outdated.length / sizeof(uint64_t), RECORD_LOG_BATCH);
	standing->removing = request.removal_count;
	if (!bytes.failed)
		ps_record_log_call(&standing->log, standing->store, &request);
	ps_buffer_free(&bytes);
}

static void on_timer(uv_timer_t *timer)
{
	struct standing *standing = CONTAINER_OF(timer, struct standing, timer);
	if (standing->file.failure && now_ms(standing) - standing->saved_ms >= SAVE_RETRY_MS)
		save(standing);
	if (standing->store && !standing->log.is_busy)
		call_redis(standing);
}

/* ---- An operator's changes ---- */

int ps_standing_change(struct standing *standing, struct standing_record record, bool *replaces)
{
	struct standing_key key = ps_standing_set_find(&standing->set, &record);
	*replaces = key.override && ps_standing_value(&key.override->entry).is_set;
	if (!record.value.is_set && !*replaces)
		return 0;
	const uint64_t position = key.override ? key.override->position : 0;
	record.made_us = later(record.made_us, key.override ? key.override->made_us + 1 : 0);
	if (standing->store && !buffer_reserve(&standing->unsent, sizeof(key)))
		return -ENOMEM;
	const int code = ps_standing_set_put(&standing->set, &record, &key);
	if (code)
		return code;
	ps_standing_file_add(&standing->file, &record);
	mark_outdated(standing, position);
	if (standing->store)
		queue(standing, key);
	return 0;
}

void ps_standing_commit(struct standing *standing)
{
	save(standing);
	if (standing->store && !standing->log.is_busy)
		call_redis(standing);
}

/* ---- Life cycle ---- */

int ps_standing_open(struct standing *standing, const char *state_path, struct logger *logger,
                     struct penstock_error *error)
{
	standing->logger = logger;
	standing->log = (struct record_log){ .name = "standing", .done = on_log_done };
	return *state_path ? ps_standing_file_load(&standing->file, state_path, &standing->set, error) : 0;
}

void ps_standing_start(struct standing *standing, struct loop *loop, struct penstock_store *store)
{
	standing->store = store;
	uv_timer_init(&loop->uv, &standing->timer);
	uv_timer_start(&standing->timer, on_timer, 0, POLL_MS);
}

void ps_standing_close(struct standing *standing)
{
	if (standing->timer.loop)
		save(standing);
	handle_close(&standing->timer);
}

void ps_standing_free(struct standing *standing)
{
	ps_buffer_free(&standing->unsent);
	ps_buffer_free(&standing->outdated);
	ps_standing_file_free(&standing->file);
	ps_standing_set_free(&standing->set);
}
