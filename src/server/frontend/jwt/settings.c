#include "server/frontend/jwt/settings.h"

#include <glib.h>
#include <limits.h>
#include <stdlib.h>

#include "server/frontend/settings.h"

#define SECRET_MIN 32 /* RFC 7518, section 3.2 */

typedef bool item_reader(struct jwt *jwt, const struct yaml_node *section, const struct yaml_node *item,
                         struct penstock_error *error);

/* An empty list would switch a check off, or every token. */
static bool read_each(struct jwt *jwt, const struct yaml_node *section, const char *name, item_reader *read_item,
                      struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(section, name);
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	for (size_t i = 0; i < count; i++)
		if (!read_item(jwt, section, &items[i], error))
			return false;
	return !node || count || ps_yaml_fail_name(node, error, "%s is empty", name);
}

static bool read_secret(struct jwt *jwt, const struct yaml_node *section, const struct yaml_node *item,
                        struct penstock_error *error)
{
	const char *secret;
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

static bool read_key_file(struct jwt *jwt, const struct yaml_node *section, const struct yaml_node *item,
                          struct penstock_error *error)
{
	(void)section;
	char path[PATH_MAX], *text;
	GError *failure = NULL;
	if (!ps_yaml_path(item, path, sizeof(path), error))
		return false;
	if (!g_file_get_contents(path, &text, NULL, &failure)) {
		ps_yaml_fail(item, error, "%s", failure->message);
		g_error_free(failure);
		return false;
	}
	const struct penstock_text content =
	        penstock_text(g_strchug(text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0)));
	bool is_key_set;
	const char *problem = *content.bytes == '{' ? jwt_keys_add_json(&jwt->keys, content, &is_key_set)
	                                            : jwt_keys_add_pem(&jwt->keys, content);
	g_free(text);
	return !problem || ps_yaml_fail(item, error, "%s %s", path, problem);
}

static bool read_algorithm(struct jwt *jwt, const struct yaml_node *section, const struct yaml_node *item,
                           struct penstock_error *error)
{
	(void)section;
	int index;
	if (!ps_yaml_choice(item, jwt_algorithm_names, &index, error))
		return false;
	jwt->algorithms |= 1U << index;
	bool has_key = jwt->jwks && !jwt_algorithm_uses_secret(index);
	for (size_t i = 0; i < jwt->keys.count; i++)
		has_key |= jwt->keys.items[i].algorithms >> index & 1;
	return has_key || ps_yaml_fail(item, error, "none of the keys can check %s", jwt_algorithm_names[index]);
}

static bool read_name(struct jwt *jwt, const struct yaml_node *section, const struct yaml_node *item,
                      struct penstock_error *error)
{
	(void)jwt, (void)section;
	const char *text;
	return ps_yaml_text(item, &text, error);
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
	    !read_each(jwt, section, "issuer", read_name, error) ||
	    !read_each(jwt, section, "audience", read_name, error) ||
	    !settings_read_token(ps_yaml_get(section, "cookie"), &jwt->cookie, error) ||
	    !ps_yaml_duration(ps_yaml_get(section, "leeway"), &leeway_ns, error) ||
	    !ps_yaml_bool(ps_yaml_get(section, "require_expiry"), &jwt->require_expiry, error))
		return false;
	if (!jwt->algorithms)
		jwt->algorithms = UINT_MAX;
	jwt->issuers = ps_yaml_get(section, "issuer");
	jwt->audiences = ps_yaml_get(section, "audience");
	jwt->leeway_s = leeway_ns / PENSTOCK_SECOND;
	return jwt->keys.count || jwt->jwks ||
	       ps_yaml_fail_name(section, error, "jwt needs a secret, a key_file or a jwks address");
}

bool jwt_read(const struct penstock_rules *rules, struct jwt **jwt, struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(rules), *section = ps_yaml_get(root, "jwt");
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	*jwt = NULL;
	for (size_t i = 0; !section && i < count; i++)
		if (text_starts_any_case(penstock_text(inputs[i].bytes), TEXT("jwt.")))
			return ps_yaml_fail_name(ps_yaml_get(root, "rules"), error,
			                         "a rule reads %s, but there is no jwt section to verify tokens with",
			                         inputs[i].bytes);
	if (!section)
		return true;
	struct jwt *made = calloc(1, sizeof(*made));
	if (!made)
		return settings_out_of_memory(error);
	made->inputs = inputs;
	made->input_count = count;
	if (read_section(made, section, error))
		*jwt = made;
	else
		jwt_free(made);
	return *jwt;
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
	free(jwt);
}
