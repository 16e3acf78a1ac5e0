/* The traffic, and the operator who reloads, restarts and kills nodes under it. */
#include "simulation/run.h"

#include <string.h>
#include <unistd.h>

#include "simulation/check/check.h"
#include "simulation/memory.h"
#include "simulation/node.h"
#include "simulation/world/servers.h"

static struct machine nodes[NODES_MAX];

static struct call random_call(void)
{
	struct call call = { .cost = world_chance(70) ? 1 : world_random(0, 5) };
	call.rules = world_chance(40) ? 1U << world_random(0, plan.rule_count - 1)
	                              : (unsigned)world_random(0, (1 << plan.rule_count) - 1);
	call.is_dry_run = world_chance(5);
	call.keys[BY_USER] = world_chance(30);
	call.keys[BY_ITEM] = world_chance(30);
	call.result = world_chance(10) ? PENSTOCK_NO_RESULT : world_chance(25) ? PENSTOCK_FAILURE : PENSTOCK_SUCCESS;
	if (plan.has_backend) {
		call.rules |= (unsigned)world_random(0, (1 << plan.rule_count) - 1);
		return call;
	}
	/* The checker needs to know when a breaker was asked, which a queue for permits would hide. */
	if (call.rules & plan_rules_of_kind(BREAKER) && call.rules & plan_rules_of_kind(CONCURRENCY))
		call.rules &= ~plan_rules_of_kind(world_chance(50) ? BREAKER : CONCURRENCY);
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (call.rules >> rule & 1 && plan.rules[rule].has_room)
			call.rules = world_chance(40) ? 1U << rule : call.rules & ~(1U << rule);
	if (room_of(&call)) {
		call.cost = 1;
		call.is_dry_run = false;
	}
	return call;
}

static int64_t random_true_cost(int64_t cost)
{
	if (cost && world_chance(plan.refund_percent))
		return world_random(0, cost - 1);
	return cost && world_chance(plan.overdraft_percent) ? cost + world_random(1, 4) : cost;
}

static struct call *submit(struct worker *worker, struct call call)
{
	struct call *recorded = &history.calls[history.call_count++];
	*recorded = call;
	request_begin(worker, recorded);
	return recorded;
}

static bool takes_requests(const struct machine *node)
{
	return node->is_serving && world.now_ns >= node->stalled_until_ns && history.call_count < CALLS_MAX - NODES_MAX;
}

static void on_return(void *context)
{
	const struct call *last = context;
	struct machine *node =
	        &nodes[room_of(last)->is_local ? last->process->node : world_random(0, plan.node_count - 1)];
	struct call call = { .rules = last->rules, .cost = 1, .true_cost = 1, .place = last->place };
	memcpy(call.keys, last->keys, sizeof call.keys);
	call.brought = last->given ? last->given : last->brought;
	if (takes_requests(node) && world.now_ns < RUN_NS)
		submit(&node->workers[world_random(0, WORKERS - 1)], call);
}

/* Most come back in time. Some come late or never, pass their ticket on, or use it again. */
void visitor_schedule_return(const struct call *call)
{
	const int64_t due_ns = world.now_ns + call->answer.retry_after_ns;
	if (call->has_place && world_chance(85))
		world_later(due_ns + world_random(0, world_chance(5) ? 5 * SECOND : 200 * MS), on_return, (void *)call);
	if (call->brought && world_chance(is_admitted(call) ? 70 : 3))
		world_later(due_ns + world_random(0, world_chance(50) ? MS : SECOND), on_return, (void *)call);
}

static void on_flood(void *context)
{
	struct machine *node = &nodes[world_random(0, plan.node_count - 1)];
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (node->is_serving && can_be_flooded(&plan.rules[rule]) && history.flood_count < FLOODS_MAX &&
		    world_chance(70))
			node_flood(node, rule);
	if (world.now_ns < RUN_NS)
		world_later(world.now_ns + world_random(0, 6 * SECOND), on_flood, context);
}

/* Requests come alone or in bursts, with a lull now and then in which keys expire. */
static void on_arrival(void *context)
{
	struct machine *node = &nodes[world_random(0, plan.node_count - 1)];
	struct worker *worker = &node->workers[world_random(0, WORKERS - 1)];
	struct call call = random_call();
	for (int64_t count = world_chance(15) ? world_random(2, 8) : 1; count && takes_requests(node); count--) {
		call = world_chance(50) ? call : random_call();
		call.true_cost = room_of(&call) ? call.cost : random_true_cost(call.cost);
		submit(worker, call);
	}
	const int64_t most_ns = world_chance(1) ? SECOND : world_chance(30) ? 2 * MS : 2 * plan.gap_ns;
	if (world.now_ns < RUN_NS)
		world_later(world.now_ns + world_random(0, most_ns), on_arrival, context);
}

static bool is_short_of_memory(void)
{
	return world.host && nodes[world.host->node].is_serving && fault_plan_now(SHORTAGE, world.host->node, 0) &&
	       world_chance(10);
}

static enum reload_outcome random_reload_outcome(void)
{
	return world_chance(70) ? RELOAD_WORKS : world_chance(50) ? RELOAD_IS_GIVEN_UP : RELOAD_LACKS_MEMORY;
}

static void operate(void)
{
	const unsigned number = (unsigned)world_random(0, plan.node_count - 1);
	const unsigned config = (unsigned)world_random(0, CONFIGS - 1);
	if (world_chance(50))
		node_save(&nodes[world_random(0, plan.node_count - 1)]);
	if (plan.has_backend && world_chance(20)) {
		nodes[number].stalled_until_ns =
		        world.now_ns + world_random(0, world_chance(50) ? 50 * MS : 2 * SECOND);
		history.stalls++;
		return;
	}
	if (world_chance(70)) {
		node_reload(&nodes[number], config, plan.has_backend ? random_reload_outcome() : RELOAD_WORKS);
		return;
	}
	if (world_chance(60))
		node_stop(&nodes[number]);
	else /* a flood is more than the journal here holds */
		node_crash(&nodes[number], !plan.has_floods && world_chance(60));
	world_run_until(world.now_ns + world_random(0, 300 * MS));
	node_start(&nodes[number], number, config);
}

void run_begin(void)
{
	history.call_count = history.config_period_count = history.process_count = history.flood_count = 0;
	history.opening_count = history.failed_reloads = history.stalls = 0;
	servers_begin();
	network_begin();
	memory_fails = is_short_of_memory;
	for (unsigned number = 0; number < NODES_MAX; number++)
		nodes[number] = (struct machine){ .state_file = -1 };
	for (unsigned number = 0; number < plan.node_count; number++)
		node_start(&nodes[number], number, 0);
}

struct call *run_call(unsigned node, struct call call)
{
	return submit(nodes[node].workers, call);
}

void run_reload(unsigned node, unsigned config)
{
	node_reload(&nodes[node], config, RELOAD_WORKS);
}

void run_restart(unsigned node, unsigned config, bool crashes)
{
	if (crashes)
		node_crash(&nodes[node], true);
	else
		node_stop(&nodes[node]);
	node_start(&nodes[node], node, config);
}

void run_end(void)
{
	for (unsigned number = 0; number < plan.node_count; number++) {
		node_stop(&nodes[number]);
		close(nodes[number].state_file);
	}
	network_end();
}

/* Until a full queue has emptied and its bucket has filled again, and a room has forgotten its visitors. */
static int64_t time_to_settle(const struct planned_rule *rule)
{
	const struct quota most = loosest_quota(rule);
	const int64_t drain_ns = (rule->period_ns * most.capacity + rule->max_wait_ns * most.count) /
	                         greater(tightest_quota(rule).count, 1);
	return rule->max_wait_ns + (is_bucket(rule) ? 2 * drain_ns : rule->period_ns) +
	       (rule->has_room ? 40 * SECOND : 0);
}

static void submit_when_idle(void)
{
	int64_t quiet_ns = 0;
	for (unsigned i = 0; i < plan.rule_count; i++)
		quiet_ns = greater(quiet_ns,
		                   greater(time_to_settle(&plan.rules[i]), time_to_settle(&plan.second_keys[i])));
	world_run_until(world.now_ns + 4 * SECOND + quiet_ns);
	const struct call last = { .rules = (1U << plan.rule_count) - 1, .cost = 1, .true_cost = 1, .is_last = true };
	submit(nodes[world_random(0, plan.node_count - 1)].workers, last);
	world_run_until(world.now_ns + SECOND);
}

/* Every node looks at every key, once all of them have had time to return. */
static void look_when_restored(void)
{
	world_run_until(RUN_NS + (2 * RECOVERY_TIMEOUT_S + 4) * SECOND);
	for (unsigned i = 0; i < plan.node_count * KEYS; i++)
		submit(nodes[i / KEYS].workers, (struct call){ .rules = (1U << plan.rule_count) - 1,
		                                               .keys = { 0, i % KEYS, i % KEYS },
		                                               .is_last = true });
	world_run_until(world.now_ns + SECOND);
}

/* A machine that fails often takes a node and Redis with it. */
static void crash_with_first_loss(void)
{
	const unsigned number = (unsigned)world_random(0, plan.node_count - 1);
	world_run_until(fault_plan.faults->until_ns - world_random(0, 50 * MS));
	node_crash(&nodes[number], world_chance(60));
	world_run_until(world.now_ns + world_random(0, 300 * MS));
	node_start(&nodes[number], number, 0);
}

void run_seed(uint64_t seed, void (*make_plan)(void))
{
	world_begin(seed);
	make_plan();
	world_later(0, on_arrival, NULL);
	world_later(2 * SECOND, on_flood, NULL);
	run_begin();
	if (plan.has_losses && world_chance(40))
		crash_with_first_loss();
	for (int64_t next_ns; (next_ns = world.now_ns + world_random(0, 2 * plan.reload_gap_ns)) < RUN_NS;) {
		world_run_until(next_ns);
		operate();
	}
	world_run_until(RUN_NS + 2 * SECOND);
	if (plan.has_backend)
		submit_when_idle();
	if (plan.has_losses)
		look_when_restored();
	run_end();
}
