#include "simulation/plan.h"

#include "simulation/world/servers.h"

#define ONE_OF(...) ((const int64_t[]){ __VA_ARGS__ })[world_random(0, sizeof((int64_t[]){ __VA_ARGS__ }) / 8 - 1)]

struct plan plan;

static int64_t random_time(int64_t least_ns, int64_t most_ns)
{
	return world_random(least_ns / US, most_ns / US) * US;
}

static struct quota random_quota(const struct planned_rule *rule)
{
	const int64_t count = rule->kind == CONCURRENCY ? world_random(1, 6) : ONE_OF(1, 3, 7, 10, 12, 25, 60);
	return (struct quota){ count, is_bucket(rule) && world_chance(50) ? world_random(1, 30) : count };
}

static void plan_rule(struct planned_rule *rule, bool may_count_permits)
{
	rule->kind = may_count_permits && world_chance(30) ? CONCURRENCY : (enum kind)world_random(0, FIXED_WINDOW);
	rule->key = (enum key_attribute)world_random(0, BY_ITEM);
	rule->period_ns = ONE_OF(250, 700, 1000, 3000, 7000) * MS;
	if ((is_bucket(rule) || rule->kind == CONCURRENCY) && world_chance(40))
		rule->max_wait_ns = ONE_OF(30, 200, 900) * MS;
	rule->varies = world_chance(30);
	for (unsigned config = 0; config < CONFIGS; config++)
		rule->quotas[config] = config && !rule->varies ? *rule->quotas : random_quota(rule);
	rule->is_local = world_chance(plan.has_floods ? 70 : 30);
	rule->is_shadow = rule->kind != CONCURRENCY && world_chance(10);
	rule->confirms = rule->kind != CONCURRENCY && !rule->is_local && world_chance(20);
	rule->on_failure = rule->confirms ? REFUSE : (enum on_failure)ONE_OF(SHARE, SHARE, REFUSE, REFUSE, ALLOW);
}

static void plan_overrides(struct planned_rule *rule, struct planned_rule *second)
{
	const enum override_source own_source = (enum override_source)world_random(IN_THE_FILE, BY_HASH);
	rule->varies |= world_chance(50);
	*second = *rule;
	for (unsigned config = 0; config < CONFIGS; config++) {
		const bool is_new = !config || rule->varies;
		const enum override_source source =
		        config && rule->varies && world_chance(40) ? NO_OVERRIDE : own_source;
		rule->overrides[config] = source;
		rule->is_replaced[config] = rule->varies && world_chance(30);
		if (source)
			second->quotas[config] = is_new ? random_quota(rule) : *second->quotas;
		if (rule->varies && (source == IN_THE_FILE || source == BY_HASH))
			second->drains_like = rule;
	}
}

static void set_constant_quota(struct planned_rule *rule, struct quota quota)
{
	rule->varies = false;
	for (unsigned config = 0; config < CONFIGS; config++)
		rule->quotas[config] = quota;
}

static void plan_variable_rate(struct planned_rule *rule)
{
	const int64_t count = ONE_OF(10, 25, 60);
	set_constant_quota(rule, (struct quota){ count, is_bucket(rule) ? ONE_OF(4, 12, 30) : count });
	if (is_bucket(rule) && world_chance(60))
		rule->warmup_ns = ONE_OF(400, 1500, 5000) * MS;
	if (rule->warmup_ns && world_chance(70))
		return;
	rule->ramp_from = world_random(0, count / 2);
	rule->ramp_start_ns = plan.origin_ns + world_random(-8, 2) * SECOND;
	rule->ramp_over_ns = ONE_OF(1, 4, 10) * SECOND;
}

/* Its limit holds a second's worth, so that the room keeps strict order. */
static void plan_room(struct planned_rule *rule)
{
	const int64_t count = ONE_OF(3, 7, 12);
	*rule = (struct planned_rule){ (enum kind)ONE_OF(TOKEN_BUCKET, TOKEN_BUCKET, SLIDING_WINDOW, FIXED_WINDOW),
		                       rule->key,
		                       SECOND,
		                       .is_local = world_chance(40),
		                       .on_failure = REFUSE,
		                       .has_room = true };
	set_constant_quota(rule, (struct quota){ count, is_bucket(rule) ? count * ONE_OF(1, 2) : count });
	if (world_chance(40))
		rule->opens_ns = plan.origin_ns - world_random(0, 4) * SECOND;
}

static void plan_breaker(struct planned_rule *rule)
{
	const int64_t window_calls = ONE_OF(4, 10);
	*rule = (struct planned_rule){ BREAKER, .is_local = true };
	rule->breaker.window_calls = window_calls;
	rule->breaker.min_calls = world_random(1, window_calls);
	rule->breaker.failure_percent = ONE_OF(25, 50);
	rule->breaker.probes = world_random(1, 3);
	rule->breaker.open_for_ns = ONE_OF(100, 600) * MS;
	rule->breaker.probe_timeout_ns = ONE_OF(80, 1000) * MS;
}

/* Half of the rules stay plain. */
static void add_feature(unsigned number)
{
	struct planned_rule *rule = &plan.rules[number];
	const int64_t draw = world_random(0, 99);
	if (draw < 20 && rule->key) {
		plan_overrides(rule, &plan.second_keys[number]);
	} else if (draw >= 20 && draw < 34 && has_rate(rule)) {
		plan_variable_rate(rule);
	} else if (draw >= 34 && draw < 43 && number) {
		plan_room(rule);
	} else if (draw >= 43 && draw < 50 && number) {
		plan_breaker(rule);
	} else if (draw >= 50 && rule->kind == FIXED_WINDOW && world_chance(50)) {
		rule->calendar = (enum calendar)world_random(DAY, MONTH);
		rule->period_ns = PENSTOCK_DAY * (rule->calendar == DAY ? 1 : rule->calendar == WEEK ? 7 : 30);
		calendar_find_boundaries(rule);
	}
}

/* Midnights that end days of 23 and 25 hours, weeks, months and a year. */
static void plan_origin(void)
{
	static const struct {
		const char *zone;
		int64_t unix_s;
	} midnights[] = {
		{ "UTC", 1893456000 },                 /* 2030-01-01 */
		{ "Asia/Kathmandu", 1901211300 },      /* 2030-04-01, a Monday */
		{ "Europe/Berlin", 1901224800 },       /* the same date */
		{ "America/New_York", 1919908800 },    /* 2030-11-03, on which the clocks go back */
		{ "Australia/Lord_Howe", 1917522000 }, /* 2030-10-07, a Monday */
	};
	const int64_t index = world_random(0, sizeof midnights / sizeof *midnights - 1);
	plan.zone = midnights[index].zone;
	plan.origin_ns = midnights[index].unix_s * SECOND;
}

static struct wall_clock random_clock(int64_t step_percent)
{
	struct wall_clock clock = { .start_ns = plan.origin_ns - random_time(-4 * SECOND, 12 * SECOND),
		                    .step_at_ns = NEVER_NS };
	if (world_chance(step_percent)) {
		clock.step_at_ns = random_time(SECOND, RUN_NS);
		clock.step_back_ns = random_time(MS, 3 * SECOND);
	}
	return clock;
}

/* Those that change the servers' roles or data affect every node, and do not overlap. */
static void plan_fault(int64_t *roles_free_ns)
{
	struct fault fault = { .kind = (enum fault_kind)world_random(0, PLANNED_KINDS - 1) };
	fault.from_ns = world_chance(5) ? 0 : random_time(0, RUN_NS - 3 * SECOND);
	fault.until_ns = fault.from_ns + random_time(MS, ONE_OF(80, 600, 3000) * MS);
	fault.nodes = world_chance(50) ? EVERY : (uint32_t)world_random(1, (1 << plan.node_count) - 1);
	fault.servers = world_chance(70) ? EVERY : (uint32_t)world_random(1, 7);
	if (fault.kind == RESHARD && fault_plan.topology != CLUSTER)
		fault.kind = FAILOVER;
	if (fault.kind == FAILOVER || fault.kind == WIPE || fault.kind == RESHARD) {
		if (fault.from_ns <= *roles_free_ns)
			return;
		fault.nodes = fault.servers = EVERY;
		*roles_free_ns = fault.until_ns;
	}
	if (fault.kind == SILENCE)
		fault.until_ns = fault.from_ns;
	if (fault.kind == SHORTAGE)
		fault.servers = EVERY;
	fault_plan_add(fault);
}

void plan_make(void)
{
	plan = (struct plan){ 0 };
	plan.node_count = (unsigned)world_random(2, NODES_MAX);
	plan.rule_count = (unsigned)world_random(1, RULES_MAX);
	plan.has_floods = world_chance(20);
	plan_origin();
	bool has_room = false;
	for (unsigned i = 0; i < plan.rule_count; i++) {
		plan_rule(&plan.rules[i], i > 0);
		add_feature(i);
		has_room |= plan.rules[i].has_room;
	}
	for (unsigned i = 0; i < plan.node_count; i++)
		plan.node_clocks[i] = random_clock(20);
	plan.gap_ns = ONE_OF(15, 40, 100) * MS;
	plan.refund_percent = ONE_OF(0, 5, 30);
	plan.overdraft_percent = ONE_OF(0, 0, 5);
	plan.reload_gap_ns = ONE_OF(500, 2000, 8000) * MS;

	fault_plan.topology = (enum topology)world_random(0, TOPOLOGIES - 1);
	fault_plan.latency_ns = ONE_OF(0, 100 * US, 2 * MS);
	fault_plan.redis_clock = random_clock(10);
	fault_plan.fault_count = 0;
	int64_t roles_free_ns = 0;
	for (int64_t count = has_room && world_chance(50) ? 0 : ONE_OF(0, 1, 1, 2, 3, 6); count; count--)
		plan_fault(&roles_free_ns);
}

/* Most buckets have queues, and any rate may have a room. An operator may stop a rule, and a config may lack it. */
static void plan_backend_rule(unsigned number, bool is_local)
{
	struct planned_rule *rule = &plan.rules[number];
	*rule = (struct planned_rule){ 0 };
	plan.second_keys[number] = *rule;
	if (number && world_chance(15)) {
		plan_breaker(rule);
		return;
	}
	plan_rule(rule, number > 0);
	rule->is_local |= is_local;
	rule->period_ns = ONE_OF(100, 250, 700, 1000, 3000) * MS;
	rule->is_shadow = rule->confirms = false;
	rule->on_failure = REFUSE;
	if ((is_bucket(rule) || rule->kind == CONCURRENCY) && world_chance(50))
		rule->max_wait_ns = ONE_OF(200, 900, 2500) * MS;
	rule->has_room = has_rate(rule) && world_chance(12);
	if (rule->key && world_chance(30))
		plan_overrides(rule, &plan.second_keys[number]);
	if (has_rate(rule) && world_chance(10)) {
		rule->is_replaced[1] = rule->varies = true;
		rule->quotas[1] = (struct quota){ 0 };
	}
	rule->is_absent[2] = world_chance(10);
}

void plan_make_with_backend(void)
{
	plan_make();
	plan.has_backend = true;
	plan.has_floods = false;
	plan.refund_percent = plan.overdraft_percent = 0;
	plan.rule_count = (unsigned)world_random(2, RULES_MAX);
	plan.gap_ns = ONE_OF(8, 25, 80) * MS;
	const bool is_local = world_chance(40);
	for (unsigned i = 0; i < plan.rule_count; i++)
		plan_backend_rule(i, is_local);
	for (unsigned i = 0; i < plan.node_count; i++)
		plan.node_clocks[i] = random_clock(0);
	fault_plan.redis_clock = random_clock(0);
	/* No rule can hold if Redis loses data, so those faults are replaced. */
	for (size_t i = 0; i < fault_plan.fault_count; i++)
		if (fault_plan.faults[i].kind == FAILOVER || fault_plan.faults[i].kind == WIPE)
			fault_plan.faults[i].kind = CUT;
	if (world_chance(60))
		fault_plan.fault_count = 0;
}

static void plan_hard_cap(struct planned_rule *rule)
{
	*rule = (struct planned_rule){ (enum kind)ONE_OF(TOKEN_BUCKET, SLIDING_WINDOW, FIXED_WINDOW, FIXED_WINDOW),
		                       (enum key_attribute)world_random(0, BY_ITEM),
		                       300 * PENSTOCK_DAY + 7 * PENSTOCK_HOUR, .on_failure = REFUSE };
	rule->is_total = rule->kind == FIXED_WINDOW && world_chance(50);
	const int64_t count = ONE_OF(40, 150, 2000);
	set_constant_quota(rule, (struct quota){ count, count });
}

/* The second of two losses often comes while the nodes are still restoring what the first took. */
static void plan_losses(void)
{
	int64_t free_ns = 2 * SECOND + 500 * MS; /* by then the nodes have heard of each other */
	for (int64_t count = world_random(1, 3); count && free_ns < RUN_NS - 4 * SECOND; count--) {
		struct fault loss = { (enum fault_kind)ONE_OF(FAILOVER, WIPE, SNAPSHOT, FLUSH), .nodes = EVERY };
		loss.from_ns = free_ns + random_time(MS, ONE_OF(300, 1500, 5000) * MS);
		const int64_t most_ms = loss.kind == WIPE ? 600 : loss.kind == FLUSH ? 1 : ONE_OF(80, 3000);
		/* Between two failovers, a server that was the primary has time to become a replica. */
		loss.until_ns = loss.from_ns + random_time(MS, most_ms * MS) + (loss.kind == FAILOVER ? SECOND : 0);
		loss.servers = loss.kind == FLUSH ? (uint32_t)world_random(1, 2) : EVERY;
		free_ns = loss.until_ns;
		fault_plan_add(loss);
	}
}

void plan_make_with_losses(void)
{
	plan_make();
	plan.has_losses = true;
	plan.has_floods = false;
	plan.overdraft_percent = 0;
	plan.gap_ns = ONE_OF(40, 100, 400) * MS; /* on a quiet key, each node's last write matters */
	plan.refund_percent = ONE_OF(0, 30, 70);
	plan.rule_count = (unsigned)world_random(1, 3);
	for (unsigned i = 0; i < plan.rule_count; i++)
		plan_hard_cap(&plan.rules[i]);
	fault_plan.fault_count = 0;
	plan_losses();
	const uint32_t node = 1U << world_random(0, plan.node_count - 1);
	const int64_t from_ns = random_time(SECOND, RUN_NS - 3 * SECOND);
	if (world_chance(30)) {
		const int64_t leaves_ns = fault_plan.faults->until_ns - random_time(0, SECOND);
		plan.absence = &fault_plan.faults[fault_plan.fault_count];
		fault_plan_add(
		        (struct fault){ CUT, leaves_ns, leaves_ns + (RECOVERY_TIMEOUT_S + 3) * SECOND, node, EVERY });
	} else if (world_chance(50)) {
		fault_plan_add((struct fault){ (enum fault_kind)ONE_OF(SLOW, CUT, CUT_REPLIES, RESET, BUSY, SHORTAGE),
		                               from_ns, from_ns + random_time(MS, 600 * MS), node, EVERY });
	}
}

unsigned plan_rule_at(unsigned config, size_t index)
{
	return (unsigned)((index + config) % plan.rule_count);
}

unsigned plan_rules_of_kind(enum kind kind)
{
	unsigned rules = 0;
	for (unsigned i = 0; i < plan.rule_count; i++)
		rules |= (unsigned)(plan.rules[i].kind == kind) << i;
	return rules;
}
