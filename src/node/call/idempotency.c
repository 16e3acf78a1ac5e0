/* Idempotency keys. The first call with a key leaves a claim, and then its answer in place of that; a repeat waits for
 * the answer. A claim lasts as long as an answer would, so that a node that dies in between cannot cause a second
 * charge. */
#include <sodium.h>

#include "node/call/worker.h"

#define LOOK_AGAIN_NS (5 * PENSTOCK_MILLISECOND)
#define PATIENCE_NS (5 * PENSTOCK_SECOND)
#define NO_RULE UINT32_MAX

struct idempotency_claim {
	unsigned char name[TTL_NAME_BYTES];
	struct idempotency_record memo;
	int64_t gives_up_ns;
};

/* The same on every node. It only tells mistakes, so it needs no secret. */
static uint64_t plain_hash(uint64_t seed, struct penstock_text text)
{
	struct key_secret secret = { 0 };
	memcpy(secret.bytes, &seed, sizeof(seed));
	return ps_key_hash(&secret, text.bytes, text.length).low;
}

/* A sum, since a caller's JSON library may write the attributes in another order each time. */
static uint64_t hash_request(const struct penstock_request *request)
{
	const struct penstock_amount cost = request->cost.units ? request->cost : (struct penstock_amount){ 1, 0 };
	uint64_t sum =
	        request->look_only ? 0 : plain_hash(cost.units ^ (uint64_t)cost.decimals << 56, penstock_text(""));
	for (size_t i = 0; i < request->attribute_count; i++)
		sum += plain_hash(plain_hash(0, request->attributes[i].name), request->attributes[i].value);
	return sum;
}

/* Another node may have the rules in another order. */
static const char *rule_named_in(const struct idempotency_record *memo, const struct penstock_rules *rules)
{
	const size_t count = memo->rule_index == NO_RULE ? 0 : penstock_rules_count(rules);
	for (size_t i = 0; i < count; i++) {
		const char *name = penstock_rules_at(rules, (memo->rule_index + i) % count)->name;
		if (plain_hash(0, penstock_text(name)) == memo->rule_hash)
			return name;
	}
	return NULL;
}

static void repeat(struct call *call, const struct idempotency_record *memo)
{
	struct call_shared *shared = call->worker->shared;
	const struct moment now = clock_now(&shared->clock);
	ps_call_pin_generation(call);
	call->claim = NULL;
	call->reply = (struct call_reply){ .verdict = memo->verdict,
		                           .rule = rule_named_in(memo, call->worker->context->settings->rules),
		                           .wait_ns = memo->wait_ns,
		                           .retry_after_ns = memo->retry_after_ns,
		                           .remaining = { memo->remaining, memo->decimals },
		                           .receipt = memo->receipt,
		                           .is_replayed = true };
	ps_call_answer_when_due(call, now.monotonic_ns + earlier(memo->due_unix_ns - now.unix_ns, memo->wait_ns));
}

static void give_up(struct call *call, enum call_status status, const char *problem)
{
	call->claim = NULL;
	ps_call_reject(call, status, problem);
}

/* A call whose key cannot be kept is not decided, since a repeat would charge it again. */
static void be_unavailable(struct call *call)
{
	call->claim = NULL;
	call->reply = (struct call_reply){ .verdict = PENSTOCK_UNAVAILABLE, .remaining.units = PENSTOCK_UNLIMITED };
	ps_call_answer(call);
}

static void meet_earlier(struct call *call, const struct idempotency_record *memo)
{
	const int64_t now_ns = clock_now(&call->worker->shared->clock).monotonic_ns;
	if (memo->request_hash != call->claim->memo.request_hash)
		give_up(call, REPLY_KEY_REUSED,
		        "This idempotency key was used for a request with other attributes or another cost.");
	else if (memo->is_answered)
		repeat(call, memo);
	else if (now_ns <= call->claim->gives_up_ns)
		ps_timer_set(call->worker->timers, &call->timer, now_ns + LOOK_AGAIN_NS);
	else
		give_up(call, REPLY_STILL_DECIDING,
		        "The first call with this idempotency key has not been answered yet.");
}

static void on_claim_answered(void *context, const struct penstock_text *reply)
{
	struct call *call = context;
	struct idempotency_record memo;
	call->note = NULL;
	if (reply && !reply->length)
		ps_call_decide(call);
	else if (reply && reply->length == sizeof(memo) && *reply->bytes == IDEMPOTENCY_RECORD_VERSION)
		meet_earlier(call, memcpy(&memo, reply->bytes, sizeof(memo)));
	else
		be_unavailable(call);
}

static struct ttl_call *send_note(struct call *call, enum ttl_action action, const struct idempotency_record *memo)
{
	struct ttl_command order = { .action = action,
		                     .value = { (const char *)memo, sizeof(*memo) },
		                     .lifetime_ns = endpoint_of(call)->idempotency_ttl_ns + memo->wait_ns,
		                     .done = action == TTL_CLAIM ? on_claim_answered : NULL,
		                     .context = call };
	memcpy(order.name, call->claim->name, TTL_NAME_BYTES);
	return ps_ttl_store_send(call->worker->store, &order);
}

static struct ttl_map_slot lock_record(const struct call *call)
{
	struct call_shared *shared = call->worker->shared;
	return ps_ttl_map_lock(&shared->answers, ps_key_hash(&shared->key_secret, call->claim->name, TTL_NAME_BYTES),
	                       clock_now(&shared->clock).monotonic_ns);
}

static bool shelve(const struct call *call, struct ttl_map_slot *slot, const struct idempotency_record *memo)
{
	struct idempotency_entry *record = ps_ttl_map_insert(slot);
	if (record)
		*record = (struct idempotency_entry){
			slot->now_ns + endpoint_of(call)->idempotency_ttl_ns + memo->wait_ns, *memo
		};
	return record;
}

static void claim_here(struct call *call)
{
	struct ttl_map_slot slot = lock_record(call);
	const bool is_first = !slot.record;
	const struct idempotency_record earlier_memo =
	        is_first ? call->claim->memo : ((struct idempotency_entry *)slot.record)->memo;
	const bool is_kept = !is_first || shelve(call, &slot, &call->claim->memo);
	ps_ttl_map_unlock(&slot);
	if (!is_first)
		meet_earlier(call, &earlier_memo);
	else if (is_kept)
		ps_call_decide(call);
	else
		be_unavailable(call);
}

static void try_claim(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, timer);
	if (!call->worker->store) {
		claim_here(call);
		return;
	}
	call->note = send_note(call, TTL_CLAIM, &call->claim->memo);
	if (!call->note)
		be_unavailable(call);
}

void ps_idempotency_claim(struct call *call)
{
	struct idempotency_claim *claim = ps_arena_take(&call->arena, sizeof(*claim));
	/* The decision may come after the listener's input is gone. */
	if (!claim || !ps_call_copy_attributes(call)) {
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
		return;
	}
	*claim = (struct idempotency_claim){ .memo = { .version = IDEMPOTENCY_RECORD_VERSION,
		                                       .request_hash = hash_request(&call->job.request),
		                                       .rule_hash = ps_call_nonce(call->worker) },
		                             .gives_up_ns = clock_now(&call->worker->shared->clock).monotonic_ns +
		                                            PATIENCE_NS };
	crypto_generichash(claim->name, TTL_NAME_BYTES, (const unsigned char *)call->idempotency_key.bytes,
	                   call->idempotency_key.length, NULL, 0);
	call->claim = claim;
	call->stage = CALL_CLAIMING;
	call->timer.expired = try_claim;
	try_claim(&call->timer);
}

static struct idempotency_record memo_of(const struct call *call, int64_t due_ns)
{
	const struct call_reply *reply = &call->reply;
	const struct moment now = clock_now(&call->worker->shared->clock);
	return (struct idempotency_record){ .version = IDEMPOTENCY_RECORD_VERSION,
		                            .is_answered = true,
		                            .verdict = (uint8_t)reply->verdict,
		                            .decimals = (uint8_t)reply->remaining.decimals,
		                            .rule_index =
		                                    reply->rule ? (uint32_t)call->job.answer.rule->index : NO_RULE,
		                            .request_hash = call->claim->memo.request_hash,
		                            .rule_hash = reply->rule ? plain_hash(0, penstock_text(reply->rule)) : 0,
		                            .due_unix_ns = now.unix_ns + (due_ns - now.monotonic_ns),
		                            .wait_ns = reply->wait_ns,
		                            .retry_after_ns = reply->retry_after_ns,
		                            .remaining = reply->remaining.units,
		                            .receipt = reply->receipt };
}

/* An error or `unavailable` is no decision, so the key is free to be tried again. */
void ps_idempotency_record(struct call *call, int64_t due_ns)
{
	call->is_recorded = call->reply.verdict != PENSTOCK_UNAVAILABLE;
	const struct idempotency_record memo = call->is_recorded ? memo_of(call, due_ns) : call->claim->memo;
	if (call->worker->store) {
		send_note(call, call->is_recorded ? TTL_PUT : TTL_DROP, &memo);
	} else {
		struct ttl_map_slot slot = lock_record(call);
		if (call->is_recorded && shelve(call, &slot, &memo))
			ps_call_journal(call->worker, &call->worker->shared->answers, &slot);
		else if (slot.record && ((struct idempotency_entry *)slot.record)->memo.rule_hash == memo.rule_hash)
			((struct idempotency_entry *)slot.record)->expires_ns = 0;
		ps_ttl_map_unlock(&slot);
	}
	call->claim = NULL;
}
