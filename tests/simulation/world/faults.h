/* What goes wrong around the nodes, and when. */
#pragma once

#include "simulation/world/world.h"

#define FAULTS_MAX 4096
#define EVERY UINT32_MAX

enum topology {
	PRIMARY_AND_REPLICA,
	SENTINEL,
	CLUSTER,
	TOPOLOGIES
};

enum fault_kind {
	SLOW,        /* packets take up to 150 ms */
	CUT,         /* packets are dropped, and get through when they are sent again afterwards */
	CUT_REPLIES, /* the same, on the way back only */
	RESET,       /* connections break, and new ones are refused */
	SILENCE,     /* the connections of that moment lead nowhere any more; new ones work */
	BUSY,        /* scripts are refused */
	FAILOVER,    /* replication stalls, and at the end the replica takes over with what it has */
	WIPE,        /* a reset, after which Redis has neither data nor scripts */
	RESHARD,     /* a cluster's slots move */
	SHORTAGE,    /* some of a node's allocations fail */
	PLANNED_KINDS,
	/* Only the simulation of losses plans these. */
	SNAPSHOT = PLANNED_KINDS, /* Redis saves, and at the end restarts with what it saved */
	FLUSH,                    /* a primary is emptied, and keeps its connections */
	/* These are recorded as they happen. */
	LOST_WRITE, /* a node wrote to a silent or broken connection */
	REDIRECTED, /* a node wrote to a former primary */
	DEPARTURE,  /* a node crashed, or stopped while Redis was out of reach */
};

struct fault {
	enum fault_kind kind;
	int64_t from_ns, until_ns;
	uint32_t nodes, servers; /* a bit for each that it affects */
};

struct fault_plan {
	enum topology topology;
	int64_t latency_ns; /* the most that a packet takes when nothing is wrong */
	struct wall_clock redis_clock;
	struct fault faults[FAULTS_MAX];
	size_t fault_count;
};

extern struct fault_plan fault_plan;

/* Whether it may lose data, or looks to the nodes as if it did. */
static inline bool is_loss(const struct fault *fault)
{
	return fault->kind == FAILOVER || fault->kind == WIPE || fault->kind == RESHARD || fault->kind == SNAPSHOT ||
	       fault->kind == FLUSH;
}

void fault_plan_add(struct fault fault);

/* Returns: a fault of this kind that is active between the node and the server, or NULL. */
const struct fault *fault_plan_now(enum fault_kind kind, unsigned node, unsigned server);

/* How faults affect a node during a span of time, and until the calls that it began in that span have ended. */
struct fault_exposure {
	int64_t over_ns;
	bool is_healthy; /* no fault is active, nor is it recovering from one */
	bool may_lose;   /* a call, its answer or a debt may be lost for good */
};

struct fault_exposure fault_plan_exposure(unsigned node, int64_t from_ns, int64_t until_ns);
