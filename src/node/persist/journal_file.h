/* The journal of a state file, as a mapped file beside it. A process has one at most. */
#pragma once

#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"

/* Start zeroed. */
struct journal_file {
	struct journal journal;
	void *memory; /* NULL unless it is open */
	int file;
};

/* Replays what a server that crashed has left at the path, if anything. Returns: as ps_journal_replay, or -errno. */
int journal_file_replay(const char *path, struct penstock_engine *engine, const struct saved_state *state,
                        struct state_extension *guest);

/* An empty one, as ps_journal_begin. Returns: 0 or -errno. */
int journal_file_open(struct journal_file *journal, const char *path, struct penstock_engine *engine);

/* Call it before each save. Returns: whether the disk had failed it, so that it has missed records. */
bool journal_file_mend(struct journal_file *journal);

/* Once no thread decides any more. The file stays. */
void journal_file_close(struct journal_file *journal);
