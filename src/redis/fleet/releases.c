#include "redis/fleet/fleet.h"

#include <sodium.h>

#define READ_NS (4 * PENSTOCK_MILLISECOND) /* how soon a waiter learns of another node's release */
#define SEAL_BYTES (crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES)

/* A permit's key is a hash that anyone could test guesses against, so messages are encrypted. */
static void derive_key(struct fleet *fleet, unsigned char key[crypto_secretbox_KEYBYTES])
{
	const struct key_secret secret = ps_membership_secret(&fleet->membership);
	const struct digest *salt = &fleet->keys.salt;
	crypto_generichash(key, crypto_secretbox_KEYBYTES, salt->bytes, sizeof(salt->bytes), secret.bytes,
	                   sizeof(secret.bytes));
}

static void read_message(struct fleet *fleet, const unsigned char *key, const redisReply *message)
{
	struct permit_release releases[RELEASES_PER_MESSAGE];
	if (!message || message->len < SEAL_BYTES || message->len - SEAL_BYTES > sizeof(releases))
		return;
	const unsigned char *nonce = (const unsigned char *)message->str, *box = nonce + crypto_secretbox_NONCEBYTES;
	if (crypto_secretbox_open_easy((unsigned char *)releases, box, message->len - crypto_secretbox_NONCEBYTES,
	                               nonce, key))
		return;
	for (size_t i = 0; i < (message->len - SEAL_BYTES) / sizeof(*releases); i++)
		fleet->renewer.releases.received(fleet, &releases[i]);
}

static void on_exchanged(struct periodic_call *exchange, const redisReply *reply, bool is_late)
{
	(void)is_late;
	struct fleet *fleet = CONTAINER_OF(exchange, struct fleet, renewer.releases.exchange);
	struct release_feed *feed = &fleet->renewer.releases;
	const redisReply *latest = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *messages = ps_reply_item(reply, 1, REDIS_REPLY_ARRAY);
	if (latest && feed->is_listening)
		feed->read_up_to = latest->integer;
	unsigned char key[crypto_secretbox_KEYBYTES];
	if (messages && messages->elements)
		derive_key(fleet, key);
	for (size_t i = 0; messages && i < messages->elements; i++)
		read_message(fleet, key, ps_reply_item(messages, i, REDIS_REPLY_STRING));
	feed->exchanged(fleet);
}

void ps_releases_add(struct release_feed *feed, const struct permit_release *release)
{
	if (feed->unsent_count < RELEASES_PER_MESSAGE)
		feed->unsent[feed->unsent_count++] = *release;
}

static void add_message(struct fleet *fleet, struct redis_call *call)
{
	struct release_feed *feed = &fleet->renewer.releases;
	unsigned char key[crypto_secretbox_KEYBYTES], message[SEAL_BYTES + sizeof(feed->unsent)];
	const size_t length = feed->unsent_count * sizeof(*feed->unsent);
	if (length) {
		derive_key(fleet, key);
		randombytes_buf(message, crypto_secretbox_NONCEBYTES);
		crypto_secretbox_easy(message + crypto_secretbox_NONCEBYTES, (const unsigned char *)feed->unsent,
		                      length, message, key);
	}
	ps_resp_string(call_argument(call), message, length ? SEAL_BYTES + length : 0);
	feed->unsent_count = 0;
}

int64_t ps_releases_exchange(struct fleet *fleet, bool listens)
{
	struct release_feed *feed = &fleet->renewer.releases;
	const int64_t now_ns = system_monotonic_ns();
	const int64_t pause_ns = listens ? feed->read_ns + READ_NS - now_ns : INT64_MAX;
	if (!feed->unsent_count && pause_ns > 0)
		return pause_ns;
	struct redis_call *call =
	        periodic_is_awaited(&feed->exchange) ? NULL : ps_periodic_prepare(&feed->exchange, SCRIPT_RELEASES);
	if (!call)
		return READ_NS;
	char read_up_to[24];
	snprintf(read_up_to, sizeof(read_up_to), "%lld", (long long)feed->read_up_to);
	fleet_add_key(fleet, call, "releases");
	ps_resp_text(call_argument(call), listens ? read_up_to : "");
	add_message(fleet, call);
	feed->is_listening = listens;
	feed->read_ns = now_ns;
	ps_periodic_run(&feed->exchange, fleet->client, call, on_exchanged);
	return listens ? READ_NS : INT64_MAX;
}
