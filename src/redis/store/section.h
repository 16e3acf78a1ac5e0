/* Reads the rule file's `redis` section into typed settings. Nothing looks at the section afterwards. */
#pragma once

#include "redis/client/settings.h"
#include "redis/format/keys.h"
#include "rules/yaml/document.h"

/* Returns: true, and then settings->tls must be released; or false with *error set. */
bool ps_section_read(const struct yaml_node *section, struct redis_settings *settings, struct key_space *keys,
                     struct penstock_error *error);
