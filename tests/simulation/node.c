#include "simulation/node.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "penstock/protection.h"
#include "redis/store/open.h"
#include "rules/config/override.h"
#include "rules/persist/state_file.h"
#include "simulation/memory.h"
#include "test.h"

#define FLOOD_KEYS 9000

static struct penstock_rules *parse_config(unsigned config)
{
	char *yaml;
	size_t length;
	FILE *out = open_memstream(&yaml, &length);
	plan_write_rules(out, config);
	fclose(out);
	struct penstock_rules *rules;
	struct penstock_error error;
	if (penstock_rules_parse((struct penstock_text){ yaml, length }, "rules.yaml", &rules, &error))
		fail_msg("%s", error.message);
	free(yaml);
	return rules;
}

static void override(struct penstock_rules *rules, size_t index, const struct planned_rule *planned, struct quota quota,
                     enum override_source source)
{
	const struct penstock_rule *rule = penstock_rules_at(rules, index);
	char capacity[24];
	snprintf(capacity, sizeof capacity, "%ld", quota.capacity);
	struct limit_override setting = { rule, penstock_text(""),
		                          quota.count ? plan_limit_text(planned, quota.count) : "0/10ms",
		                          .capacity = is_bucket(planned) && quota.count ? capacity : NULL };
	struct arena arena = { 0 };
	struct key_digest digest = { 0 };
	struct penstock_error error;
	if (source)
		setting.key = ps_key_of_values(rule, (const char *[]){ key_value(planned->key, 1) }, &arena);
	if (source == BY_HASH) {
		digest.hash = ps_key_hash(&digest.secret, setting.key.bytes, setting.key.length);
		setting.digest = &digest;
		setting.key = penstock_text("");
	}
	if (!ps_rules_override(rules, &setting, &error))
		fail_msg("%s", error.message);
	ps_arena_free(&arena);
}

/* The config's file, with what its operator has put in. */
static struct penstock_rules *rules_of(unsigned config)
{
	struct penstock_rules *base = parse_config(config), *rules = ps_rules_derive(base);
	penstock_rules_free(base);
	for (size_t index = 0; index < plan.rule_count; index++) {
		const unsigned number = plan_rule_at(config, index);
		const struct planned_rule *planned = &plan.rules[number];
		if (planned->is_replaced[config])
			override(rules, index, planned, planned->quotas[config], NO_OVERRIDE);
		if (planned->overrides[config] >= BY_OPERATOR)
			override(rules, index, planned, plan.second_keys[number].quotas[config],
			         planned->overrides[config]);
	}
	return rules;
}

static void close_generation(struct generation *generation)
{
	generation_end_requests(generation);
	penstock_caller_free(generation->caller);
	event_clear(&generation->dispatch);
	link_remove(&generation->link);
}

static void open_generation(struct worker *worker, struct penstock_caller *caller, unsigned config)
{
	struct generation *generation = world_memory(sizeof *generation);
	*generation = (struct generation){ .worker = worker, .caller = caller, .config = config };
	penstock_caller_set_waker(generation->caller, generation_wake, generation);
	list_init(&generation->requests);
	LIST_FOR_EACH (struct generation, old, &worker->generations, link) {
		if (list_is_empty(&old->requests))
			close_generation(old);
		else if (plan.has_backend)
			generation_wake(old);
	}
	list_append(&worker->generations, &generation->link);
}

static void load_state(struct machine *node, struct penstock_engine *engine)
{
	const size_t length = (size_t)lseek(node->state_file, 0, SEEK_END);
	char *bytes = world_memory(length);
	struct saved_state state;
	assert_int_equal(pread(node->state_file, bytes, length, 0), length);
	assert_null(ps_state_parse((struct penstock_text){ bytes, length }, &state));
	assert_int_equal(ps_state_load(engine, &state, node->extension), 0);
	if (node->has_crashed)
		assert_int_equal(ps_journal_replay(engine, &state, node->extension, node->journal_words, JOURNAL_WORDS),
		                 0);
}

void node_save(struct machine *node)
{
	bool (*const fails)(void) = memory_fails;
	memory_fails = NULL;
	world.host = node->host;
	if (node->state_file >= 0)
		close(node->state_file);
	node->state_file = memfd_create("state", MFD_CLOEXEC);
	assert_int_equal(ps_state_save(node->engine, penstock_text(""), node->extension, node->state_file), 0);
	ps_journal_saved(&node->journal);
	memory_fails = fails;
}

void node_flood(struct machine *node, unsigned rule)
{
	bool (*const fails)(void) = memory_fails;
	memory_fails = NULL;
	world.host = node->host;
	struct flood *flood = &history.floods[history.flood_count++];
	*flood = (struct flood){ node->process, rule, .at_ns = world.now_ns };
	unsigned keys = (unsigned)history.flood_count * FLOOD_KEYS;
	const struct penstock_text key = { (const char *)&keys, sizeof keys };
	const struct penstock_attribute attributes[] = { { penstock_text("user"), key },
		                                         { penstock_text("item"), key },
		                                         { { (char[]){ 'r', (char)('0' + rule) }, 2 },
		                                           penstock_text("covered") } };
	struct penstock_caller *caller = LIST_LAST(struct generation, &node->workers->generations, link)->caller;
	for (int i = 0; i < FLOOD_KEYS; i++, keys++) {
		const struct penstock_answer answer =
		        penstock_decide(caller, &(struct penstock_request){ attributes, .attribute_count = 3 });
		flood->admitted += answer.verdict == PENSTOCK_ALLOW;
		flood->unavailable += answer.verdict == PENSTOCK_UNAVAILABLE;
	}
	memory_fails = fails;
}

static void record_opening(void *node, const char *rule_name, const struct penstock_breaker_change *change)
{
	if (change->from == PENSTOCK_CLOSED && history.opening_count < OPENINGS_MAX)
		history.openings[history.opening_count++] =
		        (struct opening){ ((struct machine *)node)->process, (unsigned)(rule_name[1] - '0'),
			                  world_instant() };
}

static bool fails_often(void)
{
	return world_chance(30);
}

/* Returns: whether the engine is in force. */
static bool take_over(struct machine *node, struct penstock_engine *engine, unsigned config,
                      enum reload_outcome outcome)
{
	struct penstock_caller *callers[WORKERS];
	for (size_t i = 0; i < WORKERS; i++)
		assert_int_equal(penstock_caller_new(engine, node->workers[i].store, &callers[i]), 0);
	memory_fails = outcome == RELOAD_LACKS_MEMORY ? fails_often : NULL;
	const bool works = outcome != RELOAD_IS_GIVEN_UP && !penstock_engine_take_over(engine);
	memory_fails = NULL;
	assert_true(works || outcome != RELOAD_WORKS);
	for (size_t i = 0; i < WORKERS; i++)
		if (works)
			open_generation(&node->workers[i], callers[i], config);
		else
			penstock_caller_free(callers[i]);
	return works;
}

void node_reload(struct machine *node, unsigned config, enum reload_outcome outcome)
{
	bool (*const fails)(void) = memory_fails;
	memory_fails = NULL;
	world.host = node->host;
	struct penstock_rules *rules = rules_of(config);
	const struct penstock_clock clock = host_clock(node->host);
	const struct penstock_engine_options options = { .clock = &clock, .shared = true, .follows = node->engine };
	struct penstock_engine *engine;
	assert_int_equal(penstock_engine_new(rules, &options, &engine), 0);
	penstock_rules_free(rules);
	if (!node->engine) {
		ps_state_enable(engine);
		penstock_engine_watch_breakers(engine, record_opening, node);
	}
	if (!node->engine && node->state_file >= 0)
		load_state(node, engine);
	if (!node->engine)
		ps_redis_resume(node->redis);
	if (take_over(node, engine, config, outcome)) {
		penstock_engine_free(node->engine);
		node->engine = engine;
		assert_true(history.config_period_count < CONFIG_PERIODS_MAX);
		history.config_periods[history.config_period_count++] =
		        (struct config_period){ node->process->state_id, config, world_instant() };
	} else {
		penstock_engine_free(engine);
		history.failed_reloads++;
	}
	memory_fails = fails;
}

void node_start(struct machine *node, unsigned number, unsigned config)
{
	assert_true(history.process_count < PROCESSES_MAX);
	const unsigned state_id = node->state_file >= 0 ? node->process->state_id : (unsigned)history.process_count;
	const bool has_recovered = node->state_file >= 0 && (node->has_crashed || node->process->has_recovered);
	node->process = &history.processes[history.process_count++];
	*node->process = (struct process){ .node = number, .state_id = state_id, .has_recovered = has_recovered };
	world.host = node->host = world_memory(sizeof *node->host);
	*node->host = (struct host){ .node = number,
		                     .booted_ns = world.now_ns - world_random(0, 100 * SECOND / US) * US,
		                     .wall = &plan.node_clocks[number] };

	struct penstock_rules *rules = parse_config(config);
	struct penstock_error error;
	if (penstock_redis_open(rules, NULL, &node->redis, &error))
		fail_msg("%s", error.message);
	penstock_rules_free(rules);
	node->extension = ps_redis_state(node->redis, NULL);
	for (struct worker *worker = node->workers; worker < node->workers + WORKERS; worker++) {
		*worker = (struct worker){ .node = node };
		list_init(&worker->generations);
		uv_loop_init(&worker->loop);
		assert_int_equal(penstock_redis_store_on_loop(node->redis, &worker->loop, &worker->store), 0);
	}
	node_reload(node, config, RELOAD_WORKS);
	node_save(node);
	node->journal_words = world_memory(JOURNAL_WORDS * sizeof(uint64_t));
	ps_journal_begin(&node->journal, node->engine, node->journal_words, JOURNAL_WORDS * sizeof(uint64_t));
	node->extension->use_journal(node->extension, &node->journal);
	node->has_crashed = false;
	node->is_serving = true;
	node->process->started_ns = world.now_ns;
}

static void record_departure(const struct machine *node)
{
	fault_plan_add((struct fault){ DEPARTURE, world.now_ns, world.now_ns, 1U << node->host->node, 0 });
}

void node_stop(struct machine *node)
{
	world.host = node->host;
	node->is_serving = false;
	node->process->stopped_ns = world.now_ns;
	node->extension->use_journal(node->extension, NULL);
	if (node->host->is_dead || !fault_plan_exposure(node->host->node, world.now_ns, world.now_ns).is_healthy)
		record_departure(node);
	for (struct worker *worker = node->workers; worker < node->workers + WORKERS; worker++) {
		while (!list_is_empty(&worker->generations))
			close_generation(LIST_FIRST(struct generation, &worker->generations, link));
		penstock_redis_store_free(worker->store);
	}
	if (!node->host->is_dead)
		node_save(node);
	penstock_engine_free(node->engine);
	node->engine = NULL;
	for (struct worker *worker = node->workers; worker < node->workers + WORKERS; worker++)
		uv_run(&worker->loop, UV_RUN_DEFAULT);
	penstock_redis_close(node->redis);
}

void node_crash(struct machine *node, bool keeps_its_disk)
{
	node->host->is_dead = node->has_crashed = true;
	node_stop(node);
	if (keeps_its_disk)
		return;
	close(node->state_file);
	node->state_file = -1;
}
