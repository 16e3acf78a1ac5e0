/* What permits, breakers and refunds learn of an upstream call. The time that counts runs from the end of the request
 * to the head of the response, so a slow client cannot make the upstream look slow. */
#include "penstock/protection.h"
#include "server/gateway/passage.h"
#include "util/clock.h"

#define ORPHAN_BYTES_MAX (1 << 20) /* past this, closing the connection ends the upstream's work sooner */

void outcome_start_clock(struct passage *passage)
{
	if (passage->job.answer.holds && !passage->outcome.status)
		passage->outcome.asked_ns = system_monotonic_ns();
}

static void stop_clock(struct outcome *outcome)
{
	if (!outcome->status)
		outcome->latency_ns = system_monotonic_ns() - outcome->asked_ns + 1;
}

void outcome_note_head(struct passage *passage, unsigned status)
{
	if (!passage->job.answer.holds)
		return;
	stop_clock(&passage->outcome);
	passage->outcome.status = status;
	if (passage->call.progress.is_stream)
		outcome_report(passage, 0);
}

/* A refund goes by the upstream's own status. The gateway's counts only if the upstream cannot have got the request. */
void outcome_report(struct passage *passage, unsigned failed_status)
{
	struct outcome *outcome = &passage->outcome;
	const unsigned status = outcome->status ? outcome->status : failed_status;
	if (!passage->job.answer.holds || !status || passage->call.progress.was_stale)
		return;
	stop_clock(outcome);
	penstock_report(&passage->job,
	                &(struct penstock_report){ .result = failed_status ? PENSTOCK_FAILURE : PENSTOCK_NO_RESULT,
	                                           .status = status,
	                                           .duration_ns = outcome->latency_ns,
	                                           .is_in_doubt = !outcome->status && passage_was_sent(passage) });
}

void orphan_end(struct passage *passage)
{
	outcome_report(passage, 0);
	http_call_cancel(&passage->call);
	alarm_cancel(passage->gateway->alarms, &passage->alarm);
	penstock_finish(&passage->job);
	link_remove(&passage->outcome.orphan);
	http_server_return_exchange(passage->gateway->server, &passage->exchange);
}

static void on_enough(struct alarm *alarm)
{
	orphan_end(CONTAINER_OF(alarm, struct passage, alarm));
}

static struct passage *orphan_of(struct http_call *call)
{
	return CONTAINER_OF(call, struct passage, call);
}

/* A call cannot be cancelled inside these events. */
static void stop_soon(struct passage *passage)
{
	passage->alarm.ring = on_enough;
	if (!passage->alarm.deadline.sequence)
		alarm_set(passage->gateway->alarms, &passage->alarm, 1);
}

static void on_head(struct http_call *call, const struct http_head *response)
{
	outcome_note_head(orphan_of(call), response->status);
	if (call->progress.is_stream)
		stop_soon(orphan_of(call));
}

static void on_body(struct http_call *call, struct penstock_text data)
{
	if ((orphan_of(call)->outcome.discarded += data.length) > ORPHAN_BYTES_MAX)
		stop_soon(orphan_of(call));
}

static void on_drained(struct http_call *call)
{
	(void)call;
}

static void on_end(struct http_call *call)
{
	orphan_end(orphan_of(call));
}

static void on_failed(struct http_call *call, unsigned status)
{
	outcome_report(orphan_of(call), status);
	orphan_end(orphan_of(call));
}

bool orphan_begin(struct passage *passage)
{
	static const struct http_call_events events = { on_head, on_body, on_body, on_drained, on_end, on_failed };
	struct call_progress *call = &passage->call.progress;
	if (!call->is_active || !passage->job.answer.holds || !call->was_sent || !call->has_request_ended ||
	    call->is_stream)
		return false;
	exchange_retain(&passage->exchange);
	list_append(&passage->gateway->orphans, &passage->outcome.orphan);
	call->events = &events;
	http_call_pause(&passage->call, false);
	return true;
}
