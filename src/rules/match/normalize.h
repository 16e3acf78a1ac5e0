/* An attribute's value in its normal form, in which it is matched and becomes part of a key. */
#pragma once

#include "rules/match/attributes.h"

struct attribute_value {
	struct penstock_text exact;  /* decoded */
	struct penstock_text folded; /* also without letter case, outer spaces and needless zeros, if its kind allows */
	struct attribute_value *next; /* if the attribute was sent again */
	bool is_ip;
	bool is_shortened_number;
	bool is_second_reading; /* another way to read the text of the value before it, which was ambiguous */
	union {
		struct ip ip;
		char short_text[BLOCK_BYTES];
	};
};

/* Returns: one value, or two for an ambiguous path, which may point into `text`. NULL if memory ran out. */
struct attribute_value *ps_value_new(struct arena *arena, enum attribute_kind kind, struct penstock_text text);

/* The same into *value. If memory runs out, arena->exhausted is set. */
void ps_normalize(struct arena *arena, enum attribute_kind kind, struct penstock_text text,
                  struct attribute_value *value);

/* The same for the path of a request target. */
void ps_normalize_target(struct arena *arena, struct penstock_text target, struct attribute_value *value);
