/* The server's log: one line of logfmt on standard error for each message. Each place in the source writes only so many
 * lines in 10 seconds, and then says how many it skipped. */
#pragma once

/* Makes this the process's logger. */
void stderr_log_install(void);
