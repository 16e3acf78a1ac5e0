/* Records of one size that expire, in bounded memory. Any thread may use a shelf. */
#pragma once

#include "core/key.h"

#define SHELF_SHARDS 8

struct shelf {
	struct table *shards[SHELF_SHARDS];
};

/* A record starts with an int64_t: the monotonic time at which it expires. Start zeroed, and close also after a
 * failure. Returns: 0 or -errno. */
int shelf_open(struct shelf *shelf, size_t record_bytes, size_t memory_bytes);
void shelf_close(struct shelf *shelf);

/* A key that no other thread can touch until shelf_unlock. */
struct shelf_spot {
	struct table *table;
	struct key key;
	int64_t now_ns;
	void *record; /* NULL if it has none that is live */
};

struct shelf_spot shelf_lock(struct shelf *shelf, struct key key, int64_t now_ns);
/* Returns: where to write the key's record, or NULL if there is no room for one. */
void *shelf_make_record(struct shelf_spot *spot);
void shelf_unlock(struct shelf_spot *spot);
