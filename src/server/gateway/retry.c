/* Every attempt is decided by the rules afresh, so none takes an upstream past a limit, a permit or a breaker. */
#include <stdlib.h>
#include <time.h>

#include "server/gateway/passage.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define KEPT_BYTES_MAX 65536 /* of a request's body, and of a failed response's */

static const struct retry_policy *policy_of(const struct passage *passage)
{
	return &passage->upstream->retry;
}

static void drop_response(struct retrying *retrying)
{
	if (!retrying->progress.holds_response)
		return;
	retrying->progress.holds_response = false;
	http_head_clear(&retrying->head);
	buffer_clear(&retrying->body);
}

void retry_reset(struct passage *passage)
{
	drop_response(&passage->retrying);
	passage->retrying.progress = (struct retry_progress){ 0 };
}

void retry_follow_reload(struct passage *passage)
{
	struct retry_progress *progress = &passage->retrying.progress;
	progress->avoided = NULL;
	if (progress->attempts.retry)
		progress->attempts.retry = policy_of(passage)->retry;
}

void retry_free(struct passage *passage)
{
	http_head_free(&passage->retrying.head);
	ps_buffer_free(&passage->retrying.body);
}

void retry_begin_attempt(struct passage *passage)
{
	struct retry_progress *progress = &passage->retrying.progress;
	struct penstock_retry *retry = policy_of(passage)->retry;
	http_call_prefer(&passage->call, progress->avoided, progress->is_resending);
	drop_response(&passage->retrying);
	if (progress->has_begun)
		return;
	progress->has_begun = true;
	progress->keeps_body =
	        (retry || passage->call.progress.is_idempotent) && passage->body.length <= KEPT_BYTES_MAX;
	if (retry && passage->job.answer.verdict == PENSTOCK_ALLOW)
		progress->attempts = penstock_retry_begin(retry);
}

void retry_keep_body(struct passage *passage, struct penstock_text data)
{
	struct retry_progress *progress = &passage->retrying.progress;
	if (!progress->keeps_body || passage->exchange.progress.status)
		return;
	progress->keeps_body = passage->body.length + data.length <= KEPT_BYTES_MAX && intake_keep_body(passage, data);
	if (!progress->keeps_body)
		intake_release_body(passage);
}

static bool is_safe(const struct passage *passage)
{
	const struct call_progress *call = &passage->call.progress;
	return passage->retrying.progress.keeps_body && !passage->exchange.progress.status &&
	       (call->is_idempotent || !call->was_sent);
}

/* Returns: whether another attempt may follow. Its time is then set. */
static bool plan_attempt(struct passage *passage, int64_t retry_after_ns)
{
	struct retry_progress *progress = &passage->retrying.progress;
	int64_t delay_ns;
	if (!progress->attempts.retry || !is_safe(passage) || passage->exchange.progress.client_left ||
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

bool retry_holds_head(struct passage *passage, const struct http_head *response)
{
	struct retrying *retrying = &passage->retrying;
	if (!statuses_have(&policy_of(passage)->statuses, response->status) || passage->call.progress.is_stream ||
	    response->body_length > KEPT_BYTES_MAX || !plan_attempt(passage, retry_after_of(response)))
		return false;
	retrying->progress.holds_response = true;
	if (!http_head_copy_response(&retrying->head, response))
		drop_response(retrying);
	return retrying->progress.holds_response;
}

static void write_held_response(struct passage *passage)
{
	forward_response_head(passage, &passage->retrying.head);
	exchange_write(&passage->exchange, buffer_text(&passage->retrying.body));
}

static void send_held_response(struct passage *passage)
{
	write_held_response(passage);
	drop_response(&passage->retrying);
}

static void send_whole_held_response(struct passage *passage)
{
	write_held_response(passage);
	exchange_end(&passage->exchange, buffer_text(&passage->retrying.head.trailers));
	drop_response(&passage->retrying);
}

bool retry_holds_trailers(struct passage *passage, struct penstock_text lines)
{
	struct retrying *retrying = &passage->retrying;
	if (!retrying->progress.holds_response)
		return false;
	buffer_append(&retrying->head.trailers, lines);
	if (retrying->head.trailers.failed)
		send_held_response(passage);
	return retrying->progress.holds_response;
}

bool retry_holds_body(struct passage *passage, struct penstock_text data)
{
	struct retrying *retrying = &passage->retrying;
	if (!retrying->progress.holds_response)
		return false;
	if (retrying->body.length + data.length <= KEPT_BYTES_MAX && buffer_reserve(&retrying->body, data.length))
		buffer_append(&retrying->body, data);
	else
		send_held_response(passage);
	return retrying->progress.holds_response;
}

static void on_due(struct alarm *alarm)
{
	intake_repeat(CONTAINER_OF(alarm, struct passage, alarm));
}

static void end_attempt(struct passage *passage, unsigned status)
{
	passage->retrying.progress.failed_status = status;
	passage->retrying.progress.avoided = passage->call.progress.target;
	passage->has_answer = false;
	exchange_read_body(&passage->exchange, false);
	if (passage_was_sent(passage))
		penstock_finish(&passage->job);
	else
		penstock_cancel(&passage->job);
	passage->retrying.progress.is_resending = false;
}

static void try_again(struct passage *passage, unsigned status)
{
	end_attempt(passage, status);
	passage->stage = PASSAGE_WAITING;
	passage->alarm.ring = on_due;
	if (passage->exchange.progress.client_left)
		admission_drop(passage);
	else
		alarm_set(passage->gateway->alarms, &passage->alarm, passage->retrying.progress.due_ns);
}

bool retry_after_response(struct passage *passage)
{
	if (!passage->retrying.progress.holds_response)
		return false;
	const bool goes_on = is_safe(passage) && !passage->exchange.progress.client_left;
	if (goes_on)
		try_again(passage, passage->retrying.head.status);
	else
		send_whole_held_response(passage);
	return goes_on;
}

bool retry_after_failure(struct passage *passage, unsigned status)
{
	struct retry_progress *progress = &passage->retrying.progress;
	const bool was_planned = progress->holds_response;
	drop_response(&passage->retrying);
	/* An idle connection that had been closed is no fault of the upstream's, nor of the client's, so the
	 * request goes out again under the admission that it has. A new connection cannot be stale. */
	if (passage->call.progress.was_stale && is_safe(passage)) {
		progress->is_resending = true;
		forward_start(passage);
		return true;
	}
	if (!(was_planned ? is_safe(passage) : plan_attempt(passage, 0)))
		return false;
	try_again(passage, status);
	return true;
}

bool retry_gives_up(struct passage *passage)
{
	const struct retry_progress *progress = &passage->retrying.progress;
	if (progress->holds_response) {
		passage->stage = PASSAGE_ANSWERED;
		send_whole_held_response(passage);
	} else if (progress->failed_status) {
		answer_upstream_failure(passage, progress->failed_status);
	}
	return progress->failed_status;
}
