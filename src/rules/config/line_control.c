#include "rules/config/line_control.h"

#include <assert.h>

const char *const ps_line_state_names[] = { "open", "paused", "closed", NULL };

struct line_controls {
	struct line_control room;
	struct line_control *lines;
	size_t line_count;
	struct map indexes; /* into `lines`, by the hash of a key */
	struct key_secret secret;
};

bool ps_rules_control_line(struct penstock_rules *derived, const struct penstock_rule *rule,
                           const struct key_digest *digest, struct line_control control)
{
	assert(derived->base && rule->index < derived->count);
	struct arena *arena = &derived->arena;
	struct line_controls *controls = derived->rules[rule->index].line_controls;
	if (!controls && !(controls = ps_arena_zeroed(arena, 1, sizeof(*controls))))
		return false;
	derived->rules[rule->index].line_controls = controls;
	if (control.message && !(control.message = ps_arena_copy(arena, penstock_text(control.message))))
		return false;
	if (!digest) {
		controls->room = control;
		return true;
	}
	if (!ARENA_APPEND(arena, controls->lines, controls->line_count))
		return false;
	controls->secret = digest->secret;
	const uint32_t index =
	        ps_map_add(&controls->indexes, arena, BYTES_OF(digest->hash), (uint32_t)controls->line_count - 1);
	if (index != MAP_NONE)
		controls->lines[index] = control;
	return index != MAP_NONE;
}

struct line_control ps_room_control(const struct rule *rule)
{
	return rule->line_controls ? rule->line_controls->room : (struct line_control){ .state = LINE_OPEN };
}

struct line_control ps_line_control(const struct rule *rule, struct penstock_text key)
{
	const struct line_controls *controls = rule->line_controls;
	const struct line_control room = ps_room_control(rule);
	if (!controls || !controls->line_count)
		return room;
	const struct key hash = ps_key_hash(&controls->secret, key.bytes, key.length);
	const uint32_t index = ps_map_get(&controls->indexes, BYTES_OF(hash));
	if (index == MAP_NONE)
		return room;
	const struct line_control line = controls->lines[index];
	return line.state > room.state || (line.state == room.state && line.message) ? line : room;
}
