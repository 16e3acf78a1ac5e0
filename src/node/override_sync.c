#include "node/override_sync.h"

#include <jansson.h>
#include <unistd.h>

#include "node/node.h"
#include "penstock/version.h"

#define SYNC_MS 250
#define FIRST_SYNC_MS 1000
#define HEARTBEAT_TTL_MS 5000
#define SYNCS_PER_HEARTBEAT 4

/* ---- The registry of nodes ---- */

static const char *id_of(const struct node *node)
{
	return node->generations.store ? ps_fleet_node_name(node->generations.store) : "local";
}

static void write_self(const struct node *node, struct json_writer *json)
{
	json_write_open(json, NULL, '{');
	json_write_string(json, "id", id_of(node));
	json_write_string(json, "host", node->sync.host);
	json_write_string(json, "address", node->sync.address);
	json_write_string(json, "program", PENSTOCK_VERSION);
	json_write_string(json, "version", node->config->version);
	json_write_unsigned(json, "started", (uint64_t)(node->sync.started_ns / PENSTOCK_SECOND));
	json_write_unsigned(json, "loaded", (uint64_t)(node->config->read_ns / PENSTOCK_SECOND));
	json_write_bool(json, "reload_failed", *node->reload_error.message);
	json_write_close(json, '}');
}

void ps_override_sync_write_nodes(const struct node *node, struct json_writer *json, const char *name)
{
	const char *id;
	const json_t *text;
	json_write_open(json, name, '[');
	write_self(node, json);
	json_object_foreach (node->sync.peers, id, text)
		if (strcmp(id, id_of(node)) != 0)
			buffer_append(json_write_raw(json, NULL), penstock_text(json_string_value(text)));
	json_write_close(json, ']');
}

static void on_nodes(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	json_t *peers = CONTAINER_OF(registry, struct override_sync, node_registry)->peers;
	json_object_clear(peers);
	for (size_t i = 0; i < count; i++) {
		json_t *fields = json_loadb(texts[i].bytes, texts[i].length, 0, NULL);
		json_object_set_new(peers, json_string_value(json_object_get(fields, "id")),
		                    json_stringn(texts[i].bytes, texts[i].length));
		json_decref(fields);
	}
}

/* A description that has changed is published at once, and replaces the last one. */
static void send_heartbeat(struct node *node)
{
	struct override_sync *sync = &node->sync;
	struct buffer self = { 0 };
	write_self(node, &(struct json_writer){ .out = &self });
	buffer_append_bytes(&self, "", 1);
	const bool is_same = text_equal(buffer_text(&self), buffer_text(&sync->description));
	if (self.failed || (is_same && ++sync->syncs % SYNCS_PER_HEARTBEAT) || sync->node_registry.is_syncing) {
		ps_buffer_free(&self);
		return;
	}
	struct registry_entry entries[2];
	size_t count = 0;
	if (sync->description.bytes && !is_same)
		entries[count++] = (struct registry_entry){ sync->description.bytes, 0 };
	entries[count++] = (struct registry_entry){ self.bytes, ps_node_now_ms(node) + HEARTBEAT_TTL_MS };
	ps_registry_sync(&sync->node_registry, node->generations.store, entries, count, true);
	ps_buffer_free(&sync->description);
	sync->description = self;
}

/* ---- The registry of overrides ---- */

/* A text that cannot be read may be from a later version of Penstock, and is left alone. */
static void read_override(struct node *node, struct penstock_text text)
{
	struct override *override = ps_override_parse(text);
	if (!override)
		return;
	struct override *known = ps_overrides_find(&node->overrides, override->spec.id);
	if (known && !strcmp(known->text, override->text)) {
		known->is_published = true;
		ps_override_free(override);
	} else if (ps_overrides_add(&node->overrides, override)) {
		override->is_published = true;
	} else if (known) {
		ps_buffer_printf(&node->sync.outdated, "%.*s%c", (int)text.length, text.bytes, '\0');
		node->sync.outdated_count++;
	}
}

static void on_overrides(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	struct node *node = CONTAINER_OF(registry, struct node, sync.override_registry);
	buffer_clear(&node->sync.outdated);
	node->sync.outdated_count = 0;
	FOR_EACH_OVERRIDE (override, &node->overrides)
		override->is_published = false;
	for (size_t i = 0; i < count; i++)
		read_override(node, texts[i]);
	/* A new engine must not be made inside a callback of the store's. */
	if (node->overrides.has_changed && !uv_is_closing((uv_handle_t *)&node->sync.timer))
		ps_loop_defer(node->generations.loop, &node->sync.task);
}

static void publish_overrides(struct node *node)
{
	struct registry_entry *entries =
	        calloc(node->overrides.count + node->sync.outdated_count + 1, sizeof(*entries));
	size_t count = 0;
	if (!entries)
		return;
	FOR_EACH_OVERRIDE (override, &node->overrides)
		if (!override->is_published)
			entries[count++] = (struct registry_entry){ override->text, override->spec.keep_ms };
	for (struct penstock_text rest = buffer_text(&node->sync.outdated); rest.length;)
		entries[count++] = (struct registry_entry){ text_cut(&rest, '\0').bytes, 0 };
	ps_registry_sync(&node->sync.override_registry, node->generations.store, entries, count, true);
	free(entries);
}

/* ---- Keeping in step ---- */

static void publish(struct node *node)
{
	if (!node->generations.store)
		return;
	publish_overrides(node);
	if (*node->sync.address)
		send_heartbeat(node);
}

static void on_timer(uv_timer_t *timer)
{
	ps_override_sync_run(CONTAINER_OF(timer, struct node, sync.timer));
}

/* Puts any change in force, and sets the timer for the next expiry or sync, whichever comes first. */
static void apply_changes(struct node *node)
{
	uv_timer_t *timer = &node->sync.timer;
	const int64_t next_end_ms = ps_overrides_expire(&node->overrides, ps_node_now_ms(node));
	if (node->overrides.has_changed)
		ps_node_apply_overrides(node);
	const uint64_t wait_ms = (uint64_t)later(earlier(next_end_ms - ps_node_now_ms(node), SYNC_MS), 1);
	uv_update_time(timer->loop);
	if (!uv_is_active((uv_handle_t *)timer) || wait_ms < uv_timer_get_due_in(timer))
		uv_timer_start(timer, on_timer, wait_ms, 0);
}

void ps_override_sync_run(struct node *node)
{
	publish(node);
	apply_changes(node);
}

static void on_task(struct task *task)
{
	apply_changes(CONTAINER_OF(task, struct node, sync.task));
}

static void await_first_sync(struct node *node, uv_loop_t *loop)
{
	uv_update_time(loop);
	const uint64_t deadline_ms = uv_now(loop) + FIRST_SYNC_MS;
	while (!ps_fleet_is_settled(node->generations.store) && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	publish_overrides(node);
	while (node->sync.override_registry.is_syncing && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
}

void ps_override_sync_start(struct node *node)
{
	struct override_sync *sync = &node->sync;
	*sync = (struct override_sync){ .task.run = on_task,
		                        .override_registry = { .name = "overrides", .listed = on_overrides },
		                        .node_registry = { .name = "servers", .listed = on_nodes },
		                        .peers = json_object(),
		                        .started_ns = system_unix_ns() };
	gethostname(sync->host, sizeof(sync->host) - 1);
	uv_timer_init(&node->generations.loop->uv, &sync->timer);
	apply_changes(node);
	if (node->redis && penstock_redis_stats(node->redis).healthy)
		await_first_sync(node, sync->timer.loop);
	apply_changes(node);
}

void ps_override_sync_announce(struct node *node, const char *address)
{
	snprintf(node->sync.address, sizeof(node->sync.address), "%s", address);
	publish(node);
}

void ps_override_sync_close(struct node *node)
{
	struct override_sync *sync = &node->sync;
	task_cancel(&sync->task);
	handle_close(&sync->timer);
	if (sync->description.bytes)
		ps_registry_sync(&sync->node_registry, node->generations.store,
		                 &(struct registry_entry){ sync->description.bytes, 0 }, 1, false);
}

void ps_override_sync_free(struct node *node)
{
	ps_buffer_free(&node->sync.outdated);
	ps_buffer_free(&node->sync.description);
	json_decref(node->sync.peers);
}
