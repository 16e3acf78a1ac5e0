#include "redis/fleet/releases.h"

#include <sodium.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"
#include "util/clock.h"

#define READ_NS (4 * PENSTOCK_MILLISECOND) /* how soon a waiter learns of another node's release */
#define SEAL_BYTES (crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES)

extern const char ps_redis_releases_lua[];

/* A permit's key is a hash that anyone could test guesses against, so messages are encrypted. */
static void derive_key(struct penstock_redis *node, unsigned char key[crypto_secretbox_KEYBYTES])
{
	const struct key_secret secret = ps_fleet_secret(&node->fleet);
	const struct digest *salt = &node->section.keys.salt;
	crypto_generichash(key, crypto_secretbox_KEYBYTES, salt->bytes, sizeof(salt->bytes), secret.bytes,
	                   sizeof(secret.bytes));
}

static void read_message(struct penstock_redis *node, const unsigned char *key, const redisReply *message)
{
	struct release releases[RELEASES_PER_MESSAGE];
	if (!message || message->len < SEAL_BYTES || message->len - SEAL_BYTES > sizeof(releases))
		return;
	const unsigned char *nonce = (const unsigned char *)message->str, *box = nonce + crypto_secretbox_NONCEBYTES;
	if (crypto_secretbox_open_easy((unsigned char *)releases, box, message->len - crypto_secretbox_NONCEBYTES,
	                               nonce, key))
		return;
	for (size_t i = 0; i < (message->len - SEAL_BYTES) / sizeof(*releases); i++)
		node->lender.releases.heard(node, &releases[i]);
}

static void on_exchanged(struct chore *exchange, const redisReply *reply, bool is_late)
{
	(void)is_late;
	struct penstock_redis *node = CONTAINER_OF(exchange, struct penstock_redis, lender.releases.exchange);
	struct releases *releases = &node->lender.releases;
	const redisReply *latest = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *messages = ps_reply_item(reply, 1, REDIS_REPLY_ARRAY);
	if (latest && releases->is_listening)
		releases->read_up_to = latest->integer;
	unsigned char key[crypto_secretbox_KEYBYTES];
	if (messages && messages->elements)
		derive_key(node, key);
	for (size_t i = 0; messages && i < messages->elements; i++)
		read_message(node, key, ps_reply_item(messages, i, REDIS_REPLY_STRING));
	releases->exchanged(node);
}

void ps_releases_init(struct releases *releases)
{
	ps_redis_script_init(&releases->script, ps_redis_releases_lua);
	releases->exchange = (struct chore){ .script = &releases->script,
		                             .key_count = 1,
		                             .argument_count = 2,
		                             .slot = ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)),
		                             .ended = on_exchanged };
}

void ps_releases_add(struct releases *releases, const struct release *release)
{
	if (releases->unsent_count < RELEASES_PER_MESSAGE)
		releases->unsent[releases->unsent_count++] = *release;
}

static void write_message(struct penstock_redis *node, struct buffer *strings)
{
	struct releases *releases = &node->lender.releases;
	unsigned char key[crypto_secretbox_KEYBYTES], message[SEAL_BYTES + sizeof(releases->unsent)];
	const size_t length = releases->unsent_count * sizeof(*releases->unsent);
	if (length) {
		derive_key(node, key);
		randombytes_buf(message, crypto_secretbox_NONCEBYTES);
		crypto_secretbox_easy(message + crypto_secretbox_NONCEBYTES, (const unsigned char *)releases->unsent,
		                      length, message, key);
	}
	ps_resp_string(strings, message, length ? SEAL_BYTES + length : 0);
	releases->unsent_count = 0;
}

int64_t ps_releases_exchange(struct penstock_redis *node, bool listens)
{
	struct releases *releases = &node->lender.releases;
	const int64_t now_ns = system_monotonic_ns(),
	              pause_ns = listens ? releases->read_ns + READ_NS - now_ns : INT64_MAX;
	if (!releases->unsent_count && pause_ns > 0)
		return pause_ns;
	struct buffer *strings =
	        ps_chore_is_awaited(&releases->exchange) ? NULL : ps_chore_prepare(&releases->exchange);
	if (!strings)
		return READ_NS;
	char read_up_to[24];
	snprintf(read_up_to, sizeof(read_up_to), "%lld", (long long)releases->read_up_to);
	ps_fleet_append_key(node, "releases", strings);
	ps_resp_text(strings, listens ? read_up_to : "");
	write_message(node, strings);
	releases->is_listening = listens;
	releases->read_ns = now_ns;
	ps_chore_run(&releases->exchange, node->store->client, strings);
	return listens ? READ_NS : INT64_MAX;
}
