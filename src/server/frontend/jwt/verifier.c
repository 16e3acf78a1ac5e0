/* Finds a request's token, checks it or finds it in the cache, and returns its claims. Each loop has a verifier. */
#include "server/frontend/jwt/jwt.h"

#include <stdlib.h>

#include "net/descriptor_quota.h"
#include "penstock/penstock.h"
#include "server/frontend/jwt/cache.h"

#define POLL_MS 10 /* how often to see whether a fetch has ended, while requests wait for one */

/* A request with a bad token never reaches the rules, so it needs a limit of its own. This one lets an address spend
 * about 2% of a worker's time on failing ES256 checks. */
static const struct penstock_limit failure_limit = {
	.algorithm = PENSTOCK_TOKEN_BUCKET, .count = 250, .period_ns = PENSTOCK_SECOND, .capacity = 500
};
static const struct penstock_options failure_options = { .memory_bytes = 1 << 20, .evict_when_full = true };

struct jwt_verifier {
	struct penstock_limiter *failures; /* by sender */
	struct jwt *jwt;
	struct jwt_cache *cache;
	struct body_reader *reader;
	struct buffer claims;
	struct jwt_keys fetched;
	uint64_t version; /* of `fetched` */
	struct link waiting;
	uv_timer_t timer;
};

struct jwt_verifier *jwt_verifier_new(struct jwt *jwt, uv_loop_t *loop)
{
	struct jwt_verifier *verifier = calloc(1, sizeof(*verifier));
	if (!verifier)
		return NULL;
	size_t input_count;
	const struct penstock_text *inputs = penstock_rules_inputs(jwt->rules, &input_count);
	verifier->jwt = jwt;
	verifier->cache = jwt_cache_new();
	verifier->reader = ps_body_reader_new(inputs, input_count, "jwt.");
	list_init(&verifier->waiting);
	uv_timer_init(loop, &verifier->timer);
	verifier->timer.data = verifier;
	if (verifier->cache && verifier->reader &&
	    !penstock_limiter_new(&failure_limit, &failure_options, &verifier->failures))
		return verifier;
	jwt_verifier_close(verifier);
	return NULL;
}

static void on_closed(uv_handle_t *timer)
{
	struct jwt_verifier *verifier = timer->data;
	penstock_limiter_free(verifier->failures);
	jwt_cache_free(verifier->cache);
	ps_body_reader_free(verifier->reader);
	ps_buffer_free(&verifier->claims);
	jwt_keys_clear(&verifier->fetched);
	free(verifier);
}

void jwt_verifier_close(struct jwt_verifier *verifier)
{
	if (verifier)
		uv_close((uv_handle_t *)&verifier->timer, on_closed);
}

/* These two return false if they find a token that differs from one found before. */
static bool note_token(struct penstock_text *token, struct penstock_text found)
{
	if (!found.length)
		return true;
	const bool agrees = !token->length || text_equal(*token, found);
	*token = found;
	return agrees;
}

static bool note_cookies(struct penstock_text *token, struct penstock_text wanted, struct penstock_text cookies)
{
	while (cookies.length) {
		struct penstock_text value = text_cut(&cookies, ';');
		if (!text_equal_any_case(text_trim_blanks(text_cut(&value, '=')), wanted))
			continue;
		value = text_trim_blanks(value);
		if (value.length >= 2 && value.bytes[0] == '"' && value.bytes[value.length - 1] == '"')
			value = (struct penstock_text){ value.bytes + 1, value.length - 2 };
		if (!note_token(token, value))
			return false;
	}
	return true;
}

/* Returns: false for two different tokens: the upstream might act on one while we charge the other. */
static bool find_token(const struct jwt *jwt, const struct http_head *request, struct penstock_text *token)
{
	const struct penstock_text scheme = TEXT("Bearer");
	for (const struct http_field *field = request->fields; field < request->fields + request->field_count;
	     field++) {
		if (field->kind == FIELD_COOKIE && jwt->cookie.length &&
		    !note_cookies(token, jwt->cookie, field->value))
			return false;
		if (text_equal_any_case(field->name, TEXT("Authorization")) &&
		    text_starts_any_case(field->value, scheme) &&
		    !note_token(token, text_trim_blanks(text_from(field->value, scheme.length))))
			return false;
	}
	return true;
}

/* When the keys change, every cached verdict may be wrong, the bad ones too. */
static void follow_rotation(struct jwt_verifier *verifier)
{
	struct jwks *jwks = verifier->jwt->jwks;
	if (!jwks || jwks_version(jwks) == verifier->version)
		return;
	verifier->version = jwks_copy_keys(jwks, &verifier->fetched);
	jwt_cache_clear(verifier->cache);
}

static struct jwt_entry *check(struct jwt_verifier *verifier, struct penstock_text token)
{
	struct jwt_verdict verdict = jwt_token_check(verifier->jwt, &verifier->fetched, token, &verifier->claims);
	struct body_result claims = { 0 };
	if (!verdict.problem)
		claims = ps_body_read_claims(verifier->reader, buffer_text(&verifier->claims));
	if (verifier->claims.failed || claims.status >= 500)
		return NULL;
	if (claims.status)
		verdict.problem = "The token's claims cannot be read.";
	return jwt_cache_add(verifier->cache, token, verdict, &claims);
}

static void on_poll(uv_timer_t *timer)
{
	struct jwt_verifier *verifier = timer->data;
	struct jwks *jwks = verifier->jwt->jwks;
	for (struct jwt_wait *wait; (wait = LIST_FIRST(struct jwt_wait, &verifier->waiting, link));) {
		if (jwks_fetches(jwks) < wait->fetch && jwks_version(jwks) == wait->version)
			return;
		link_remove(&wait->link);
		wait->resume(wait);
	}
	uv_timer_stop(timer);
}

/* A token waits for the one fetch that it asked for. Afterwards it is refused at once, but keeps asking, in case its
 * key is published late. */
static bool wait_for_keys(struct jwt_verifier *verifier, struct jwt_entry *entry, struct jwt_wait *wait)
{
	struct jwks *jwks = verifier->jwt->jwks;
	const uint64_t next = jwks_request_fetch(jwks);
	if (!entry->fetch)
		entry->fetch = next;
	if (!wait || wait->fetch || (jwks_fetches(jwks) >= entry->fetch && jwks_version(jwks) == verifier->version))
		return false;
	wait->fetch = entry->fetch;
	wait->version = verifier->version;
	list_append(&verifier->waiting, &wait->link);
	if (!uv_is_active((uv_handle_t *)&verifier->timer))
		uv_timer_start(&verifier->timer, on_poll, POLL_MS, POLL_MS);
	return true;
}

static struct body_result refuse(unsigned status, const char *problem)
{
	return (struct body_result){ .status = status, .problem = problem };
}

struct body_result jwt_verify(struct jwt_verifier *verifier, const struct http_head *request,
                              struct penstock_text sender, int64_t unix_s, struct jwt_wait *wait)
{
	struct penstock_text token = TEXT("");
	if (!find_token(verifier->jwt, request, &token))
		return refuse(401, "The request carries two different tokens.");
	if (!token.length)
		return (struct body_result){ 0 };
	if (token.length > JWT_TOKEN_MAX)
		return refuse(401, "The token is longer than 16 KiB.");
	follow_rotation(verifier);
	struct jwt_entry *entry = jwt_cache_find(verifier->cache, token);
	if (!entry) {
		const struct ip client = ps_client_prefix(sender);
		if (penstock_look(verifier->failures, &client, sizeof(client), 1).verdict == PENSTOCK_DENY)
			return refuse(429, "Too many bad tokens have come from this address.");
		if (!(entry = check(verifier, token)))
			return refuse(503, "The server is short of memory.");
		if (entry->verdict.problem)
			penstock_take(verifier->failures, &client, sizeof(client), 1);
	}

	const struct jwt_verdict *verdict = &entry->verdict;
	if (verdict->key_unknown && wait_for_keys(verifier, entry, wait))
		return refuse(JWT_WAITING, NULL);
	if (verdict->key_unknown && !verifier->version)
		return refuse(503, "The keys that check tokens are not available.");
	if (verdict->problem)
		return refuse(401, verdict->problem);
	if (unix_s >= verdict->expires_s)
		return refuse(401, "The token has expired.");
	if (unix_s < verdict->not_before_s)
		return refuse(401, "The token is not valid yet.");
	return (struct body_result){ .attributes = entry->attributes, .count = entry->attribute_count };
}
