/* What permits, breakers and refunds learn of an upstream call. The time that counts runs from the end of the request
 * to the head of the response, so a slow client cannot make the upstream look slow. */
#include "penstock/protection.h"
#include "server/gateway/request.h"
#include "util/clock.h"

#define DISCARDED_BYTES_MAX (1 << 20) /* past this, closing the connection ends the upstream's work sooner */

void outcome_start_clock(struct proxied_request *proxied)
{
	if (proxied->job.answer.holds && !proxied->outcome.status)
		proxied->outcome.asked_ns = system_monotonic_ns();
}

static void stop_clock(struct upstream_outcome *outcome)
{
	if (!outcome->status)
		outcome->latency_ns = system_monotonic_ns() - outcome->asked_ns + 1;
}

void outcome_note_head(struct proxied_request *proxied, unsigned status)
{
	if (!proxied->job.answer.holds)
		return;
	stop_clock(&proxied->outcome);
	proxied->outcome.status = status;
	if (proxied->outbound.progress.is_stream)
		outcome_report(proxied, 0);
}

/* A refund goes by the upstream's own status. The gateway's counts only if the upstream cannot have got the request. */
void outcome_report(struct proxied_request *proxied, unsigned failed_status)
{
	struct upstream_outcome *outcome = &proxied->outcome;
	const unsigned status = outcome->status ? outcome->status : failed_status;
	if (!proxied->job.answer.holds || !status || proxied->outbound.progress.was_stale)
		return;
	stop_clock(outcome);
	penstock_report(&proxied->job,
	                &(struct penstock_report){ .result = failed_status ? PENSTOCK_FAILURE : PENSTOCK_NO_RESULT,
	                                           .status = status,
	                                           .duration_ns = outcome->latency_ns,
	                                           .is_in_doubt = !outcome->status && proxied_was_sent(proxied) });
}

void proxied_end_detached(struct proxied_request *proxied)
{
	outcome_report(proxied, 0);
	upstream_request_cancel(&proxied->outbound);
	ps_timer_cancel(proxied->gateway->timers, &proxied->timer);
	penstock_finish(&proxied->job);
	link_remove(&proxied->outcome.detached);
	http_server_return_exchange(proxied->gateway->server, &proxied->exchange);
}

static void on_enough(struct timer *timer)
{
	proxied_end_detached(CONTAINER_OF(timer, struct proxied_request, timer));
}

static struct proxied_request *detached_of(struct upstream_request *outbound)
{
	return CONTAINER_OF(outbound, struct proxied_request, outbound);
}

/* A call cannot be cancelled inside these events. */
static void stop_soon(struct proxied_request *proxied)
{
	proxied->timer.expired = on_enough;
	if (!proxied->timer.deadline.sequence)
		ps_timer_set(proxied->gateway->timers, &proxied->timer, 1);
}

static void on_head(struct upstream_request *outbound, const struct http_head *response)
{
	outcome_note_head(detached_of(outbound), response->status);
	if (outbound->progress.is_stream)
		stop_soon(detached_of(outbound));
}

static void on_body(struct upstream_request *outbound, struct penstock_text data)
{
	if ((detached_of(outbound)->outcome.discarded += data.length) > DISCARDED_BYTES_MAX)
		stop_soon(detached_of(outbound));
}

static void on_end(struct upstream_request *outbound)
{
	proxied_end_detached(detached_of(outbound));
}

static void on_failed(struct upstream_request *outbound, unsigned status)
{
	outcome_report(detached_of(outbound), status);
	proxied_end_detached(detached_of(outbound));
}

bool proxied_detach(struct proxied_request *proxied)
{
	static const struct upstream_request_events events = {
		.head = on_head, .body = on_body, .end = on_end, .failed = on_failed
	};
	struct upstream_progress *outbound = &proxied->outbound.progress;
	if (!outbound->is_active || !proxied->job.answer.holds || !outbound->was_sent || !outbound->has_request_ended ||
	    outbound->is_stream)
		return false;
	exchange_retain(&proxied->exchange);
	list_append(&proxied->gateway->detached, &proxied->outcome.detached);
	outbound->events = &events;
	upstream_request_pause(&proxied->outbound, false);
	return true;
}
