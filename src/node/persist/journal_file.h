/* The journal, as a memory-mapped file beside the state file. Decisions write their charges into it with no system
 * call, so a crash of the process loses none of those made since the last save.
 *
 * If the disk is full, a write to a page that has no room on it yet raises SIGBUS. A program that handles that signal
 * gets a sparse file. For any other, the file's room is allocated in advance. */
#pragma once

#include "rules/engine.h"

/* Start zeroed. */
struct journal_file {
	struct journal journal;
	void *memory; /* NULL unless it is open */
	int file;
	atomic_bool has_failed; /* `memory` is no longer backed by the file */
};

/* Replays what a crashed process has left at the path, if anything. Returns: as ps_journal_replay, or -errno. */
int ps_journal_file_replay(const char *path, struct penstock_engine *engine, const struct saved_state *state,
                           struct state_extension *extension);

/* Starts an empty journal. Returns: 0 or -errno. */
int ps_journal_file_open(struct journal_file *journal, const char *path, struct penstock_engine *engine,
                         bool is_sparse);

/* For a handler of SIGBUS. If the faulting address is in the journal, this puts plain memory in the file's place, so
 * that decisions go on. Returns: whether it did. */
bool ps_journal_file_detach(struct journal_file *journal, const void *address);

/* Maps the file again if it was detached. Call it before each save. Returns: whether it was, and so missed records. */
bool ps_journal_file_reattach(struct journal_file *journal);

/* Once no thread decides any more. The file stays. */
void ps_journal_file_close(struct journal_file *journal);
