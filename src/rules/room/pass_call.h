/* The messages between a shared table of passes and its store; redis/lua/passes.lua is the other end. The store syncs
 * each table several times a second, in the background. A request calls it only to get a pass under `max_visitors`. */
#pragma once

#include "rules/room/passes.h"

/* A message's first byte. They follow those of enum room_call_kind. */
enum pass_call_kind {
	PASS_CALL_SYNC = 16,
	PASS_CALL_GRANT,
};

#define PASS_MESSAGE_HEAD_BYTES (1 + sizeof(struct key_secret) + 7 + 7 + 7 + 4)
#define PASS_GRANT_BYTES (PASS_MESSAGE_HEAD_BYTES + PASS_RECORD_BYTES)
#define PASSES_PER_MESSAGE 500
#define PASS_SYNC_BYTES_MAX (PASS_MESSAGE_HEAD_BYTES + (size_t)PASSES_PER_MESSAGE * PASS_RECORD_BYTES)

/* Ask the store to add a drafted pass, unless its key has `most` already. */
void ps_pass_call_grant(struct penstock_passes *passes, const struct pass *pass, uint64_t most,
                        char message[PASS_GRANT_BYTES]);
bool ps_pass_call_was_granted(struct penstock_text reply);

/* Send this copy's changes, and fetch the others'. One sync runs at a time; a new one replaces one that is overdue.
 * Returns: the message's length. */
size_t ps_pass_sync_begin(struct penstock_passes *passes, char message[PASS_SYNC_BYTES_MAX]);

/* reply: empty if the call failed. Returns: whether to sync again at once, because more is waiting. */
bool ps_pass_sync_end(struct penstock_passes *passes, struct penstock_text reply);

/* The store may have gone back to an earlier state, which its table does not show once another node has written to it.
 * Call this between two syncs. */
void ps_pass_sync_note_loss(struct penstock_passes *passes);

bool ps_pass_sync_has_unsent(struct penstock_passes *passes);

/* Blocking: until the store's table has been read once, or a sync has failed, but for a few seconds at most. */
void ps_pass_sync_await_first(struct penstock_passes *passes);
