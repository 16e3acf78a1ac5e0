#include "node/override_sync.h"

#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "node/node.h"
#include "penstock/version.h"

#define SYNC_MS 250
#define FIRST_SYNC_MS 1000
#define FIRST_STANDING_SYNC_MS 60000
#define HEARTBEAT_TTL_MS 5000
#define SYNCS_PER_HEARTBEAT 4

/* ---- The registry of nodes ---- */

static const char *id_of(const struct node *node)
{
	return node->generations.store ? ps_fleet_node_name(node->generations.store) : "local";
}

/* The changes that this node has but cannot apply, named as in struct confirmation. */
static void write_not_in_force(const struct node *node, struct json_writer *json)
{
	json_write_open(json, "not_in_force", '[');
	FOR_EACH_OVERRIDE (override, &node->overrides)
		if (*override->problem.message)
			json_write_string(json, NULL, override->spec.id);
	for (const struct standing_table *table = node->standing.set.tables; table; table = table->next) {
		const struct penstock_rule *rule = ps_rules_find(node_rules(node), table->rule);
		if (table->count && (!rule || !rule_of(rule)->standing))
			json_write_string(json, NULL, table->rule);
	}
	json_write_close(json, ']');
}

static void write_self(const struct node *node, struct json_writer *json)
{
	json_write_open(json, NULL, '{');
	json_write_string(json, "id", id_of(node));
	json_write_string(json, "place", node->sync.place);
	json_write_string(json, "host", node->sync.host);
	json_write_string(json, "address", node->sync.address);
	json_write_string(json, "program", PENSTOCK_VERSION);
	json_write_string(json, "version", node->config->version);
	json_write_unsigned(json, "started", (uint64_t)(node->sync.started_ns / PENSTOCK_SECOND));
	json_write_unsigned(json, "loaded", (uint64_t)(node->config->read_ns / PENSTOCK_SECOND));
	json_write_bool(json, "reload_failed", *node->reload_error.message);
	json_write_string(json, "overrides", node->sync.digest);
	json_write_unsigned(json, "standing", node->sync.standing_position);
	write_not_in_force(node, json);
	json_write_close(json, '}');
}

static int append_to_buffer(const char *bytes, size_t length, void *buffer)
{
	buffer_append_bytes(buffer, bytes, length);
	return 0;
}

void ps_override_sync_write_nodes(const struct node *node, struct json_writer *json, const char *name)
{
	const char *id;
	const json_t *peer;
	json_write_open(json, name, '[');
	write_self(node, json);
	json_object_foreach (node->sync.peers, id, peer)
		json_dump_callback(peer, append_to_buffer, json_write_raw(json, NULL), JSON_COMPACT);
	json_write_close(json, ']');
}

/* A process that has crashed stays in the registry for a few seconds. The one that follows it has the same place, and
 * comes later in the list. */
static void on_nodes(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	struct node *node = CONTAINER_OF(registry, struct node, sync.node_registry);
	json_object_clear(node->sync.peers);
	for (size_t i = 0; i < count; i++) {
		json_t *fields = json_loadb(texts[i].bytes, texts[i].length, 0, NULL);
		const char *id = json_string_value(json_object_get(fields, "id"));
		const char *place = json_string_value(json_object_get(fields, "place"));
		if (id && strcmp(place ? place : id, node->sync.place) != 0)
			json_object_set(node->sync.peers, place ? place : id, fields);
		json_decref(fields);
	}
	node->sync.listings++;
}

/* A description that has changed is published at once, and replaces the last one. */
static void send_heartbeat(struct node *node, bool is_due)
{
	struct override_sync *sync = &node->sync;
	struct buffer self = { 0 };
	if (!node->generations.store || !*sync->address)
		return;
	write_self(node, &(struct json_writer){ .out = &self });
	buffer_append_bytes(&self, "", 1);
	const bool is_same = text_equal(buffer_text(&self), buffer_text(&sync->description));
	if (self.failed || (is_same && !is_due) || sync->node_registry.is_syncing) {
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
	send_heartbeat(node, ++node->sync.syncs % SYNCS_PER_HEARTBEAT == 0);
}

void ps_override_sync_hurry(struct node *node)
{
	bool lacks_any = false;
	FOR_EACH_OVERRIDE (override, &node->overrides)
		lacks_any |= !override->is_published;
	if (lacks_any)
		publish_overrides(node);
	send_heartbeat(node, true);
}

static void note_what_is_in_force(struct node *node)
{
	snprintf(node->sync.digest, sizeof(node->sync.digest), "%016" PRIx64,
	         ps_overrides_digest(&node->overrides, ps_node_now_ms(node)));
	node->sync.standing_position = node->standing.complete_up_to;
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
	if (node->overrides.has_changed || node->standing.set.has_new_table)
		ps_node_apply_overrides(node);
	if (!node->overrides.has_changed && !node->standing.set.has_new_table)
		note_what_is_in_force(node);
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
	struct node *node = CONTAINER_OF(task, struct node, sync.task);
	apply_changes(node);
	send_heartbeat(node, false);
}

static void on_standing_read(struct standing *standing)
{
	struct node *node = CONTAINER_OF(standing, struct node, standing);
	ps_loop_defer(node->generations.loop, &node->sync.task);
}

/* A million take some seconds to read, so each answer from Redis puts the deadline off. */
static void await_standing(const struct standing *standing, uv_loop_t *loop, uint64_t deadline_ms)
{
	const uint64_t last_deadline_ms = deadline_ms + FIRST_STANDING_SYNC_MS;
	while (!standing->has_read_all && uv_now(loop) < deadline_ms) {
		const uint64_t position = standing->read_up_to;
		uv_run(loop, UV_RUN_ONCE);
		if (standing->read_up_to != position)
			deadline_ms = least(uv_now(loop) + FIRST_SYNC_MS, last_deadline_ms);
	}
}

static void await_first_sync(struct node *node, uv_loop_t *loop)
{
	uv_update_time(loop);
	const uint64_t deadline_ms = uv_now(loop) + FIRST_SYNC_MS;
	while (!ps_fleet_is_settled(node->generations.store) && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	publish_overrides(node);
	ps_standing_commit(&node->standing);
	while (node->sync.override_registry.is_syncing && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	await_standing(&node->standing, loop, deadline_ms);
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
	list_init(&sync->confirmations);
	uv_timer_init(&node->generations.loop->uv, &sync->timer);
	uv_timer_init(&node->generations.loop->uv, &sync->confirmation_timer);
	node->standing.caught_up = on_standing_read;
	ps_standing_start(&node->standing, node->generations.loop, node->generations.store);
	apply_changes(node);
	if (node->redis && penstock_redis_stats(node->redis).healthy)
		await_first_sync(node, sync->timer.loop);
	apply_changes(node);
}

void ps_override_sync_announce(struct node *node, const char *address)
{
	struct override_sync *sync = &node->sync;
	snprintf(sync->address, sizeof(sync->address), "%s", address);
	struct key_secret seed = { 0 };
	if (node->generations.store)
		wire_put(seed.bytes, ps_fleet_lasting_id(node->generations.store), sizeof(uint64_t));
	snprintf(sync->place, sizeof(sync->place), "%016" PRIx64,
	         ps_key_hash(&seed, sync->host, strlen(sync->host)).low ^
	                 ps_key_hash(&seed, address, strlen(address)).low);
	publish(node);
}

void ps_override_sync_close(struct node *node)
{
	struct override_sync *sync = &node->sync;
	task_cancel(&sync->task);
	handle_close(&sync->timer);
	handle_close(&sync->confirmation_timer);
	ps_standing_close(&node->standing);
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
