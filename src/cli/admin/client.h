/* Calls a server's admin API. */
#pragma once

#include <jansson.h>

struct admin_client {
	const char *url;
	const char *token, *ca, *certificate; /* each may be NULL */
	void *connection;                     /* kept from one call to the next */
};

/* `body` may be NULL. *answer is set to the JSON that came back, also if that is a problem, or else to NULL. A problem
 * is left for the caller to print, and any other failure is printed. Returns: an exit_status. */
int admin_try(struct admin_client *client, const char *method, const char *path, const json_t *body, json_t **answer);

/* NULL prints nothing. */
void admin_print_problem(const json_t *problem);

/* As admin_try, but it prints a problem too, and sets *answer only with EXIT_OK. */
int admin_call(struct admin_client *client, const char *method, const char *path, const json_t *body, json_t **answer);

void admin_client_close(struct admin_client *client);

/* Prints the answer's `warning`, if it has one, and the nodes that lack the change. Returns: an exit_status. */
int admin_check_done(const json_t *answer);
