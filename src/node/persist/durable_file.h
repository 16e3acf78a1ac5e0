/* Reading and replacing whole files that must outlast a crash or a power cut. */
#pragma once

#include "util/text.h"

/* Maps the file in place of reading it, so that the system can drop its pages. With a copy of it beside what was loaded
 * from it, a restart would use more memory than the process otherwise does. An empty file gives NULL bytes.
 * Returns: 0 or -errno. */
int ps_file_map(const char *path, struct penstock_text *bytes);
void ps_file_unmap(struct penstock_text bytes);

/* Has `write` fill PATH.new, which only its owner can read, and renames that once it is on the disk. So the old file
 * stays whole until the new one is. Both return: 0 or -errno. */
int ps_file_replace(const char *path, int (*write)(void *context, int descriptor), void *context);
