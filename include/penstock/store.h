/* What a store of shared limits implements. A store belongs to one thread, as do the callers that use it.
 *
 * The engine charges a request's local rules first, and asks the store only if they allow. If the store then refuses,
 * the engine gives the local charges back. The store keeps its own time and its own key secret. */
#ifndef PENSTOCK_STORE_H
#define PENSTOCK_STORE_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

enum penstock_store_failure {
	PENSTOCK_FAILURE_SHARE,  /* each node goes on with its part of the limit */
	PENSTOCK_FAILURE_REFUSE, /* PENSTOCK_UNAVAILABLE */
	PENSTOCK_FAILURE_ALLOW,
};

/* It lives, unchanged and at one address, as long as its rule set. */
struct penstock_shared_rule {
	const struct penstock_rule *rule;
	const struct penstock_limit *limits; /* the rule's own, then those of overrides and tiers; one algorithm */
	size_t limit_count;
	bool has_priority;                      /* charges may come with headroom */
	enum penstock_store_failure on_failure; /* with the default resolved */
	bool confirm_replica;                   /* admit only once a replica has the charge */
	size_t memory_bytes;                    /* this rule's part of `memory`, for what the store keeps locally */
};

struct penstock_store_charge {
	const struct penstock_shared_rule *rule;
	void *binding;            /* from bind */
	struct penstock_text key; /* length-prefixed values, without the rule's name; empty for a rule with no key */
	uint32_t limit_index;
	uint64_t cost;     /* 0 only looks */
	uint64_t headroom; /* what the request must leave for others; `remaining` does not count it */
	bool shadow; /* never holds back the others; charged only if it allows, and so do all that are not shadow */

	/* The store's to set. */
	struct penstock_decision decision; /* this limit's own answer; `remaining` counts the cost only if charged */
	int64_t refill_ns;
	struct penstock_mark mark;
	bool unasked;      /* it has no figure for this rule, and its verdict is ALLOW: leave it out of the answer */
	bool is_estimate;  /* it was decided without the fleet's count */
	bool is_new_key;   /* the store had nothing for this key. Needed only with `room` */
	uint64_t notes[6]; /* anything that settle will need */
};

/* A waiting room's message to the part of it that the store keeps for a rule. */
struct penstock_store_errand {
	const struct penstock_rule *rule;
	struct penstock_text message;
	char *reply; /* the store's to set, from malloc, unless the errand fails */
	size_t reply_length;
};

/* The shared charges of one request, each on another rule. It stays in place, with its charges and their keys, until it
 * completes or is cancelled. */
struct penstock_store_call {
	struct penstock_store_charge *charges;
	size_t count;
	bool rehearse;                                  /* judge the costs, but charge nothing */
	struct penstock_store_errand *errand;           /* if set, there are no charges */
	void (*done)(struct penstock_store_call *call); /* may call any method but wait */
	void *pending;                                  /* the store's to use */
	bool blocks;                                    /* if it is left pending, `wait` follows at once */
};

struct penstock_gate;
struct penstock_store;

struct penstock_store_methods {
	/* Once per caller and shared rule, before its first charge. Returns: 0 or -errno. */
	int (*bind)(struct penstock_store *store, const struct penstock_shared_rule *rule, void **binding);
	/* Once per bind, when no call is pending. The rule may then go, though settles may still be on their way. */
	void (*unbind)(struct penstock_store *store, void *binding);

	/* Judge every charge, and charge all or none. It cannot fail: a failure is each rule's on_failure.
	 * Returns: true if the call is complete. Else call->done follows, once, and never from inside a method but
	 * wait. */
	bool (*submit)(struct penstock_store *store, struct penstock_store_call *call);
	/* Let go of a pending call at once, without calling done, and give back whatever it turns out to have charged.
	 */
	void (*cancel)(struct penstock_store *store, struct penstock_store_call *call);
	/* Block until some progress is made, such as one turn of a loop. It is called until the call is done. */
	void (*wait)(struct penstock_store *store, struct penstock_store_call *call);

	/* Replace the cost of a charge that was made. At most once per charge, which lasts only for this call. */
	void (*settle)(struct penstock_store *store, const struct penstock_store_charge *charge, uint64_t true_cost);
	/* Give back the latest charge->cost of a key, unless requests wait in its bucket. The charge is as for reset.
	 */
	void (*refund)(struct penstock_store *store, const struct penstock_store_charge *charge);
	/* Forget what a key has used. The charge lasts only for this call, and its results are not set. */
	void (*reset)(struct penstock_store *store, const struct penstock_store_charge *charge);

	/* Optional; once per caller and shared concurrency rule. From now on the store grants the gate's permits, as
	 * leases of this length. `rule` lasts only for this call. Returns: 0 or -errno. */
	int (*lend)(struct penstock_store *store, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
	            int64_t lease_ns);

	/* Optional. The store's wall clock, which the `active` of the rules that it keeps then follows. Never blocks.
	 */
	int64_t (*unix_ns)(const struct penstock_store *store);

	/* Optional. About how many more keys the rule may add, once its share of the store runs short; until then
	 * SIZE_MAX. The engine then rations new keys. Never blocks. */
	size_t (*room)(struct penstock_store *store, void *binding);
};

/* Embed it in the store's own state. */
struct penstock_store {
	const struct penstock_store_methods *methods;
};

#ifdef __cplusplus
}
#endif

#endif
