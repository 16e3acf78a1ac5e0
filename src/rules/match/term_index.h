/* An index of the texts, patterns and address ranges that one attribute is compared with. Each distinct one is a
 * "term", and has a number. */
#pragma once

#include "rules/match/normalize.h"
#include "rules/match/patterns.h"

/* The ranges of one prefix length, by their first address. */
struct range_level {
	unsigned bits;
	struct map ranges;
};

/* To start an empty one, zero it and set the first two fields. */
struct term_index {
	enum attribute_kind kind;
	bool exact; /* compare values as they were decoded, not folded */

	size_t count;
	struct map texts;
	struct patterns patterns;
	struct range_level *levels; /* longest first */
	size_t level_count;
};

struct term {
	uint32_t number;           /* a new term takes the next one */
	struct penstock_text text; /* in its normal form */
};

/* Returns: NULL, or a phrase that says what is wrong with the text. Running out of memory gives such a phrase too. */
const char *ps_term_index_add(struct term_index *index, struct arena *arena, const char *text, struct term *term);

/* Report each term that the value matches. */
void ps_term_index_search(const struct term_index *index, const struct attribute_value *value,
                          struct pattern_search *search, term_callback *found);

/* Returns: the term that equals the value, else its narrowest range, else the first matching pattern, else MAP_NONE. */
uint32_t ps_term_index_best(const struct term_index *index, const struct attribute_value *value,
                            struct pattern_search *search);
