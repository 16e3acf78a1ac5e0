/* The settings of the `jwt` section. */
#pragma once

#include "server/frontend/jwt/jwks.h"
#include "server/frontend/jwt/jwt.h"

struct jwt_names {
	const char **items;
	size_t count;
};

struct jwt {
	struct jwt_keys keys; /* from secrets and files */
	struct jwks *jwks;    /* or NULL */
	unsigned algorithms;
	struct jwt_names issuers, audiences; /* none: the setting is absent */
	struct penstock_text cookie;         /* empty: only Authorization is read */
	int64_t leeway_s;
	bool require_expiry;
	const struct penstock_rules *rules; /* they say which claims are wanted */
};
