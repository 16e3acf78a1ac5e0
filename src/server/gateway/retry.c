/* Every attempt is decided by the rules afresh, so none takes an upstream past a limit, a permit or a breaker. */
#include <stdlib.h>
#include <time.h>

#include "server/gateway/request.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define KEPT_BYTES_MAX 65536 /* of a request's body, and of a failed response's */

static const struct retry_policy *policy_of(const struct proxied_request *proxied)
{
	return &proxied->upstream->retry;
}

static void drop_response(struct retry_state *retries)
{
	if (!retries->progress.holds_response)
		return;
	retries->progress.holds_response = false;
	http_head_clear(&retries->head);
	buffer_clear(&retries->body);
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
		progress->attempts.retry = policy_of(proxied)->retry;
}

void retry_free(struct proxied_request *proxied)
{
	http_head_free(&proxied->retries.head);
	ps_buffer_free(&proxied->retries.body);
}

void retry_begin_attempt(struct proxied_request *proxied)
{
	struct retry_progress *progress = &proxied->retries.progress;
	struct penstock_retry *retry = policy_of(proxied)->retry;
	upstream_request_prefer(&proxied->outbound, progress->avoided, progress->is_resending);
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
	progress->keeps_body = proxied->body.length + data.length <= KEPT_BYTES_MAX && inspect_keep_body(proxied, data);
	if (!progress->keeps_body)
		inspect_release_body(proxied);
}

static bool is_safe(const struct proxied_request *proxied)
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
	if (!progress->attempts.retry || !is_safe(proxied) || proxied->exchange.progress.client_left ||
	    penstock_retry_next(&progress->attempts, retry_after_ns, &delay_ns) != PENSTOCK_TRY_AGAIN)
		return false;
	progress->due_ns = system_monotonic_ns() + delay_ns;
	return true;
}

/* Seconds, or an HTTP date. What cannot be read asks for nothing. */
static int64_t retry_after_of(const struct http_head *response)
{
	const struct http_field *field = http_head_find(response, TEXT("Retry-After"), NULL);
	char text[64] = "";
	struct tm date = { 0 };
	if (field)
		memcpy(text, field->value.bytes, least(field->value.length, sizeof text - 1));
	int64_t seconds = 0;
	if (strptime(text, "%a, %d %b %Y %T GMT", &date))
		seconds = timegm(&date) - system_unix_ns() / PENSTOCK_SECOND;
	else if (!text[strspn(text, "0123456789")])
		seconds = strtoll(text, NULL, 10);
	return earlier(later(seconds, 0), PENSTOCK_PERIOD_MAX / PENSTOCK_SECOND) * PENSTOCK_SECOND;
}

bool retry_holds_head(struct proxied_request *proxied, const struct http_head *response)
{
	struct retry_state *retries = &proxied->retries;
	if (!statuses_have(&policy_of(proxied)->statuses, response->status) || proxied->outbound.progress.is_stream ||
	    response->body_length > KEPT_BYTES_MAX || !plan_attempt(proxied, retry_after_of(response)))
		return false;
	retries->progress.holds_response = true;
	if (!http_head_copy_response(&retries->head, response))
		drop_response(retries);
	return retries->progress.holds_response;
}

static void write_held_response(struct proxied_request *proxied)
{
	forward_response_head(proxied, &proxied->retries.head);
	exchange_write(&proxied->exchange, buffer_text(&proxied->retries.body));
}

static void send_held_response(struct proxied_request *proxied)
{
	write_held_response(proxied);
	drop_response(&proxied->retries);
}

static void send_whole_held_response(struct proxied_request *proxied)
{
	write_held_response(proxied);
	exchange_end(&proxied->exchange, &proxied->retries.head.trailers);
	drop_response(&proxied->retries);
}

bool retry_holds_trailers(struct proxied_request *proxied, const struct http_fields *trailers)
{
	struct retry_state *retries = &proxied->retries;
	if (!retries->progress.holds_response)
		return false;
	if (!http_fields_copy(&retries->head.trailers, trailers))
		send_held_response(proxied);
	return retries->progress.holds_response;
}

bool retry_holds_body(struct proxied_request *proxied, struct penstock_text data)
{
	struct retry_state *retries = &proxied->retries;
	if (!retries->progress.holds_response)
		return false;
	if (retries->body.length + data.length <= KEPT_BYTES_MAX && buffer_reserve(&retries->body, data.length))
		buffer_append(&retries->body, data);
	else
		send_held_response(proxied);
	return retries->progress.holds_response;
}

static void on_due(struct timer *timer)
{
	inspect_repeat(CONTAINER_OF(timer, struct proxied_request, timer));
}

static void end_attempt(struct proxied_request *proxied, unsigned status)
{
	proxied->retries.progress.failed_status = status;
	proxied->retries.progress.avoided = proxied->outbound.progress.target;
	proxied->has_answer = false;
	exchange_read_body(&proxied->exchange, false);
	if (proxied_was_sent(proxied))
		penstock_finish(&proxied->job);
	else
		penstock_cancel(&proxied->job);
	proxied->retries.progress.is_resending = false;
}

static void try_again(struct proxied_request *proxied, unsigned status)
{
	end_attempt(proxied, status);
	proxied->stage = PROXIED_BACKING_OFF;
	proxied->timer.expired = on_due;
	if (proxied->exchange.progress.client_left)
		admission_drop(proxied);
	else
		ps_timer_set(proxied->gateway->timers, &proxied->timer, proxied->retries.progress.due_ns);
}

bool retry_after_response(struct proxied_request *proxied)
{
	if (!proxied->retries.progress.holds_response)
		return false;
	const bool goes_on = is_safe(proxied) && !proxied->exchange.progress.client_left;
	if (goes_on)
		try_again(proxied, proxied->retries.head.status);
	else
		send_whole_held_response(proxied);
	return goes_on;
}

bool retry_after_failure(struct proxied_request *proxied, unsigned status)
{
	struct retry_progress *progress = &proxied->retries.progress;
	const bool was_planned = progress->holds_response;
	drop_response(&proxied->retries);
	/* An idle connection that had been closed is no fault of the upstream's, nor of the client's, so the
	 * request goes out again under the admission that it has. A new connection cannot be stale. */
	if (proxied->outbound.progress.was_stale && is_safe(proxied)) {
		progress->is_resending = true;
		forward_start(proxied);
		return true;
	}
	if (!(was_planned ? is_safe(proxied) : plan_attempt(proxied, 0)))
		return false;
	try_again(proxied, status);
	return true;
}

bool retry_gives_up(struct proxied_request *proxied)
{
	const struct retry_progress *progress = &proxied->retries.progress;
	if (progress->holds_response) {
		proxied->stage = PROXIED_REPLIED;
		send_whole_held_response(proxied);
	} else if (progress->failed_status) {
		local_reply_upstream_failure(proxied, progress->failed_status);
	}
	return progress->failed_status;
}
