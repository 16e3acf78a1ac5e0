/* The state machine of a proxied request. Every event arrives here: from the client, the rules, the upstream and the
 * timer. Only this file changes the stage, through move_to(); the steps that it calls report back by their results. */
#include "server/gateway/request.h"

#include <errno.h>

#include "penstock/protection.h"
#include "server/frontend/refusal.h"
#include "server/frontend/room_reply.h"

/* Once a detached request's response is this long, closing the connection ends the upstream's work sooner. */
#define DISCARDED_BYTES_MAX (1 << 20)

static void inspect(struct proxied_request *proxied);
static void forward(struct proxied_request *proxied);

static inline bool may_follow(enum proxied_stage stage, enum proxied_stage next)
{
	switch (next) {
	case PROXIED_INSPECTING:
		return stage == PROXIED_UNUSED || stage == PROXIED_CLAIMING || stage == PROXIED_DECIDING ||
		       stage == PROXIED_BACKING_OFF;
	case PROXIED_CLAIMING:
	case PROXIED_DECIDING:
		return stage == PROXIED_INSPECTING;
	case PROXIED_LOOKING_UP:
		return stage == PROXIED_DECIDING;
	case PROXIED_FORWARDING:
		return stage == PROXIED_DECIDING || stage == PROXIED_FORWARDING;
	case PROXIED_BACKING_OFF:
	case PROXIED_DETACHED:
		return stage == PROXIED_FORWARDING;
	case PROXIED_REPLIED:
		return stage != PROXIED_UNUSED && stage != PROXIED_REPLIED && stage != PROXIED_DETACHED;
	case PROXIED_UNUSED: /* a job or a timer that is pending must be withdrawn first */
		return stage != PROXIED_UNUSED && stage != PROXIED_DECIDING && stage != PROXIED_BACKING_OFF;
	}
	return false;
}

static void move_to(struct proxied_request *proxied, enum proxied_stage next)
{
	assert(may_follow(proxied->stage, next));
	proxied->stage = next;
}

/* Ending a request without a response from the upstream. */

static void write_log_line(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	if (gateway->shared.access_log && !proxied->is_logged)
		access_writer_add(&gateway->access_writer, &proxied->exchange, &proxied->record,
		                  proxied->has_answer ? &proxied->job.answer : NULL);
	proxied->is_logged = true;
}

static void reply_error(struct proxied_request *proxied, unsigned status, const char *detail)
{
	move_to(proxied, PROXIED_REPLIED);
	local_reply_error(proxied, status, detail);
}

static void reply_upstream_failure(struct proxied_request *proxied, unsigned status)
{
	reply_error(proxied, status,
	            status == 504 ? "The server behind this gateway did not answer in time."
	                          : "The server behind this gateway could not be reached, or gave no valid answer.");
}

static void reply_refusal(struct proxied_request *proxied)
{
	move_to(proxied, PROXIED_REPLIED);
	local_reply_refusal(proxied);
}

/* For a request that will not go ahead. Its charge is refunded, where the rules allow that. */
static void withdraw(struct proxied_request *proxied)
{
	move_to(proxied, PROXIED_REPLIED);
	write_log_line(proxied);
	ps_timer_cancel(proxied->gateway->calls->timers, &proxied->timer);
	penstock_cancel(&proxied->job);
	proxied->has_answer = false;
	repeat_settle(proxied);
}

static void withdraw_and_close(struct proxied_request *proxied)
{
	withdraw(proxied);
	exchange_abort(&proxied->exchange);
}

/* A request that is waiting for its turn is dropped. Any other goes on, but may not start waiting. */
static void drop_if_client_left(struct proxied_request *proxied)
{
	if (!proxied->exchange.progress.client_left)
		return;
	if (proxied->stage == PROXIED_BACKING_OFF || penstock_job_is_queued(&proxied->job))
		withdraw_and_close(proxied);
	else
		penstock_job_stop_waiting(&proxied->job);
}

/* The upstream request is cancelled, so that an upstream that has part of the body never sees it whole. */
static void reject_body(struct proxied_request *proxied, const char *problem)
{
	if (proxied->stage == PROXIED_LOOKING_UP)
		ps_idempotency_drop(&proxied->claim);
	upstream_request_cancel(&proxied->outbound);
	if (proxied->exchange.progress.status)
		exchange_abort(&proxied->exchange);
	else
		reply_error(proxied, 400, problem);
}

/* Deciding. */

static void on_form_looked_up(void *context, enum idempotency_result result, struct penstock_text answer)
{
	(void)answer;
	move_to(context, PROXIED_REPLIED);
	local_reply_room(context, result != IDEMPOTENCY_FIRST);
}

static void reply_from_room(struct proxied_request *proxied)
{
	if (sent_forms_matter(&proxied->job, &proxied->exchange.request)) {
		move_to(proxied, PROXIED_LOOKING_UP);
		sent_forms_look_up(proxied->gateway->calls, &proxied->exchange, on_form_looked_up, proxied,
		                   &proxied->claim);
		return;
	}
	move_to(proxied, PROXIED_REPLIED);
	local_reply_room(proxied, false);
}

static void on_refused(struct proxied_request *proxied)
{
	const struct penstock_answer *answer = &proxied->job.answer;
	if (room_replies(&proxied->job, &proxied->exchange.request)) {
		reply_from_room(proxied);
		return;
	}
	const struct upstream *fallback =
	        answer->rule ? proxied->gateway->shared.settings->fallbacks[answer->rule->index] : NULL;
	if (!fallback || !refusal_is_certain(answer)) {
		reply_refusal(proxied);
		return;
	}
	proxied->upstream = fallback;
	forward(proxied);
}

/* The client is told how the attempt before failed, and not that the rules refused another. */
static void on_retry_refused(struct proxied_request *proxied)
{
	if (!proxied->retries.progress.holds_response) {
		reply_upstream_failure(proxied, proxied->retries.progress.failed_status);
		return;
	}
	move_to(proxied, PROXIED_REPLIED);
	retry_relay_held_response(proxied);
	exchange_end(&proxied->exchange, &proxied->outbound.response.trailers);
}

static void on_decided(struct penstock_job *job)
{
	struct proxied_request *proxied = job->context;
	const struct penstock_answer *answer = &job->answer;
	assert(proxied->stage == PROXIED_DECIDING);
	proxied->has_answer = !answer->status;
	if (answer->verdict != PENSTOCK_ALLOW && answer->status != -ESTALE)
		repeat_settle(proxied);
	if (answer->status == -ESTALE) { /* a reload has replaced the rules */
		move_to(proxied, PROXIED_INSPECTING);
		inspect(proxied);
	} else if (answer->status == -ECANCELED) {
		withdraw_and_close(proxied);
	} else if (answer->verdict != PENSTOCK_ALLOW && proxied->retries.progress.failed_status) {
		on_retry_refused(proxied);
	} else if (answer->status) {
		reply_error(proxied, answer->status == -EINVAL ? 400 : 503, answer->problem);
	} else if (answer->verdict != PENSTOCK_ALLOW || job->request.polls) {
		on_refused(proxied);
	} else {
		if (proxied->gateway->shared.settings->attributes.has_rooms)
			sent_forms_note_admission(proxied->gateway->calls, &proxied->exchange, answer);
		forward(proxied);
	}
}

/* Asks the rules about requests whose attributes are complete. */
static void submit(struct gateway *gateway, struct proxied_request *const *batch, size_t count)
{
	struct penstock_job *jobs[HTTP_BATCH_MAX];
	if (!count)
		return;
	for (size_t i = 0; i < count; i++) {
		struct proxied_request *proxied = batch[i];
		move_to(proxied, PROXIED_DECIDING);
		proxied->job.done = on_decided;
		proxied->job.context = proxied;
		proxied->job.request.queues &=
		        !proxied->retries.progress.has_begun || proxied->retries.progress.has_pass;
		proxied->job.request.waits = proxied->job.request.follows_reloads = true;
		proxied->job.request.open_ns = gateway->shared.settings->open_ns;
		jobs[i] = &proxied->job;
		if (gateway->shared.access_log)
			access_record_decision(&proxied->record, gateway->shared.access_log->settings,
			                       &proxied->job.request);
	}
	assert(count == 1 || !jobs[0]->receipt);
	if (jobs[0]->receipt) /* it holds a place in a queue from before a reload */
		penstock_resubmit(gateway->caller, jobs[0]);
	else
		penstock_submit(gateway->caller, jobs, count);
	for (size_t i = 0; i < count; i++)
		if (jobs[i]->answer.status != -EINPROGRESS)
			on_decided(jobs[i]);
		else
			drop_if_client_left(batch[i]);
}

/* Inspecting. */

bool proxied_follow_reload(struct proxied_request *proxied)
{
	struct gateway *old = proxied->gateway, *gateway = old->server->net.context;
	if (gateway == old)
		return false;
	http_server_renew_exchange(gateway->server, &proxied->exchange);
	old->held_body_bytes -= proxied->body.length;
	gateway->held_body_bytes += proxied->body.length;
	proxied->gateway = gateway;
	if (gateway->shared.access_log && !old->shared.access_log)
		access_record_begin(&proxied->record);
	return true;
}

static void on_claimed(void *context, enum idempotency_result result, struct penstock_text recorded)
{
	struct proxied_request *proxied = context;
	const struct inspection found = repeat_note_result(proxied, result, recorded);
	if (!found.status) {
		proxied->repeat.is_known = true;
		move_to(proxied, PROXIED_INSPECTING);
		inspect(proxied);
		return;
	}
	if (proxied->retries.progress.failed_status)
		reply_upstream_failure(proxied, proxied->retries.progress.failed_status);
	else
		reply_error(proxied, found.status, found.problem);
	penstock_finish(&proxied->job);
}

static void claim_or_submit(struct proxied_request *proxied)
{
	if (proxied->needs & PENSTOCK_NEEDS_IDEMPOTENCY && !proxied->repeat.is_known && repeat_find_key(proxied)) {
		move_to(proxied, PROXIED_CLAIMING);
		repeat_claim(proxied, on_claimed);
		return;
	}
	proxied->job.request.is_repeat = proxied->repeat.is_known && proxied->repeat.is_repeat;
	submit(proxied->gateway, &proxied, 1);
}

/* Runs again whenever something that the request was waiting for has come, under the rules that are then in force. */
static void inspect(struct proxied_request *proxied)
{
	assert(proxied->stage == PROXIED_INSPECTING);
	exchange_read_body(&proxied->exchange, false);
	jwt_cancel(&proxied->jwt_wait);
	struct inspection result = proxied_follow_reload(proxied) ? inspect_after_reload(proxied) : INSPECTION_PASSED;
	if (!result.status)
		result = inspect_all(proxied);
	if (!result.status) {
		claim_or_submit(proxied);
		return;
	}
	if (result.status != INSPECTION_WAITS)
		reply_error(proxied, result.status, result.problem);
	penstock_finish(&proxied->job); /* it may have kept a place in a queue from before a reload */
}

static void on_jwt_keys(struct jwt_wait *wait)
{
	inspect(CONTAINER_OF(wait, struct proxied_request, jwt_wait));
}

/* Forwarding: the upstream's events. */

static void release_permits(struct proxied_request *proxied)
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
	write_log_line(proxied);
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
	inspect(proxied);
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
		withdraw_and_close(proxied);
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
	release_permits(proxied);
}

/* The upstream was not asked, so the charge is refunded and no breaker hears of it. Closing the client's connection
 * frees a descriptor. */
static void reject_for_lack_of_descriptors(struct proxied_request *proxied)
{
	proxied->exchange.request.keeps_alive = false;
	proxied->has_answer = false;
	penstock_cancel(&proxied->job);
	repeat_settle(proxied);
	reply_error(proxied, 503, "The gateway has too many connections open.");
}

static void report_failure_to_client(struct proxied_request *proxied, unsigned status)
{
	if (proxied->exchange.progress.status)
		exchange_abort(&proxied->exchange);
	else if (proxied->job.answer.verdict != PENSTOCK_ALLOW) /* it was a refusal's fallback that failed */
		reply_refusal(proxied);
	else
		reply_upstream_failure(proxied, status);
	release_permits(proxied);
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
		forward(proxied);
	else if (choice == RETRY_BACK_OFF)
		back_off(proxied, status);
	else
		report_failure_to_client(proxied, status);
}

static void forward(struct proxied_request *proxied)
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

/* The client's events. */

static struct proxied_request *proxied_of(struct exchange *exchange)
{
	return CONTAINER_OF(exchange, struct proxied_request, exchange);
}

static void reset(struct proxied_request *proxied, struct gateway *gateway)
{
	move_to(proxied, PROXIED_INSPECTING);
	proxied->gateway = gateway;
	proxied->has_answer = proxied->is_stream = proxied->is_logged = proxied->scans_methods =
	        proxied->repeat.is_known = false;
	proxied->has_whole_body = !exchange_has_body(&proxied->exchange);
	retry_reset(proxied);
	proxied->jwt_wait = (struct jwt_wait){ .resume = on_jwt_keys };
	if (gateway->shared.access_log)
		access_record_begin(&proxied->record);
}

/* Pipelined requests that need only their heads are decided as one batch, which is one round trip to Redis. */
static void on_begin(void *context, struct exchange *const *exchanges, size_t count)
{
	struct gateway *gateway = context;
	struct proxied_request *batch[HTTP_BATCH_MAX];
	size_t batched = 0;
	for (size_t i = 0; i < count; i++) {
		struct proxied_request *proxied = proxied_of(exchanges[i]);
		const struct http_head *head = &proxied->exchange.request;
		reset(proxied, gateway);
		if (cors_is_preflight(gateway->shared.cors, head)) {
			move_to(proxied, PROXIED_REPLIED);
			local_reply_preflight(proxied);
			continue;
		}
		const struct inspection result = inspect_head(proxied);
		if (result.status) {
			reply_error(proxied, result.status, result.problem);
		} else if (!proxied->needs && !proxied->scans_methods) {
			batch[batched++] = proxied;
		} else {
			submit(gateway, batch, batched);
			batched = 0;
			inspect(proxied);
		}
	}
	submit(gateway, batch, batched);
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct proxied_request *proxied = proxied_of(exchange);
	assert(proxied->stage == PROXIED_INSPECTING || proxied->stage == PROXIED_FORWARDING);
	if (proxied->stage == PROXIED_INSPECTING) {
		if (!inspect_body(proxied, data))
			inspect(proxied);
	} else if (inspect_allows_late_body(proxied, data)) {
		forward_body(proxied, data);
	} else {
		reject_body(proxied, "The _method field comes too late in this body. Send it first, or in the query.");
	}
}

/* The end may come together with the last piece, at whichever stage that piece left the request in. */
static void on_body_end(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	proxied->has_whole_body = true;
	if (!forward_allows_trailers(proxied)) {
		reject_body(proxied, "A trailer of this request belongs among its headers.");
	} else if (proxied->stage == PROXIED_FORWARDING) {
		upstream_request_end(&proxied->outbound, &exchange->request.trailers);
		outcome_start_clock(proxied);
	} else if (proxied->stage == PROXIED_INSPECTING && !link_is_listed(&proxied->jwt_wait.link)) {
		inspect(proxied);
	}
}

static void on_drained(struct exchange *exchange)
{
	upstream_request_pause(&proxied_of(exchange)->outbound, false);
}

/* A client that has only finished sending looks the same as one that has left, so it still gets a response if one is
 * soon to come. An event stream is not, and is closed. */
static void on_hangup(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	drop_if_client_left(proxied);
	if (proxied->is_stream && exchange->progress.status != 101) {
		upstream_request_cancel(&proxied->outbound);
		exchange_abort(exchange);
	}
}

/* A permit stands for the upstream's work, which goes on although the client has left. */
static bool must_outlive_client(const struct proxied_request *proxied)
{
	const struct upstream_progress *outbound = &proxied->outbound.progress;
	return outbound->is_active && proxied->job.answer.holds && outbound->was_sent && outbound->has_request_ended &&
	       !outbound->is_stream;
}

static void on_finish(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	write_log_line(proxied);
	if (proxied->stage == PROXIED_DECIDING || proxied->stage == PROXIED_BACKING_OFF)
		withdraw(proxied);
	jwt_cancel(&proxied->jwt_wait);
	proxied_release_body(proxied);
	if (must_outlive_client(proxied)) {
		move_to(proxied, PROXIED_DETACHED);
		exchange->progress.is_retained = true;
		list_append(&proxied->gateway->detached, &proxied->link);
		upstream_request_pause(&proxied->outbound, false);
		return;
	}
	if (proxied->stage == PROXIED_FORWARDING)
		outcome_report(proxied, 0);
	repeat_settle(proxied);
	penstock_finish(&proxied->job);
	if (proxied->is_stream) {
		release_permits(proxied);
		link_remove(&proxied->link);
	}
	upstream_request_cancel(&proxied->outbound);
	move_to(proxied, PROXIED_UNUSED);
}

static void on_dispose(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	assert(proxied->stage == PROXIED_UNUSED);
	ps_buffer_free(&proxied->attributes);
	ps_buffer_free(&proxied->body);
	ps_buffer_free(&proxied->record.attributes);
	ps_buffer_free(&proxied->retries.body);
	ps_buffer_free(&proxied->retries.given_texts);
	upstream_request_free(&proxied->outbound);
}

const struct http_handler gateway_handler = {
	.exchange_size = sizeof(struct proxied_request),
	.begin = on_begin,
	.body = on_body,
	.body_end = on_body_end,
	.drained = on_drained,
	.hangup = on_hangup,
	.finish = on_finish,
	.dispose = on_dispose,
};
