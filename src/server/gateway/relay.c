/* The state machine of a request that has been admitted: the events of its upstream, and the timer between attempts. */
#include "penstock/protection.h"
#include "server/gateway/stage.h"

/* Once a detached request's response is this long, closing the connection ends the upstream's work sooner. */
#define DISCARDED_BYTES_MAX (1 << 20)

void proxied_release_permits(struct proxied_request *proxied)
{
	penstock_release(&proxied->job);
	if (proxied->permits)
		ps_detached_permits_release(proxied->permits);
	proxied->permits = NULL;
}

/* A WebSocket or an event stream may last for days. So its job ends now and it keeps only its permits, and its log
 * line is written now, which would otherwise be far out of order. */
static void begin_stream(struct proxied_request *proxied)
{
	proxied->is_stream = true;
	proxied_write_log_line(proxied);
	repeat_settle(proxied);
	if (!ps_job_detach_permits(&proxied->job, &proxied->permits))
		return;
	proxied->has_answer = false;
	list_append(&proxied->gateway->streams, &proxied->link);
}

void proxied_end_detached(struct proxied_request *proxied)
{
	assert(proxied->stage == PROXIED_DETACHED);
	move_to(proxied, PROXIED_UNUSED);
	outcome_report(proxied, 0);
	upstream_request_cancel(&proxied->outbound);
	ps_timer_cancel(proxied->gateway->calls->timers, &proxied->timer);
	repeat_settle(proxied);
	penstock_finish(&proxied->job);
	link_remove(&proxied->link);
	http_server_return_exchange(proxied->gateway->server, &proxied->exchange);
}

static void on_timer(struct timer *timer)
{
	struct proxied_request *proxied = CONTAINER_OF(timer, struct proxied_request, timer);
	if (proxied->stage == PROXIED_DETACHED) {
		proxied_end_detached(proxied);
		return;
	}
	assert(proxied->stage == PROXIED_BACKING_OFF);
	move_to(proxied, PROXIED_INSPECTING);
	proxied_inspect(proxied);
}

static void set_timer(struct proxied_request *proxied, int64_t due_ns)
{
	proxied->timer.expired = on_timer;
	ps_timer_set(proxied->gateway->calls->timers, &proxied->timer, due_ns);
}

/* An upstream request cannot be cancelled inside its `head` and `body` events, so a timer that is due does it. */
static void end_detached_soon(struct proxied_request *proxied)
{
	set_timer(proxied, 1);
}

static void back_off(struct proxied_request *proxied, unsigned failed_status)
{
	move_to(proxied, PROXIED_BACKING_OFF);
	retry_end_attempt(proxied, failed_status);
	if (proxied->exchange.progress.client_left)
		proxied_withdraw_and_close(proxied);
	else
		set_timer(proxied, proxied->retries.progress.due_ns);
}

static struct proxied_request *sender_of(struct upstream_request *outbound)
{
	struct proxied_request *proxied = CONTAINER_OF(outbound, struct proxied_request, outbound);
	assert(proxied->stage == PROXIED_FORWARDING || proxied->stage == PROXIED_DETACHED);
	return proxied;
}

static void on_upstream_head(struct upstream_request *outbound, const struct http_head *response)
{
	struct proxied_request *proxied = sender_of(outbound);
	outcome_note_head(proxied, response);
	if (proxied->stage == PROXIED_DETACHED) {
		if (outbound->progress.is_stream)
			end_detached_soon(proxied);
	} else if (!retry_holds_head(proxied, response)) {
		forward_response_head(proxied, response);
		if (outbound->progress.is_stream)
			begin_stream(proxied);
	}
}

static void on_upstream_body(struct upstream_request *outbound, struct penstock_text data)
{
	struct proxied_request *proxied = sender_of(outbound);
	if (proxied->stage == PROXIED_DETACHED) {
		if ((proxied->outcome.discarded += data.length) > DISCARDED_BYTES_MAX)
			end_detached_soon(proxied);
	} else if (!retry_holds_body(proxied, data)) {
		exchange_write(&proxied->exchange, data);
		if (proxied->exchange.progress.is_congested)
			upstream_request_pause(outbound, true);
	}
}

static void on_upstream_drained(struct upstream_request *outbound)
{
	struct proxied_request *proxied = sender_of(outbound);
	if (proxied->stage != PROXIED_DETACHED)
		exchange_read_body(&proxied->exchange, true);
}

static void on_upstream_end(struct upstream_request *outbound)
{
	struct proxied_request *proxied = sender_of(outbound);
	if (proxied->stage == PROXIED_DETACHED) {
		proxied_end_detached(proxied);
		return;
	}
	outcome_report(proxied, 0);
	if (proxied->retries.progress.holds_response) {
		if (retry_is_still_possible(proxied)) {
			back_off(proxied, outbound->response.status);
			return;
		}
		retry_relay_held_response(proxied);
	}
	repeat_settle(proxied);
	if (!proxied->exchange.progress.has_ended)
		exchange_end(&proxied->exchange, &outbound->response.trailers);
	proxied_release_permits(proxied);
}

/* The upstream was not asked, so the charge is refunded and no breaker hears of it. Closing the client's connection
 * frees a descriptor. */
static void reject_for_lack_of_descriptors(struct proxied_request *proxied)
{
	proxied->exchange.request.keeps_alive = false;
	proxied->has_answer = false;
	penstock_cancel(&proxied->job);
	repeat_settle(proxied);
	proxied_reply_error(proxied, 503, "The gateway has too many connections open.");
}

static void report_failure_to_client(struct proxied_request *proxied, unsigned status)
{
	if (proxied->exchange.progress.status)
		exchange_abort(&proxied->exchange);
	else if (proxied->job.answer.verdict != PENSTOCK_ALLOW) /* it was a refusal's fallback that failed */
		proxied_reply_refusal(proxied);
	else
		proxied_reply_upstream_failure(proxied, status);
	proxied_release_permits(proxied);
}

static void on_upstream_failed(struct upstream_request *outbound, unsigned status)
{
	struct proxied_request *proxied = sender_of(outbound);
	if (outbound->progress.lacked_descriptor) {
		reject_for_lack_of_descriptors(proxied);
		return;
	}
	outcome_report(proxied, status);
	if (proxied->stage == PROXIED_DETACHED) {
		proxied_end_detached(proxied);
		return;
	}
	const enum retry_choice choice = retry_after_failure(proxied);
	if (choice == RETRY_RESEND)
		proxied_forward(proxied);
	else if (choice == RETRY_BACK_OFF)
		back_off(proxied, status);
	else
		report_failure_to_client(proxied, status);
}

void proxied_forward(struct proxied_request *proxied)
{
	static const struct upstream_request_events events = {
		.head = on_upstream_head,
		.body = on_upstream_body,
		.drained = on_upstream_drained,
		.end = on_upstream_end,
		.failed = on_upstream_failed,
	};
	move_to(proxied, PROXIED_FORWARDING);
	forward_request(proxied, &events);
}
