/* Charges a request once on the rules that have `idempotency`, however often its client repeats it.
 *
 * The first request holds a claim on its key until the upstream's outcome is known. Otherwise a repeat could pass for
 * free while the first is on its way to a refund. The claim is then recorded if the charge stands, and else dropped. */
#include "rules/config/rule.h"
#include "rules/decision/idempotency.h"
#include "rules/value/uri.h"
#include "server/gateway/request.h"

static struct text_digest digest_of(const struct proxied_request *proxied, struct penstock_text costs)
{
	const struct http_head *head = &proxied->exchange.request;
	struct digester digester;
	digester_start(&digester, TEXT("request"));
	digester_add(&digester, costs);
	digester_add(&digester, head->method);
	digester_add(&digester, ps_host_name(head->host));
	digester_add(&digester, head->target);
	digester_add(&digester, buffer_text(&proxied->body));
	return digester_finish(&digester);
}

/* A body that is too large to hold cannot be compared, so such a request is charged each time. */
bool repeat_find_key(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	struct buffer *key = &gateway->repeat_key, *costs = &gateway->repeat_costs;
	if (!proxied->has_whole_body || proxied->job.request.polls)
		return false;
	buffer_clear(key);
	buffer_clear(costs);
	buffer_append(key, TEXT("\0gateway")); /* which keeps it apart from the keys of the decision service */
	if (!ps_request_idempotency(gateway->caller, &proxied->job.request, key, costs) || key->failed || costs->failed)
		return false;
	proxied->repeat.digest = digest_of(proxied, buffer_text(costs));
	return true;
}

void repeat_claim(struct proxied_request *proxied, idempotency_done *done)
{
	struct idempotency_request request = { .key = buffer_text(&proxied->gateway->repeat_key),
		                               .done = done,
		                               .context = proxied };
	memcpy(&request.request_hash, proxied->repeat.digest.bytes, sizeof(request.request_hash));
	ps_idempotency_claim(proxied->gateway->calls, &request, &proxied->claim);
}

/* A client could find two bodies with one request_hash, so the record has the whole digest. */
struct inspection repeat_note_result(struct proxied_request *proxied, enum idempotency_result result,
                                     struct penstock_text recorded)
{
	if (result == IDEMPOTENCY_REPEAT && !text_equal(recorded, BYTES_OF(proxied->repeat.digest)))
		result = IDEMPOTENCY_MISMATCH;
	switch (result) {
	case IDEMPOTENCY_FIRST:
	case IDEMPOTENCY_REPEAT:
		proxied->repeat.is_repeat = result == IDEMPOTENCY_REPEAT;
		return INSPECTION_PASSED;
	case IDEMPOTENCY_MISMATCH:
		return (struct inspection){ 422, "This idempotency key was used for another request." };
	case IDEMPOTENCY_BUSY:
		return (struct inspection){ 409,
			                    "The first request with this idempotency key has not been answered yet." };
	default:
		return (struct inspection){ 503, "The idempotency key cannot be checked just now." };
	}
}

static bool charged_a_hard_cap(const struct penstock_answer *answer)
{
	for (size_t i = 0; i < answer->outcome_count; i++)
		if (answer->outcomes[i].rule->idempotency && rule_of(answer->outcomes[i].rule)->is_hard_cap)
			return true;
	return false;
}

void repeat_end_claim(struct proxied_request *proxied)
{
	const struct penstock_job *job = &proxied->job;
	if (!proxied->has_answer || job->answer.verdict != PENSTOCK_ALLOW || ps_job_was_refunded(job)) {
		ps_idempotency_drop(&proxied->claim);
		return;
	}
	ps_idempotency_record(&proxied->claim,
	                      &(struct idempotency_answer){ .bytes = BYTES_OF(proxied->repeat.digest),
	                                                    .ttl_ns = IDEMPOTENCY_TTL_DEFAULT,
	                                                    .outlasts_loss = charged_a_hard_cap(&job->answer) });
}
