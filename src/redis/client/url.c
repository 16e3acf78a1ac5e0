/* Parses a Redis URL. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "redis/client/settings.h"
#include "util/percent.h"

static const struct url_scheme {
	const char *prefix;
	bool tls, local;
} schemes[] = {
	{ "redis://", false, false },  { "rediss://", true, false }, { "valkey://", false, false },
	{ "valkeys://", true, false }, { "unix://", false, true },
};

static const char *decode(char *decoded, size_t size, const char *text, const char *end)
{
	const struct penstock_text encoded = text_between(text, end);
	size_t escapes = 0;
	for (const char *byte = text; byte < end; byte++)
		escapes += *byte == '%';
	if (!percent_is_valid(encoded))
		return "a % must begin an escape such as %40; write a % itself as %25";
	if (encoded.length - 2 * escapes >= size)
		return "a part of it is too long";
	const size_t length = percent_decode(encoded, false, decoded);
	decoded[length] = 0;
	return strlen(decoded) < length ? "it may not hold %00" : NULL;
}

static const char *parse_credentials(struct redis_credentials *credentials, const char *text, const char *end)
{
	const char *colon = memchr(text, ':', (size_t)(end - text));
	const char *problem = decode(credentials->username, REDIS_TEXT_SIZE, text, colon ? colon : end);
	return problem || !colon ? problem : decode(credentials->password, REDIS_TEXT_SIZE, colon + 1, end);
}

static const char *parse_database(struct redis_url *url, const char *text)
{
	const size_t digits = strspn(text, "0123456789");
	if (text[digits] || digits > 9)
		return "only a database number may follow the address; other settings go beside `url`";
	url->database = (unsigned)strtoul(text, NULL, 10);
	return NULL;
}

static const char *parse_socket(struct redis_url *url, const char *text)
{
	const char *query = strchrnul(text, '?');
	const char *problem = decode(url->endpoint.host, ADDRESS_HOST_SIZE, text, query);
	union address address;
	if (problem)
		return problem;
	if (*text != '/' || !ps_address_from_path(&address, url->endpoint.host))
		return "a socket needs an absolute path of at most 107 bytes, as in unix:///run/redis.sock";
	return parse_database(url, strncmp(query, "?db=", 4) == 0 ? query + 4 : query);
}

static const char *parse_host(struct redis_url *url, const char *text, uint16_t default_port)
{
	const size_t length = strcspn(text, "/?#");
	const char *problem = ps_endpoint_parse(&url->endpoint, text, length, default_port);
	return problem ? problem : parse_database(url, text + length + (text[length] == '/'));
}

const char *ps_redis_url_parse(struct redis_url *url, const char *text, uint16_t default_port)
{
	const struct url_scheme *scheme = schemes;
	while (strncasecmp(text, scheme->prefix, strlen(scheme->prefix)) != 0)
		if (++scheme == schemes + LENGTH_OF(schemes))
			return "it must begin with redis://, rediss:// (TLS), valkey://, valkeys:// or unix://";
	*url = (struct redis_url){ .tls = scheme->tls };
	text += strlen(scheme->prefix);

	/* The last @, so that a password pasted with an @ or a / in it still works. A socket's path may hold one too.
	 */
	const char *at = scheme->local && *text == '/' ? NULL : strrchr(text, '@');
	if (at) {
		const char *problem = parse_credentials(&url->credentials, text, at);
		if (problem)
			return problem;
		text = at + 1;
	}
	return scheme->local ? parse_socket(url, text) : parse_host(url, text, default_port);
}
