/* Writes lines to a file on a thread of its own, so that a slow disk or a full pipe holds up no request. */
#pragma once

#include "util/text.h"

struct log_writer;

/* Takes over the file, and closes it on failure. `name` is for messages. Returns: 0 or -errno. */
int log_writer_open(int file, const char *name, struct log_writer **writer);

/* From any thread. Lines are dropped if 64 MiB are already waiting, or if they cannot be written. The server's log
 * reports the loss. */
void log_writer_write(struct log_writer *writer, struct penstock_text lines);

/* Takes over another file, for the lines that are not yet being written. */
void log_writer_switch(struct log_writer *writer, int file);

/* Waits up to two seconds for the last lines to be written. After that the thread goes on alone, and frees the writer
 * when it is done. NULL is fine. */
void log_writer_close(struct log_writer *writer);
