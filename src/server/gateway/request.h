/* One request's way through the gateway. request.c and relay.c take every event and move the stage on. They call:
 *   inspect.c      finds the request's route, and gathers the attributes that the rules read
 *   repeat.c       claims the request's idempotency key, and records whether its charge stands
 *   local_reply.c  answers in place of an upstream: a refusal, a waiting room, an error or a preflight
 *   forward.c      writes the request for the upstream, and the head of its response for the client
 *   outcome.c      tells the rules how the upstream did
 *   retry.c        decides on another attempt, and holds a failed response meanwhile
 *
 * Private to src/server/gateway */
#pragma once

#include "rules/engine.h"
#include "server/frontend/digest.h"
#include "server/frontend/method_scan.h"
#include "server/frontend/room_fields.h"
#include "server/frontend/sent_forms.h"
#include "server/frontend/target.h"
#include "server/gateway/gateway.h"

/* The usual way is INSPECTING, DECIDING, and then FORWARDING or REPLIED. may_follow() in stage.h has them all. */
enum proxied_stage {
	PROXIED_UNUSED,
	PROXIED_INSPECTING,  /* it may be waiting for its body, or for the key that signed its token */
	PROXIED_CLAIMING,    /* its idempotency key */
	PROXIED_DECIDING,    /* the rules have its job, which may be waiting for Redis or in a queue */
	PROXIED_LOOKING_UP,  /* a room has refused its form, and its page must say whether that was sent before */
	PROXIED_FORWARDING,  /* until the response has been relayed */
	PROXIED_BACKING_OFF, /* between two attempts */
	PROXIED_REPLIED,     /* the gateway has answered it, or dropped it, and no upstream is at work on it */
	PROXIED_DETACHED,    /* its client has left, but it keeps its permits until the upstream is done */
};

struct upstream_outcome {
	int64_t asked_ns, latency_ns;
	unsigned status;  /* 0 until the response's head has come */
	size_t discarded; /* bytes of the response since the client left */
};

struct retry_state {
	struct retry_progress {
		struct penstock_attempts attempts;
		bool has_begun;         /* an attempt has been made */
		bool keeps_body;        /* the request's `body` has all of it that has arrived */
		bool holds_response;    /* `outbound.response` and `body` below have the response that failed */
		bool has_pass;          /* an attempt was let in with a pass, so the next needs no place in line */
		bool owes_pass;         /* `given` has one that the client has not been sent */
		bool is_resending;      /* the same attempt again, since its pooled connection had been closed */
		unsigned failed_status; /* of the attempt before this one, or 0 */
		int64_t due_ns;
		const struct pool_target *avoided; /* the server that the attempt before went to */
	} progress;
	struct buffer body; /* of the held response */
	struct penstock_visit given;
	struct buffer given_texts; /* which `given` points into */
};

struct repeat_state {
	bool is_known; /* its key has been claimed, or found */
	bool is_repeat;
	struct text_digest digest; /* of all that a repeat must match */
};

struct proxied_request {
	struct exchange exchange;
	struct gateway *gateway;
	const struct upstream *upstream;
	enum proxied_stage stage;
	enum target_shape shape;
	unsigned needs;  /* PENSTOCK_NEEDS_BODY and the like */
	bool has_answer; /* job.answer is valid */
	bool has_whole_body, is_stream, is_logged;
	bool scans_methods;    /* _method in its body could bring it under more rules */
	uint64_t body_methods; /* the methods from its body that it was decided with */

	struct buffer attributes;
	struct buffer body; /* what was read of it for the rules, or is kept for another attempt */
	struct jwt_wait jwt_wait;
	struct penstock_job job;
	struct link link;                /* in its gateway's `streams` or `detached` */
	struct detached_permit *permits; /* of a stream, whose job has ended */
	struct timer timer;
	struct access_record record;
	struct upstream_request outbound;
	struct upstream_outcome outcome;
	struct retry_state retries;
	struct method_scan method_scan;
	struct idempotency_claim *claim; /* of its idempotency key, or for the look-up of its form; or NULL */
	struct repeat_state repeat;
};

/* Whether any of the present attempt may have reached an upstream. */
static inline bool proxied_was_sent(const struct proxied_request *proxied)
{
	return proxied->outbound.progress.was_sent || proxied->retries.progress.is_resending;
}

/* Whether there may be a ticket, a pass or a visitor's id for the response. */
static inline bool proxied_has_room(const struct proxied_request *proxied)
{
	return (proxied->has_answer && (proxied->job.answer.place || proxied->job.answer.visit)) ||
	       proxied->retries.progress.owes_pass;
}

/* Appends to `body`, which counts against what the worker may hold. Returns: false if memory is short. */
static inline bool proxied_keep_body(struct proxied_request *proxied, struct penstock_text data)
{
	const size_t before = proxied->body.length;
	buffer_append(&proxied->body, data);
	proxied->gateway->held_body_bytes += proxied->body.length - before;
	return !proxied->body.failed;
}

static inline void proxied_release_body(struct proxied_request *proxied)
{
	assert(proxied->gateway->held_body_bytes >= proxied->body.length);
	proxied->gateway->held_body_bytes -= proxied->body.length;
	buffer_clear(&proxied->body);
}

/* Returns: whether a reload has replaced its gateway. It then belongs to the new one. */
bool proxied_follow_reload(struct proxied_request *proxied);
void proxied_end_detached(struct proxied_request *proxied);

struct inspection {
	unsigned status; /* 0 to go on, INSPECTION_WAITS, or the HTTP status to answer with */
	const char *problem;
};

#define INSPECTION_PASSED ((struct inspection){ 0 })
#define INSPECTION_WAITS JWT_WAITING /* for more of the body, or for the token's key */

/* Finds the route, gathers the attributes of the head, and sets `needs` and scans_methods. It never waits. */
struct inspection inspect_head(struct proxied_request *proxied);
/* The same once more, since the new rules may route the request elsewhere and read other parts of it. */
struct inspection inspect_after_reload(struct proxied_request *proxied);
/* Gathers all the attributes afresh. Claims and body fields lie in memory that the worker's requests share, so submit
 * the request at once. */
struct inspection inspect_all(struct proxied_request *proxied);
/* Holds a piece of the body. Returns: false if no more can be held, so that inspect_all() will not wait for it. */
bool inspect_body(struct proxied_request *proxied, struct penstock_text data);
/* For a piece of the body that the rules did not wait for. Returns: false if it names a method that they had to see. */
bool inspect_allows_late_body(struct proxied_request *proxied, struct penstock_text data);

/* For a request whose attributes are complete. Returns: whether it has an idempotency key. If so, claim it at once. */
bool repeat_find_key(struct proxied_request *proxied);
/* `done` gets the request, perhaps before this returns, and passes what else it gets to repeat_note_result(). */
void repeat_claim(struct proxied_request *proxied, idempotency_done *done);
struct inspection repeat_note_result(struct proxied_request *proxied, enum idempotency_result result,
                                     struct penstock_text recorded);
void repeat_end_claim(struct proxied_request *proxied);

/* Call it when the request's charge can no longer change, but before its job is finished. For a job that is cancelled,
 * call it afterwards, with has_answer cleared. */
static inline void repeat_settle(struct proxied_request *proxied)
{
	if (proxied->claim)
		repeat_end_claim(proxied);
}

void local_reply_preflight(struct proxied_request *proxied);
void local_reply_error(struct proxied_request *proxied, unsigned status, const char *detail);
void local_reply_refusal(struct proxied_request *proxied);
/* was_sent: as for room_reply(). */
void local_reply_room(struct proxied_request *proxied, bool was_sent);

void forward_request(struct proxied_request *proxied, const struct upstream_request_events *events);
void forward_body(struct proxied_request *proxied, struct penstock_text data);
/* Some servers add trailers to the headers, so no trailer may be a field that the rules or the gateway act on. */
bool forward_allows_trailers(const struct proxied_request *proxied);
/* Gives the client its ticket or passes. response: the upstream's, or NULL. */
void forward_room_fields(const struct proxied_request *proxied, struct http_fields *fields,
                         const struct http_head *response);
void forward_response_head(struct proxied_request *proxied, const struct http_head *response);

/* These do nothing unless the job holds a permit or awaits an outcome. failed_status is 0 unless the attempt failed. */
void outcome_start_clock(struct proxied_request *proxied);
void outcome_note_head(struct proxied_request *proxied, const struct http_head *response);
void outcome_report(struct proxied_request *proxied, unsigned failed_status);

enum retry_choice {
	RETRY_GIVE_UP,
	RETRY_RESEND,   /* at once, without asking the rules again */
	RETRY_BACK_OFF, /* until retries.progress.due_ns */
};

void retry_reset(struct proxied_request *proxied);
/* Call it once the request has its new route. */
void retry_follow_reload(struct proxied_request *proxied);
/* Call it once the upstream request has been started. */
void retry_begin_attempt(struct proxied_request *proxied);
/* Ends the job of an attempt that another will follow. */
void retry_end_attempt(struct proxied_request *proxied, unsigned failed_status);
void retry_keep_body(struct proxied_request *proxied, struct penstock_text data);
/* A response whose status calls for another attempt is held back, to be sent only if that attempt cannot be made.
 * Each returns: whether it has kept this part, so that it must not be relayed. */
bool retry_holds_head(struct proxied_request *proxied, const struct http_head *response);
bool retry_holds_body(struct proxied_request *proxied, struct penstock_text data);
/* Sends the client what has been held, and stops holding. It does not end the response. */
void retry_relay_held_response(struct proxied_request *proxied);
bool retry_is_still_possible(const struct proxied_request *proxied);
/* For an attempt that got no complete response. */
enum retry_choice retry_after_failure(struct proxied_request *proxied);
