/* Calls with an idempotency key. The first one's reply is stored under the key (idempotency.h), and a repeat gets that
 * reply in place of a decision. */
#include <sodium.h>

#include "node/call/internal.h"
#include "rules/config/rule.h"
#include "rules/value/quantity.h"
#include "util/wire_buffer.h"

#define REPLY_VERSION 2
#define FIRST_RECEIPT_BYTES 24 /* the first release's receipts, which were written in hexadecimal */
#define NO_RULE UINT32_MAX

/* The order of the attributes does not matter, since a caller's JSON library may change it each time. */
static uint64_t hash_request(const struct penstock_request *request)
{
	const struct penstock_amount cost = request->cost.units ? request->cost : (struct penstock_amount){ 1, 0 };
	uint64_t sum =
	        request->look_only ? 0 : ps_fingerprint(cost.units ^ (uint64_t)cost.decimals << 56, penstock_text(""));
	for (size_t i = 0; i < request->attribute_count; i++)
		sum += ps_fingerprint(ps_fingerprint(0, request->attributes[i].name), request->attributes[i].value);
	return sum;
}

/* ---- Writing a reply ---- */

/* Adding 1 makes PENSTOCK_UNLIMITED short. */
static void put_amount(struct buffer *out, struct penstock_amount amount)
{
	buffer_append_varint(out, amount.units + 1);
	buffer_append_varint(out, amount.decimals);
}

static void put_rule(struct buffer *out, const struct penstock_rule *rule)
{
	char hash[8];
	buffer_append_varint(out, rule ? rule->index + 1 : 0);
	if (rule)
		buffer_append(out, text_between(hash, wire_put(hash, ps_fingerprint(0, penstock_text(rule->name)), 8)));
}

static void put_reply(struct buffer *out, const struct call *call, int64_t due_unix_ns)
{
	const struct call_reply *reply = &call->reply;
	char receipt[RECEIPT_BYTES_MAX];
	buffer_append_varint(out, REPLY_VERSION);
	buffer_append_varint(out, reply->verdict);
	put_rule(out, call->job.answer.rule);
	buffer_append_varint(out, reply->wait_ns ? (uint64_t)due_unix_ns : 0);
	buffer_append_varint(out, (uint64_t)reply->wait_ns);
	buffer_append_varint(out, (uint64_t)reply->retry_after_ns);
	put_amount(out, reply->remaining);
	buffer_append_varint(out, reply->detail_count);
	for (const struct rule_detail *detail = reply->details; detail < reply->details + reply->detail_count;
	     detail++) {
		put_rule(out, detail->rule);
		buffer_append_varint(out, detail->verdict);
		put_amount(out, detail->limit);
		put_amount(out, detail->remaining);
	}
	if (reply->receipt)
		buffer_append(out, ps_receipt_parse(penstock_text(reply->receipt), receipt));
}

static bool charges_hard_cap(const struct penstock_answer *answer)
{
	for (size_t i = 0; answer->verdict == PENSTOCK_ALLOW && i < answer->outcome_count; i++)
		if (rule_of(answer->outcomes[i].rule)->is_hard_cap)
			return true;
	return false;
}

/* A caller that comes back when it was told to should not get the same refusal for the rest of the day. */
static int64_t ttl_of(const struct call *call)
{
	const struct call_reply *reply = &call->reply;
	return reply->verdict == PENSTOCK_DENY
	               ? earlier(call->ttls->idempotency_ns, later(reply->retry_after_ns, IDEMPOTENCY_KEPT_NS))
	               : call->ttls->idempotency_ns + reply->wait_ns;
}

bool ps_call_record_reply(struct call *call, int64_t due_ns)
{
	struct buffer *bytes = &call->worker->scratch;
	const struct moment now = worker_now(call->worker);
	buffer_clear(bytes);
	put_reply(bytes, call, now.unix_ns + (due_ns - now.monotonic_ns));
	const struct idempotency_answer answer = { buffer_text(bytes), ttl_of(call), call->issued,
		                                   charges_hard_cap(&call->job.answer) };
	return call->is_recorded = !bytes->failed && ps_idempotency_record(&call->claim, &answer);
}

/* ---- Reading one. The bytes may come from Redis, and so may be anything. ---- */

struct reply_reader {
	struct wire_reader wire;
	struct call *call;
	const struct penstock_rule *rule;
	int64_t due_unix_ns;
};

/* The index is only where the search starts, since another node may have the rules in another order.
 * Returns: NULL if the rule has gone. */
static const struct penstock_rule *find_rule(const struct call *call, uint64_t index, uint64_t hash)
{
	const struct penstock_rules *rules = ps_engine_rules(ps_caller_engine(call->worker->caller));
	const size_t count = index == NO_RULE ? 0 : penstock_rules_count(rules);
	for (size_t i = 0; i < count; i++) {
		const struct penstock_rule *rule = penstock_rules_at(rules, (index + i) % count);
		if (ps_fingerprint(0, penstock_text(rule->name)) == hash)
			return rule;
	}
	return NULL;
}

static uint64_t at_most(struct reply_reader *reader, uint64_t number, uint64_t most)
{
	reader->wire.failed |= number > most;
	return least(number, most);
}

static uint64_t take_number(struct reply_reader *reader, uint64_t most)
{
	return at_most(reader, wire_take_varint(&reader->wire), most);
}

static struct penstock_amount take_amount(struct reply_reader *reader)
{
	const uint64_t units = wire_take_varint(&reader->wire) - 1;
	return (struct penstock_amount){ units, (unsigned)take_number(reader, DECIMALS_MAX) };
}

static const struct penstock_rule *take_rule(struct reply_reader *reader)
{
	const uint64_t number = wire_take_varint(&reader->wire);
	return number ? find_rule(reader->call, number - 1, wire_take(&reader->wire, 8)) : NULL;
}

static void take_details(struct reply_reader *reader, struct call_reply *reply)
{
	const size_t count = take_number(reader, reader->wire.rest.length);
	struct rule_detail *details = ps_arena_take(&reader->call->arena, count * sizeof(*details));
	reply->details = details;
	for (size_t i = 0; details && i < count; i++) {
		struct rule_detail *detail = &details[reply->detail_count];
		detail->rule = take_rule(reader);
		detail->verdict = (enum penstock_verdict)take_number(reader, PENSTOCK_UNAVAILABLE);
		detail->limit = take_amount(reader);
		detail->remaining = take_amount(reader);
		reply->detail_count += detail->rule != NULL;
	}
}

static void take_reply(struct reply_reader *reader, struct call_reply *reply)
{
	reply->verdict = (enum penstock_verdict)take_number(reader, PENSTOCK_UNAVAILABLE - 1);
	reader->rule = take_rule(reader);
	reader->due_unix_ns = (int64_t)take_number(reader, LATEST_SAVED_NS);
	reply->wait_ns = (int64_t)take_number(reader, LATEST_SAVED_NS);
	reply->retry_after_ns = (int64_t)take_number(reader, INT64_MAX);
	reply->remaining = take_amount(reader);
	take_details(reader, reply);
	const struct penstock_text sealed =
	        wire_bytes(&reader->wire, at_most(reader, reader->wire.rest.length, RECEIPT_BYTES_MAX));
	char *text = sealed.length ? ps_arena_take(&reader->call->arena, ps_receipt_text_size(sealed.length)) : NULL;
	if (text)
		ps_receipt_format(sealed, text);
	reply->receipt = text;
}

static void take_first_release_reply(struct reply_reader *reader, struct call_reply *reply)
{
	struct wire_reader *wire = &reader->wire;
	wire_take(wire, 1); /* that it is answered */
	reply->verdict = (enum penstock_verdict)at_most(reader, wire_take(wire, 1), PENSTOCK_UNAVAILABLE - 1);
	reply->remaining.decimals = (unsigned)at_most(reader, wire_take(wire, 1), DECIMALS_MAX);
	const uint64_t rule_index = wire_take(wire, 4);
	wire_take(wire, 8); /* the request's hash */
	reader->rule = find_rule(reader->call, rule_index, wire_take(wire, 8));
	reader->due_unix_ns = (int64_t)at_most(reader, wire_take(wire, 8), LATEST_SAVED_NS);
	reply->wait_ns = (int64_t)at_most(reader, wire_take(wire, 8), LATEST_SAVED_NS);
	reply->retry_after_ns = (int64_t)at_most(reader, wire_take(wire, 8), INT64_MAX);
	reply->remaining.units = wire_take(wire, 8);
	const struct penstock_text receipt = wire_bytes(wire, FIRST_RECEIPT_BYTES);
	const unsigned char *bytes = (const unsigned char *)receipt.bytes;
	char *text = sodium_is_zero(bytes, receipt.length)
	                     ? NULL
	                     : ps_arena_take(&reader->call->arena, 2 * receipt.length + 1);
	reply->receipt = text ? sodium_bin2hex(text, 2 * receipt.length + 1, bytes, receipt.length) : NULL;
}

/* A call whose key cannot be stored or read is not decided, since it could be charged twice. */
static void answer_unavailable(struct call *call)
{
	call->reply = REPLY_UNAVAILABLE;
	ps_call_answer(call);
}

static void replay(struct call *call, struct penstock_text bytes)
{
	struct reply_reader reader = { { bytes, false }, call, NULL, 0 };
	struct call_reply reply = { .is_replayed = true };
	const uint64_t version = wire_take(&reader.wire, 1);
	ps_call_pin_generation(call);
	if (version == FIRST_RECORD_VERSION)
		take_first_release_reply(&reader, &reply);
	else if (version == REPLY_VERSION)
		take_reply(&reader, &reply);
	if (!version || version > REPLY_VERSION || reader.wire.failed || call->arena.exhausted) {
		answer_unavailable(call);
		return;
	}
	const struct moment now = worker_now(call->worker);
	reply.rule = reader.rule ? reader.rule->name : NULL;
	call->reply = reply;
	ps_call_answer_when_due(call, now.monotonic_ns + earlier(reader.due_unix_ns - now.unix_ns, reply.wait_ns));
}

/* ---- Claiming ---- */

static void on_claimed(void *context, enum idempotency_result result, struct penstock_text answer)
{
	struct call *call = context;
	if (result == IDEMPOTENCY_FIRST)
		ps_call_decide(call);
	else if (result == IDEMPOTENCY_REPEAT)
		replay(call, answer);
	else if (result == IDEMPOTENCY_MISMATCH)
		ps_call_reject(call, REPLY_KEY_REUSED,
		               "This idempotency key was used for a request with other attributes or another cost.");
	else if (result == IDEMPOTENCY_BUSY)
		ps_call_reject(call, REPLY_STILL_DECIDING,
		               "The first call with this idempotency key has not been answered yet.");
	else
		answer_unavailable(call);
}

void ps_call_claim_key(struct call *call)
{
	/* The decision may come after the owner's input is gone. */
	if (!ps_call_copy_attributes(call)) {
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
		return;
	}
	call->stage = CALL_CLAIMING;
	ps_idempotency_claim(call->worker,
	                     &(struct idempotency_request){ call->idempotency_key, hash_request(&call->job.request),
	                                                    .done = on_claimed, .context = call },
	                     &call->claim);
}
