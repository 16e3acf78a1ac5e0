/* The actions of `penstock admin` that take many calls: sending a file of keys, and listing standing overrides. Each
 * prints its result or its failure. Returns: an exit_status. */
#pragma once

#include <stdbool.h>

#include "cli/admin/client.h"

struct bulk_send {
	const char *file, *rule;
	const char *path;            /* of the call */
	const char *value_name;      /* as in struct key_file_form */
	const char *idempotency_key; /* or NULL, for one that is made from the file's rows */
	bool is_dry_run, as_json;
};

/* The server checks every row before any is applied. */
int bulk_send(struct admin_client *client, const struct bulk_send *send);

/* As CSV, or as JSON Lines. bulk_send() reads either. */
int bulk_list(struct admin_client *client, const char *rule, bool as_json);
