/* Keeps the standing overrides in a file beside the state file. A change is appended, so its cost does not depend on
 * how many there are, and the file is written afresh when most of it is out of date. docs/state-file.md has the format.
 */
#pragma once

#include <limits.h>

#include "node/standing/set.h"

#define STANDING_FILE_SUFFIX ".overrides"

/* A zeroed one keeps nothing, as for `state_file: none`. */
struct standing_file {
	char path[PATH_MAX + sizeof(STANDING_FILE_SUFFIX)];
	struct buffer unwritten; /* records */
	size_t record_count;     /* in the file and in `unwritten` */
	bool is_whole;           /* the file exists, and ends with the last block that was written */
	int failure;             /* the -errno of the latest save, or 0 */
};

/* Reads the file, if there is one, into an empty set.
 * Returns: 0, or with *error set: -EINVAL if it is damaged, or another -errno. */
int ps_standing_file_load(struct standing_file *file, const char *state_path, struct standing_set *set,
                          struct penstock_error *error);

/* Call it for each record that is put in the set. */
void ps_standing_file_add(struct standing_file *file, const struct standing_record *record);

/* Writes what was added, and sets `failure`. After a failure, the next call writes the whole set.
 * Blocking: until the disk has it. */
void ps_standing_file_save(struct standing_file *file, const struct standing_set *set);

void ps_standing_file_free(struct standing_file *file);
