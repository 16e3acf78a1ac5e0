/* The `cors` section: lets pages on other origins read our answers. Any number of threads may share it. */
#pragma once

#include "http/message.h"
#include "rules/yaml/document.h"

struct cors;

/* With no section *result is NULL, which the functions below take to mean "do nothing". The document must outlive the
 * result. Free it also after a failure. */
bool cors_read(const struct yaml_node *section, struct cors **result, struct penstock_error *error);
void cors_free(struct cors *cors);

/* A preflight is answered 204 without asking the rules. It is not passed on, or preflights could flood the upstream. */
bool cors_is_preflight(const struct cors *cors, const struct http_head *request);

/* Adds the fields for any answer to `request`. `upstream` is the upstream's answer, or NULL for one of ours. */
void cors_write(const struct cors *cors, const struct http_head *request, const struct http_head *upstream,
                struct http_fields *fields);
