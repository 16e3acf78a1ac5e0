/* Calls to a server's admin API. */
#pragma once

#include <jansson.h>

struct admin_client {
	const char *url;
	const char *token, *ca, *certificate; /* each may be NULL */
};

/* `body` may be NULL. Any failure is printed. Returns: an exit_status; with EXIT_OK, *answer is set. */
int admin_call(const struct admin_client *client, const char *method, const char *path, const json_t *body,
               json_t **answer);
