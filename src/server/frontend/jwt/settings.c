#include "server/frontend/jwt/settings.h"

#include <limits.h>
#include <stdlib.h>

#include "server/frontend/settings.h"

#define SECRET_MIN 32 /* RFC 7518, section 3.2 */
#define KEY_FILE_BYTES_MAX (16 << 20)

typedef bool item_reader(struct jwt *jwt, const struct yaml_node *item, struct penstock_error *error);

/* An empty list is an error, since it would either switch a check off or refuse every token. */
static bool read_each(struct jwt *jwt, const struct yaml_node *section, const char *name, item_reader *read_item,
                      struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(section, name);
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	for (size_t i = 0; i < count; i++)
		if (!read_item(jwt, &items[i], error))
			return false;
	return !node || count || ps_yaml_fail_name(node, error, "%s is empty", name);
}

static bool read_secret(struct jwt *jwt, const struct yaml_node *item, struct penstock_error *error)
{
	const char *secret;
	const struct yaml_node *section = ps_yaml_get(ps_yaml_root(item), "jwt");
	bool allow_short = false;
	if (!ps_yaml_text(item, &secret, error) ||
	    !ps_yaml_bool(ps_yaml_get(section, "allow_short_secret"), &allow_short, error))
		return false;
	if (strstr(secret, "-----BEGIN"))
		return ps_yaml_fail(item, error, "this is a PEM key, which anyone may know: name its file in key_file");
	if (!*secret)
		return ps_yaml_fail(item, error, "the secret is empty");
	if (strlen(secret) < SECRET_MIN && !allow_short)
		return ps_yaml_fail(item, error,
		                    "a secret of fewer than %d bytes can be guessed from one token; "
		                    "if your issuer cannot change it, set allow_short_secret: true",
		                    SECRET_MIN);
	const char *problem = jwt_keys_add_secret(&jwt->keys, penstock_text(secret));
	return !problem || ps_yaml_fail(item, error, "this secret %s", problem);
}

static bool read_key_file(struct jwt *jwt, const struct yaml_node *item, struct penstock_error *error)
{
	char path[PATH_MAX], *text;
	size_t length;
	if (!ps_yaml_path(item, path, sizeof(path), error))
		return false;
	const int status = ps_read_file(path, KEY_FILE_BYTES_MAX, &text, &length);
	if (status)
		return ps_yaml_fail(item, error, "cannot read %s: %s", path, strerror(-status));
	struct penstock_text content = { text, strnlen(text, length) };
	if (text_starts_any_case(content, TEXT("\xef\xbb\xbf"))) /* a byte order mark */
		content = text_from(content, 3);
	content = text_trim(content);
	bool is_key_set;
	const char *problem = text_starts(content, "{") ? jwt_keys_add_json(&jwt->keys, content, &is_key_set)
	                                                : jwt_keys_add_pem(&jwt->keys, content);
	free(text);
	return !problem || ps_yaml_fail(item, error, "%s %s", path, problem);
}

static bool read_algorithm(struct jwt *jwt, const struct yaml_node *item, struct penstock_error *error)
{
	int index;
	if (!ps_yaml_choice(item, jwt_algorithm_names, &index, error))
		return false;
	jwt->algorithms |= 1U << index;
	bool has_key = jwt->jwks && !jwt_algorithm_uses_secret(index);
	for (size_t i = 0; i < jwt->keys.count; i++)
		has_key |= jwt->keys.items[i].algorithms >> index & 1;
	return has_key || ps_yaml_fail(item, error, "none of the keys can check %s", jwt_algorithm_names[index]);
}

static bool read_names(struct jwt_names *names, const struct yaml_node *node, struct penstock_error *error)
{
	const struct yaml_node *items = ps_yaml_items(node, &names->count);
	names->items = calloc(names->count + 1, sizeof(*names->items));
	if (!names->items)
		return ps_out_of_memory(error);
	for (size_t i = 0; i < names->count; i++)
		if (!ps_yaml_text(&items[i], &names->items[i], error))
			return false;
	return !node || names->count || ps_yaml_fail_name(node, error, "%s is empty", node->name);
}

static bool read_section(struct jwt *jwt, const struct yaml_node *section, struct penstock_error *error)
{
	int64_t leeway_ns = 0;
	jwt->require_expiry = true;
	if (!ps_yaml_names(section,
	                   NAMES("secret", "allow_short_secret", "key_file", "jwks", "algorithms", "issuer", "audience",
	                         "cookie", "leeway", "require_expiry"),
	                   error) ||
	    !read_each(jwt, section, "secret", read_secret, error) ||
	    !read_each(jwt, section, "key_file", read_key_file, error) ||
	    !jwks_read(ps_yaml_get(section, "jwks"), &jwt->jwks, error) ||
	    !read_each(jwt, section, "algorithms", read_algorithm, error) ||
	    !read_names(&jwt->issuers, ps_yaml_get(section, "issuer"), error) ||
	    !read_names(&jwt->audiences, ps_yaml_get(section, "audience"), error) ||
	    !settings_read_token(ps_yaml_get(section, "cookie"), &jwt->cookie, error) ||
	    !ps_yaml_duration(ps_yaml_get(section, "leeway"), &leeway_ns, error) ||
	    !ps_yaml_bool(ps_yaml_get(section, "require_expiry"), &jwt->require_expiry, error))
		return false;
	if (!jwt->algorithms)
		jwt->algorithms = UINT_MAX;
	jwt->leeway_s = leeway_ns / PENSTOCK_SECOND;
	return jwt->keys.count || jwt->jwks ||
	       ps_yaml_fail_name(section, error, "jwt needs a secret, a key_file or a jwks address");
}

bool jwt_read(const struct yaml_node *root, const struct penstock_rules *rules, struct jwt **jwt,
              struct penstock_error *error)
{
	const struct yaml_node *section = ps_yaml_get(root, "jwt");
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	*jwt = NULL;
	for (size_t i = 0; !section && i < count; i++)
		if (text_starts(inputs[i], "jwt."))
			return ps_yaml_fail_name(ps_yaml_get(root, "rules"), error,
			                         "a rule reads %s, but there is no jwt section to verify tokens with",
			                         inputs[i].bytes);
	if (!section)
		return true;
	*jwt = calloc(1, sizeof(**jwt));
	if (!*jwt)
		return ps_out_of_memory(error);
	(*jwt)->rules = rules;
	return read_section(*jwt, section, error);
}

int jwt_start(struct jwt *jwt, const struct jwt *old)
{
	return jwt && jwt->jwks ? jwks_start(jwt->jwks, old ? old->jwks : NULL) : 0;
}

void jwt_free(struct jwt *jwt)
{
	if (!jwt)
		return;
	jwks_free(jwt->jwks);
	jwt_keys_clear(&jwt->keys);
	free(jwt->issuers.items);
	free(jwt->audiences.items);
	free(jwt);
}
