/* The rule file's `redis` section. */
#pragma once

#include "redis/client/settings.h"
#include "redis/format/keys.h"
#include "rules/yaml/document.h"

struct redis_section {
	struct redis_settings settings;
	struct key_space keys;
};

/* Returns: true, and then the section must be released, or false with *error set. */
bool ps_section_read(struct redis_section *section, const struct yaml_node *node, struct penstock_error *error);
void ps_section_release(struct redis_section *section);
