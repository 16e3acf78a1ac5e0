/* The server's messages on standard error, a line of logfmt each. Any thread may log. */
#pragma once

#include <stdint.h>

struct log_site {
	const char *level;
	const char *event; /* or NULL */
	unsigned lines_per_window;
	unsigned written;
	int64_t window_ends_s;
	uint64_t skipped;
};

/* Each use of these macros writes only so many lines in 10 seconds, and then says how many it skipped. Messages are
 * escaped, so they may quote a stranger's text. */
#define LOG_AT(level, event, lines_per_window, rule, ...)                                                              \
	do {                                                                                                           \
		static struct log_site site = { level, event, lines_per_window, .written = 0 };                        \
		ps_log_write(&site, rule, __VA_ARGS__);                                                                \
	} while (0)

#define LOG_INFO(...) LOG_AT("info", NULL, 10, NULL, __VA_ARGS__)
#define LOG_WARNING(...) LOG_AT("warning", NULL, 10, NULL, __VA_ARGS__)
#define LOG_ERROR(...) LOG_AT("error", NULL, 10, NULL, __VA_ARGS__)

/* For what an operator has done, which no stranger can cause. `rule` is a name, or NULL. */
#define LOG_EVENT(event, rule, ...) LOG_AT("info", event, 1000, rule, __VA_ARGS__)

__attribute__((format(printf, 3, 4))) void ps_log_write(struct log_site *site, const char *rule, const char *format,
                                                        ...);
