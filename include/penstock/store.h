/* The interface that a store of shared limits, such as the Redis store, implements. A store belongs to one thread, as
 * do the callers that use it.
 *
 * The engine charges a request's local rules first, and asks the store only if they allow the request. If the store
 * then refuses it, the engine refunds the local charges. The store uses its own clock, and its own secret for hashing
 * keys. */
#ifndef PENSTOCK_STORE_H
#define PENSTOCK_STORE_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

enum penstock_store_failure {
	PENSTOCK_FAILURE_SHARE,  /* each node continues alone with its share of the limit */
	PENSTOCK_FAILURE_REFUSE, /* requests are refused with PENSTOCK_UNAVAILABLE */
	PENSTOCK_FAILURE_ALLOW,
};

/* A rule as the store sees it. It stays unchanged and at the same address for as long as its rule set exists. */
struct penstock_shared_rule {
	const struct penstock_rule *rule;
	/* The rule's own limit, followed by those of its overrides and tiers. They all use the same algorithm. */
	const struct penstock_limit *limits;
	size_t limit_count;
	bool has_priority;                      /* its charges may have a non-zero `headroom` */
	enum penstock_store_failure on_failure; /* the rule's on_store_failure, or its default */
	bool confirm_replica;                   /* admit only once a replica has the charge */
	size_t memory_bytes;                    /* this rule's share of `memory`, for the store's local data */
	size_t common_bytes;                    /* more of it, which it shares with the other hard caps */
	bool is_hard_cap;                       /* a loss of the store's data must not forgive its charges */
	bool has_own_limits;                    /* its charges may have an `own_limit` */
	bool evicts;                            /* when_full: evict */
};

struct penstock_store_charge {
	const struct penstock_shared_rule *rule;
	void *binding;            /* the value that `bind` returned for this rule */
	struct penstock_text key; /* length-prefixed values, without the rule's name; empty for a rule with no key */
	uint32_t limit_index;
	uint64_t cost;     /* 0 reads the key's state without charging it */
	uint64_t headroom; /* the capacity that the request must leave for others; not included in `remaining` */
	/* A shadow charge never stops the other charges. It is made only if its own limit allows it and every
	 * non-shadow charge is allowed too. */
	bool shadow;
	bool needs_fresh;    /* do not refuse it from a cached copy of the key, which may have been refunded since */
	int64_t max_wait_ns; /* as in struct penstock_request */
	/* Optional: it stands in for limits[limit_index], from which it differs in its count, capacity, ramp or
	 * calendar. Only the charges of a rule with has_own_limits have one. */
	const struct penstock_limit *own_limit;
	/* For a total: unless 0, the charge may yet be refunded for this long. `settle` is then called even if its cost
	 * stays the same. */
	int64_t open_ns;
	/* Any operation but a charge is alone in its call, and `cost` is its amount. Its verdict is ALLOW if the store
	 * has carried it out, and else UNAVAILABLE, whatever on_failure says. */
	enum penstock_operation operation;
	int64_t used_unix_ns; /* as in struct penstock_request */

	/* The store sets the fields below. */
	struct penstock_decision decision; /* for this limit alone. The cost is taken off `remaining` only if charged */
	int64_t refill_ns;
	struct penstock_mark mark;
	/* The store has no result for this rule. The verdict is ALLOW, and the rule is left out of the answer. */
	bool unasked;
	bool is_estimate;  /* the store decided without the count that the fleet shares */
	bool is_new_key;   /* the store had no state for this key. Needed only if it has the `room` method */
	uint64_t notes[6]; /* for the store's own use: anything that `settle` will need */
};

/* A message from a rule's waiting room to the part of that room that is kept in the store. */
struct penstock_store_errand {
	const struct penstock_rule *rule;
	struct penstock_text message;
	char *reply; /* set by the store, to memory from malloc, unless the errand fails */
	size_t reply_length;
};

/* The shared charges of one request, each for a different rule. The call, its charges and their keys stay at the same
 * addresses until the call completes or is cancelled. */
struct penstock_store_call {
	struct penstock_store_charge *charges;
	size_t count;
	bool rehearse;                                  /* a dry run: check the costs, but charge nothing */
	struct penstock_store_errand *errand;           /* if set, there are no charges */
	void (*done)(struct penstock_store_call *call); /* it may call any of the store's methods except `wait` */
	void *pending;                                  /* for the store's own use */
	bool blocks;                                    /* if the call is left pending, `wait` is called at once */
};

struct penstock_gate;
struct penstock_passes;
struct penstock_store;

struct penstock_store_methods {
	/* Called once for each caller and shared rule, before the rule's first charge. Returns: 0 or -errno. */
	int (*bind)(struct penstock_store *store, const struct penstock_shared_rule *rule, void **binding);
	/* Called once for each `bind`, when no call is pending. After this the rule may be freed, even though the store
	 * may still have settlements in flight for it. */
	void (*unbind)(struct penstock_store *store, void *binding);

	/* Check every charge, and make all of them or none. This method cannot fail: if the store is unavailable, it
	 * decides by each rule's on_failure.
	 * Returns: true if the call is complete. Otherwise the store calls call->done later, exactly once, and never
	 *          from inside one of these methods except `wait`. */
	bool (*submit)(struct penstock_store *store, struct penstock_store_call *call);
	/* Drop a pending call at once, without calling `done`. If it turns out to have charged anything, refund
	 * that. */
	void (*cancel)(struct penstock_store *store, struct penstock_store_call *call);
	/* Block until some progress is made, such as one iteration of an event loop. The engine calls it repeatedly
	 * until the call is done. */
	void (*wait)(struct penstock_store *store, struct penstock_store_call *call);

	/* Replace the cost of a charge that was made. It is called at most once for each charge. `charge` is valid only
	 * during this call. */
	void (*settle)(struct penstock_store *store, const struct penstock_store_charge *charge, uint64_t true_cost);
	/* Refund charge->cost out of the key's latest charges, unless requests are queued in its bucket. `charge` is
	 * valid only during this call, and its result fields are not set. */
	void (*refund)(struct penstock_store *store, const struct penstock_store_charge *charge);
	/* Forget what a key has used. `charge` is valid only during this call, and its result fields are not set. */
	void (*reset)(struct penstock_store *store, const struct penstock_store_charge *charge);

	/* Optional. Called once for each caller and shared concurrency rule. From then on the store grants the gate's
	 * permits, as leases that last lease_ns. `rule` is valid only during this call. Returns: 0 or -errno. */
	int (*lend)(struct penstock_store *store, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
	            int64_t lease_ns);

	/* Optional. Returns the store's wall clock time. The engine then uses that time to evaluate the `active`
	 * setting of the rules that the store keeps. It never blocks. */
	int64_t (*unix_ns)(const struct penstock_store *store);

	/* Optional. Once the rule's share of the store is running short, returns roughly how many more keys the rule
	 * may add, and the engine limits how many new keys each client address may add. Until then it returns SIZE_MAX.
	 * It never blocks. */
	size_t (*room)(struct penstock_store *store, void *binding);

	/* Optional. Called once for each caller and shared waiting room with `pass`. From then on the store keeps the
	 * passes in step with the other nodes', in the background. It may block while it first reads them. `rule` is
	 * valid only during this call. Returns: 0 or -errno. */
	int (*sync_passes)(struct penstock_store *store, const struct penstock_rule *rule,
	                   struct penstock_passes *passes);
};

/* Embed it in the store's own state. */
struct penstock_store {
	const struct penstock_store_methods *methods;
};

#ifdef __cplusplus
}
#endif

#endif
