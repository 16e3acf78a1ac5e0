/* Reads the rule file's `redis` section into typed settings. Nothing looks at the section afterwards. */
#include <limits.h>
#include <stdio.h>

#include "net/tls.h"
#include "redis/store/process.h"
#include "rules/yaml/document.h"

#define REDIS_PORT 6379
#define SENTINEL_PORT 26379
#define DEFAULT_TIMEOUT_NS (50 * PENSTOCK_MILLISECOND)
#define DEFAULT_RECOVERY_TIMEOUT_NS (10 * PENSTOCK_SECOND)
#define KEY_SECRET_LEAST 16

static bool read_text(const struct yaml_node *yaml, char *copy, size_t size, struct penstock_error *error)
{
	const char *text = "";
	if (!ps_yaml_text(yaml, &text, error))
		return false;
	return !yaml || (size_t)snprintf(copy, size, "%s", text) < size ||
	       ps_yaml_fail(yaml, error, "`%s` may be %zu bytes long at most", yaml->name, size - 1);
}

static bool read_credential(const struct yaml_node *yaml, char *credential, struct penstock_error *error)
{
	if (yaml && *credential)
		return ps_yaml_fail(yaml, error, "the URL has a %s too; give only one", yaml->name);
	return read_text(yaml, credential, REDIS_TEXT_SIZE, error);
}

static bool read_credentials(const struct yaml_node *map, struct redis_credentials *credentials,
                             struct penstock_error *error)
{
	return read_credential(ps_yaml_get(map, "username"), credentials->username, error) &&
	       read_credential(ps_yaml_get(map, "password"), credentials->password, error);
}

static bool read_sentinel(const struct yaml_node *map, struct redis_settings *settings, struct penstock_error *error)
{
	if (!map)
		return true;
	if (!ps_yaml_names(map, NAMES("name", "username", "password"), error) || !ps_yaml_require(map, "name", error) ||
	    !read_text(ps_yaml_get(map, "name"), settings->sentinel_name, REDIS_TEXT_SIZE, error))
		return false;
	if (!*settings->sentinel_name)
		return ps_yaml_fail(map, error, "`name` must be the name by which the sentinels know the primary");
	return read_credentials(map, &settings->sentinel_credentials, error);
}

/* The credentials and the database of any one URL hold for all. Returns: false if two URLs disagree. */
static bool merge_url(struct redis_settings *settings, const struct redis_url *url)
{
	struct redis_credentials *known = &settings->credentials;
	const struct redis_credentials *given = &url->credentials;
	if (*given->username || *given->password) {
		if ((*known->username || *known->password) &&
		    (strcmp(known->username, given->username) != 0 || strcmp(known->password, given->password) != 0))
			return false;
		*known = *given;
	}
	if (url->database && settings->database && url->database != settings->database)
		return false;
	settings->database |= url->database;
	settings->seeds[settings->seed_count++] = url->endpoint;
	return true;
}

static bool read_urls(const struct yaml_node *yaml, struct redis_settings *settings, bool *tls,
                      struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(yaml, &count);
	if (!count || count > REDIS_SEEDS_MAX)
		return ps_yaml_fail(yaml, error, "`url` needs from 1 to %d addresses, such as redis://127.0.0.1:6379",
		                    REDIS_SEEDS_MAX);
	for (const struct yaml_node *item = items; item < items + count; item++) {
		const char *text;
		struct redis_url url;
		if (!ps_yaml_text(item, &text, error))
			return false;
		const char *problem =
		        ps_redis_url_parse(&url, text, *settings->sentinel_name ? SENTINEL_PORT : REDIS_PORT);
		if (problem)
			return ps_yaml_fail(item, error, "this is no Redis URL: %s", problem);
		if ((item > items && url.tls != *tls) || !merge_url(settings, &url))
			return ps_yaml_fail(item, error, "the URLs must agree on TLS, credentials and the database");
		*tls = url.tls;
	}
	return true;
}

static bool read_tls(const struct yaml_node *section, struct redis_settings *settings, bool wanted,
                     struct penstock_error *error)
{
	const struct yaml_node *map = ps_yaml_get(section, "tls");
	if (!wanted)
		return !map || ps_yaml_fail_name(map, error, "`tls` needs a URL that begins with rediss://");
	char ca[PATH_MAX] = "", certificate[PATH_MAX] = "", key[PATH_MAX] = "", problem[TLS_PROBLEM_SIZE];
	if (!ps_yaml_names(map, NAMES("ca", "certificate", "key", "server_name"), error) ||
	    !ps_yaml_path(ps_yaml_get(map, "ca"), ca, sizeof ca, error) ||
	    !ps_yaml_path(ps_yaml_get(map, "certificate"), certificate, sizeof certificate, error) ||
	    !ps_yaml_path(ps_yaml_get(map, "key"), key, sizeof key, error) ||
	    !read_text(ps_yaml_get(map, "server_name"), settings->server_name, sizeof settings->server_name, error) ||
	    (*key && !ps_yaml_require(map, "certificate", error)))
		return false;
	const struct tls_client_options options = {
		.ca = *ca ? ca : NULL,
		.identity = { .certificate = *certificate ? certificate : NULL, .key = *key ? key : NULL },
	};
	settings->tls = ps_tls_client_context(&options, problem);
	return settings->tls || ps_yaml_fail(map ? map : section, error, "%s", problem);
}

static bool read_timeout(const struct yaml_node *yaml, struct redis_settings *settings, struct penstock_error *error)
{
	int64_t timeout_ns = DEFAULT_TIMEOUT_NS;
	if (!ps_yaml_duration(yaml, &timeout_ns, error))
		return false;
	if (timeout_ns < PENSTOCK_MILLISECOND || timeout_ns > PENSTOCK_MINUTE)
		return ps_yaml_fail(yaml, error, "`timeout` must be from 1ms to 1min");
	settings->timeout_ms = (uint64_t)(timeout_ns / PENSTOCK_MILLISECOND);
	return true;
}

static bool read_recovery_timeout(const struct yaml_node *yaml, int64_t *timeout_ns, struct penstock_error *error)
{
	*timeout_ns = DEFAULT_RECOVERY_TIMEOUT_NS;
	return ps_yaml_duration(yaml, timeout_ns, error) &&
	       ((*timeout_ns >= 2 * PENSTOCK_SECOND && *timeout_ns <= PENSTOCK_HOUR) ||
	        ps_yaml_fail(yaml, error, "`recovery_timeout` must be from 2s to 1h"));
}

static bool read_key_space(const struct yaml_node *section, struct key_space *keys, struct penstock_error *error)
{
	const struct yaml_node *prefix_yaml = ps_yaml_get(section, "prefix");
	const struct yaml_node *secret_yaml = ps_yaml_get(section, "key_secret");
	char prefix[PREFIX_MAX + 1] = "penstock:";
	const char *secret = "";
	if (!read_text(prefix_yaml, prefix, sizeof prefix, error) || !ps_yaml_text(secret_yaml, &secret, error))
		return false;
	if (strpbrk(prefix, "{}"))
		return ps_yaml_fail(prefix_yaml, error, "`prefix` may not hold { or }, by which a cluster places keys");
	if (secret_yaml && strlen(secret) < KEY_SECRET_LEAST)
		return ps_yaml_fail(secret_yaml, error, "`key_secret` needs at least %d characters", KEY_SECRET_LEAST);
	ps_key_space_init(keys, prefix, secret);
	return true;
}

bool ps_section_read(const struct yaml_node *section, struct redis_settings *settings, struct key_space *keys,
                     struct penstock_error *error)
{
	bool tls = false;
	memset(settings, 0, sizeof *settings);
	return ps_yaml_names(section,
	                     NAMES("url", "username", "password", "sentinel", "tls", "timeout", "prefix", "key_secret",
	                           "accept_eviction", "recovery_timeout"),
	                     error) &&
	       ps_yaml_require(section, "url", error) &&
	       read_sentinel(ps_yaml_get(section, "sentinel"), settings, error) &&
	       read_urls(ps_yaml_get(section, "url"), settings, &tls, error) &&
	       read_credentials(section, &settings->credentials, error) &&
	       read_timeout(ps_yaml_get(section, "timeout"), settings, error) &&
	       read_recovery_timeout(ps_yaml_get(section, "recovery_timeout"), &settings->recovery_timeout_ns, error) &&
	       ps_yaml_bool(ps_yaml_get(section, "accept_eviction"), &settings->accept_eviction, error) &&
	       read_key_space(section, keys, error) && read_tls(section, settings, tls, error);
}
