/* One request's way through the gateway. Private to it. In order:
 *   intake.c     finds its route and its attributes, and submits it to the rules
 *   admission.c  acts on their answer: refuses it (answer.c), or lets it go
 *   forward.c    relays it to an upstream, and the response back
 *   outcome.c    tells the rules how that went, and keeps a call's permits after its client has left
 *   retry.c      sends a request that failed round again */
#pragma once

#include "rules/guard/kept_permits.h"
#include "server/gateway/gateway.h"
#include "server/gateway/method_scan.h"
#include "server/gateway/retry.h"
#include "server/gateway/target.h"

enum passage_stage {
	PASSAGE_ARRIVING, /* the rules have not been asked yet */
	PASSAGE_DECIDING,
	PASSAGE_WAITING, /* between two attempts */
	PASSAGE_FORWARDED,
	PASSAGE_ANSWERED, /* by the gateway itself */
};

struct outcome {
	int64_t asked_ns, latency_ns;
	unsigned status; /* 0 until the response's head has come */
	size_t discarded;
	struct link orphan;
};

struct passage {
	struct exchange exchange;
	struct gateway *gateway;
	const struct upstream *upstream;
	enum passage_stage stage;
	enum target_shape shape;
	unsigned needs; /* PENSTOCK_NEEDS_BODY and the like */
	bool has_answer, has_whole_body, is_stream, is_logged;
	bool scans_methods;    /* _method in its body could bring it under more rules */
	uint64_t body_methods; /* those that it was decided with */

	struct buffer attributes;
	struct buffer body; /* what was read of it for the rules, or is kept for another attempt */
	struct jwt_wait jwt_wait;
	struct penstock_job job;
	struct link stream;          /* among its gateway's */
	struct kept_permit *permits; /* of a stream, whose job has ended */
	struct alarm alarm;
	struct access_record record;
	struct http_call call;
	struct outcome outcome;
	struct retrying retrying;
	struct method_scan method_scan;
};

static inline struct passage *passage_of(struct exchange *exchange)
{
	return CONTAINER_OF(exchange, struct passage, exchange);
}

/* Whether any of the present attempt may have reached an upstream. */
static inline bool passage_was_sent(const struct passage *passage)
{
	return passage->call.progress.was_sent || passage->retrying.progress.is_resending;
}

/* Writes its line of the access log, once. */
void passage_log(struct passage *passage);

/* Gives back its permits, once the upstream has no more to do for it. */
void passage_release(struct passage *passage);
/* Its response has turned out to be a stream, which needs nothing more of the rules. */
void passage_begin_stream(struct passage *passage);
/* Returns: whether a reload has replaced its gateway. It then belongs to the new one. */
bool passage_follow_reload(struct passage *passage);

void intake_begin(void *context, struct exchange *const *exchanges, size_t count);
void intake_body(struct passage *passage, struct penstock_text data);
void intake_body_end(struct passage *passage);
/* For a piece of the body that the rules did not wait for. Returns: false if it names a method that they had to see. */
bool intake_allows_late_body(struct passage *passage, struct penstock_text data);
/* Returns: false if memory is short. */
bool intake_keep_body(struct passage *passage, struct penstock_text data);
/* Submits it to the rules again: those that are in force now. */
void intake_repeat(struct passage *passage);
void intake_release_body(struct passage *passage);

/* Their requests must be complete. */
void admission_submit(struct gateway *gateway, struct passage *const *passages, size_t count);
/* Drops the request if its client has left while it waits its turn. */
void admission_notice_hangup(struct passage *passage);
/* For a passage that will not go ahead: its charge goes back, where that keeps the rules' promise. */
void admission_withdraw(struct passage *passage);
/* The same, and its connection closes. */
void admission_drop(struct passage *passage);

void answer_preflight(struct passage *passage);
void answer_error(struct passage *passage, unsigned status, const char *detail);
void answer_upstream_failure(struct passage *passage, unsigned status);
void answer_refusal(struct passage *passage);

void forward_start(struct passage *passage);
void forward_body(struct passage *passage, struct penstock_text data);
/* Some servers add trailers to the headers, so none may be a field that the rules or the gateway go by. */
bool forward_allows_trailers(const struct passage *passage);
/* Ends a request with a 400, so that an upstream that has part of its body never sees it whole. */
void forward_cut_off(struct passage *passage, const char *problem);
void forward_response_head(struct passage *passage, const struct http_head *response);

/* These do nothing unless the job holds a permit or awaits an outcome. failed_status: 0 if the call did not fail. */
void outcome_start_clock(struct passage *passage);
void outcome_note_head(struct passage *passage, unsigned status);
void outcome_report(struct passage *passage, unsigned failed_status);

/* Inside `finish`. Returns: whether the upstream is at work on the request, so that the passage goes on without its
 * client and ends itself. */
bool orphan_begin(struct passage *passage);
void orphan_end(struct passage *passage);

void retry_reset(struct passage *passage);
/* Once it has its new route. */
void retry_follow_reload(struct passage *passage);
void retry_free(struct passage *passage);
/* Once the call has been started. */
void retry_begin_attempt(struct passage *passage);
void retry_keep_body(struct passage *passage, struct penstock_text data);
/* Each returns: whether it has taken the event over, so that the client is not to be told. */
bool retry_holds_head(struct passage *passage, const struct http_head *response);
bool retry_holds_body(struct passage *passage, struct penstock_text data);
bool retry_holds_trailers(struct passage *passage, struct penstock_text lines);
bool retry_after_response(struct passage *passage);
bool retry_after_failure(struct passage *passage, unsigned status);
/* The rules did not admit this attempt. Returns: whether there was one before, whose failure is now the answer. */
bool retry_gives_up(struct passage *passage);
