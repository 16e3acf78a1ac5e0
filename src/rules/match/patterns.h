/* Wildcard patterns in one radix tree. The time of a search depends on the text and on the patterns that nearly match
 * it, not on how many there are. `*` matches any run of bytes. In a path, {NAME} matches one or more bytes of a
 * segment, and a pattern that ends in a slash and a star also matches the path without them. A zeroed tree is empty. */
#pragma once

#include "util/map.h"

struct patterns {
	struct branch *root;
	uint32_t inner_stars; /* how many stars have more of a pattern after them */
};

/* One thread's scratch space. */
struct pattern_search {
	uint64_t *star_visits; /* at least inner_stars of them, for every tree that is searched */
	uint64_t visit;
};

/* What to do with each term that is found. A term may be reported more than once. */
typedef void term_callback(struct pattern_search *search, uint32_t term);

/* The pattern must outlive the tree. In a path, no segment may hold a { without its }, nor more than one wildcard if
 * one is a {NAME}. Returns: the term that the pattern now has, or MAP_NONE if memory ran out. */
uint32_t ps_patterns_add(struct patterns *patterns, struct arena *arena, struct penstock_text pattern, bool is_path,
                         uint32_t term);

void ps_patterns_search(const struct patterns *patterns, struct penstock_text text, struct pattern_search *search,
                        term_callback *found);
