/* A line with the kind, then a file for `penstock import`. What it writes must load, and be the same for the file with
 * a BOM and CRLF. */
#include <glob.h>

#include "cli/command.h"
#include "fuzz.h"
#include "rules/yaml/document.h"

static const char *path;

__typeof__(glob) __real_glob;

/* An nginx.conf can include itself, as "again", and nothing else. */
int __wrap_glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	return __real_glob(strstr(pattern, "again") ? path : "", flags, on_error, found);
}

void fuzz_start(void)
{
	REQUIRE(!clearenv());
}

static int import(const char *kind, struct penstock_text file, struct buffer *output)
{
	path = fuzz_file(0, file);
	return fuzz_command(import_command, NAMES("import", "--", kind, path), output);
}

void fuzz(struct penstock_text input)
{
	static struct buffer output, again, variant;
	const struct penstock_text line = text_cut(&input, '\n');
	char *kind = strndup(line.bytes, line.length);
	const int status = import(kind, input, &output);
	REQUIRE(status == EXIT_OK || (status == EXIT_BAD_INPUT && !output.length));
	if (status == EXIT_OK) {
		struct penstock_rules *rules;
		struct penstock_error error;
		REQUIRE(!penstock_rules_parse(fuzz_text(buffer_text(&output)), "imported", &rules, &error));
		penstock_rules_free(rules);
	}
	if (status == EXIT_OK && fuzz_is_plain(input)) {
		REQUIRE(import(kind, fuzz_as_windows_saves(input, &variant), &again) == EXIT_OK);
		REQUIRE_SAME(buffer_text(&output), buffer_text(&again));
	}
	free(kind);
}
