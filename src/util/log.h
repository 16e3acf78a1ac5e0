/* Log messages. Nothing here prints: a message goes to a logger, which the program supplies. Any thread may log. */
#pragma once

#include <stdarg.h>
#include <stdint.h>

/* One place in the source that logs. */
struct log_site {
	const char *level;
	const char *event; /* or NULL */
	unsigned lines_per_window;

	/* For a logger that limits how often each site writes. */
	unsigned written;
	int64_t window_ends_s;
	uint64_t skipped;
};

struct logger {
	/* NULL drops every message. `rule` is a rule's name, or NULL. A message may quote a client's text. */
	void (*write)(struct logger *logger, struct log_site *site, const char *rule, const char *format,
	              va_list values);
};

/* The server's logger. In any other program it drops every message. */
extern struct logger ps_process_logger;

#define LOG_TO(logger, level, event, lines_per_window, rule, ...)                                                      \
	do {                                                                                                           \
		static struct log_site site = { level, event, lines_per_window, .written = 0 };                        \
		ps_log_write(logger, &site, rule, __VA_ARGS__);                                                        \
	} while (0)

#define LOG_INFO_TO(logger, ...) LOG_TO(logger, "info", NULL, 10, NULL, __VA_ARGS__)
#define LOG_WARNING_TO(logger, ...) LOG_TO(logger, "warning", NULL, 10, NULL, __VA_ARGS__)
#define LOG_ERROR_TO(logger, ...) LOG_TO(logger, "error", NULL, 10, NULL, __VA_ARGS__)
/* For an operator's action. No client can cause one, so it may be logged more often. */
#define LOG_EVENT_TO(logger, event, rule, ...) LOG_TO(logger, "info", event, 1000, rule, __VA_ARGS__)

#define LOG_INFO(...) LOG_INFO_TO(&ps_process_logger, __VA_ARGS__)
#define LOG_WARNING(...) LOG_WARNING_TO(&ps_process_logger, __VA_ARGS__)
#define LOG_ERROR(...) LOG_ERROR_TO(&ps_process_logger, __VA_ARGS__)

__attribute__((format(printf, 4, 5))) void ps_log_write(struct logger *logger, struct log_site *site, const char *rule,
                                                        const char *format, ...);
