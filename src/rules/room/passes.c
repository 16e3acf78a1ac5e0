#include "rules/room/passes.h"

#include <errno.h>
#include <sodium/utils.h>
#include <stdlib.h>

/* A pass is renewed in steps, so that most requests change nothing that must be saved or sent. */
#define RENEWALS_PER_PERIOD 64
#define RENEWAL_LEAST_NS (100 * PENSTOCK_MILLISECOND)

/* A shared pass keeps its place this long after it expires, in case a renewal is on its way. lua/passes.lua has the
 * same figure. */
#define SHARED_GRACE_NS (500 * PENSTOCK_MILLISECOND)

#define FREED_MEMORY_NS (2 * PENSTOCK_MINUTE)

/* A token is a pass's record up to its expiry, and then a signature. */
#define SIGNED_BYTES (PASS_RECORD_BYTES - 1)

struct line_count {
	struct expiring_entry entry;
	size_t alive;
	uint64_t freed; /* places, since since_ns */
	int64_t since_ns;
};

int ps_passes_new(bool is_shared, struct penstock_passes **passes)
{
	struct penstock_passes *made = malloc(sizeof(*made));
	if (!made)
		return -ENOMEM;
	*made = (struct penstock_passes){ .lock = PTHREAD_MUTEX_INITIALIZER,
		                          .references = 1,
		                          .is_shared = is_shared,
		                          .link.tried = PTHREAD_COND_INITIALIZER,
		                          .secret_made_us = system_unix_ns() / 1000 };
	list_init(&made->link.unsent);
	list_init(&made->link.sending);
	int status = ps_key_secret_random(&made->secret);
	if (status || (status = ps_key_secret_random(&made->id_secret)))
		free(made);
	else
		*passes = made;
	return status;
}

void ps_passes_release(struct penstock_passes *passes)
{
	if (!passes || atomic_fetch_sub(&passes->references, 1) > 1)
		return;
	ps_expiring_clear(&passes->entries);
	ps_expiring_clear(&passes->lines);
	pthread_cond_destroy(&passes->link.tried);
	pthread_mutex_destroy(&passes->lock);
	free(passes);
}

/* ---- The table ---- */

void ps_passes_set_secret(struct penstock_passes *passes, const struct key_secret *secret, int64_t made_us)
{
	ps_expiring_clear(&passes->entries);
	ps_expiring_clear(&passes->lines);
	list_init(&passes->link.unsent);
	list_init(&passes->link.sending);
	passes->alive = 0;
	passes->secret = *secret;
	passes->secret_made_us = made_us;
}

static void free_place(struct penstock_passes *passes, uint64_t line)
{
	struct line_count *count = ps_expiring_find(&passes->lines, line);
	passes->alive--;
	if (passes->now_ns - count->since_ns > FREED_MEMORY_NS && count->freed > 1) {
		count->freed /= 2;
		count->since_ns += (passes->now_ns - count->since_ns) / 2;
	}
	count->freed++;
	if (!--count->alive)
		ps_expiring_remove(&passes->lines, &count->entry);
}

static bool take_place(struct penstock_passes *passes, uint64_t line)
{
	struct line_count *count = ps_expiring_find(&passes->lines, line);
	if (!count && !(count = ps_expiring_add(&passes->lines, line, sizeof(*count), INT64_MAX)))
		return false;
	if (!count->alive++)
		count->since_ns = passes->now_ns;
	passes->alive++;
	return true;
}

static size_t alive_in(const struct penstock_passes *passes, uint64_t line)
{
	const struct line_count *count = ps_expiring_find(&passes->lines, line);
	return count ? count->alive : 0;
}

int64_t ps_passes_expire(struct penstock_passes *passes, int64_t unix_ns)
{
	const int64_t now_ns = passes->now_ns = unix_ns + passes->link.skew_ns;
	for (struct pass_entry *entry; (entry = expiring_first_due(&passes->entries, now_ns));) {
		if (!entry->pass.is_ended)
			free_place(passes, entry->pass.line);
		link_remove(&entry->unsent);
		ps_expiring_remove(&passes->entries, &entry->entry);
	}
	return now_ns;
}

static int64_t until_ns(const struct pass *pass)
{
	return earlier(pass->until_ms, PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND) * PENSTOCK_MILLISECOND;
}

static struct pass_entry *add_entry(struct penstock_passes *passes, const struct pass *pass)
{
	if (passes->entries.count >= PASSES_MAX || !take_place(passes, pass->line))
		return NULL;
	struct pass_entry *entry = ps_expiring_add(&passes->entries, pass->id, sizeof(*entry), 0);
	if (entry)
		entry->pass = (struct pass){ .line = pass->line, .id = pass->id };
	else
		free_place(passes, pass->line);
	return entry;
}

struct pass_entry *ps_passes_merge(struct penstock_passes *passes, const struct pass *pass, bool is_own)
{
	struct pass_entry *entry = ps_expiring_find(&passes->entries, pass->id);
	if (!entry && !(entry = add_entry(passes, pass)))
		return NULL;
	if (pass->until_ms > entry->pass.until_ms) {
		entry->pass.until_ms = pass->until_ms;
		expiring_set(&passes->entries, &entry->entry,
		             until_ns(pass) + (passes->is_shared ? SHARED_GRACE_NS : 0));
	}
	if (pass->is_ended && !entry->pass.is_ended)
		free_place(passes, entry->pass.line);
	entry->pass.is_ended |= pass->is_ended;
	if (is_own && passes->is_shared) { /* at the front, so that it does not wait for a whole table to be restored */
		link_remove(&entry->unsent);
		list_append(passes->link.unsent.next, &entry->unsent);
	}
	return entry;
}

static bool is_alive(const struct pass *pass, int64_t now_ns)
{
	return !pass->is_ended && now_ns < until_ns(pass);
}

/* ---- Tokens ---- */

static uint64_t line_of(const struct penstock_passes *passes, struct penstock_text key)
{
	return key.length ? ps_key_hash(&passes->secret, key.bytes, key.length).low : 0;
}

static struct pass_token sign(const struct penstock_passes *passes, const struct pass *pass)
{
	struct pass_token token;
	pass_put(token.bytes, pass);
	const struct key signature = ps_key_hash(&passes->secret, token.bytes, SIGNED_BYTES);
	wire_put(wire_put(token.bytes + SIGNED_BYTES, signature.low, 8), signature.high, PASS_BYTES - SIGNED_BYTES - 8);
	return token;
}

struct pass_token ps_pass_sign(struct penstock_passes *passes, const struct pass *pass)
{
	pthread_mutex_lock(&passes->lock);
	const struct pass_token token = sign(passes, pass);
	pthread_mutex_unlock(&passes->lock);
	return token;
}

/* A pass that this copy has not heard of yet is good until the expiry in its token. One that has ended is remembered
 * for at least that long. */
bool ps_pass_check(struct penstock_passes *passes, const struct pass_token *token, const struct penstock_text *key,
                   int64_t unix_ns, struct pass *pass)
{
	*pass = pass_take(&(struct wire_reader){ .rest = { token->bytes, SIGNED_BYTES } });
	pthread_mutex_lock(&passes->lock);
	bool is_valid = !key || pass->line == line_of(passes, *key);
	if (is_valid) {
		const struct pass_token genuine = sign(passes, pass);
		const struct pass_entry *entry = ps_expiring_find(&passes->entries, pass->id);
		*pass = entry ? entry->pass : *pass;
		is_valid = !sodium_memcmp(token->bytes + SIGNED_BYTES, genuine.bytes + SIGNED_BYTES,
		                          PASS_BYTES - SIGNED_BYTES) &&
		           is_alive(pass, unix_ns + passes->link.skew_ns);
	}
	pthread_mutex_unlock(&passes->lock);
	return is_valid;
}

/* ---- One pass ---- */

uint64_t ps_pass_new_id(struct penstock_passes *passes)
{
	const uint64_t count = atomic_fetch_add_explicit(&passes->ids_made, 1, memory_order_relaxed);
	return ps_key_hash(&passes->id_secret, &count, sizeof(count)).low;
}

enum pass_state ps_pass_find(struct penstock_passes *passes, uint64_t id, int64_t unix_ns, struct pass *pass)
{
	pthread_mutex_lock(&passes->lock);
	const int64_t now_ns = ps_passes_expire(passes, unix_ns);
	const struct pass_entry *entry = ps_expiring_find(&passes->entries, id);
	if (entry)
		*pass = entry->pass;
	const enum pass_state state = !entry ? PASS_UNKNOWN : is_alive(pass, now_ns) ? PASS_ALIVE : PASS_OVER;
	pthread_mutex_unlock(&passes->lock);
	return state;
}

static int64_t next_expiry_ms(const struct room_settings *settings, int64_t now_ns)
{
	const int64_t step_ns = later(settings->pass_ns / RENEWALS_PER_PERIOD, RENEWAL_LEAST_NS);
	return (now_ns + settings->pass_ns + step_ns) / PENSTOCK_MILLISECOND;
}

/* A token bucket that is stored as one time. Returns: 0, or how long the request must wait. */
static int64_t take_request(struct pass_entry *entry, const struct room_settings *settings, int64_t now_ns)
{
	const int64_t due_ns = later(entry->rate_due_ns, now_ns) + settings->pass_interval_ns;
	const int64_t wait_ns = later(due_ns - now_ns - settings->pass_burst_ns, 0);
	if (!wait_ns)
		entry->rate_due_ns = due_ns;
	return wait_ns;
}

int64_t ps_pass_use(struct penstock_passes *passes, const struct room_settings *settings, struct pass *pass,
                    struct moment now)
{
	pthread_mutex_lock(&passes->lock);
	const int64_t now_ns = ps_passes_expire(passes, now.unix_ns);
	const bool is_due = until_ns(pass) < now_ns + settings->pass_ns;
	if (is_due)
		pass->until_ms = next_expiry_ms(settings, now_ns);
	struct pass_entry *entry = ps_passes_merge(passes, pass, is_due);
	const int64_t wait_ns = entry ? take_request(entry, settings, now.monotonic_ns) : PENSTOCK_SECOND;
	pthread_mutex_unlock(&passes->lock);
	return wait_ns;
}

struct pass ps_pass_draft(struct penstock_passes *passes, const struct room_settings *settings,
                          struct penstock_text key, uint64_t id, int64_t unix_ns)
{
	pthread_mutex_lock(&passes->lock);
	const struct pass pass = { line_of(passes, key), id,
		                   .until_ms = next_expiry_ms(settings, unix_ns + passes->link.skew_ns) };
	pthread_mutex_unlock(&passes->lock);
	return pass;
}

bool ps_pass_grant(struct penstock_passes *passes, const struct pass *pass, uint64_t most, int64_t unix_ns)
{
	pthread_mutex_lock(&passes->lock);
	ps_passes_expire(passes, unix_ns);
	const bool fits = ps_expiring_find(&passes->entries, pass->id) || alive_in(passes, pass->line) < most;
	const struct pass_entry *entry = fits ? ps_passes_merge(passes, pass, true) : NULL;
	const bool is_granted = entry && !entry->pass.is_ended;
	pthread_mutex_unlock(&passes->lock);
	return is_granted;
}

void ps_pass_end(struct penstock_passes *passes, struct pass *pass)
{
	pass->is_ended = true;
	pthread_mutex_lock(&passes->lock);
	ps_passes_merge(passes, pass, true);
	pthread_mutex_unlock(&passes->lock);
}

/* ---- Counts ---- */

/* Until a visitor has left, each is taken to stay for as long as a pass may be idle. */
static int64_t freeing_interval(const struct line_count *count, const struct room_settings *settings, int64_t now_ns)
{
	if (!count || settings->max_visitors == PENSTOCK_UNLIMITED ||
	    (!count->freed && count->alive < settings->max_visitors))
		return 0;
	const int64_t idle_ns = settings->pass_ns / (int64_t)settings->max_visitors;
	return count->freed ? earlier(later(now_ns - count->since_ns, 0) / (int64_t)count->freed, idle_ns) : idle_ns;
}

struct pass_supply ps_pass_supply(struct penstock_passes *passes, const struct room_settings *settings,
                                  struct penstock_text key, bool is_strict, int64_t unix_ns)
{
	pthread_mutex_lock(&passes->lock);
	const int64_t now_ns = ps_passes_expire(passes, unix_ns);
	const struct line_count *count = ps_expiring_find(&passes->lines, line_of(passes, key));
	struct pass_supply supply = { least(excess(settings->max_visitors, count ? count->alive : 0),
		                            PASSES_MAX - passes->entries.count),
		                      freeing_interval(count, settings, now_ns) };
	if (is_strict && passes->is_shared && (!passes->link.is_reachable || passes->link.is_restoring))
		supply.left = 0;
	pthread_mutex_unlock(&passes->lock);
	return supply;
}

size_t ps_passes_alive(struct penstock_passes *passes, int64_t unix_ns)
{
	pthread_mutex_lock(&passes->lock);
	ps_passes_expire(passes, unix_ns);
	const size_t alive = passes->alive;
	pthread_mutex_unlock(&passes->lock);
	return alive;
}

/* ---- The journal ---- */

struct key ps_passes_name(struct penstock_passes *passes)
{
	pthread_mutex_lock(&passes->lock);
	const struct key name = secret_name(&passes->secret);
	pthread_mutex_unlock(&passes->lock);
	return name;
}

void ps_passes_replay(struct penstock_passes *passes, struct key name, const struct pass *pass)
{
	pthread_mutex_lock(&passes->lock);
	if (secret_name(&passes->secret).low == name.low)
		ps_passes_merge(passes, pass, true);
	pthread_mutex_unlock(&passes->lock);
}
