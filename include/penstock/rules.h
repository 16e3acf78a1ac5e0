/* Decisions by a rule file. Load the rules, make one engine, and give each thread a caller. Times are nanoseconds.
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

/* Returns: buffer, holding the amount with all its decimals (at most 18), or "unlimited". */
char *penstock_amount_format(struct penstock_amount amount, char buffer[PENSTOCK_AMOUNT_SIZE]);

struct penstock_error {
	char message[1024]; /* "FILE:LINE:COLUMN: cause", without a final newline */
};

/* ---- Rule sets. They never change, so any number of threads may share one. ---- */

struct penstock_rules;

/* Sections that belong to the server or to Redis are kept but not checked.
 * Returns: 0, or with *error set: -EINVAL for a bad file, -ENOMEM, or the -errno of reading it. */
int penstock_rules_load(const char *path, struct penstock_rules **rules, struct penstock_error *error);

/* The same from memory. `path` names the text in errors, and files that it mentions are looked for beside it. */
int penstock_rules_parse(struct penstock_text yaml, const char *path, struct penstock_rules **rules,
                         struct penstock_error *error);

/* An engine holds its own reference, so this may follow penstock_engine_new at once. NULL is fine. */
void penstock_rules_free(struct penstock_rules *rules);

struct penstock_rule {
	const char *name; /* letters, digits and - _ . : / only */
	size_t index;     /* in file order */
	unsigned decimals;
	bool shadow;            /* it reports what it would refuse, and refuses nothing */
	const char *const *key; /* attribute names */
	size_t key_count;
	const char *cost; /* an attribute's name, or NULL */
};

size_t penstock_rules_count(const struct penstock_rules *rules);
const struct penstock_rule *penstock_rules_at(const struct penstock_rules *rules, size_t index);

/* Returns: whether the file has a `redis` section and a rule that is shared through it. */
bool penstock_rules_shared(const struct penstock_rules *rules);

/* The names of the attributes that the rules read; a request needs no others. With query.* or param.* the list has
 * `path` too, and with cookie.* it has `header.cookie`. The names end in a NUL and live as long as the rules. */
const struct penstock_text *penstock_rules_inputs(const struct penstock_rules *rules, size_t *count);

/* Returns: the attribute that `name` is worked out from ("path" or "header.cookie"), or NULL. */
const char *penstock_attribute_source(const char *name);

/* ---- Requests ---- */

/* Names ignore ASCII case, and may repeat. Give these as they were sent; the rules see through their spelling:
 *   path           the request target, with its ?query. It yields query.* and param.*
 *   header.cookie  yields cookie.*
 *   host, ip       with or without a port
 * Give `ip` even if no rule reads it: when a rule's memory runs short, its new keys are rationed by that. */
struct penstock_attribute {
	struct penstock_text name;
	struct penstock_text value;
};

struct penstock_request {
	const struct penstock_attribute *attributes;
	size_t attribute_count;
	struct penstock_amount cost; /* left at zero, it is 1 */
	bool look_only;              /* a cost of 0, on every rule */
	bool rehearse;               /* judge the cost, but charge nothing and wait for nothing */
	/* The attributes come from an untrusted client, so one that gives a cost of 0 is a bad request. */
	bool from_client;
	bool untrusted_proxy; /* `ip` is that of an untrusted proxy, so it earns no exemption */
	bool queues;          /* its sender can wait with a ticket: see penstock/room.h */

	/* The engine does the waiting for a bucket that has a queue, so the answer comes when the request may go ahead,
	 * and the other rules are charged then. Without this, all are charged at once and the wait is yours to keep.
	 * See penstock/protection.h for both of these. */
	bool waits;
	bool follows_reloads; /* if the rules change while it is undecided, its status is -ESTALE */

	/* Optional: ask this rule alone, whether or not it covers the request. Give param.* as attributes then. */
	const struct penstock_rule *only_rule;

	/* Optional: the time to decide at, on every clock, for recorded traffic. Use it for all of an engine's requests
	 * or for none. Stores keep their own time. */
	bool has_time;
	int64_t unix_ns;
};

/* Set the cost from text such as "3" or "12.50"; "0" sets look_only.
 * Returns: NULL, or a static phrase that says what is wrong, such as "is negative". */
const char *penstock_request_set_cost(struct penstock_request *request, struct penstock_text text);

/* ---- Answers ---- */

/* One rule's part in a decision. Amounts are in the rule's smallest unit: see its `decimals`. */
struct penstock_outcome {
	const struct penstock_rule *rule;
	const struct penstock_limit *limit; /* the one that this key has: an override, a tier or the rule's own */
	struct penstock_decision decision;  /* the rule's own answer; `remaining` counts the cost only if charged */
	int64_t refill_ns;                  /* until `remaining` next rises; 0 if it is at its highest */
	uint64_t cost;
	struct penstock_text key; /* encoded: see penstock_outcome_key */
};

struct penstock_answer {
	/* 0, -EINVAL for a bad request (HTTP 400), -ENOMEM, -ECANCELED, -ESTALE, or -EINPROGRESS while pending. Unless
	 * it is 0, nothing is charged, `problem` is a sentence that quotes nothing of the request, and the verdict is
	 * not ALLOW. */
	int status;
	const char *problem;

	enum penstock_verdict verdict;
	/* That refused, found the request bad, or has the least left; NULL if none covers it. */
	const struct penstock_rule *rule;
	int64_t wait_ns;                    /* PENSTOCK_ALLOW: the longest of the rules' waits */
	int64_t due_ns;                     /* PENSTOCK_ALLOW: when that wait ends, on the monotonic clock */
	int64_t retry_after_ns;             /* PENSTOCK_DENY, and an open breaker */
	struct penstock_amount remaining;   /* on `rule`; without one, units is PENSTOCK_UNLIMITED */
	const struct penstock_place *place; /* in the waiting room of `rule`, or NULL: see penstock/room.h */

	int64_t queued_ns; /* how long it waited for permits and in queues, before this answer */
	bool holds;        /* admitted, and the job should last as long as the request: see penstock/protection.h */
	bool is_unchecked; /* refused for want of the store or of memory, so it is not known to be over a limit */

	/* Each rule that was asked, in file order, shadow rules too. A local refusal leaves shared rules unasked. */
	const struct penstock_outcome *outcomes;
	size_t outcome_count;
};

/* The values of an outcome's key, joined by commas: "" for a rule with no key, "(missing)" if the request lacks it.
 * They are the client's bytes, so escape them. Returns: the length written, cut to fit; a NUL follows. size > 0. */
size_t penstock_outcome_key(const struct penstock_answer *answer, size_t index, char *buffer, size_t size);

/* ---- Engines: what every key has used. Any number of threads may share one. ---- */

struct penstock_engine;

#define PENSTOCK_SECRET_SIZE 16

struct penstock_engine_options {
	const unsigned char *secret;        /* PENSTOCK_SECRET_SIZE bytes that keys are hashed with. Default: random */
	const struct penstock_clock *clock; /* default: the system's */
	bool shared;         /* every caller brings a store, which decides all rules but those with `scope: local` */
	bool local;          /* keep even the shared rules in this engine, as a replay or a test does */
	bool total_hot_keys; /* count every request since the start, in place of sampling recent ones */
	bool only_refused_hot_keys; /* leave PENSTOCK_BUSIEST empty, which saves time with total_hot_keys */

	/* To change the rules: the engine in force, whose secret and clock stay. See penstock_engine_take_over. */
	struct penstock_engine *follows;
};

/* options: NULL for the defaults.
 * Returns: 0; -EINVAL if penstock_rules_shared() and the options say neither `shared` nor `local`, since every process
 *          would then admit the whole limit; -ENOSPC if the keys of `follows` would not fit in `memory`; or -errno
 *          (-ENOMEM, or no random bytes). */
int penstock_engine_new(struct penstock_rules *rules, const struct penstock_engine_options *options,
                        struct penstock_engine **engine);

/* Put an engine that was made with `follows` in force. What each key has used carries over by rule name. Its callers
 * may be made beforehand, and decide only afterwards. The old callers then take no new requests. Their jobs go on
 * under the rules that they began with, unless they follow reloads. To give up a change, free the new engine in place
 * of this.
 * Threads:  no other may be inside a call on either engine, or on their callers.
 * Blocking: it visits every key of the rules whose limits have changed.
 * Returns:  0, -ENOSPC or -ENOMEM; then the old engine stays in force as it was, and this one can only be freed. */
int penstock_engine_take_over(struct penstock_engine *engine);

/* Give back memory that expired keys hold, in a few milliseconds at most. A rule does so by itself as new keys come;
 * call this now and then, so that one whose flood has ended leaves the room to others. Threads: any, while others
 * decide. Returns: whether another call would find more to do. */
bool penstock_engine_tidy(struct penstock_engine *engine);

/* It lasts until its callers are freed too. NULL is fine. */
void penstock_engine_free(struct penstock_engine *engine);

enum penstock_ranking {
	PENSTOCK_BUSIEST,
	PENSTOCK_MOST_REFUSED,
};

struct penstock_hot_key {
	uint64_t count; /* requests. With total_hot_keys the true count is from `count` to `count + doubt` */
	uint64_t doubt; /* 0 unless the rule has seen more keys than it can track */
	size_t length;
	char text[64]; /* as from penstock_outcome_key */
};

/* A rule's hottest keys, hottest first. Without total_hot_keys the counts are estimates that halve every 10 s.
 * Returns: how many were written, at most `room`. */
size_t penstock_hot_keys(struct penstock_engine *engine, const struct penstock_rule *rule,
                         enum penstock_ranking ranking, struct penstock_hot_key *keys, size_t room);

/* ---- Callers: one thread's way to an engine. A caller and its jobs belong to one thread at a time. ----
 * A caller's scratch space grows to fit its traffic and is then reused, so decisions allocate nothing. */

struct penstock_caller;
struct penstock_store;

/* store: this thread's, if the engine is `shared`, else NULL. It must outlive the caller.
 * Returns: 0, -ENOMEM, -EINVAL if a store is missing or not expected, or the store's own error. */
int penstock_caller_new(struct penstock_engine *engine, struct penstock_store *store, struct penstock_caller **caller);

/* Returns: how many of its submitted jobs have not ended. */
size_t penstock_caller_jobs(const struct penstock_caller *caller);

/* Finish or cancel its jobs first. NULL is fine. */
void penstock_caller_free(struct penstock_caller *caller);

/* Charge every rule that covers the request, or none. The answer's pointers last until the caller's next such call.
 * Blocking: until the store answers, if a shared rule covers the request. Unless the request `waits`, it never sleeps
 *           for wait_ns: you do. */
struct penstock_answer penstock_decide(struct penstock_caller *caller, const struct penstock_request *request);

enum {
	PENSTOCK_NEEDS_BODY = 1,
	PENSTOCK_NEEDS_JWT = 2,
	PENSTOCK_SHADOW_NEEDS_BODY = 4, /* supply it if you can, but refuse nothing over it */
	PENSTOCK_SHADOW_NEEDS_JWT = 8,
};

/* Whether a rule that reads body.* or jwt.* may cover this request, going by its other attributes. It costs nothing
 * when no rule reads them. Returns: the flags above. */
unsigned penstock_request_needs(struct penstock_caller *caller, const struct penstock_request *request);

/* A decision that may complete later, and then the receipt for it. Set the first three fields. End every submitted job
 * with penstock_finish, penstock_settle or penstock_cancel, whatever its answer; until then it must not move. */
struct penstock_job {
	struct penstock_request request;        /* its attributes are read only during penstock_submit */
	void (*done)(struct penstock_job *job); /* optional. Called on the caller's thread, only if left pending */
	void *context;

	struct penstock_answer answer;    /* its pointers last until the job ends */
	struct penstock_receipt *receipt; /* private */
};

/* Decide jobs in order. Each is complete on return, unless its answer.status is -EINPROGRESS. Never blocks on a store.
 * Returns: how many are pending. */
size_t penstock_submit(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count);

/* For a job whose status is -ESTALE: decide its request, which you may have changed, by a caller of the engine now in
 * force. It keeps its place in each queue that still applies. The two callers belong to one thread.
 * Returns: whether it is pending. */
bool penstock_resubmit(struct penstock_caller *caller, struct penstock_job *job);

/* Block until the job is complete. Not for use inside `done`. */
void penstock_wait(struct penstock_job *job);

/* End a job, and let its charges stand; a job still pending is cancelled. These three do nothing to a job that has
 * ended or is zeroed, so a receipt counts at most once. They may be called inside `done`. */
void penstock_finish(struct penstock_job *job);

/* End a job whose request will not go ahead. `done` is not called. Charges go back where that keeps the promise. */
void penstock_cancel(struct penstock_job *job);

/* End an admitted job with its true cost. A cost in `truth` (look_only for 0) replaces the request's, and its
 * attributes replace those that rules took a cost from. More than was charged is recorded even above the limit.
 * Returns: 0, or -EINVAL for a cost that a rule cannot take, and then the job has not ended. */
int penstock_settle(struct penstock_job *job, const struct penstock_request *truth);

/* Forget what the request's key has used, on one rule, or with NULL on every rule that covers it.
 * Returns: 0, -EINVAL for a bad request, or -ENOMEM. */
int penstock_forget(struct penstock_caller *caller, const struct penstock_request *request,
                    const struct penstock_rule *rule);

/* With no receipt at hand, give the request's cost back on every rule that covers it, out of each key's latest charges.
 * Returns: as penstock_forget. */
int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request);

#ifdef __cplusplus
}
#endif

#endif
