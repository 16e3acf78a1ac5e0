#include "node/override_sync.h"

#include <glib.h>
#include <sodium.h>
#include <unistd.h>

#include "rules/config/override.h"
#include "util/arithmetic.h"
#include "util/clock.h"
#include "util/error.h"

#define FIRST_NEWS_MS 1000
#define DURATION_MAX_NS (31 * PENSTOCK_DAY)

json_t *override_sync_describe_node(const struct override_sync *sync)
{
	const struct reloader *reloader = sync->reloader;
	return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:b}", "id",
	                 sync->peers.store ? ps_fleet_node_name(sync->peers.store) : "local", "host", sync->host,
	                 "address", sync->address, "program", PENSTOCK_VERSION, "version", reloader->config->version,
	                 "started", (json_int_t)(sync->started_ns / PENSTOCK_SECOND), "loaded",
	                 (json_int_t)(reloader->config->read_ns / PENSTOCK_SECOND), "reload_failed",
	                 *reloader->refusal.message != '\0');
}

json_t *override_sync_list_nodes(const struct override_sync *sync)
{
	json_t *nodes = json_array(), *self = override_sync_describe_node(sync), *node;
	const char *id;
	json_array_append(nodes, self);
	json_object_foreach (sync->peers.nodes, id, node)
		if (!json_equal(json_object_get(node, "id"), json_object_get(self, "id")))
			json_array_append(nodes, node);
	json_decref(self);
	return nodes;
}

static void visit_peers(struct override_sync *sync)
{
	if (!sync->peers.store)
		return;
	peers_share_overrides(&sync->peers);
	json_t *self = *sync->address ? override_sync_describe_node(sync) : NULL;
	if (self)
		peers_call_roll(&sync->peers, self);
	json_decref(self);
}

static void on_timer(uv_timer_t *timer);

static void follow_override_set(struct override_sync *sync)
{
	struct reloader *reloader = sync->reloader;
	const int64_t next_end_ms = override_set_expire(&reloader->overrides, reloader_now_ms(reloader));
	if (reloader->overrides.has_changed)
		reloader_refresh(reloader);
	const uint64_t wait_ms = (uint64_t)later(earlier(next_end_ms - reloader_now_ms(reloader), FLEET_VISIT_MS), 1);
	uv_update_time(sync->timer.loop);
	if (!uv_is_active((uv_handle_t *)&sync->timer) || wait_ms < uv_timer_get_due_in(&sync->timer))
		uv_timer_start(&sync->timer, on_timer, wait_ms, 0);
}

static void on_timer(uv_timer_t *timer)
{
	struct override_sync *sync = CONTAINER_OF(timer, struct override_sync, timer);
	visit_peers(sync);
	follow_override_set(sync);
}

/* Not here and now: a new engine must not be made inside a call of the store's. */
static void on_heard(struct peers *peers)
{
	struct override_sync *sync = CONTAINER_OF(peers, struct override_sync, peers);
	if (peers->overrides->has_changed && !uv_is_closing((uv_handle_t *)&sync->timer))
		ps_loop_defer(sync->reloader->generations.loop, &sync->task);
}

static void on_task(struct task *task)
{
	follow_override_set(CONTAINER_OF(task, struct override_sync, task));
}

static void await_first_news(struct override_sync *sync, uv_loop_t *loop)
{
	struct peers *peers = &sync->peers;
	uv_update_time(loop);
	const uint64_t deadline_ms = uv_now(loop) + FIRST_NEWS_MS;
	while (!ps_fleet_is_settled(peers->store) && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	peers_share_overrides(peers);
	while (peers->override_board.is_syncing && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
}

void override_sync_start(struct override_sync *sync, struct reloader *reloader)
{
	*sync = (struct override_sync){ .reloader = reloader,
		                        .peers = { reloader->generations.store, &reloader->overrides,
		                                   .heard = on_heard },
		                        .task.run = on_task,
		                        .started_ns = system_unix_ns() };
	gethostname(sync->host, sizeof(sync->host) - 1);
	peers_init(&sync->peers);
	uv_timer_init(&reloader->generations.loop->uv, &sync->timer);
	follow_override_set(sync);
	if (sync->peers.store && penstock_redis_stats(reloader->pool->redis).healthy)
		await_first_news(sync, sync->timer.loop);
	follow_override_set(sync);
}

void override_sync_announce(struct override_sync *sync, const union address *address)
{
	ps_address_format(address, sync->address);
	visit_peers(sync);
}

/* It is made later than the one it replaces, whatever the clocks say. Returns: false if there is no room for it. */
static bool enter(struct override_sync *sync, struct override_spec spec)
{
	struct override_set *overrides = &sync->reloader->overrides;
	const struct override *known = override_set_find(overrides, spec.id);
	spec.made_us = later(reloader_now_ms(sync->reloader) * 1000, known ? known->spec.made_us + 1 : 0);
	spec.keep_ms = later(spec.until_ms, known ? known->spec.keep_ms : 0);
	struct override *override = override_new(&spec);
	if (!override || !override_set_enter(overrides, override))
		return false;
	visit_peers(sync);
	follow_override_set(sync);
	return true;
}

static bool check(const struct reloader *reloader, const struct override_spec *spec, struct penstock_error *error)
{
	size_t others = 0;
	FOR_EACH_OVERRIDE (override, &reloader->overrides)
		others += override->is_in_force && strcmp(override->spec.id, spec->id) != 0;
	if (others >= OVERRIDES_MAX)
		return fails(error, "%d overrides are in force already: put some in the rule file", OVERRIDES_MAX);
	struct penstock_rules *trial = ps_rules_derive(reloader->config->rules);
	const bool applies = trial ? override_apply(spec, trial, error) : ps_out_of_memory(error);
	penstock_rules_free(trial);
	return applies;
}

/* An id is shown and logged, so that of a secret must tell nothing of it. */
static void hide_key(const struct reloader *reloader, struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                     char hidden_key[HIDDEN_KEY_SIZE])
{
	const bool may_be_secret = override_hide_key(reloader->config->rules, spec, hidden_key);
	const struct override *known = override_set_find_hidden(&reloader->overrides, spec->rule, hidden_key);
	if (may_be_secret)
		spec->hidden_key = hidden_key;
	if (known) {
		g_strlcpy(id, known->spec.id, OVERRIDE_ID_SIZE);
	} else if (may_be_secret) {
		unsigned char bytes[OVERRIDE_ID_SIZE / 2];
		randombytes_buf(bytes, sizeof(bytes));
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, bytes, sizeof(bytes));
	}
}

const struct override *override_sync_set(struct override_sync *sync, struct override_spec spec, int64_t duration_ns,
                                         struct penstock_error *error)
{
	struct reloader *reloader = sync->reloader;
	char id[OVERRIDE_ID_SIZE], hidden_key[HIDDEN_KEY_SIZE];
	spec.id = id;
	spec.until_ms = reloader_now_ms(reloader) + duration_ns / PENSTOCK_MILLISECOND;
	if (duration_ns < PENSTOCK_SECOND || duration_ns > DURATION_MAX_NS) {
		fails(error, "an override lasts from 1s to 31 days; for longer, change the rule file");
		return NULL;
	}
	if (!override_name(reloader->config->rules, &spec, id, error))
		return NULL;
	hide_key(reloader, &spec, id, hidden_key);
	if (!check(reloader, &spec, error))
		return NULL;
	const struct override *override = enter(sync, spec) ? override_set_find(&reloader->overrides, id) : NULL;
	if (!override)
		fails(error, "the override is too long, or too many are on record");
	return override;
}

bool override_sync_end(struct override_sync *sync, const char *id)
{
	const struct override *known = override_set_find(&sync->reloader->overrides, id);
	return known && override_is_running(known, reloader_now_ms(sync->reloader)) &&
	       enter(sync, (struct override_spec){ .id = id, .rule = known->spec.rule });
}

void override_sync_close(struct override_sync *sync)
{
	if (!sync->reloader)
		return;
	task_cancel(&sync->task);
	uv_close((uv_handle_t *)&sync->timer, NULL);
	if (sync->peers.store && *sync->address)
		peers_call_roll(&sync->peers, NULL);
}

void override_sync_free(struct override_sync *sync)
{
	peers_free(&sync->peers);
}
