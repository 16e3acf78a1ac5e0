/* Reports an upstream's result to the rules, for adaptive limits, breakers and refunds. The latency runs from the end
 * of the request to the head of the response, so a slow client cannot make the upstream look slow. */
#include "penstock/protection.h"
#include "server/gateway/request.h"
#include "util/clock.h"

void outcome_start_clock(struct proxied_request *proxied)
{
	if (proxied->job.answer.holds && !proxied->outcome.status)
		proxied->outcome.asked_ns = system_monotonic_ns();
}

static void stop_clock(struct upstream_outcome *outcome)
{
	if (!outcome->status)
		outcome->latency_ns = system_monotonic_ns() - outcome->asked_ns + 1; /* 0 would ask for the default */
}

/* A waiting room must hear of a failure before the head is relayed, since that changes the ticket or pass in it. */
void outcome_note_head(struct proxied_request *proxied, const struct http_head *response)
{
	if (!proxied->job.answer.holds)
		return;
	stop_clock(&proxied->outcome);
	proxied->outcome.status = response->status;
	if (proxied->job.answer.visit && room_response_ends_passes(response)) {
		penstock_end_passes(&proxied->job);
		sent_forms_note(proxied->gateway->calls, &proxied->exchange);
	}
	const bool concerns_room = proxied->gateway->shared.settings->attributes.has_rooms &&
	                           (response->status == 404 || response->status >= 500);
	if (proxied->outbound.progress.is_stream || concerns_room)
		outcome_report(proxied, 0);
}

/* Refunds are decided by the upstream's own status. The gateway's 502 or 504 earns one only if the upstream cannot
 * have received the request. */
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
