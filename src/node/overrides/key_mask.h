/* Keys as operators see them. One that may be a secret is shown as a mark, which is the same each time. */
#pragma once

#include "node/overrides/override.h"

#define SHOWN_KEY_SIZE 256
#define KNOWN_KEY_BYTES 63 /* as much of a key as the hot keys have */

/* Unless all of its attributes are known to be harmless, or are among `admin.show_keys`. */
bool ps_key_may_be_secret(const struct penstock_rules *rules, const struct penstock_rule *rule,
                          struct penstock_text text);

/* `text` is as from penstock_outcome_key. `shown` is printable UTF-8. Returns: whether it is masked. */
bool show_key(const struct penstock_engine *engine, const struct penstock_rule *rule, struct penstock_text text,
              char shown[SHOWN_KEY_SIZE]);

/* The same from an array of values, or NULL for no key. A key that this node's rules cannot have is masked. */
void show_key_values(const struct penstock_engine *engine, const char *rule_name, const json_t *values,
                     char shown[SHOWN_KEY_SIZE]);
void show_override_key(const struct penstock_engine *engine, const struct override_spec *spec,
                       char shown[SHOWN_KEY_SIZE]);
