/* Idempotency keys. The first call with a key stores a claim, and replaces that by its answer. A repeat that finds the
 * claim polls until the answer is there. A claim lasts as long as an answer would, so a node that dies in between
 * cannot cause a second charge. The records are in Redis if there is one, and else in idempotency_table.c. */
#include <assert.h>
#include <errno.h>
#include <sodium.h>

#include "node/call/internal.h"
#include "rules/engine.h"

#define POLL_INTERVAL_NS (5 * PENSTOCK_MILLISECOND)
#define POLL_TIMEOUT_NS (5 * PENSTOCK_SECOND)
#define NO_RULE UINT32_MAX

struct idempotency_claim {
	unsigned char name[TTL_NAME_BYTES]; /* a hash of the idempotency key */
	struct idempotency_record record;
	int64_t deadline_ns; /* for the answer of an earlier call with this key */
};

/* It is the same on every node. It only detects a caller's mistakes, so it needs no secret. */
static uint64_t unkeyed_hash(uint64_t seed, struct penstock_text text)
{
	struct key_secret secret = { 0 };
	memcpy(secret.bytes, &seed, sizeof(seed));
	return ps_key_hash(&secret, text.bytes, text.length).low;
}

/* The order of the attributes does not matter, since a caller's JSON library may change it each time. */
static uint64_t hash_request(const struct penstock_request *request)
{
	const struct penstock_amount cost = request->cost.units ? request->cost : (struct penstock_amount){ 1, 0 };
	uint64_t sum =
	        request->look_only ? 0 : unkeyed_hash(cost.units ^ (uint64_t)cost.decimals << 56, penstock_text(""));
	for (size_t i = 0; i < request->attribute_count; i++)
		sum += unkeyed_hash(unkeyed_hash(0, request->attributes[i].name), request->attributes[i].value);
	return sum;
}

/* The index is only where the search starts, since another node may have the rules in another order. */
static const char *rule_named_in(const struct idempotency_record *record, const struct penstock_rules *rules)
{
	const size_t count = record->rule_index == NO_RULE ? 0 : penstock_rules_count(rules);
	for (size_t i = 0; i < count; i++) {
		const char *name = penstock_rules_at(rules, (record->rule_index + i) % count)->name;
		if (unkeyed_hash(0, penstock_text(name)) == record->rule_hash)
			return name;
	}
	return NULL;
}

static void replay(struct call *call, const struct idempotency_record *record)
{
	const struct moment now = worker_now(call->worker);
	const struct penstock_rules *rules = ps_engine_rules(ps_caller_engine(call->worker->caller));
	ps_call_pin_generation(call);
	call->claim = NULL;
	call->reply = (struct call_reply){ .verdict = record->verdict,
		                           .rule = rule_named_in(record, rules),
		                           .wait_ns = record->wait_ns,
		                           .retry_after_ns = record->retry_after_ns,
		                           .remaining = { record->remaining, record->decimals },
		                           .receipt = record->receipt,
		                           .is_replayed = true };
	ps_call_answer_when_due(call, now.monotonic_ns + earlier(record->due_unix_ns - now.unix_ns, record->wait_ns));
}

static void reject_repeat(struct call *call, enum call_status status, const char *problem)
{
	call->claim = NULL;
	ps_call_reject(call, status, problem);
}

/* A call whose key cannot be stored is not decided, since a repeat would charge it again. */
static void answer_unavailable(struct call *call)
{
	call->claim = NULL;
	call->reply = REPLY_UNAVAILABLE;
	ps_call_answer(call);
}

static void handle_repeat(struct call *call, const struct idempotency_record *record)
{
	const int64_t now_ns = worker_now(call->worker).monotonic_ns;
	if (record->request_hash != call->claim->record.request_hash)
		reject_repeat(call, REPLY_KEY_REUSED,
		              "This idempotency key was used for a request with other attributes or another cost.");
	else if (record->is_answered)
		replay(call, record);
	else if (now_ns <= call->claim->deadline_ns)
		ps_timer_set(call->worker->timers, &call->timer, now_ns + POLL_INTERVAL_NS);
	else
		reject_repeat(call, REPLY_STILL_DECIDING,
		              "The first call with this idempotency key has not been answered yet.");
}

static void on_claim_answered(void *context, const struct penstock_text *reply)
{
	struct call *call = context;
	struct idempotency_record record;
	call->redis_call = NULL;
	if (reply && !reply->length)
		ps_call_decide(call);
	else if (reply && ps_idempotency_record_decode(*reply, &record))
		handle_repeat(call, &record);
	else
		answer_unavailable(call);
}

static int64_t ttl_of(const struct call *call, const struct idempotency_record *record)
{
	return call->ttls->idempotency_ns + record->wait_ns;
}

static struct ttl_call *send_to_redis(struct call *call, enum ttl_action action,
                                      const struct idempotency_record *record)
{
	char bytes[IDEMPOTENCY_RECORD_BYTES];
	ps_idempotency_record_encode(record, bytes);
	struct ttl_command command = { .action = action,
		                       .value = { bytes, sizeof(bytes) },
		                       .lifetime_ns = ttl_of(call, record),
		                       .done = action == TTL_CLAIM ? on_claim_answered : NULL,
		                       .context = call };
	memcpy(command.name, call->claim->name, TTL_NAME_BYTES);
	return ps_ttl_store_send(call->worker->store, &command);
}

static struct key local_key(const struct call *call)
{
	return ps_key_hash(ps_engine_secret(ps_caller_engine(call->worker->caller)), call->claim->name, TTL_NAME_BYTES);
}

static void claim_locally(struct call *call)
{
	struct idempotency_record record = call->claim->record;
	const int error = ps_idempotency_table_claim(&call->worker->shared->idempotency, local_key(call), &record,
	                                             ttl_of(call, &record));
	if (error == -EEXIST)
		handle_repeat(call, &record);
	else if (error)
		answer_unavailable(call);
	else
		ps_call_decide(call);
}

static void try_claim(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, timer);
	assert(call->stage == CALL_CLAIMING);
	if (!call->worker->store)
		claim_locally(call);
	else if (!(call->redis_call = send_to_redis(call, TTL_CLAIM, &call->claim->record)))
		answer_unavailable(call);
}

void ps_idempotency_claim(struct call *call)
{
	struct idempotency_claim *claim = ps_arena_take(&call->arena, sizeof(*claim));
	/* The decision may come after the owner's input is gone. */
	if (!claim || !ps_call_copy_attributes(call)) {
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
		return;
	}
	*claim = (struct idempotency_claim){ .record = { .request_hash = hash_request(&call->job.request),
		                                         .rule_hash = ps_call_nonce(call->worker) },
		                             .deadline_ns = worker_now(call->worker).monotonic_ns + POLL_TIMEOUT_NS };
	crypto_generichash(claim->name, TTL_NAME_BYTES, (const unsigned char *)call->idempotency_key.bytes,
	                   call->idempotency_key.length, NULL, 0);
	call->claim = claim;
	call->stage = CALL_CLAIMING;
	call->timer.expired = try_claim;
	try_claim(&call->timer);
}

static struct idempotency_record record_of(const struct call *call, int64_t due_ns)
{
	const struct call_reply *reply = &call->reply;
	const struct moment now = worker_now(call->worker);
	return (struct idempotency_record){ .is_answered = true,
		                            .verdict = (uint8_t)reply->verdict,
		                            .decimals = (uint8_t)reply->remaining.decimals,
		                            .rule_index =
		                                    reply->rule ? (uint32_t)call->job.answer.rule->index : NO_RULE,
		                            .request_hash = call->claim->record.request_hash,
		                            .rule_hash = reply->rule ? unkeyed_hash(0, penstock_text(reply->rule)) : 0,
		                            .due_unix_ns = now.unix_ns + (due_ns - now.monotonic_ns),
		                            .wait_ns = reply->wait_ns,
		                            .retry_after_ns = reply->retry_after_ns,
		                            .remaining = reply->remaining.units,
		                            .receipt = reply->receipt };
}

/* An error or `unavailable` is no decision, so the key may be tried again. */
void ps_idempotency_record(struct call *call, int64_t due_ns)
{
	struct call_worker *worker = call->worker;
	call->is_recorded = call->reply.verdict != PENSTOCK_UNAVAILABLE;
	const struct idempotency_record record = call->is_recorded ? record_of(call, due_ns) : call->claim->record;
	if (worker->store)
		send_to_redis(call, call->is_recorded ? TTL_PUT : TTL_DROP, &record);
	else if (call->is_recorded)
		ps_idempotency_table_put(&worker->shared->idempotency, local_key(call), &record, ttl_of(call, &record),
		                         worker->caller);
	else
		ps_idempotency_table_drop(&worker->shared->idempotency, local_key(call), &record);
	call->claim = NULL;
}
