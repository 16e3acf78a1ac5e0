/* What an operator has said of a waiting room, or of one key's line in it: paused or closed, and a message. It is part
 * of a derived rule set (override.h), so it never changes while an engine uses it. */
#pragma once

#include "rules/config/override.h"

/* In rising order of strictness. */
enum line_state {
	LINE_OPEN,
	LINE_PAUSED,
	LINE_CLOSED,
};

/* By state, with a NULL at the end. */
extern const char *const ps_line_state_names[];

struct line_control {
	enum line_state state;
	const char *message; /* plain UTF-8 text, or NULL. It lasts as long as the rule set */
	int64_t since_unix_ns;
};

/* `digest` names one key's line, or is NULL for the whole room. The message is copied.
 * Returns: false if memory ran out. */
bool ps_rules_control_line(struct penstock_rules *derived, const struct penstock_rule *rule,
                           const struct key_digest *digest, struct line_control control);

/* The control of the room as a whole. */
struct line_control ps_room_control(const struct rule *rule);

/* Returns: the stricter of the room's control and the key's. If they are as strict, the key's message comes first. */
struct line_control ps_line_control(const struct rule *rule, struct penstock_text key);
