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

static bool header_is_plain(const struct http_head *head, struct penstock_text name)
{
	size_t count = 0;
	for (size_t i = 0; i < head->field_count; i++)
		count += http_names_match(head->fields[i].name, name);
	return !count || (count == 1 && http_head_find(head, name, NULL));
}

static bool parameter_is_plain(struct penstock_text target, struct penstock_text name)
{
	for (text_cut(&target, '?'); target.length;) {
		struct penstock_text value = text_cut(&target, '&');
		const struct penstock_text sent = text_cut(&value, '=');
		if (!is_plain_word(sent, "_-") || text_has(value, ';') ||
		    (http_names_match(sent, name) && !text_equal(sent, name)))
			return false;
	}
	return true;
}

/* The rules read an attribute in any spelling that some server accepts, such as Idempotency_Key. An upstream that does
 * not accept it would carry out every repeat, so only the plain spelling makes one. */
static bool keys_are_plain(const struct penstock_rules *rules, const struct http_head *head)
{
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const char *attribute = penstock_rules_at(rules, i)->idempotency;
		struct penstock_text name = penstock_text(attribute ? attribute : "");
		const struct penstock_text source = text_cut(&name, '.');
		if ((text_is(source, "header") && !header_is_plain(head, name)) ||
		    (text_is(source, "query") && !parameter_is_plain(head->target, name)))
			return false;
	}
	return true;
}

/* A body that is too large to hold cannot be compared, so such a request is charged each time. */
bool repeat_find_key(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	struct buffer *key = &gateway->repeat_key, *costs = &gateway->repeat_costs;
	if (!proxied->has_whole_body || proxied->job.request.polls ||
	    !keys_are_plain(gateway->shared.settings->rules, &proxied->exchange.request))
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
