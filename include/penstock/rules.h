/* libpenstock-rules: decide requests by a rule file. Load the rules, make one engine (which holds the counts), and give
 * each thread a caller (its handle to the engine). Times are nanoseconds.
 *
 * A rule "covers" the requests that it matches and does not exempt. A "shared" rule is counted in a store, such as
 * Redis, and a "local" rule in this process.
 *
 * Nothing here prints, exits or touches signals. After fork, the child must make an engine of its own. */
#ifndef PENSTOCK_RULES_H
#define PENSTOCK_RULES_H

#include <string.h>

#include "penstock/limit.h"
#include "penstock/text.h"
#include "penstock/version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An exact decimal: units / 10^decimals. 12.50 is { 1250, 2 }. */
struct penstock_amount {
	uint64_t units;
	unsigned decimals;
};

#define PENSTOCK_AMOUNT_SIZE 24

/* Write the amount into `buffer` with all its decimals (at most 18), or write "unlimited". Returns: buffer. */
char *penstock_amount_format(struct penstock_amount amount, char buffer[PENSTOCK_AMOUNT_SIZE]);

struct penstock_error {
	char message[1024]; /* "FILE:LINE:COLUMN: cause", without a final newline */
};

/* ---- Rule sets. They never change, so any number of threads may share one. ---- */

struct penstock_rules;

/* Load a rule file. The sections that configure the server or Redis are kept, but not checked.
 * Returns: 0, or with *error set: -EINVAL for a bad file, -ENOMEM, or the -errno from reading the file. */
int penstock_rules_load(const char *path, struct penstock_rules **rules, struct penstock_error *error);

/* penstock_rules_load for text that is already in memory. `path` is the file name shown in errors, and any files that
 * the text refers to are looked for in the folder of `path`. */
int penstock_rules_parse(struct penstock_text yaml, const char *path, struct penstock_rules **rules,
                         struct penstock_error *error);

/* An engine holds its own reference to the rules, so you may free them right after penstock_engine_new. NULL is
 * fine. */
void penstock_rules_free(struct penstock_rules *rules);

struct penstock_rule {
	const char *name; /* letters, digits and - _ . : / only */
	size_t index;     /* in file order */
	unsigned decimals;
	bool shadow;            /* it reports what it would refuse, and refuses nothing */
	const char *const *key; /* the names of the attributes that make up the key */
	size_t key_count;
	const char *cost;        /* the name of the attribute that gives the cost, or NULL */
	const char *idempotency; /* the name of the attribute that marks a repeated request, or NULL */
};

size_t penstock_rules_count(const struct penstock_rules *rules);
const struct penstock_rule *penstock_rules_at(const struct penstock_rules *rules, size_t index);

/* Returns: whether the file has a `redis` section and a rule that is shared through it. */
bool penstock_rules_shared(const struct penstock_rules *rules);

/* The names of the attributes that the rules read; a request needs no others. If the rules read query.* or param.*, the
 * list also has `path`. If they read cookie.*, it also has `header.cookie`. The names end in a NUL and live as long as
 * the rules. */
const struct penstock_text *penstock_rules_inputs(const struct penstock_rules *rules, size_t *count);

/* Returns: the attribute that `name` is derived from ("path" or "header.cookie"), or NULL. */
const char *penstock_attribute_source(const char *name);

/* ---- Requests ---- */

/* Names ignore ASCII case, and may repeat. Pass the following exactly as the client sent them; the engine normalizes
 * them:
 *   path           the request target, with its ?query. query.* and param.* are derived from it
 *   header.cookie  cookie.* is derived from it
 *   host, ip       with or without a port
 * Pass `ip` even if no rule reads it. When a rule runs short of memory, the engine limits how many new keys each
 * address may add. */
struct penstock_attribute {
	struct penstock_text name;
	struct penstock_text value;
};

struct penstock_request {
	const struct penstock_attribute *attributes;
	size_t attribute_count;
	struct penstock_amount cost; /* left at zero, it is 1 */
	bool look_only;              /* use a cost of 0 on every rule */
	bool rehearse;               /* a dry run: check the cost, but charge nothing and wait for nothing */
	/* The attributes come from an untrusted client. If one of them gives a cost of 0, the request is a bad
	 * request. */
	bool from_client;
	bool untrusted_proxy; /* `ip` is the address of an untrusted proxy, so no exemption by address applies */
	bool queues;          /* the client can wait in a waiting room, with a ticket: see penstock/room.h */
	/* With `queues`: only renew the place of the request's ticket. Nothing is charged, and no other rule is asked.
	 * The answer has a place, or else is PENSTOCK_ALLOW, which here means only that the real request should be
	 * sent. */
	bool polls;
	bool returns_by_hand; /* with `queues`: a person must send the request again, so its place is held for longer */

	/* If set, the engine itself holds the request while it is in a bucket's queue. The answer comes when the
	 * request may go ahead, and the other rules are charged at that point. If not set, all rules are charged at
	 * once, and you must delay the request by the answer's wait_ns yourself.
	 * See penstock/protection.h for this field and the next. */
	bool waits;
	bool follows_reloads; /* if the rules change while the request is pending, its status becomes -ESTALE */

	/* Optional: check only this rule, whether or not it covers the request. In that case, pass any param.* values
	 * as attributes. */
	const struct penstock_rule *only_rule;

	/* Optional, for replaying recorded traffic: decide at unix_ns, which stands in for both the wall clock and the
	 * monotonic clock. Use it for all of an engine's requests or for none. A store still uses its own clock. */
	bool has_time;
	int64_t unix_ns;

	/* Optional: the longest that the request may be made to wait, in a bucket's queue or for a permit, or
	 * PENSTOCK_NO_WAIT. It can only shorten a rule's max_wait. */
	int64_t max_wait_ns;
	/* Give every rule that covers the request an outcome, even if another has refused it. That can take one more
	 * call to the store. */
	bool details;
	/* The request repeats one that was charged, so the rules whose `idempotency` attribute it has are left out. */
	bool is_repeat;

	/* Optional: for how long you may yet refund the request. Until you settle or end its job, or this has passed, a
	 * `total` that it has used up is denied to others and not yet gone. Default: a minute for a rule with `refund`.
	 */
	int64_t open_ns;

	/* Optional, with only_rule: an operator's change to the key, in place of a charge. `cost` is its amount,
	 * whatever the rule's own cost. ALLOW means that it is done, and `remaining` is what the key then has left.
	 * UNAVAILABLE means that memory is short, or that the store is not known to have done it. */
	enum penstock_operation operation;
	int64_t used_unix_ns; /* optional, for PENSTOCK_ADD_USE: when the use was. Only the windows heed it */
};

/* Set the cost from text such as "3" or "12.50"; "0" sets look_only.
 * Returns: NULL, or a static phrase that says what is wrong, such as "is negative". */
const char *penstock_request_set_cost(struct penstock_request *request, struct penstock_text text);

/* ---- Answers ---- */

/* One rule's part in a decision. Amounts are in the rule's smallest unit: see its `decimals`. */
struct penstock_outcome {
	const struct penstock_rule *rule;
	const struct penstock_limit *limit; /* this key's limit: an override, a tier or the rule's own */
	struct penstock_decision decision; /* this rule's decision. The cost is taken off `remaining` only if charged */
	int64_t refill_ns;                 /* time until `remaining` next rises; 0 if it is at its maximum */
	uint64_t cost;
	struct penstock_text key; /* encoded: see penstock_outcome_key */
};

struct penstock_answer {
	/* 0, -EINVAL for a bad request (HTTP 400), -ENOMEM, -ECANCELED, -ESTALE, or -EINPROGRESS while pending. If it
	 * is not 0, nothing is charged, the verdict is not ALLOW, and `problem` is a sentence that says why. That
	 * sentence never includes text from the request. */
	int status;
	const char *problem;

	enum penstock_verdict verdict;
	/* The rule that refused the request or found it bad, or else the rule with the least remaining. NULL if no rule
	 * covers the request. The verdict is then ALLOW, or NEVER if the file says `unmatched: refuse`. */
	const struct penstock_rule *rule;
	int64_t wait_ns;                  /* PENSTOCK_ALLOW: the longest of the rules' waits */
	int64_t due_ns;                   /* PENSTOCK_ALLOW: when that wait ends, on the monotonic clock */
	int64_t retry_after_ns;           /* set for PENSTOCK_DENY, and when an open breaker refuses */
	struct penstock_amount remaining; /* on `rule`. If that is NULL, units is PENSTOCK_UNLIMITED */
	/* These two may be NULL: see penstock/room.h. An admitted request gets a place only when you report that it
	 * failed, and retry_after_ns then says when it should come again. A report may also take back a new pass. */
	const struct penstock_place *place;
	const struct penstock_visit *visit;

	int64_t queued_ns; /* how long it waited for permits and in queues, before this answer */
	/* The request was admitted, and you should keep the job until the request ends: see penstock/protection.h. */
	bool holds;
	/* The request was refused because the store was unreachable or memory was short, so it is not known to be over
	 * a limit. */
	bool is_unchecked;

	/* One outcome for each rule that was checked, in file order, including shadow rules. A room that only protects
	 * the request comes last. Once a rule has refused, shared rules may go unchecked, unless the request sets
	 * `details`. If a waiting room holds the request back, no other rule is checked. */
	const struct penstock_outcome *outcomes;
	size_t outcome_count;
};

/* Write the values of an outcome's key, joined by commas: "" for a rule with no key, and "(missing)" if the request
 * lacks the key. The bytes come from the client, so escape them before you show them. `size` must be above 0.
 * Returns: the length written. The text is truncated to fit, and is followed by a NUL. */
size_t penstock_outcome_key(const struct penstock_answer *answer, size_t index, char *buffer, size_t size);

/* ---- Engines. An engine records what every key has used. Any number of threads may share one. ---- */

struct penstock_engine;

#define PENSTOCK_SECRET_SIZE 16

struct penstock_engine_options {
	const unsigned char *secret;        /* PENSTOCK_SECRET_SIZE bytes that keys are hashed with. Default: random */
	const struct penstock_clock *clock; /* default: the system's */
	/* Every caller has a store, which decides all rules except those with `scope: local`. */
	bool shared;
	/* Count even the shared rules in this engine, as a replay or a test does. */
	bool local;
	/* For hot keys, count every request since the start, instead of sampling recent ones. */
	bool total_hot_keys;
	/* Leave the PENSTOCK_BUSIEST ranking empty, which saves time when total_hot_keys is set. */
	bool only_refused_hot_keys;

	/* To change the rules, set this to the current engine. The new engine keeps its secret and clock. See
	 * penstock_engine_take_over. */
	struct penstock_engine *follows;
};

/* options: NULL for the defaults.
 * Returns: 0; -EINVAL if penstock_rules_shared() is true and the options set neither `shared` nor `local`, since every
 *          process would then admit the whole limit; -ENOSPC if the keys of `follows` would not fit in the rule file's
 *          `memory`; or another -errno (-ENOMEM, or a failure to get random bytes). */
int penstock_engine_new(struct penstock_rules *rules, const struct penstock_engine_options *options,
                        struct penstock_engine **engine);

/* Make an engine that was created with `follows` the current one. What each key has used carries over to the rule of
 * the same name. You may create the new engine's callers before this call, but they may decide only after it. From then
 * on the old callers take no new requests. Their jobs continue under the rules that they began with, unless their
 * requests set follows_reloads. To abandon a change of rules, free the new engine instead of calling this.
 * Threads:  no other thread may be inside a call on either engine, or on their callers.
 * Blocking: it visits every key of the rules whose limits have changed.
 * Returns:  0, -ENOSPC or -ENOMEM. After an error the old engine is still current and unchanged, and the new one can
 *           only be freed. */
int penstock_engine_take_over(struct penstock_engine *engine);

/* Release the memory that expired keys hold. One call takes a few milliseconds at most. A rule does this by itself as
 * new keys arrive. Call this now and then, so that a rule that has stopped getting new keys after a flood frees its
 * memory for other rules.
 * Threads: any thread may call it, even while others are deciding.
 * Returns: whether another call would find more to do. */
bool penstock_engine_tidy(struct penstock_engine *engine);

/* The engine stays alive until its callers have been freed too. NULL is fine. */
void penstock_engine_free(struct penstock_engine *engine);

enum penstock_ranking {
	PENSTOCK_BUSIEST,
	PENSTOCK_MOST_REFUSED,
};

struct penstock_hot_key {
	uint64_t count; /* the number of requests. With total_hot_keys the true number is `count` to `count + doubt` */
	uint64_t doubt; /* 0 unless the rule has seen more keys than it can track */
	size_t length;
	char text[64]; /* the key, in the format of penstock_outcome_key */
};

/* List a rule's busiest or most refused keys, highest count first. Without total_hot_keys the counts are estimates that
 * halve every 10 s.
 * Returns: how many keys were written, at most `room`. */
size_t penstock_hot_keys(struct penstock_engine *engine, const struct penstock_rule *rule,
                         enum penstock_ranking ranking, struct penstock_hot_key *keys, size_t room);

/* ---- Callers. A caller is one thread's handle to an engine. ----
 * Only one thread at a time may use a caller and its jobs. A caller's scratch space grows to fit its traffic and is
 * then reused, so decisions allocate nothing. */

struct penstock_caller;
struct penstock_store;

/* store: this thread's store if the engine is `shared`, and otherwise NULL. It must outlive the caller.
 * Returns: 0, -ENOMEM, -EINVAL if a store is missing or not expected, or the store's own error. */
int penstock_caller_new(struct penstock_engine *engine, struct penstock_store *store, struct penstock_caller **caller);

/* Returns: how many of its submitted jobs have not ended. */
size_t penstock_caller_jobs(const struct penstock_caller *caller);

/* Finish or cancel its jobs first. NULL is fine. */
void penstock_caller_free(struct penstock_caller *caller);

/* Charge every rule that covers the request, or none. The pointers in the answer stay valid until the next
 * penstock_decide on this caller.
 * Blocking: until the store answers, if a shared rule covers the request. Unless the request sets `waits`, this does
 *           not sleep for the answer's wait_ns; you must delay the request yourself. */
struct penstock_answer penstock_decide(struct penstock_caller *caller, const struct penstock_request *request);

enum {
	PENSTOCK_NEEDS_BODY = 1,
	PENSTOCK_NEEDS_JWT = 2,
	PENSTOCK_SHADOW_NEEDS_BODY = 4, /* only a shadow rule needs it: supply it if you can, but never refuse for it */
	PENSTOCK_SHADOW_NEEDS_JWT = 8,
	PENSTOCK_NEEDS_IDEMPOTENCY = 16, /* an enforced rule's `idempotency` may apply */
};

/* Tells whether a rule that reads body.* or jwt.*, or has `idempotency`, may cover this request, judging by the
 * request's other attributes. The call costs nothing when there is no such rule.
 * Returns: a combination of the flags above. */
unsigned penstock_request_needs(struct penstock_caller *caller, const struct penstock_request *request);

/* A job is a decision that may complete later. Afterwards it serves as the request's receipt, with which you settle or
 * refund its charges. Set the first three fields. End every submitted job with penstock_finish, penstock_settle or
 * penstock_cancel, whatever its answer. Until then it must stay at the same address. */
struct penstock_job {
	struct penstock_request request; /* its attributes are read only during penstock_submit */
	/* Optional. Called on the caller's thread when a pending job completes. */
	void (*done)(struct penstock_job *job);
	void *context;

	struct penstock_answer answer;    /* its pointers stay valid until the job ends */
	struct penstock_receipt *receipt; /* private */
};

/* Decide the jobs in order. On return each job is complete, unless its answer.status is -EINPROGRESS, which means that
 * it is pending. `done` is called only for the jobs that are left pending. This never blocks on a store.
 * Returns: how many jobs are pending. */
size_t penstock_submit(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count);

/* Decide a job whose status is -ESTALE again, with a caller of the current engine. You may change its request first.
 * The job keeps its place in each queue that still applies. The old and the new caller must belong to the same thread.
 * Returns: whether the job is pending. */
bool penstock_resubmit(struct penstock_caller *caller, struct penstock_job *job);

/* Block until the job is complete. Not for use inside `done`. */
void penstock_wait(struct penstock_job *job);

/* End a job and keep its charges. A job that is still pending is cancelled. This call, penstock_cancel and
 * penstock_settle do nothing to a job that has ended or is zeroed, so no job is settled or refunded twice. All three
 * may be called inside `done`. */
void penstock_finish(struct penstock_job *job);

/* End a job whose request will not go ahead. `done` is not called. The charges are refunded as far as that is possible
 * without breaking the guarantee of the rule's algorithm. */
void penstock_cancel(struct penstock_job *job);

/* End an admitted job with its true cost. If `truth` has a cost (set look_only for 0), it replaces the request's cost.
 * For rules that take their cost from an attribute, the attributes of `truth` replace the request's. If the true cost
 * is higher than the charge, the difference is recorded even if that takes the key over its limit.
 * Returns: 0, or -EINVAL if the cost is not valid for one of the rules. In that case the job has not ended. */
int penstock_settle(struct penstock_job *job, const struct penstock_request *truth);

/* Forget what the request's key has used on `rule`, or, if `rule` is NULL, on every rule that covers the request.
 * Returns: 0, -EINVAL for a bad request, or -ENOMEM. */
int penstock_forget(struct penstock_caller *caller, const struct penstock_request *request,
                    const struct penstock_rule *rule);

/* Refund a request when you do not have its job. On every rule that covers the request, its cost is refunded out of the
 * key's latest charges.
 * Returns: the same as penstock_forget. */
int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request);

#ifdef __cplusplus
}
#endif

#endif
