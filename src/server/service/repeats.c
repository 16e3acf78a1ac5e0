/* Idempotency keys. The first call with a key leaves a claim, and then its answer in place of that; a repeat waits for
 * the answer. A claim lasts as long as an answer would, so that a node that dies in between cannot cause a second
 * charge. */
#include <sodium.h>

#include "server/service/desk.h"

#define LOOK_AGAIN_NS (5 * PENSTOCK_MILLISECOND)
#define PATIENCE_NS (5 * PENSTOCK_SECOND)
#define NO_RULE UINT32_MAX

struct claim {
	unsigned char name[NOTE_NAME_BYTES];
	struct memo memo;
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
static const char *rule_named_in(const struct memo *memo, const struct penstock_rules *rules)
{
	const size_t count = memo->rule_index == NO_RULE ? 0 : penstock_rules_count(rules);
	for (size_t i = 0; i < count; i++) {
		const char *name = penstock_rules_at(rules, (memo->rule_index + i) % count)->name;
		if (plain_hash(0, penstock_text(name)) == memo->rule_hash)
			return name;
	}
	return NULL;
}

static void repeat(struct call *call, const struct memo *memo)
{
	struct office *office = call->desk->office;
	const struct moment now = clock_now(&office->clock);
	call_renew_tenure(call);
	call->claim = NULL;
	call->reply = (struct reply){ .verdict = memo->verdict,
		                      .rule = rule_named_in(memo, call->desk->tenure->settings->rules),
		                      .wait_ns = memo->wait_ns,
		                      .retry_after_ns = memo->retry_after_ns,
		                      .remaining = { memo->remaining, memo->decimals },
		                      .receipt = memo->receipt,
		                      .is_repeat = true };
	call_answer_when_due(call, now.monotonic_ns + earlier(memo->due_unix_ns - now.unix_ns, memo->wait_ns));
}

static void give_up(struct call *call, enum reply_status status, const char *problem)
{
	call->claim = NULL;
	call_reject(call, status, problem);
}

/* A call whose key cannot be kept is not decided, since a repeat would charge it again. */
static void be_unavailable(struct call *call)
{
	call->claim = NULL;
	call->reply = (struct reply){ .verdict = PENSTOCK_UNAVAILABLE, .remaining.units = PENSTOCK_UNLIMITED };
	call_answer(call);
}

static void meet_earlier(struct call *call, const struct memo *memo)
{
	const int64_t now_ns = clock_now(&call->desk->office->clock).monotonic_ns;
	if (memo->request_hash != call->claim->memo.request_hash)
		give_up(call, REPLY_KEY_REUSED,
		        "This idempotency key was used for a request with other attributes or another cost.");
	else if (memo->is_answered)
		repeat(call, memo);
	else if (now_ns <= call->claim->gives_up_ns)
		alarm_set(call->desk->alarms, &call->alarm, now_ns + LOOK_AGAIN_NS);
	else
		give_up(call, REPLY_STILL_DECIDING,
		        "The first call with this idempotency key has not been answered yet.");
}

static void on_claim_answered(void *context, const struct penstock_text *reply)
{
	struct call *call = context;
	struct memo memo;
	call->note = NULL;
	if (reply && !reply->length)
		call_decide(call);
	else if (reply && reply->length == sizeof(memo) && *reply->bytes == MEMO_VERSION)
		meet_earlier(call, memcpy(&memo, reply->bytes, sizeof(memo)));
	else
		be_unavailable(call);
}

static struct note *send_note(struct call *call, enum note_action action, const struct memo *memo)
{
	struct note_order order = { .action = action,
		                    .value = { (const char *)memo, sizeof(*memo) },
		                    .lifetime_ns = door_of(call)->idempotency_ttl_ns + memo->wait_ns,
		                    .done = action == NOTE_CLAIM ? on_claim_answered : NULL,
		                    .context = call };
	memcpy(order.name, call->claim->name, NOTE_NAME_BYTES);
	return ps_note_send(call->desk->store, &order);
}

static struct shelf_spot lock_record(const struct call *call)
{
	struct office *office = call->desk->office;
	return shelf_lock(&office->answers, ps_key_hash(&office->key_secret, call->claim->name, NOTE_NAME_BYTES),
	                  clock_now(&office->clock).monotonic_ns);
}

static bool shelve(const struct call *call, struct shelf_spot *spot, const struct memo *memo)
{
	struct kept_answer *record = shelf_make_record(spot);
	if (record)
		*record =
		        (struct kept_answer){ spot->now_ns + door_of(call)->idempotency_ttl_ns + memo->wait_ns, *memo };
	return record;
}

static void claim_here(struct call *call)
{
	struct shelf_spot spot = lock_record(call);
	const bool is_first = !spot.record;
	const struct memo earlier_memo = is_first ? call->claim->memo : ((struct kept_answer *)spot.record)->memo;
	const bool is_kept = !is_first || shelve(call, &spot, &call->claim->memo);
	shelf_unlock(&spot);
	if (!is_first)
		meet_earlier(call, &earlier_memo);
	else if (is_kept)
		call_decide(call);
	else
		be_unavailable(call);
}

static void try_claim(struct alarm *alarm)
{
	struct call *call = CONTAINER_OF(alarm, struct call, alarm);
	if (!call->desk->store) {
		claim_here(call);
		return;
	}
	call->note = send_note(call, NOTE_CLAIM, &call->claim->memo);
	if (!call->note)
		be_unavailable(call);
}

void repeats_claim(struct call *call)
{
	struct claim *claim = ps_arena_take(&call->arena, sizeof(*claim));
	/* The decision may come after the listener's input is gone. */
	if (!claim || !call_copy_attributes(call)) {
		call_reject(call, REPLY_FAILED, "Memory ran out.");
		return;
	}
	*claim = (struct claim){ .memo = { .version = MEMO_VERSION,
		                           .request_hash = hash_request(&call->job.request),
		                           .rule_hash = desk_nonce(call->desk) },
		                 .gives_up_ns = clock_now(&call->desk->office->clock).monotonic_ns + PATIENCE_NS };
	crypto_generichash(claim->name, NOTE_NAME_BYTES, (const unsigned char *)call->idempotency_key.bytes,
	                   call->idempotency_key.length, NULL, 0);
	call->claim = claim;
	call->stage = CALL_CLAIMING;
	call->alarm.ring = try_claim;
	try_claim(&call->alarm);
}

static struct memo memo_of(const struct call *call, int64_t due_ns)
{
	const struct reply *reply = &call->reply;
	const struct moment now = clock_now(&call->desk->office->clock);
	return (struct memo){ .version = MEMO_VERSION,
		              .is_answered = true,
		              .verdict = (uint8_t)reply->verdict,
		              .decimals = (uint8_t)reply->remaining.decimals,
		              .rule_index = reply->rule ? (uint32_t)call->job.answer.rule->index : NO_RULE,
		              .request_hash = call->claim->memo.request_hash,
		              .rule_hash = reply->rule ? plain_hash(0, penstock_text(reply->rule)) : 0,
		              .due_unix_ns = now.unix_ns + (due_ns - now.monotonic_ns),
		              .wait_ns = reply->wait_ns,
		              .retry_after_ns = reply->retry_after_ns,
		              .remaining = reply->remaining.units,
		              .receipt = reply->receipt };
}

/* An error or `unavailable` is no decision, so the key is free to be tried again. */
void repeats_remember(struct call *call, int64_t due_ns)
{
	call->is_remembered = call->reply.verdict != PENSTOCK_UNAVAILABLE;
	const struct memo memo = call->is_remembered ? memo_of(call, due_ns) : call->claim->memo;
	if (call->desk->store) {
		send_note(call, call->is_remembered ? NOTE_PUT : NOTE_DROP, &memo);
	} else {
		struct shelf_spot spot = lock_record(call);
		if (call->is_remembered && shelve(call, &spot, &memo))
			desk_journal(call->desk, &call->desk->office->answers, &spot);
		else if (spot.record && ((struct kept_answer *)spot.record)->memo.rule_hash == memo.rule_hash)
			((struct kept_answer *)spot.record)->expires_ns = 0;
		shelf_unlock(&spot);
	}
	call->claim = NULL;
}
