/* Checks everything about a token that does not depend on the time (RFC 7515, 7519 and 8725). */
#pragma once

#include "server/frontend/jwt/settings.h"

#define JWT_TOKEN_MAX 16384

struct jwt_verdict {
	const char *problem; /* NULL for a good token, else a static sentence */
	bool key_unknown;    /* newer keys could change the verdict */
	int64_t not_before_s, expires_s;
};

/* `fetched` are keys beside the settings' own. A good token leaves its claims, as JSON, in `claims`. */
struct jwt_verdict jwt_token_check(const struct jwt *jwt, const struct jwt_keys *fetched, struct penstock_text token,
                                   struct buffer *claims);
