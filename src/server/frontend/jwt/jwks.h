/* Keeps the keys at a JWKS address fresh, on a thread of its own. Any thread may call the functions. */
#pragma once

#include "rules/yaml/document.h"
#include "server/frontend/jwt/keys.h"

struct jwks;

/* `node` is an address, or a map with `url`; with none, *result is left alone. Nothing is fetched yet. Free the
 * result also after a failure. */
bool jwks_read(const struct yaml_node *node, struct jwks **result, struct penstock_error *error);
/* It begins with the keys of `old`, if that is not NULL and has the same address. Returns: 0 or a libuv error. */
int jwks_start(struct jwks *jwks, struct jwks *old);
/* Takes NULL. */
void jwks_free(struct jwks *jwks);

/* Rises whenever the keys change; 0 until there are some. A failed fetch leaves the keys as they were. */
uint64_t jwks_version(const struct jwks *jwks);
/* Replaces `keys` by a copy of the current ones. Returns: their version. */
uint64_t jwks_copy_keys(struct jwks *jwks, struct jwt_keys *keys);

/* How many fetches have ended, well or not. */
uint64_t jwks_fetches(const struct jwks *jwks);
/* Requests a fetch, for a token whose key is unknown. Anyone can send such tokens, so these fetches are some seconds
 * apart. Returns: the count of jwks_fetches() to wait for, or 0 if waiting is of no use. */
uint64_t jwks_request_fetch(struct jwks *jwks);
