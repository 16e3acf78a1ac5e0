/* Reads a file that gives many keys a limit or an amount: CSV as spreadsheets and databases save it, with or without a
 * header, or JSON Lines. docs/operating.md describes it. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "util/text.h"

/* What the columns are for. */
struct key_file_form {
	const json_t *rule;     /* as the server's status describes it */
	const char *value_name; /* "limit" or "amount"; NULL if the file has only keys */
	bool has_details; /* a row may have an `at`, and what the rule takes of `tier`, `limit` and `billing_date` */
};

/* The rows, each as the JSON object that the admin API takes. They are kept as text, which takes a tenth of the room.
 */
struct key_file {
	GString *rows;   /* each is followed by a line end */
	GArray *numbers; /* a uint64_t for each row: its line in the file */
};

/* path: "-" for stdin. Any failure is printed, with its line. Free the file either way. Returns: an exit_status. */
int key_file_read(const char *path, const struct key_file_form *form, struct key_file *file);
void key_file_free(struct key_file *file);
