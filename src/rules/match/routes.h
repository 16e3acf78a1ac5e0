/* Routing: finds the first of a list of `match` sections that a request meets. They mean what they do in rules. */
#pragma once

#include "rules/yaml/document.h"

struct matcher;     /* never changes once built, so threads may share it */
struct match_state; /* one thread's scratch space */

/* routes: maps, each with an optional `match`; one without takes every request. Their other names are not read.
 * Returns: NULL with *error set. */
struct matcher *ps_routes_new(const struct yaml_node *routes, size_t count, struct penstock_error *error);
void ps_matcher_free(struct matcher *matcher);

/* As penstock_rules_inputs. */
const struct penstock_text *ps_matcher_inputs(const struct matcher *matcher, size_t *count);

/* Returns: NULL if memory ran out. */
struct match_state *ps_match_state_new(const struct matcher *matcher);
void ps_match_state_free(struct match_state *state);

/* Returns: the index of the first route that matches, -ENOENT for none, or -ENOMEM. */
int ps_routes_find(struct match_state *state, const struct penstock_request *request);
