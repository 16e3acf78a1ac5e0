#include "node/overrides/peers.h"

#include <jansson.h>
#include <stdlib.h>

#define HEARTBEAT_TTL_MS 5000
#define SYNCS_PER_HEARTBEAT 4

static int64_t now_ms(const struct peers *peers)
{
	return ps_fleet_now_ns(peers->store) / PENSTOCK_MILLISECOND;
}

/* A text that cannot be read may be from a later version of Penstock, and is left alone. */
static void read_override(struct peers *peers, struct penstock_text text)
{
	struct override *override = ps_override_parse(text);
	if (!override)
		return;
	struct override *known = ps_overrides_find(peers->overrides, override->spec.id);
	if (known && !strcmp(known->text, override->text)) {
		known->is_published = true;
		ps_override_free(override);
	} else if (ps_overrides_add(peers->overrides, override)) {
		override->is_published = true;
	} else if (known) {
		ps_buffer_printf(&peers->outdated, "%.*s%c", (int)text.length, text.bytes, '\0');
		peers->outdated_count++;
	}
}

static void on_overrides(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	struct peers *peers = CONTAINER_OF(registry, struct peers, override_registry);
	buffer_clear(&peers->outdated);
	peers->outdated_count = 0;
	FOR_EACH_OVERRIDE (override, peers->overrides)
		override->is_published = false;
	for (size_t i = 0; i < count; i++)
		read_override(peers, texts[i]);
	peers->received(peers);
}

static void on_nodes(struct fleet_registry *registry, const struct penstock_text *texts, size_t count)
{
	struct peers *peers = CONTAINER_OF(registry, struct peers, node_registry);
	json_object_clear(peers->nodes);
	for (size_t i = 0; i < count; i++) {
		json_t *node = json_loadb(texts[i].bytes, texts[i].length, 0, NULL);
		json_object_set_new(peers->nodes, json_string_value(json_object_get(node, "id")),
		                    json_stringn(texts[i].bytes, texts[i].length));
		json_decref(node);
	}
}

void ps_peers_init(struct peers *peers)
{
	peers->override_registry = (struct fleet_registry){ .name = "overrides", .listed = on_overrides };
	peers->node_registry = (struct fleet_registry){ .name = "servers", .listed = on_nodes };
	peers->nodes = json_object();
}

void ps_peers_sync_overrides(struct peers *peers)
{
	struct registry_entry *entries = calloc(peers->overrides->count + peers->outdated_count + 1, sizeof(*entries));
	size_t count = 0;
	if (!entries)
		return;
	FOR_EACH_OVERRIDE (override, peers->overrides)
		if (!override->is_published)
			entries[count++] = (struct registry_entry){ override->text, override->spec.keep_ms };
	for (struct penstock_text rest = buffer_text(&peers->outdated); rest.length;)
		entries[count++] = (struct registry_entry){ text_cut(&rest, '\0').bytes, 0 };
	ps_registry_sync(&peers->override_registry, peers->store, entries, count, true);
	free(entries);
}

void ps_peers_heartbeat(struct peers *peers, const char *self)
{
	const bool is_same = self && peers->own_text && !strcmp(self, peers->own_text);
	if ((is_same && ++peers->syncs % SYNCS_PER_HEARTBEAT) || (self && peers->node_registry.is_syncing))
		return;
	char *text = self ? strdup(self) : NULL;
	struct registry_entry entries[2];
	size_t count = 0;
	if (peers->own_text && !is_same)
		entries[count++] = (struct registry_entry){ peers->own_text, 0 };
	if (text)
		entries[count++] = (struct registry_entry){ text, now_ms(peers) + HEARTBEAT_TTL_MS };
	ps_registry_sync(&peers->node_registry, peers->store, entries, count, self);
	free(peers->own_text);
	peers->own_text = text;
}

void ps_peers_write(const struct peers *peers, struct json_writer *json)
{
	const char *id;
	const json_t *text;
	json_object_foreach (peers->nodes, id, text)
		if (strcmp(id, ps_fleet_node_name(peers->store)) != 0)
			buffer_append(json_write_raw(json, NULL), penstock_text(json_string_value(text)));
}

void ps_peers_free(struct peers *peers)
{
	ps_buffer_free(&peers->outdated);
	json_decref(peers->nodes);
	free(peers->own_text);
}
