/* Reads the names that HTTP allows, for any section. The reader behaves as those of rules/yaml/document.h do. */
#pragma once

#include "rules/yaml/document.h"
#include "util/text.h"

/* Whether it can be the name of a header, a method or a cookie. */
bool is_http_token(struct penstock_text text);
bool settings_read_token(const struct yaml_node *node, struct penstock_text *token, struct penstock_error *error);
