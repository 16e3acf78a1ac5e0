/* The state machine of a proxied request: the events of its client and of the rules. relay.c has those of its upstream.
 * Only these two files change the stage; the steps that they call report back by their results. */
#include <errno.h>

#include "penstock/protection.h"
#include "server/frontend/refusal.h"
#include "server/frontend/room_reply.h"
#include "server/gateway/stage.h"

/* Ending a request without a response from the upstream. */

void proxied_write_log_line(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	if (gateway->shared.access_log && !proxied->is_logged)
		access_writer_add(&gateway->access_writer, &proxied->exchange, &proxied->record,
		                  proxied->has_answer ? &proxied->job.answer : NULL);
	proxied->is_logged = true;
}

void proxied_reply_error(struct proxied_request *proxied, unsigned status, const char *detail)
{
	move_to(proxied, PROXIED_REPLIED);
	local_reply_error(proxied, status, detail);
}

void proxied_reply_upstream_failure(struct proxied_request *proxied, unsigned status)
{
	proxied_reply_error(proxied, status,
	                    status == 504
	                            ? "The server behind this gateway did not answer in time."
	                            : "The server behind this gateway could not be reached, or gave no valid answer.");
}

void proxied_reply_refusal(struct proxied_request *proxied)
{
	move_to(proxied, PROXIED_REPLIED);
	local_reply_refusal(proxied);
}

/* For a request that will not go ahead. Its charge is refunded, where the rules allow that. */
static void withdraw(struct proxied_request *proxied)
{
	move_to(proxied, PROXIED_REPLIED);
	proxied_write_log_line(proxied);
	ps_timer_cancel(proxied->gateway->calls->timers, &proxied->timer);
	penstock_cancel(&proxied->job);
	proxied->has_answer = false;
	repeat_settle(proxied);
}

void proxied_withdraw_and_close(struct proxied_request *proxied)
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
		proxied_withdraw_and_close(proxied);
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
		proxied_reply_error(proxied, 400, problem);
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
		proxied_reply_refusal(proxied);
		return;
	}
	proxied->upstream = fallback;
	proxied_forward(proxied);
}

/* The client is told how the attempt before failed, and not that the rules refused another. */
static void on_retry_refused(struct proxied_request *proxied)
{
	if (!proxied->retries.progress.holds_response) {
		proxied_reply_upstream_failure(proxied, proxied->retries.progress.failed_status);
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
		proxied_inspect(proxied);
	} else if (answer->status == -ECANCELED) {
		proxied_withdraw_and_close(proxied);
	} else if (answer->verdict != PENSTOCK_ALLOW && proxied->retries.progress.failed_status) {
		on_retry_refused(proxied);
	} else if (answer->status) {
		proxied_reply_error(proxied, answer->status == -EINVAL ? 400 : 503, answer->problem);
	} else if (answer->verdict != PENSTOCK_ALLOW || job->request.polls) {
		on_refused(proxied);
	} else {
		if (proxied->gateway->shared.settings->attributes.has_rooms)
			sent_forms_note_admission(proxied->gateway->calls, &proxied->exchange, answer);
		proxied_forward(proxied);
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
		proxied_inspect(proxied);
		return;
	}
	if (proxied->retries.progress.failed_status)
		proxied_reply_upstream_failure(proxied, proxied->retries.progress.failed_status);
	else
		proxied_reply_error(proxied, found.status, found.problem);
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
void proxied_inspect(struct proxied_request *proxied)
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
		proxied_reply_error(proxied, result.status, result.problem);
	penstock_finish(&proxied->job); /* it may have kept a place in a queue from before a reload */
}

static void on_jwt_keys(struct jwt_wait *wait)
{
	proxied_inspect(CONTAINER_OF(wait, struct proxied_request, jwt_wait));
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
			proxied_reply_error(proxied, result.status, result.problem);
		} else if (!proxied->needs && !proxied->scans_methods) {
			batch[batched++] = proxied;
		} else {
			submit(gateway, batch, batched);
			batched = 0;
			proxied_inspect(proxied);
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
			proxied_inspect(proxied);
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
		proxied_inspect(proxied);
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
	proxied_write_log_line(proxied);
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
		proxied_release_permits(proxied);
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
