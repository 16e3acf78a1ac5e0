/* The rule file that an import is building, with the lists of what it leaves out and what will behave differently.
 * The first error is kept and later ones are ignored, so an importer can read on with defaults and need not check each
 * value. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Limits on all the files of one import together. */
#define IMPORT_BYTES_MAX (8 << 20)
#define IMPORT_VALUES_MAX 300000

#define PRINTS(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

struct file_position {
	const char *file;
	unsigned line;
};

/* Each distinct remark once, with every position that it applies to. */
struct remarks {
	GPtrArray *in_order;
	GHashTable *positions;
};

struct draft {
	const char *error;
	size_t bytes_read, values_held;
	GString *sections; /* the top-level sections, which go between the remarks and the rules */
	GString *rules;
	size_t rule_count;
	struct remarks omissions, differences;

	GString *rule; /* the one being written */
	struct file_position rule_position;
	const char *rule_origin;
	GHashTable *name_uses;
	GArray *owned; /* what draft_free() destroys */
};

void draft_init(struct draft *draft);
void draft_free(struct draft *draft);

/* What these return lives as long as the draft. */
void *draft_own(struct draft *draft, void *object, GDestroyNotify destroy);
void *draft_keep(struct draft *draft, void *allocated); /* from g_malloc */
GPtrArray *draft_list(struct draft *draft);
GHashTable *draft_table(struct draft *draft); /* keyed by strings */
PRINTS(2) char *draft_text(struct draft *draft, const char *format, ...);
char *draft_join(struct draft *draft, const GPtrArray *texts, const char *separator);
char *draft_replaced(struct draft *draft, const char *text, const char *regex, const char *replacement);

/* These format a value for the rule file. */
const char *draft_quoted(struct draft *draft, const char *text);
const char *draft_quoted_list(struct draft *draft, const GPtrArray *texts);
const char *draft_duration(struct draft *draft, int64_t ns);
/* A fractional count or a period under a millisecond is scaled up: 0.5 a second is 1/2s. */
const char *draft_rate(struct draft *draft, double count, int64_t period_ns);

/* These record an error, something that is not imported, and something that will behave differently. */
PRINTS(3) void draft_fail(struct draft *draft, struct file_position position, const char *format, ...);
PRINTS(3) void draft_omit(struct draft *draft, struct file_position position, const char *format, ...);
PRINTS(3) void draft_differs(struct draft *draft, struct file_position position, const char *format, ...);

/* `name` is made valid and unique. `origin` says what the rule was, for the comment above it. */
void rule_begin(struct draft *draft, struct file_position position, const char *name, const char *origin);
PRINTS(2) void rule_line(struct draft *draft, const char *format, ...);
/* Writes nothing for an empty list. Each clause is the inside of a { }. */
void rule_unless(struct draft *draft, const GPtrArray *clauses);
PRINTS(2) void rule_differs(struct draft *draft, const char *format, ...);
/* A rule that Penstock would not accept becomes an omission. */
void rule_end(struct draft *draft);

/* Returns: the omissions and the differences under their headings, with `margin` before each line. */
const char *draft_remarks(struct draft *draft, const char *margin);

/* Counts a value against IMPORT_VALUES_MAX before it is stored; a long one counts as several.
 * Returns: false after any error. */
bool draft_count_value(struct draft *draft, struct file_position position, size_t length);

/* Returns: a UTF-8 file's text without its BOM and with LF for CRLF or CR, or NULL after an error. */
const char *draft_read_file(struct draft *draft, const char *path);
