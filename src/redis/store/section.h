/* The rule file's `redis` section. */
#pragma once

#include "redis/client/settings.h"
#include "redis/store/keys.h"
#include "rules/document.h"

struct redis_section {
	struct redis_settings settings;
	struct key_space keys;
};

/* Returns: true, and then the section must be released, or false with *error set. */
bool ps_section_read(struct redis_section *section, const struct node *node, struct penstock_error *error);
void ps_section_release(struct redis_section *section);
