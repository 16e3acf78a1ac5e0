/* Writes lines to a file on a thread of its own, so that a slow disk or a full pipe holds up no request. */
#pragma once

#include "util/text.h"

struct spool;

/* Takes over the file, and closes it on failure. `name` is for messages. Returns: 0 or -errno. */
int spool_open(int file, const char *name, struct spool **spool);

/* From any thread. Lines that find 64 MiB waiting are dropped, and so are those that cannot be written; the log says
 * so.
 */
void spool_write(struct spool *spool, struct penstock_text lines);

/* Takes over another file, for the lines that are not yet being written. */
void spool_switch(struct spool *spool, int file);

/* Gives what waits a moment to be written, and leaves the rest to the thread. Takes NULL. */
void spool_close(struct spool *spool);
