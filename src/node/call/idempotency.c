#include "node/call/idempotency.h"

#include <sodium.h>
#include <stdlib.h>

#include "node/call/internal.h"
#include "rules/engine.h"

#define FIRST_POLL_NS (2 * PENSTOCK_MILLISECOND)
#define POLL_TIMEOUT_NS (5 * PENSTOCK_SECOND)
#define CLAIM_TTL_NS (10 * PENSTOCK_SECOND)
#define RENEW_INTERVAL_NS (2 * PENSTOCK_SECOND)
#define RETRY_INTERVAL_NS (50 * PENSTOCK_MILLISECOND) /* for a record that did not reach Redis */
#define RETRY_TIMEOUT_NS PENSTOCK_MINUTE
#define EVICTIONS_PER_CLAIM 4

struct idempotency_claim {
	struct link link; /* in its worker's list */
	struct call_worker *worker;
	struct idempotency_request request;
	struct idempotency_claim **owner; /* until `done` is called */
	bool is_held;

	unsigned char name[TTL_NAME_BYTES]; /* a hash of the idempotency key */
	struct idempotency_record record;
	struct buffer bytes; /* of the claim, and later of the record */
	int64_t ttl_ns;      /* of the record */

	struct buffer found;            /* the record that the key had */
	char replaces[RECORD_ID_BYTES]; /* such a record whose request was refunded, or zeros */
	int64_t replaces_unix_us;

	int64_t deadline_ns;
	struct timer timer;
	struct ttl_call *redis_call;
	struct settlement_call *lookup; /* of the found record's receipt */
};

static void free_claim(struct idempotency_claim *claim)
{
	link_remove(&claim->link);
	ps_timer_cancel(claim->worker->timers, &claim->timer);
	ps_ttl_store_abandon(claim->redis_call);
	ps_settlement_abandon(claim->lookup);
	ps_buffer_free(&claim->bytes);
	ps_buffer_free(&claim->found);
	free(claim);
}

static void call_later(struct idempotency_claim *claim, void (*expired)(struct timer *), int64_t delay_ns)
{
	claim->timer.expired = expired;
	ps_timer_set(claim->worker->timers, &claim->timer, worker_now(claim->worker).monotonic_ns + delay_ns);
}

static bool is_overdue(const struct idempotency_claim *claim)
{
	return worker_now(claim->worker).monotonic_ns >= claim->deadline_ns;
}

/* It stores the claim's bytes, or expects them. */
static struct ttl_command command_for(struct idempotency_claim *claim, enum ttl_action action, int64_t lifetime_ns)
{
	struct ttl_command command = { .action = action, .lifetime_ns = lifetime_ns, .context = claim };
	memcpy(command.name, claim->name, TTL_NAME_BYTES);
	*(action == TTL_CLAIM || action == TTL_PUT ? &command.value : &command.expected) = buffer_text(&claim->bytes);
	return command;
}

static struct key local_key(const struct idempotency_claim *claim)
{
	return ps_key_hash(worker_secret(claim->worker), claim->name, TTL_NAME_BYTES);
}

void ps_idempotency_evict(struct call_worker *worker, size_t shard, size_t most)
{
	const bool is_short = worker->store && ps_ttl_store_is_short(worker->store);
	struct idempotency_entry *entry;
	for (; most && (entry = ps_idempotency_table_evict(&worker->shared->idempotency, shard, is_short)); most--) {
		struct ttl_command drop = { TTL_DROP, .expected = { entry->record, RECORD_ID_BYTES } };
		memcpy(drop.name, entry->name, TTL_NAME_BYTES);
		if (worker->store && entry->expires_ns > worker_now(worker).monotonic_ns)
			ps_ttl_store_send(worker->store, &drop);
		free(entry);
	}
}

/* ---- Claiming ---- */

static void renew(struct timer *timer)
{
	struct idempotency_claim *claim = CONTAINER_OF(timer, struct idempotency_claim, timer);
	const struct ttl_command command = command_for(claim, TTL_RENEW, CLAIM_TTL_NS);
	ps_ttl_store_send(claim->worker->store, &command);
	call_later(claim, renew, RENEW_INTERVAL_NS);
}

static void conclude(struct idempotency_claim *claim, enum idempotency_result result, struct penstock_text answer)
{
	const bool is_held = claim->is_held = result == IDEMPOTENCY_FIRST && !claim->request.only_looks;
	if (!is_held)
		*claim->owner = NULL;
	else if (claim->worker->store)
		call_later(claim, renew, RENEW_INTERVAL_NS);
	claim->request.done(claim->request.context, result, answer);
	if (!is_held)
		free_claim(claim);
}

static void try_claim(struct timer *timer);

/* Each pause is a quarter of the wait so far, so a repeat asks some 35 times at most. */
static void wait_for_first(struct idempotency_claim *claim)
{
	const int64_t left_ns = claim->deadline_ns - worker_now(claim->worker).monotonic_ns;
	if (claim->request.only_looks || left_ns <= 0)
		conclude(claim, IDEMPOTENCY_BUSY, TEXT(""));
	else
		call_later(claim, try_claim, earlier(later((POLL_TIMEOUT_NS - left_ns) / 4, FIRST_POLL_NS), left_ns));
}

/* A receipt is marked no later than its refund is made, so no repeat gets the answer of a request that has been
 * refunded. A repeat waits a while for a refund that is under way, so that it is not refused for want of it.
 * A request with another hash waits for a claim too, since the claim may be dropped. Its client may even have been
 * refused already, by a node whose drop is still on its way to Redis. */
static void on_marks_found(void *context, int marks)
{
	struct idempotency_claim *claim = context;
	struct idempotency_record record;
	claim->lookup = NULL;
	ps_idempotency_record_read(buffer_text(&claim->found), &record);
	const bool keeps_key = record.answered_unix_us ? !(marks & ENDING_REFUNDS) : is_overdue(claim);
	if (marks < 0) {
		conclude(claim, IDEMPOTENCY_UNAVAILABLE, TEXT(""));
	} else if (keeps_key && record.request_hash != claim->record.request_hash) {
		conclude(claim, IDEMPOTENCY_MISMATCH, TEXT(""));
	} else if (keeps_key && record.answered_unix_us) {
		conclude(claim, IDEMPOTENCY_REPEAT, record.answer);
	} else if (!record.answered_unix_us || (!(marks & ENDING_DONE) && !is_overdue(claim))) {
		wait_for_first(claim);
	} else if (claim->request.only_looks) {
		conclude(claim, IDEMPOTENCY_FIRST, TEXT(""));
	} else {
		memcpy(claim->replaces, claim->found.bytes, RECORD_ID_BYTES);
		claim->replaces_unix_us = record.answered_unix_us;
		try_claim(&claim->timer);
	}
}

static void consider_found(struct idempotency_claim *claim, bool is_answered)
{
	struct call_worker *worker = claim->worker;
	struct idempotency_record record;
	if (is_answered && !claim->found.length)
		conclude(claim, IDEMPOTENCY_FIRST, TEXT(""));
	else if (!is_answered || !ps_idempotency_record_read(buffer_text(&claim->found), &record))
		conclude(claim, IDEMPOTENCY_UNAVAILABLE, TEXT(""));
	else if (!record.receipt.issuer)
		on_marks_found(claim, 0);
	else if (!worker->store)
		on_marks_found(claim, (int)ps_ended_receipts_find(&worker->shared->ended, record.receipt));
	else if (!(claim->lookup = ps_settlement_send(
	                   worker->store,
	                   &(struct settlement_command){ record.receipt, .done = on_marks_found, .context = claim })))
		on_marks_found(claim, -1);
}

static void on_claim_answered(void *context, const struct penstock_text *reply)
{
	struct idempotency_claim *claim = context;
	claim->redis_call = NULL;
	if (reply)
		buffer_append(&claim->found, *reply);
	consider_found(claim, reply && !claim->found.failed);
}

static void try_claim(struct timer *timer)
{
	struct idempotency_claim *claim = CONTAINER_OF(timer, struct idempotency_claim, timer);
	struct call_worker *worker = claim->worker;
	struct ttl_command command = command_for(claim, claim->request.only_looks ? TTL_GET : TTL_CLAIM, CLAIM_TTL_NS);
	command.expected = (struct penstock_text){ claim->replaces, *claim->replaces ? RECORD_ID_BYTES : 0 };
	command.done = on_claim_answered;
	buffer_rewind(&claim->found);
	if (!worker->store)
		consider_found(claim, ps_idempotency_table_run(&worker->shared->idempotency, local_key(claim), &command,
		                                               &claim->found));
	else if (!(claim->redis_call = ps_ttl_store_send(worker->store, &command)))
		consider_found(claim, false);
}

/* Returns: NULL if memory is short. */
static struct idempotency_claim *new_claim(struct call_worker *worker, const struct idempotency_request *request)
{
	struct idempotency_claim *claim = malloc(sizeof(*claim));
	if (!claim)
		return NULL;
	*claim = (struct idempotency_claim){ .worker = worker,
		                             .request = *request,
		                             .record = { .nonce = ps_call_nonce(worker),
		                                         .request_hash = request->request_hash },
		                             .deadline_ns = worker_now(worker).monotonic_ns + POLL_TIMEOUT_NS };
	list_append(&worker->claims, &claim->link);
	crypto_generichash(claim->name, TTL_NAME_BYTES, (const unsigned char *)request->key.bytes, request->key.length,
	                   NULL, 0);
	ps_idempotency_evict(worker, idempotency_shard_of(local_key(claim)), EVICTIONS_PER_CLAIM);
	ps_idempotency_record_write(&claim->record, &claim->bytes);
	if (!claim->bytes.failed)
		return claim;
	free_claim(claim);
	return NULL;
}

void ps_idempotency_claim(struct call_worker *worker, const struct idempotency_request *request,
                          struct idempotency_claim **owner)
{
	struct idempotency_claim *claim = *owner = new_claim(worker, request);
	if (!claim) {
		request->done(request->context, IDEMPOTENCY_UNAVAILABLE, TEXT(""));
		return;
	}
	claim->owner = owner;
	try_claim(&claim->timer);
}

/* ---- Ending a claim ---- */

void ps_idempotency_drop(struct idempotency_claim **owner)
{
	struct idempotency_claim *claim = *owner;
	if (!claim)
		return;
	struct call_worker *worker = claim->worker;
	const struct ttl_command command = command_for(claim, TTL_DROP, 0);
	if (claim->is_held && worker->store)
		ps_ttl_store_send(worker->store, &command);
	else if (claim->is_held)
		ps_idempotency_table_run(&worker->shared->idempotency, local_key(claim), &command, &claim->found);
	free_claim(claim);
	*owner = NULL;
}

static void send_record(struct timer *timer);

/* Without its record the claim would lapse, and a repeat would be charged again. */
static void on_record_answered(void *context, const struct penstock_text *reply)
{
	struct idempotency_claim *claim = context;
	claim->redis_call = NULL;
	if (reply || is_overdue(claim))
		free_claim(claim);
	else
		call_later(claim, send_record, RETRY_INTERVAL_NS);
}

static void send_record(struct timer *timer)
{
	struct idempotency_claim *claim = CONTAINER_OF(timer, struct idempotency_claim, timer);
	struct ttl_command command = command_for(claim, TTL_PUT, claim->ttl_ns);
	command.done = on_record_answered;
	if (!(claim->redis_call = ps_ttl_store_send(claim->worker->store, &command)))
		on_record_answered(claim, NULL);
}

bool ps_idempotency_record(struct idempotency_claim **owner, const struct idempotency_answer *answer)
{
	struct idempotency_claim *claim = *owner;
	struct call_worker *worker = claim->worker;
	const struct moment now = worker_now(worker);
	/* It must be newer than the record that it replaces, whatever the clock of that one's node said. */
	claim->record.answered_unix_us = later(now.unix_ns / 1000, claim->replaces_unix_us + 1);
	claim->record.receipt = answer->receipt;
	claim->record.answer = answer->bytes;
	struct buffer *bytes = &claim->found;
	buffer_rewind(bytes);
	ps_idempotency_record_write(&claim->record, bytes);
	struct ttl_command command = command_for(claim, TTL_PUT, answer->ttl_ns);
	command.value = buffer_text(bytes);
	const bool is_in_table =
	        !bytes->failed && ps_idempotency_table_put(&worker->shared->idempotency, local_key(claim), &command,
	                                                   answer->outlasts_loss, worker->caller);
	if (worker->store ? bytes->failed : !is_in_table) {
		ps_idempotency_drop(owner);
		return false;
	}
	*owner = NULL;
	if (!worker->store) {
		free_claim(claim);
		return true;
	}
	ps_buffer_free(&claim->bytes);
	claim->bytes = claim->found;
	claim->found = (struct buffer){ 0 };
	/* Only a record that is in the table could be dropped when Redis runs short. */
	claim->ttl_ns = is_in_table ? answer->ttl_ns : earlier(answer->ttl_ns, IDEMPOTENCY_KEPT_NS);
	claim->deadline_ns = now.monotonic_ns + earlier(claim->ttl_ns, RETRY_TIMEOUT_NS);
	ps_timer_cancel(worker->timers, &claim->timer);
	send_record(&claim->timer);
	return true;
}

void ps_idempotency_put(struct call_worker *worker, struct penstock_text key, int64_t ttl_ns)
{
	struct idempotency_claim *claim = new_claim(worker, &(struct idempotency_request){ .key = key });
	if (claim)
		ps_idempotency_record(&claim, &(struct idempotency_answer){ .ttl_ns = ttl_ns });
}

void ps_idempotency_close(struct call_worker *worker)
{
	LIST_FOR_EACH (struct idempotency_claim, claim, &worker->claims, link)
		free_claim(claim);
}
