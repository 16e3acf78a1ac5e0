#include "node/overrides/peers.h"

#include <stdlib.h>

#define NODE_SILENCE_MS 5000
#define VISITS_PER_ROLL_CALL 4

static int64_t now_ms(const struct peers *peers)
{
	return ps_fleet_now_ns(peers->store) / PENSTOCK_MILLISECOND;
}

/* A text that cannot be read may be of a later version, and is left alone. */
static void read_override(struct peers *peers, struct penstock_text text)
{
	struct override *override = override_read(text);
	if (!override)
		return;
	struct override *known = override_set_find(peers->overrides, override->spec.id);
	if (known && !strcmp(known->text, override->text)) {
		known->is_posted = true;
		override_free(override);
	} else if (override_set_enter(peers->overrides, override)) {
		override->is_posted = true;
	} else if (known) {
		json_array_append_new(peers->outdated, json_stringn(text.bytes, text.length));
	}
}

static void on_overrides(struct fleet_registry *board, const struct penstock_text *texts, size_t count)
{
	struct peers *peers = CONTAINER_OF(board, struct peers, override_board);
	json_array_clear(peers->outdated);
	FOR_EACH_OVERRIDE (override, peers->overrides)
		override->is_posted = false;
	for (size_t i = 0; i < count; i++)
		read_override(peers, texts[i]);
	peers->heard(peers);
}

static void on_nodes(struct fleet_registry *board, const struct penstock_text *texts, size_t count)
{
	struct peers *peers = CONTAINER_OF(board, struct peers, node_board);
	json_object_clear(peers->nodes);
	for (size_t i = 0; i < count; i++) {
		json_t *node = json_loadb(texts[i].bytes, texts[i].length, 0, NULL);
		json_object_set_new(peers->nodes, json_string_value(json_object_get(node, "id")), node);
	}
}

void peers_init(struct peers *peers)
{
	peers->override_board = (struct fleet_registry){ .name = "overrides", .listed = on_overrides };
	peers->node_board = (struct fleet_registry){ .name = "servers", .listed = on_nodes };
	peers->outdated = json_array();
	peers->nodes = json_object();
}

void peers_share_overrides(struct peers *peers)
{
	struct registry_entry *postings =
	        calloc(peers->overrides->count + json_array_size(peers->outdated) + 1, sizeof(*postings));
	size_t count = 0;
	if (!postings)
		return;
	FOR_EACH_OVERRIDE (override, peers->overrides)
		if (!override->is_posted)
			postings[count++] = (struct registry_entry){ override->text, override->spec.keep_ms };
	for (size_t i = 0; i < json_array_size(peers->outdated); i++)
		postings[count++] = (struct registry_entry){ json_string_value(json_array_get(peers->outdated, i)), 0 };
	ps_registry_sync(&peers->override_board, peers->store, postings, count, true);
	free(postings);
}

void peers_call_roll(struct peers *peers, const json_t *self)
{
	char *text = self ? json_dumps(self, JSON_COMPACT) : NULL;
	const bool is_same = text && peers->own_text && !strcmp(text, peers->own_text);
	if ((is_same && ++peers->visits % VISITS_PER_ROLL_CALL) || (self && peers->node_board.is_syncing)) {
		free(text);
		return;
	}
	struct registry_entry postings[2];
	size_t count = 0;
	if (peers->own_text && !is_same)
		postings[count++] = (struct registry_entry){ peers->own_text, 0 };
	if (text)
		postings[count++] = (struct registry_entry){ text, now_ms(peers) + NODE_SILENCE_MS };
	ps_registry_sync(&peers->node_board, peers->store, postings, count, self);
	free(peers->own_text);
	peers->own_text = text;
}

void peers_free(struct peers *peers)
{
	json_decref(peers->outdated);
	json_decref(peers->nodes);
	free(peers->own_text);
}
