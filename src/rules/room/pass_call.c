#include "rules/room/pass_call.h"

#define FIRST_SYNC_NS (5 * PENSTOCK_SECOND)

/* A message is: the kind, the secret and when it was made, the name of the store's table, the cursor, a number, and
 * passes. */
static char *put_head(char *out, const struct penstock_passes *passes, enum pass_call_kind kind, uint64_t number)
{
	out = mempcpy(wire_put(out, kind, 1), &passes->secret, sizeof(passes->secret));
	out = wire_put(wire_put(out, (uint64_t)passes->secret_made_us, 7), (uint64_t)passes->link.created_us, 7);
	return wire_put(wire_put(out, (uint64_t)passes->link.cursor, 7), number, 4);
}

void ps_pass_call_grant(struct penstock_passes *passes, const struct pass *pass, uint64_t most,
                        char message[PASS_GRANT_BYTES])
{
	pthread_mutex_lock(&passes->lock);
	pass_put(put_head(message, passes, PASS_CALL_GRANT, most), pass);
	pthread_mutex_unlock(&passes->lock);
}

bool ps_pass_call_was_granted(struct penstock_text reply)
{
	return text_equal(reply, TEXT("\1"));
}

size_t ps_pass_sync_begin(struct penstock_passes *passes, char message[PASS_SYNC_BYTES_MAX])
{
	struct pass_link *link = &passes->link;
	pthread_mutex_lock(&passes->lock);
	ps_passes_expire(passes, system_unix_ns());
	list_splice(link->unsent.next, &link->sending);
	char *out = put_head(message, passes, PASS_CALL_SYNC, passes->alive);
	for (size_t i = 0; i < PASSES_PER_MESSAGE && !list_is_empty(&link->unsent); i++) {
		struct pass_entry *entry = LIST_POP(struct pass_entry, &link->unsent, unsent);
		list_append(&link->sending, &entry->unsent);
		out = pass_put(out, &entry->pass);
	}
	pthread_mutex_unlock(&passes->lock);
	return (size_t)(out - message);
}

static void restore_all(struct penstock_passes *passes)
{
	for (struct pass_entry *entry = NULL;
	     (entry = ps_expiring_next(&passes->entries, entry ? &entry->entry : NULL));)
		if (!link_is_listed(&entry->unsent))
			list_append(&passes->link.unsent, &entry->unsent);
	passes->link.is_restoring = true;
}

/* A reply is: the store's time, whether it has more, the secret and when it was made, the name of its table, the next
 * cursor, and passes. Returns: false if it is malformed. */
static bool apply_sync_reply(struct penstock_passes *passes, struct wire_reader *reply, bool *has_more)
{
	struct pass_link *link = &passes->link;
	const int64_t store_ns = (int64_t)least(wire_take(reply, 7), PENSTOCK_TIME_MAX / 1000) * 1000;
	*has_more = wire_take(reply, 1);
	const struct penstock_text secret = wire_bytes(reply, sizeof(passes->secret));
	const int64_t made_us = (int64_t)wire_take(reply, 7), created_us = (int64_t)wire_take(reply, 7);
	const int64_t cursor = (int64_t)wire_take(reply, 7);
	if (reply->failed)
		return false;
	if (!text_equal(secret, BYTES_OF(passes->secret)))
		ps_passes_set_secret(passes, (const struct key_secret *)secret.bytes, made_us);
	size_t sent = 0;
	while (LIST_POP(struct pass_entry, &link->sending, unsent))
		sent++;
	*has_more |= sent > PASSES_PER_MESSAGE / 2;
	if (created_us != link->created_us)
		restore_all(passes);
	link->is_restoring &= !list_is_empty(&link->unsent);
	passes->has_synced = true;
	link->created_us = created_us;
	link->cursor = cursor;
	link->skew_ns = store_ns - system_unix_ns();
	while (reply->rest.length >= PASS_RECORD_BYTES) {
		const struct pass pass = pass_take(reply);
		ps_passes_merge(passes, &pass, false);
	}
	return true;
}

bool ps_pass_sync_end(struct penstock_passes *passes, struct penstock_text reply)
{
	struct pass_link *link = &passes->link;
	bool has_more = false;
	pthread_mutex_lock(&passes->lock);
	link->is_reachable = apply_sync_reply(passes, &(struct wire_reader){ .rest = reply }, &has_more);
	const bool is_urgent = link->is_reachable && (has_more || link->is_restoring);
	if (!link->has_tried && !is_urgent) {
		link->has_tried = true;
		pthread_cond_broadcast(&link->tried);
	}
	pthread_mutex_unlock(&passes->lock);
	return is_urgent;
}

void ps_pass_sync_note_loss(struct penstock_passes *passes)
{
	pthread_mutex_lock(&passes->lock);
	passes->link.created_us = 0;
	pthread_mutex_unlock(&passes->lock);
}

bool ps_pass_sync_has_unsent(struct penstock_passes *passes)
{
	pthread_mutex_lock(&passes->lock);
	const bool has_unsent = passes->link.is_reachable && !list_is_empty(&passes->link.unsent);
	pthread_mutex_unlock(&passes->lock);
	return has_unsent;
}

void ps_pass_sync_await_first(struct penstock_passes *passes)
{
	const struct timespec deadline = wait_deadline(FIRST_SYNC_NS);
	pthread_mutex_lock(&passes->lock);
	while (!passes->link.has_tried && wait_on(&passes->link.tried, &passes->lock, deadline))
		;
	passes->link.has_tried = true;
	pthread_mutex_unlock(&passes->lock);
}
