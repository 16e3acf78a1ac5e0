/* The `jwt` section as it was read. */
#pragma once

#include "server/frontend/jwt/jwks.h"
#include "server/frontend/jwt/jwt.h"

struct jwt {
	struct jwt_keys keys; /* from secrets and files */
	struct jwks *jwks;    /* or NULL */
	unsigned algorithms;
	const struct yaml_node *issuers, *audiences; /* a text or a list of them, or NULL */
	struct penstock_text cookie;                 /* empty: only Authorization is read */
	int64_t leeway_s;
	bool require_expiry;
	const struct penstock_text *inputs;
	size_t input_count;
};
