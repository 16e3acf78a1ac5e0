/* Writes lines to a file on a thread of its own, so that a slow disk or a full pipe holds up no request. */
#pragma once

#include "util/text.h"

struct log_writer;

/* Takes over the file, and closes it on failure. `name` is for messages. Returns: 0 or -errno. */
int log_writer_open(int file, const char *name, struct log_writer **writer);

/* From any thread. Lines that find 64 MiB waiting are dropped, and so are those that cannot be written; the log says
 * so.
 */
void log_writer_write(struct log_writer *writer, struct penstock_text lines);

/* Takes over another file, for the lines that are not yet being written. */
void log_writer_switch(struct log_writer *writer, int file);

/* Gives what waits a moment to be written, and leaves the rest to the thread. Takes NULL. */
void log_writer_close(struct log_writer *writer);
