/* One request's way through the gateway. Private to it. In order:
 *   inspect.c     finds its route and its attributes, and submits it to the rules
 *   admission.c  acts on their answer: refuses it (local_reply.c), or lets it go
 *   forward.c    relays it to an upstream, and the response back
 *   outcome.c    tells the rules how that went, and keeps a call's permits after its client has left
 *   retry.c      sends a request that failed round again */
#pragma once

#include "rules/decision/detached_permits.h"
#include "server/frontend/method_scan.h"
#include "server/frontend/target.h"
#include "server/gateway/gateway.h"
#include "server/gateway/retry.h"

enum proxied_stage {
	PROXIED_INSPECTING, /* the rules have not been asked yet */
	PROXIED_DECIDING,
	PROXIED_BACKING_OFF, /* between two attempts */
	PROXIED_FORWARDING,
	PROXIED_REPLIED, /* by the gateway itself */
};

struct upstream_outcome {
	int64_t asked_ns, latency_ns;
	unsigned status; /* 0 until the response's head has come */
	size_t discarded;
	struct link detached;
};

struct proxied_request {
	struct exchange exchange;
	struct gateway *gateway;
	const struct upstream *upstream;
	enum proxied_stage stage;
	enum target_shape shape;
	unsigned needs; /* PENSTOCK_NEEDS_BODY and the like */
	bool has_answer, has_whole_body, is_stream, is_logged;
	bool scans_methods;    /* _method in its body could bring it under more rules */
	uint64_t body_methods; /* those that it was decided with */

	struct buffer attributes;
	struct buffer body; /* what was read of it for the rules, or is kept for another attempt */
	struct jwt_wait jwt_wait;
	struct penstock_job job;
	struct link stream;              /* among its gateway's */
	struct detached_permit *permits; /* of a stream, whose job has ended */
	struct timer timer;
	struct access_record record;
	struct upstream_request outbound;
	struct upstream_outcome outcome;
	struct retry_state retries;
	struct method_scan method_scan;
};

static inline struct proxied_request *proxied_of(struct exchange *exchange)
{
	return CONTAINER_OF(exchange, struct proxied_request, exchange);
}

/* Whether any of the present attempt may have reached an upstream. */
static inline bool proxied_was_sent(const struct proxied_request *proxied)
{
	return proxied->outbound.progress.was_sent || proxied->retries.progress.is_resending;
}

/* Writes its line of the access log, once. */
void proxied_log(struct proxied_request *proxied);

/* Gives back its permits, once the upstream has no more to do for it. */
void proxied_release(struct proxied_request *proxied);
/* Its response has turned out to be a stream, which needs nothing more of the rules. */
void proxied_begin_stream(struct proxied_request *proxied);
/* Returns: whether a reload has replaced its gateway. It then belongs to the new one. */
bool proxied_follow_reload(struct proxied_request *proxied);

void inspect_begin(void *context, struct exchange *const *exchanges, size_t count);
void inspect_body(struct proxied_request *proxied, struct penstock_text data);
void inspect_body_end(struct proxied_request *proxied);
/* For a piece of the body that the rules did not wait for. Returns: false if it names a method that they had to see. */
bool inspect_allows_late_body(struct proxied_request *proxied, struct penstock_text data);
/* Returns: false if memory is short. */
bool inspect_keep_body(struct proxied_request *proxied, struct penstock_text data);
/* Submits it to the rules again: those that are in force now. */
void inspect_repeat(struct proxied_request *proxied);
void inspect_release_body(struct proxied_request *proxied);

/* Their requests must be complete. */
void admission_submit(struct gateway *gateway, struct proxied_request *const *passages, size_t count);
/* Drops the request if its client has left while it waits its turn. */
void admission_notice_hangup(struct proxied_request *proxied);
/* For a passage that will not go ahead: its charge goes back, where that keeps the rules' promise. */
void admission_withdraw(struct proxied_request *proxied);
/* The same, and its connection closes. */
void admission_drop(struct proxied_request *proxied);

void local_reply_preflight(struct proxied_request *proxied);
void local_reply_error(struct proxied_request *proxied, unsigned status, const char *detail);
void local_reply_upstream_failure(struct proxied_request *proxied, unsigned status);
void local_reply_refusal(struct proxied_request *proxied);

void forward_start(struct proxied_request *proxied);
void forward_body(struct proxied_request *proxied, struct penstock_text data);
/* Some servers add trailers to the headers, so none may be a field that the rules or the gateway go by. */
bool forward_allows_trailers(const struct proxied_request *proxied);
/* Ends a request with a 400, so that an upstream that has part of its body never sees it whole. */
void forward_abort(struct proxied_request *proxied, const char *problem);
void forward_response_head(struct proxied_request *proxied, const struct http_head *response);

/* These do nothing unless the job holds a permit or awaits an outcome. failed_status: 0 if the call did not fail. */
void outcome_start_clock(struct proxied_request *proxied);
void outcome_note_head(struct proxied_request *proxied, unsigned status);
void outcome_report(struct proxied_request *proxied, unsigned failed_status);

/* Inside `finish`. Returns: whether the upstream is at work on the request, so that the passage goes on without its
 * client and ends itself. */
bool proxied_detach(struct proxied_request *proxied);
void proxied_end_detached(struct proxied_request *proxied);

void retry_reset(struct proxied_request *proxied);
/* Once it has its new route. */
void retry_follow_reload(struct proxied_request *proxied);
void retry_free(struct proxied_request *proxied);
/* Once the call has been started. */
void retry_begin_attempt(struct proxied_request *proxied);
void retry_keep_body(struct proxied_request *proxied, struct penstock_text data);
/* Each returns: whether it has taken the event over, so that the client is not to be told. */
bool retry_holds_head(struct proxied_request *proxied, const struct http_head *response);
bool retry_holds_body(struct proxied_request *proxied, struct penstock_text data);
bool retry_holds_trailers(struct proxied_request *proxied, const struct http_fields *trailers);
bool retry_after_response(struct proxied_request *proxied);
bool retry_after_failure(struct proxied_request *proxied, unsigned status);
/* The rules did not admit this attempt. Returns: whether there was one before, whose failure is now the answer. */
bool retry_gives_up(struct proxied_request *proxied);
