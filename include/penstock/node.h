/* A whole Penstock node inside your program, with no listeners. It decides by a rule file as the server does. It also
 * reloads that file, maintains the state file, accepts overrides, issues receipts, honours idempotency keys and counts
 * its decisions. If the file has a `redis` section, the node joins the fleet, that is, the nodes that share limits
 * through that Redis. The file's sections for listeners are ignored.
 *
 * Threads:  a node runs on a thread of its own, and each call here waits for that thread. Any number of threads may
 *           share a node, but none may be using it during penstock_node_close(). If you want the fastest decisions and
 *           need none of the features above, use penstock/rules.h.
 * Sizes:    set the `size` field of each struct to the struct's sizeof, so that later versions can add fields. A call
 *           that is given a wrong size returns -EINVAL.
 * Errors:   a call that fails sets *error, unless `error` is NULL.
 * Nothing here prints, exits or touches signals. After fork, the child must not use or close its parent's nodes. */
#ifndef PENSTOCK_NODE_H
#define PENSTOCK_NODE_H

#include "penstock/result.h"
#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_RULE_NAME_SIZE 101
#define PENSTOCK_RECEIPT_SIZE 4096
#define PENSTOCK_OVERRIDE_ID_SIZE 13

struct penstock_node;

struct penstock_node_options {
	size_t size;
	bool watch;                 /* reload the rule file whenever it changes */
	int64_t receipt_ttl_ns;     /* how long permits are held. Default: a minute. At most a year */
	int64_t idempotency_ttl_ns; /* default: a day. At most a year */

	/* Optional. `level` is "info", "warning" or "error". It is called from any thread, and must not call this
	 * library. A message may quote a client's text. */
	void (*log)(void *context, const char *level, const char *message);
	void *context;
};

/* Read the rule file, load the state file, and join the fleet. Only one process at a time can use a state file, so
 * processes that share a rule file each need their own `state_file`, or `none`. options: NULL for the defaults.
 * Blocking: while the state loads, and for a few seconds at most if Redis does not answer.
 * Returns:  0; -EINVAL for a bad rule file or a damaged state file; -EWOULDBLOCK if another process is using the state
 *           file; -EACCES for the same reasons as penstock_redis_open; or another -errno. */
int penstock_node_open(const char *path, const struct penstock_node_options *options, struct penstock_node **node,
                       struct penstock_error *error);

/* Save the state and free the node. Requests whose receipts have not been settled stay charged. NULL is fine.
 * Returns: 0, or -EIO if the state could not be saved. */
int penstock_node_close(struct penstock_node *node, struct penstock_error *error);

/* Read the rule file again. What each key has used carries over to the rule of the same name.
 * Returns: 0, or -EINVAL, in which case the rules stay as they were. */
int penstock_node_reload(struct penstock_node *node, struct penstock_error *error);

/* ---- Decisions ---- */

/* One rule's part in a decision. An amount's units are PENSTOCK_UNLIMITED if the rule counts nothing, and those of
 * `remaining` also if it is not known. */
struct penstock_detail {
	char rule[PENSTOCK_RULE_NAME_SIZE];
	bool shadow;
	enum penstock_verdict verdict;
	struct penstock_amount limit, remaining;
};

struct penstock_check {
	size_t size;
	const struct penstock_attribute *attributes;
	size_t attribute_count;      /* at most 256 */
	struct penstock_amount cost; /* left at zero, it is 1 */
	bool look_only;              /* a cost of 0 */
	bool waits;                  /* return only when the request may go ahead, so that wait_ns is 0 */
	/* Issue a receipt even if no rule needs one. A request that holds a permit or passes a breaker always gets
	 * one. */
	bool wants_receipt;

	/* Optional, and at most 255 bytes. A later check with the same key gets the first check's answer, and is not
	 * charged, unless the first has been refunded. */
	struct penstock_text idempotency_key;

	/* Optional. It can only shorten a rule's max_wait, and PENSTOCK_NO_WAIT allows no wait at all. */
	int64_t max_wait_ns;
	/* Optional: room for the details of the rules that cover the request, in file order. */
	struct penstock_detail *details;
	size_t detail_room;
};

struct penstock_reply {
	size_t size;
	enum penstock_verdict verdict;
	int64_t wait_ns;                  /* PENSTOCK_ALLOW: wait this long before going ahead */
	int64_t retry_after_ns;           /* set for PENSTOCK_DENY, and when an open breaker refuses */
	struct penstock_amount remaining; /* on `rule`. If that is "", units is PENSTOCK_UNLIMITED */
	bool is_repeat;                   /* it is the answer to an earlier check with this idempotency key */
	/* The rule that refused the request, or else the rule with the least remaining. "" if no rule covers it. */
	char rule[PENSTOCK_RULE_NAME_SIZE];
	size_t detail_count; /* with `details`: how many rules cover the request, which may exceed the room */
	char receipt[PENSTOCK_RECEIPT_SIZE]; /* for penstock_node_settle, or "" */
};

/* Charge every rule that covers the request, or none. Nothing in `check` is retained after the call.
 * Blocking: until Redis answers, if a shared rule covers the request. With `waits`, also until the request may go
 *           ahead.
 * Returns:  0, even if the request is refused; -EINVAL for a bad request; -EEXIST if the idempotency key was used for a
 *           different request; -EAGAIN if the first check with that key has no answer yet; -ENOMEM or -EIO. */
int penstock_node_check(struct penstock_node *node, const struct penstock_check *check, struct penstock_reply *reply,
                        struct penstock_error *error);

/* End the request that a receipt stands for: release its permits, report the result to its rules, and correct its
 * charge. `cost` is the true cost, such as "3" or "12.50". "0" refunds the charge, and NULL leaves it as it is. Any
 * node of the fleet can end a receipt, also after a restart, for as long as its charge counts.
 *
 * Blocking: for up to a second until Redis answers. If the receipt has permits or local charges on another node, for up
 *           to a second more until that node answers.
 * Returns:  0; -ENOENT if it is not a live receipt; -EINVAL; -ENOMEM; or -EAGAIN if it is not known whether the receipt
 *           has been ended. Call again then, until you get 0 or -ENOENT. */
int penstock_node_settle(struct penstock_node *node, const char *receipt, const char *cost, enum penstock_result result,
                         struct penstock_error *error);

/* All but `size` and `receipt` are optional. */
struct penstock_completion {
	size_t size;
	const char *receipt;
	const char *cost;
	/* The true values of the attributes that rules take their cost from. At most 16. */
	const struct penstock_attribute *amounts;
	size_t amount_count;
	enum penstock_result result;
	unsigned status;     /* the outcome as an HTTP status, for `refund` and `reset_on` */
	int64_t duration_ns; /* of the work. Default: the time since the request could go ahead */
};

/* penstock_node_settle, with all that can be said about a request's end. */
int penstock_node_complete(struct penstock_node *node, const struct penstock_completion *completion,
                           struct penstock_error *error);

/* ---- Overrides. They outlast reloads and restarts, and reach every node of the fleet. ---- */

struct penstock_override {
	size_t size;
	const char *rule;
	/* A UTF-8 value for each of the rule's key attributes. Give no values to override the rule's own limit. */
	const char *const *key;
	size_t key_count;
	const char *limit;    /* as in the rule file, such as "100/s" */
	const char *capacity; /* or NULL */
	const char *breaker;  /* in place of a limit: "open" or "closed" */
	int64_t duration_ns;  /* from a second to 31 days */
};

/* Start an override. It replaces any existing override of the same rule and key.
 * Returns: 0; -EAGAIN if the override has been recorded but is not in effect on this node; -EINVAL or -ENOMEM. `id` is
 *          set for 0 and for -EAGAIN. */
int penstock_node_set_override(struct penstock_node *node, const struct penstock_override *override,
                               char id[PENSTOCK_OVERRIDE_ID_SIZE], struct penstock_error *error);

/* Returns: 0; -ENOENT if no override with that id is running; or -ENOMEM. */
int penstock_node_end_override(struct penstock_node *node, const char *id, struct penstock_error *error);

/* ---- Statistics ---- */

/* This node's decisions since it was opened. */
struct penstock_counts {
	size_t size;
	uint64_t allowed, denied, never, unavailable; /* by verdict */
	uint64_t waited;                              /* how many of the allowed requests had a wait */
};

/* rule: a rule's name to get that rule's counts, or NULL to get the counts of requests by their overall verdict.
 * Returns: 0, -ENOENT if there is no such rule, or -EINVAL. */
int penstock_node_count(struct penstock_node *node, const char *rule, struct penstock_counts *counts,
                        struct penstock_error *error);

#ifdef __cplusplus
}
#endif

#endif
