/* One standing override as it is stored, in its file and in Redis. docs/state-file.md describes the bytes.
 *
 * Of two records for one rule and key, the one that was made later wins. To end an override, a node makes a later one
 * that has no limit. That is kept for good, so that a node which was offline cannot bring the override back. */
#pragma once

#include "rules/config/standing_limits.h"
#include "util/buffer.h"

#define STANDING_NAME_BYTES_MAX 1024

struct standing_record {
	struct penstock_text rule;
	uint32_t scheme; /* see ps_key_scheme */
	struct key hash;
	int64_t made_us; /* Unix time */
	struct standing_value value;
	/* What the key is listed by: its values, each ended by a NUL, or if it is masked 8 bytes of its label. It is
	 * empty unless the value is set. */
	struct penstock_text name;
	bool is_masked;
};

void ps_standing_record_write(const struct standing_record *record, struct buffer *out);

/* Takes a record off the front. It points into those bytes. Returns: false if they start with no valid one. */
bool ps_standing_record_take(struct penstock_text *bytes, struct standing_record *record);

/* For two of one rule and key. Returns: above 0 if the first wins, below 0 if the second does, or 0 if they are the
 * same. Every node breaks a tie the same way. */
int ps_standing_record_compare(const struct standing_record *first, const struct standing_record *second);
