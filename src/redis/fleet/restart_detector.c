#include "redis/fleet/restart_detector.h"

#include "redis/store/store.h"
#include "util/clock.h"

/* Less than a window's grace, and far more than two clocks drift apart between looks. */
#define CLOCK_SLACK_NS (STATE_WINDOW_GRACE_MS * PENSTOCK_MILLISECOND / 2)
#define RECOUNT_NS (1250 * PENSTOCK_MILLISECOND) /* a holder reports its permits every second, at least */
#define ROUND_STRIDE 49                          /* neighbouring shards share a primary, so looks go far apart */
#define MARK_NAME FLEET_TAG "watch"              /* only the first tag in a key's name decides its slot */

extern const char ps_redis_watch_lua[];

static int64_t expected_ns(const struct post *post, int64_t now_ns)
{
	return now_ns + atomic_load_explicit(&post->offset_ns, memory_order_relaxed);
}

int64_t ps_watch_reached_ns(struct watch *watch, unsigned shard, int64_t now_ns)
{
	const struct post *post = watch_post(watch, shard);
	const int64_t latest_ns = atomic_load_explicit(&post->latest_ns, memory_order_relaxed);
	return later(later(latest_ns, expected_ns(post, now_ns)) - CLOCK_SLACK_NS, 0);
}

void ps_watch_note_time(struct watch *watch, unsigned shard, int64_t redis_ns, int64_t now_ns)
{
	struct post *post = watch_post(watch, shard);
	if (redis_ns > expected_ns(post, now_ns))
		atomic_store_explicit(&post->offset_ns, redis_ns - now_ns, memory_order_relaxed);
}

/* ---- Looking ---- */

static void warn_of_step(struct penstock_redis *node)
{
	ps_redis_trouble(node, REDIS_NOTICE,
	                 "Redis's clock has stepped back; fixed windows last until it has caught up");
}

/* Returns: whether it is news that the other marks may have too. */
static bool learn(struct post *post, const redisReply *reply, bool is_late)
{
	const redisReply *since_loss = ps_reply_item(reply, 3, REDIS_REPLY_INTEGER);
	const redisReply *since_known = ps_reply_item(reply, 4, REDIS_REPLY_INTEGER);
	int64_t era_ns, latest_ns, redis_ns;
	if (!since_loss || !since_known || !ps_reply_time(reply, 0, &era_ns) || !ps_reply_time(reply, 1, &latest_ns) ||
	    !ps_reply_time(reply, 2, &redis_ns))
		return false;
	const uint64_t era = (uint64_t)era_ns / NS_PER_US;
	const int64_t now_ns = system_monotonic_ns(), most_us = PENSTOCK_PERIOD_MAX / NS_PER_US;
	const bool has_stepped = !is_late && llabs(redis_ns - expected_ns(post, now_ns)) > CLOCK_SLACK_NS;
	const bool is_news = post->era && (era != post->era || has_stepped);
	if (latest_ns - redis_ns > 2 * CLOCK_SLACK_NS)
		warn_of_step(post->node);
	post->latest_ns = latest_ns;
	if (!is_late || !post->era)
		post->offset_ns = redis_ns - now_ns;
	post->era = era;
	post->connection = post->asked_on;
	post->since_loss_ns = earlier(later(since_loss->integer, 0), most_us) * NS_PER_US;
	post->since_known_ns = earlier(later(since_known->integer, -1), most_us) * NS_PER_US;
	return is_news;
}

/* Keys spread evenly over the shards, so the fullest primary is full first. */
static void note_memory(struct post *post, const redisReply *reply)
{
	const redisReply *used = ps_reply_item(reply, 5, REDIS_REPLY_INTEGER),
	                 *most = ps_reply_item(reply, 6, REDIS_REPLY_INTEGER);
	if (!used || !most || used->integer < 0 || most->integer < 0)
		return;
	struct penstock_redis *node = post->node;
	struct post *const posts = node->watch.posts, *const end = posts + store_groups(node->store);
	size_t shards = 0;
	for (const struct post *other = posts; other < end; other++)
		shards += other->connection == post->connection;
	const uint64_t primaries = (size_t)(end - posts) / greatest(shards, 1);
	const struct post *fullest = post;
	for (struct post *other = posts; other < end; other++)
		if (other->connection == post->connection) {
			other->used_bytes = capped_product((uint64_t)used->integer, primaries);
			other->most_bytes = capped_product((uint64_t)most->integer, primaries);
		}
	for (const struct post *other = posts; other < end; other++)
		if ((uint128)other->used_bytes * fullest->most_bytes >
		            (uint128)fullest->used_bytes * other->most_bytes &&
		    other->most_bytes)
			fullest = other;
	ps_shares_note_memory(&node->memory, fullest->used_bytes, fullest->most_bytes, node->fleet.nodes);
}

static void on_looked(struct chore *look, const redisReply *reply, bool is_late)
{
	struct post *post = CONTAINER_OF(look, struct post, look), *posts = post->node->watch.posts;
	const bool is_news = learn(post, reply, is_late);
	note_memory(post, reply);
	if (!is_news)
		return;
	for (struct post *other = posts; other < posts + SHARDS; other++)
		other->is_due |= other != post && !other->look.out && other->connection == post->connection;
}

void ps_watch_append_key(struct penstock_redis *node, unsigned shard, struct buffer *strings)
{
	char name[KEY_NAME_SIZE];
	const unsigned home = (unsigned)(watch_post(&node->watch, shard) - node->watch.posts);
	memcpy(ps_key_start(&node->section.keys, home, name), MARK_NAME, sizeof MARK_NAME);
	ps_resp_text(strings, name);
}

static void look(struct penstock_redis *node, unsigned shard, uint64_t connection)
{
	struct post *post = &node->watch.posts[shard];
	unsigned char message[sizeof node->fleet.name + 3 * (size_t)STATE_FIELD_BYTES];
	unsigned char *end = mempcpy(message, node->fleet.name, sizeof node->fleet.name - 1);
	end = put_time(put_field(end, post->era), later(expected_ns(post, system_monotonic_ns()), 0));
	end = put_fixed(end, node->fleet.nodes, 4);
	*end++ = connection != post->connection;

	struct buffer *strings = ps_chore_prepare(&post->look);
	if (!strings)
		return;
	ps_watch_append_key(node, shard, strings);
	ps_resp_string(strings, message, (size_t)(end - message));
	if (ps_chore_run(&post->look, node->store->client, strings)) {
		post->asked_on = connection;
		post->is_due = false;
	}
}

bool ps_watch_awaits_answers(const struct watch *watch)
{
	for (const struct post *post = watch->posts; post < watch->posts + SHARDS; post++)
		if (post->look.out)
			return true;
	return false;
}

static bool is_recounted(const struct post *post, int64_t lease_ns)
{
	return post->since_known_ns >= RECOUNT_NS || post->since_loss_ns >= lease_ns;
}

void ps_watch_tick(struct penstock_redis *node, unsigned tick, bool is_beat)
{
	struct watch *watch = &node->watch;
	const struct redis_client *client = node->store->client;
	const unsigned count = store_groups(node->store);
	for (unsigned shard = 0; shard < count; shard++) {
		const struct post *post = &watch->posts[shard];
		const uint64_t connection = ps_client_primary(client, post->look.slot);
		const bool has_turn = count == 1 ? is_beat : shard == tick * ROUND_STRIDE % SHARDS;
		if (!connection || ps_chore_is_awaited(&post->look))
			continue;
		watch->is_single = count == 1;
		if (has_turn || post->is_due || connection != post->connection ||
		    (is_beat && !is_recounted(post, watch->longest_lease_ns)))
			look(node, shard, connection);
	}
}

/* ---- Permits ---- */

uint64_t ps_watch_trusted_era(struct penstock_redis *node, unsigned shard, int64_t lease_ns)
{
	struct post *post = watch_post(&node->watch, shard);
	const bool is_trusted = post->connection == ps_client_primary(node->store->client, post->look.slot) &&
	                        is_recounted(post, lease_ns);
	post->is_due |= !is_trusted;
	return is_trusted ? post->era : 0;
}

void ps_watch_doubt(struct watch *watch, unsigned shard)
{
	watch_post(watch, shard)->is_due = true;
}

/* ---- Life ---- */

void ps_watch_init(struct penstock_redis *node)
{
	struct watch *watch = &node->watch;
	ps_redis_script_init(&watch->script, ps_redis_watch_lua);
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		watch->posts[shard].node = node;
		watch->posts[shard].look = (struct chore){ .script = &watch->script,
			                                   .key_count = 1,
			                                   .argument_count = 1,
			                                   .slot = node->section.keys.slots[shard],
			                                   .ended = on_looked };
		for (size_t i = 0; i < CHORE_CALLS; i++)
			watch->posts[shard].look.calls[i].call.strings =
			        (struct buffer){ .bytes = watch->posts[shard].strings[i], .capacity = LOOK_BYTES_MAX };
	}
}
