/* Retries. The rules decide every attempt afresh, so none takes an upstream past a limit, a permit or a breaker. */
#include <stdlib.h>
#include <time.h>

#include "server/gateway/request.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define KEPT_BYTES_MAX 65536 /* of a request's body, and of a failed response's */

static void drop_response(struct retry_state *retries)
{
	if (retries->progress.holds_response)
		buffer_clear(&retries->body);
	retries->progress.holds_response = false;
}

void retry_reset(struct proxied_request *proxied)
{
	drop_response(&proxied->retries);
	proxied->retries.progress = (struct retry_progress){ 0 };
}

void retry_follow_reload(struct proxied_request *proxied)
{
	struct retry_progress *progress = &proxied->retries.progress;
	progress->avoided = NULL;
	if (progress->attempts.retry)
		progress->attempts.retry = proxied->upstream->retry;
}

void retry_begin_attempt(struct proxied_request *proxied)
{
	struct retry_progress *progress = &proxied->retries.progress;
	struct penstock_retry *retry = proxied->upstream->retry;
	proxied->outbound.progress.avoided = progress->avoided;
	proxied->outbound.progress.needs_new_connection = progress->is_resending;
	drop_response(&proxied->retries);
	if (progress->has_begun)
		return;
	progress->has_begun = true;
	progress->keeps_body =
	        (retry || proxied->outbound.progress.is_idempotent) && proxied->body.length <= KEPT_BYTES_MAX;
	if (retry && proxied->job.answer.verdict == PENSTOCK_ALLOW)
		progress->attempts = penstock_retry_begin(retry);
}

void retry_keep_body(struct proxied_request *proxied, struct penstock_text data)
{
	struct retry_progress *progress = &proxied->retries.progress;
	if (!progress->keeps_body || proxied->exchange.progress.status)
		return;
	progress->keeps_body = proxied->body.length + data.length <= KEPT_BYTES_MAX && proxied_keep_body(proxied, data);
	if (!progress->keeps_body)
		proxied_release_body(proxied);
}

static bool can_repeat(const struct proxied_request *proxied)
{
	const struct upstream_progress *outbound = &proxied->outbound.progress;
	return proxied->retries.progress.keeps_body && !proxied->exchange.progress.status &&
	       (outbound->is_idempotent || !outbound->was_sent);
}

/* Returns: whether another attempt may follow. Its time is then set. */
static bool plan_attempt(struct proxied_request *proxied, int64_t retry_after_ns)
{
	struct retry_progress *progress = &proxied->retries.progress;
	int64_t delay_ns;
	if (!progress->attempts.retry || !retry_is_still_possible(proxied) ||
	    penstock_retry_next(&progress->attempts, retry_after_ns, &delay_ns) != PENSTOCK_TRY_AGAIN)
		return false;
	progress->due_ns = system_monotonic_ns() + delay_ns;
	return true;
}

/* Reads Retry-After, as seconds or an HTTP date. Returns: 0 if it is absent or unreadable. */
static int64_t retry_after_of(const struct http_head *response)
{
	const struct penstock_text value = http_head_get(response, TEXT("Retry-After"));
	char text[64] = "";
	struct tm date = { 0 };
	memcpy(text, value.bytes, least(value.length, sizeof text - 1));
	int64_t seconds = 0;
	if (strptime(text, "%a, %d %b %Y %T GMT", &date))
		seconds = timegm(&date) - system_unix_ns() / PENSTOCK_SECOND;
	else if (!text[strspn(text, "0123456789")])
		seconds = strtoll(text, NULL, 10);
	return earlier(later(seconds, 0), PENSTOCK_PERIOD_MAX / PENSTOCK_SECOND) * PENSTOCK_SECOND;
}

bool retry_holds_head(struct proxied_request *proxied, const struct http_head *response)
{
	if (!statuses_have(&proxied->upstream->retry_statuses, response->status) ||
	    proxied->outbound.progress.is_stream || response->body_length > KEPT_BYTES_MAX)
		return false;
	proxied->retries.progress.holds_response = plan_attempt(proxied, retry_after_of(response));
	return proxied->retries.progress.holds_response;
}

void retry_relay_held_response(struct proxied_request *proxied)
{
	forward_response_head(proxied, &proxied->outbound.response);
	exchange_write(&proxied->exchange, buffer_text(&proxied->retries.body));
	drop_response(&proxied->retries);
}

bool retry_holds_body(struct proxied_request *proxied, struct penstock_text data)
{
	struct retry_state *retries = &proxied->retries;
	if (!retries->progress.holds_response)
		return false;
	if (retries->body.length + data.length <= KEPT_BYTES_MAX && buffer_reserve(&retries->body, data.length))
		buffer_append(&retries->body, data);
	else
		retry_relay_held_response(proxied);
	return retries->progress.holds_response;
}

/* A pass that an attempt was given is presented by the next, and goes to the client with the last response. */
static void keep_pass(struct retry_state *retries, const struct penstock_visit *visit)
{
	struct buffer *texts = &retries->given_texts;
	retries->progress.has_pass |= visit->id[0] != '\0';
	if (!visit->pass[0] || retries->progress.owes_pass)
		return;
	buffer_clear(texts);
	ps_buffer_printf(texts, "%s%c%s", visit->cookie_name, '\0', visit->cookie);
	if (texts->failed)
		return;
	retries->given = *visit;
	retries->given.next = NULL;
	retries->given.cookie_name = texts->bytes;
	retries->given.cookie = texts->bytes + strlen(texts->bytes) + 1;
	retries->progress.owes_pass = true;
}

void retry_end_attempt(struct proxied_request *proxied, unsigned failed_status)
{
	proxied->retries.progress.failed_status = failed_status;
	proxied->retries.progress.avoided = proxied->outbound.progress.target;
	exchange_read_body(&proxied->exchange, false);
	for (const struct penstock_visit *visit = proxied->job.answer.visit; visit; visit = visit->next)
		keep_pass(&proxied->retries, visit);
	if (!proxied_was_sent(proxied)) {
		penstock_cancel(&proxied->job);
		proxied->has_answer = false;
	}
	repeat_settle(proxied);
	penstock_finish(&proxied->job);
	proxied->has_answer = proxied->repeat.is_known = false;
	proxied->retries.progress.is_resending = false;
}

bool retry_is_still_possible(const struct proxied_request *proxied)
{
	return can_repeat(proxied) && !proxied->exchange.progress.client_left;
}

enum retry_choice retry_after_failure(struct proxied_request *proxied)
{
	struct retry_progress *progress = &proxied->retries.progress;
	const bool was_planned = progress->holds_response;
	drop_response(&proxied->retries);
	/* A pooled connection that turns out to be closed is nobody's fault, so the request is sent again without a
	 * new decision. That happens at most once, since it then gets a new connection. */
	if (proxied->outbound.progress.was_stale && can_repeat(proxied)) {
		progress->is_resending = true;
		return RETRY_RESEND;
	}
	return (was_planned ? can_repeat(proxied) : plan_attempt(proxied, 0)) ? RETRY_BACK_OFF : RETRY_GIVE_UP;
}
