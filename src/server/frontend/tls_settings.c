#include "server/frontend/tls_settings.h"

#include <limits.h>
#include <stdlib.h>

#include "server/frontend/settings.h"
#include "util/error.h"

struct identity_paths {
	char certificate[PATH_MAX], key[PATH_MAX];
};

/* *path is `memory`, or stays NULL if the map lacks the name. */
static bool read_path(const struct yaml_node *map, const char *name, char memory[PATH_MAX], const char **path,
                      struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(map, name);
	if (node)
		*path = memory;
	return ps_yaml_path(node, memory, PATH_MAX, error);
}

static bool read_identity(const struct yaml_node *map, struct identity_paths *paths, struct tls_identity *identity,
                          struct penstock_error *error)
{
	return (!ps_yaml_get(map, "key") || ps_yaml_require(map, "certificate", error)) &&
	       read_path(map, "certificate", paths->certificate, &identity->certificate, error) &&
	       read_path(map, "key", paths->key, &identity->key, error);
}

static bool read_client_checks(const struct yaml_node *section, char ca[PATH_MAX], struct tls_server_options *options,
                               struct penstock_error *error)
{
	const struct yaml_node *demand = ps_yaml_get(section, "client_certificate");
	int optional = 0;
	if (!ps_yaml_choice(demand, NAMES("required", "optional"), &optional, error) ||
	    (demand && !ps_yaml_require(section, "client_ca", error)))
		return false;
	options->client_may_have_none = optional;
	return read_path(section, "client_ca", ca, &options->client_ca, error);
}

bool tls_listener_read(const struct yaml_node *section, struct tls_context **context, struct penstock_error *error)
{
	if (!section)
		return true;
	if (!ps_yaml_names(section, NAMES("certificate", "key", "certificates", "client_ca", "client_certificate"),
	                   error))
		return false;
	const struct yaml_node *list = ps_yaml_get(section, "certificates");
	if (list && (ps_yaml_get(section, "certificate") || ps_yaml_get(section, "key")))
		return ps_yaml_fail_name(list, error, "give either certificate and key, or certificates, not both");

	struct tls_server_options options = { .identity_count = 1 };
	const struct yaml_node *items = list ? ps_yaml_items(list, &options.identity_count) : section;
	struct identity_paths *paths = calloc(options.identity_count + 1, sizeof(*paths));
	struct tls_identity *identities = calloc(options.identity_count + 1, sizeof(*identities));
	char ca[PATH_MAX], problem[TLS_PROBLEM_SIZE];
	bool good = paths && identities;
	if (!good)
		ps_out_of_memory(error);
	good = good && read_client_checks(section, ca, &options, error);
	for (size_t i = 0; good && i < options.identity_count; i++)
		good = (!list || ps_yaml_names(&items[i], NAMES("certificate", "key"), error)) &&
		       ps_yaml_require(&items[i], "certificate", error) &&
		       read_identity(&items[i], &paths[i], &identities[i], error);
	options.identities = identities;
	if (good && !(*context = ps_tls_server_context(&options, problem)))
		good = ps_yaml_fail(section, error, "%s", problem);
	free(identities);
	free(paths);
	return good;
}

bool tls_upstream_read(const struct yaml_node *section, struct upstream_tls *tls, struct penstock_error *error)
{
	struct tls_client_options options = { 0 };
	struct identity_paths paths;
	char ca[PATH_MAX], problem[TLS_PROBLEM_SIZE];
	bool verify = true;
	*tls = (struct upstream_tls){ 0 };
	if (!ps_yaml_names(section, NAMES("ca", "certificate", "key", "server_name", "verify"), error) ||
	    !read_path(section, "ca", ca, &options.ca, error) ||
	    !read_identity(section, &paths, &options.identity, error) ||
	    !ps_yaml_text(ps_yaml_get(section, "server_name"), &tls->server_name, error) ||
	    !ps_yaml_bool(ps_yaml_get(section, "verify"), &verify, error))
		return false;
	if (tls->server_name && !is_http_token(penstock_text(tls->server_name)))
		return ps_yaml_fail(ps_yaml_get(section, "server_name"), error, "server_name must be a host's name");
	options.skip_verification = !verify;
	tls->context = ps_tls_client_context(&options, problem);
	if (tls->context)
		return true;
	return section ? ps_yaml_fail(section, error, "%s", problem) : fails(error, "%s", problem);
}
