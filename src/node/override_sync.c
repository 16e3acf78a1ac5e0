#include "node/override_sync.h"

#include <sodium.h>
#include <unistd.h>

#include "penstock/version.h"
#include "util/error.h"
#include "util/utf8.h"

#define FIRST_SYNC_MS 1000
#define DURATION_MAX_NS (31 * PENSTOCK_DAY)

static void write_self(const struct override_sync *sync, struct json_writer *json)
{
	const struct reloader *reloader = sync->reloader;
	json_write_open(json, NULL, '{');
	json_write_string(json, "id", sync->peers.store ? ps_fleet_node_name(sync->peers.store) : "local");
	json_write_string(json, "host", sync->host);
	json_write_string(json, "address", sync->address);
	json_write_string(json, "program", PENSTOCK_VERSION);
	json_write_string(json, "version", reloader->config->version);
	json_write_unsigned(json, "started", (uint64_t)(sync->started_ns / PENSTOCK_SECOND));
	json_write_unsigned(json, "loaded", (uint64_t)(reloader->config->read_ns / PENSTOCK_SECOND));
	json_write_bool(json, "reload_failed", *reloader->reload_error.message);
	json_write_close(json, '}');
}

void ps_override_sync_write_nodes(const struct override_sync *sync, struct json_writer *json, const char *name)
{
	json_write_open(json, name, '[');
	write_self(sync, json);
	ps_peers_write(&sync->peers, json);
	json_write_close(json, ']');
}

static void sync_with_peers(struct override_sync *sync)
{
	if (!sync->peers.store)
		return;
	ps_peers_sync_overrides(&sync->peers);
	if (!*sync->address)
		return;
	struct buffer self = { 0 };
	write_self(sync, &(struct json_writer){ .out = &self });
	buffer_append_bytes(&self, "", 1);
	if (!self.failed)
		ps_peers_heartbeat(&sync->peers, self.bytes);
	ps_buffer_free(&self);
}

static void on_timer(uv_timer_t *timer);

/* Puts any change in force, and sets the timer for the next expiry or sync, whichever comes first. */
static void apply_changes(struct override_sync *sync)
{
	struct reloader *reloader = sync->reloader;
	const int64_t next_end_ms = ps_overrides_expire(&reloader->overrides, ps_reloader_now_ms(reloader));
	if (reloader->overrides.has_changed)
		ps_reloader_apply_overrides(reloader);
	const uint64_t wait_ms = (uint64_t)later(earlier(next_end_ms - ps_reloader_now_ms(reloader), PEERS_SYNC_MS), 1);
	uv_update_time(sync->timer.loop);
	if (!uv_is_active((uv_handle_t *)&sync->timer) || wait_ms < uv_timer_get_due_in(&sync->timer))
		uv_timer_start(&sync->timer, on_timer, wait_ms, 0);
}

static void on_timer(uv_timer_t *timer)
{
	struct override_sync *sync = CONTAINER_OF(timer, struct override_sync, timer);
	sync_with_peers(sync);
	apply_changes(sync);
}

/* The change is deferred, because a new engine must not be made inside a callback of the store's. */
static void on_received(struct peers *peers)
{
	struct override_sync *sync = CONTAINER_OF(peers, struct override_sync, peers);
	if (peers->overrides->has_changed && !uv_is_closing((uv_handle_t *)&sync->timer))
		ps_loop_defer(sync->reloader->generations.loop, &sync->task);
}

static void on_task(struct task *task)
{
	apply_changes(CONTAINER_OF(task, struct override_sync, task));
}

static void await_first_sync(struct peers *peers, uv_loop_t *loop)
{
	uv_update_time(loop);
	const uint64_t deadline_ms = uv_now(loop) + FIRST_SYNC_MS;
	while (!ps_fleet_is_settled(peers->store) && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	ps_peers_sync_overrides(peers);
	while (peers->override_registry.is_syncing && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
}

void ps_override_sync_start(struct override_sync *sync, struct reloader *reloader)
{
	*sync = (struct override_sync){ .reloader = reloader,
		                        .peers = { reloader->generations.store, &reloader->overrides,
		                                   .received = on_received },
		                        .task.run = on_task,
		                        .started_ns = system_unix_ns() };
	gethostname(sync->host, sizeof(sync->host) - 1);
	ps_peers_init(&sync->peers);
	uv_timer_init(&reloader->generations.loop->uv, &sync->timer);
	apply_changes(sync);
	if (sync->peers.store && penstock_redis_stats(reloader->redis).healthy)
		await_first_sync(&sync->peers, sync->timer.loop);
	apply_changes(sync);
}

void ps_override_sync_announce(struct override_sync *sync, const char *address)
{
	snprintf(sync->address, sizeof(sync->address), "%s", address);
	sync_with_peers(sync);
}

/* The override is stamped later than the one that it replaces, whatever the clocks say.
 * Returns: false if there is no room for it. */
static bool add(struct override_sync *sync, struct override_spec spec)
{
	struct override_set *overrides = &sync->reloader->overrides;
	const struct override *known = ps_overrides_find(overrides, spec.id);
	spec.made_us = later(ps_reloader_now_ms(sync->reloader) * 1000, known ? known->spec.made_us + 1 : 0);
	spec.keep_ms = later(spec.until_ms, known ? known->spec.keep_ms : 0);
	struct override *override = ps_override_new(&spec);
	if (!override || !ps_overrides_add(overrides, override))
		return false;
	sync_with_peers(sync);
	apply_changes(sync);
	return true;
}

/* An override is stored as JSON, which would turn any other bytes into a different key. */
static bool key_is_utf8(const struct key_values *key, struct penstock_error *error)
{
	for (size_t i = 0; i < key->count; i++)
		for (struct penstock_text rest = penstock_text(key->values[i]); rest.length;)
			if (utf8_take(&rest) < 0)
				return fails(error, "the key is not valid UTF-8");
	return true;
}

static bool can_apply(const struct reloader *reloader, const struct override_spec *spec, struct penstock_error *error)
{
	size_t others = 0;
	FOR_EACH_OVERRIDE (override, &reloader->overrides)
		others += override->is_in_force && strcmp(override->spec.id, spec->id) != 0;
	if (others >= OVERRIDES_MAX)
		return fails(error, "%d overrides are in force already: put some in the rule file", OVERRIDES_MAX);
	struct penstock_rules *trial = ps_rules_derive(reloader->config->rules);
	const bool applies =
	        trial ? ps_override_apply(&reloader->config->keys, spec, trial, error) : ps_out_of_memory(error);
	penstock_rules_free(trial);
	return applies;
}

/* An id is shown and logged, and is normally a plain hash of the key. So a key that may be a secret gets a random id,
 * or the id that it already has. */
static void hide_key(const struct reloader *reloader, struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                     char hidden_key[HIDDEN_KEY_SIZE])
{
	const bool may_be_secret =
	        ps_override_hide_key(&reloader->config->keys, reloader->config->rules, spec, hidden_key);
	const struct override *known = ps_overrides_find_hidden(&reloader->overrides, spec->rule, hidden_key);
	if (may_be_secret)
		spec->hidden_key = hidden_key;
	if (known) {
		snprintf(id, OVERRIDE_ID_SIZE, "%s", known->spec.id);
	} else if (may_be_secret) {
		unsigned char bytes[OVERRIDE_ID_SIZE / 2];
		randombytes_buf(bytes, sizeof(bytes));
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, bytes, sizeof(bytes));
	}
}

const struct override *ps_override_sync_set(struct override_sync *sync, struct override_spec spec, int64_t duration_ns,
                                            struct penstock_error *error)
{
	struct reloader *reloader = sync->reloader;
	char id[OVERRIDE_ID_SIZE], hidden_key[HIDDEN_KEY_SIZE];
	spec.id = id;
	spec.until_ms = ps_reloader_now_ms(reloader) + duration_ns / PENSTOCK_MILLISECOND;
	if (duration_ns < PENSTOCK_SECOND || duration_ns > DURATION_MAX_NS) {
		fails(error, "an override lasts from 1s to 31 days; for longer, change the rule file");
		return NULL;
	}
	if (!ps_override_make_id(reloader->config->rules, &spec, id, error) || !key_is_utf8(&spec.key, error))
		return NULL;
	hide_key(reloader, &spec, id, hidden_key);
	if (!can_apply(reloader, &spec, error))
		return NULL;
	const struct override *override = add(sync, spec) ? ps_overrides_find(&reloader->overrides, id) : NULL;
	if (!override)
		fails(error, "the override is too long, or too many are on record");
	return override;
}

bool ps_override_sync_end(struct override_sync *sync, const char *id)
{
	const struct override *known = ps_overrides_find(&sync->reloader->overrides, id);
	return known && override_is_running(known, ps_reloader_now_ms(sync->reloader)) &&
	       add(sync, (struct override_spec){ .id = id, .rule = known->spec.rule });
}

void ps_override_sync_close(struct override_sync *sync)
{
	if (!sync->reloader)
		return;
	task_cancel(&sync->task);
	uv_close((uv_handle_t *)&sync->timer, NULL);
	if (sync->peers.store && *sync->address)
		ps_peers_heartbeat(&sync->peers, NULL);
}

void ps_override_sync_free(struct override_sync *sync)
{
	ps_peers_free(&sync->peers);
}
