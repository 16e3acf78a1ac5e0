/* The `jwt` section: jwt.CLAIM attributes from a verified bearer token or cookie. */
#pragma once

#include <uv.h>

#include "http/message.h"
#include "rules/body/body.h"
#include "rules/yaml/document.h"
#include "util/list.h"

/* Settings and keys, shared by all threads. */
struct jwt;
/* One loop's cache of checked tokens. */
struct jwt_verifier;

/* Reads the file's `jwt` section and its key files. With no section *jwt is NULL, and it is an error if a rule reads
 * jwt.*. The document and the rules must outlive the result. Free it also after a failure. */
bool jwt_read(const struct yaml_node *root, const struct penstock_rules *rules, struct jwt **jwt,
              struct penstock_error *error);
/* Starts the thread that fetches the JWKS, if there is one. Until it has keys, it uses those that `old` got from
 * the same address. Either may be NULL. Returns: 0 or a libuv error. */
int jwt_start(struct jwt *jwt, const struct jwt *old);
/* Close its verifiers first. Takes NULL. */
void jwt_free(struct jwt *jwt);

/* Returns: NULL if memory is short. */
struct jwt_verifier *jwt_verifier_new(struct jwt *jwt, uv_loop_t *loop);
/* The loop frees it on its next turn. Takes NULL. */
void jwt_verifier_close(struct jwt_verifier *verifier);

/* Part of a request that may have to wait for new keys. Start it zeroed, with `resume` set. */
struct jwt_wait {
	void (*resume)(struct jwt_wait *wait); /* call jwt_verify() again; it does not wait twice */
	struct link link;
	uint64_t fetch, version; /* it waits for that fetch to end, or for other keys than those */
};

#define JWT_WAITING 1 /* in place of an HTTP status */

/* Adds the field, if any, that goes with a status from jwt_verify(). */
static inline void jwt_error_fields(unsigned status, struct http_fields *fields)
{
	if (status == 401)
		http_fields_add(fields, TEXT("WWW-Authenticate"), TEXT("Bearer error=\"invalid_token\""));
	else if (status == 429)
		http_fields_add(fields, TEXT("Retry-After"), TEXT("1"));
}

/* A request with no token has no claims. A bad token is status 401, and one that cannot be checked for lack of keys is
 * 503. JWT_WAITING: the token's key is being fetched, and wait->resume follows within seconds; `wait` may be NULL.
 * While the address `sender` sends too many bad tokens, its new ones get 429 and are not checked. */
struct body_result jwt_verify(struct jwt_verifier *verifier, const struct http_head *request,
                              struct penstock_text sender, int64_t unix_s, struct jwt_wait *wait);

/* For a request that ends. Does nothing unless it is waiting. */
static inline void jwt_cancel(struct jwt_wait *wait)
{
	link_remove(&wait->link);
}
