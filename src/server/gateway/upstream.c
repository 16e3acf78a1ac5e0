#include "server/gateway/upstream.h"

#include <stdlib.h>

#include "http/upstream/stats.h"

static bool is_secure(const struct upstream_origin *origin)
{
	return text_starts_any_case(penstock_text(origin->url), TEXT("https://"));
}

/* Returns: NULL, or what is wrong with the URL. */
static const char *parse_url(struct upstream_origin *origin)
{
	struct penstock_text rest = penstock_text(origin->url);
	if (!is_secure(origin) && !text_starts_any_case(rest, TEXT("http://")))
		return "it must start with http:// or https://";
	text_cut(&rest, '/');
	text_cut(&rest, '/');
	origin->authority = text_cut(&rest, '/');
	if (rest.length)
		return "it cannot have a path, since each request keeps its own";
	return ps_endpoint_parse(&origin->endpoint, origin->authority.bytes, origin->authority.length,
	                         is_secure(origin) ? 443 : 80);
}

static bool read_origin(struct upstream *upstream, struct upstream_origin *origin, const struct yaml_node *node,
                        struct penstock_error *error)
{
	if (!ps_yaml_text(node, &origin->url, error))
		return false;
	if (strchr(origin->url, '@')) /* not quoted back, as it may hold a password */
		return ps_yaml_fail(node, error, "an upstream cannot have a user name or password");
	const char *problem = parse_url(origin);
	if (problem)
		return ps_yaml_fail(node, error, "\"%s\" is not an upstream: %s", origin->url, problem);
	if (!(origin->stats = upstream_stats_acquire(origin->url)))
		return ps_out_of_memory(error);
	if (!is_secure(origin))
		return true;
	if (!upstream->tls.context && !tls_upstream_read(NULL, &upstream->tls, error))
		return false;
	origin->tls = upstream->tls.context;
	origin->server_name = upstream->tls.server_name;
	return true;
}

static bool read_host(const struct yaml_node *node, struct penstock_text *host, struct penstock_error *error)
{
	const char *text = "";
	struct endpoint endpoint;
	if (!ps_yaml_text(node, &text, error))
		return false;
	*host = penstock_text(text);
	const char *problem = node ? ps_endpoint_parse(&endpoint, host->bytes, host->length, 80) : NULL;
	return !problem || ps_yaml_fail(node, error, "\"%s\" is not a host: %s", text, problem);
}

bool upstream_read(struct upstream *upstream, struct upstream_nodes nodes, struct penstock_error *error)
{
	const struct yaml_node *urls = ps_yaml_items(nodes.urls, &upstream->origin_count);
	if (!upstream->origin_count)
		return ps_yaml_fail_name(nodes.urls, error, "upstream needs an address, such as http://127.0.0.1:3000");
	upstream->origins = calloc(upstream->origin_count, sizeof(*upstream->origins));
	if (!upstream->origins)
		return ps_out_of_memory(error);
	if (nodes.tls && !tls_upstream_read(nodes.tls, &upstream->tls, error))
		return false;
	for (size_t i = 0; i < upstream->origin_count; i++)
		if (!read_origin(upstream, &upstream->origins[i], &urls[i], error))
			return false;
	return read_host(nodes.host, &upstream->host, error) && retry_policy_read(&upstream->retry, nodes.retry, error);
}

void upstream_free(struct upstream *upstream)
{
	ps_tls_context_release(upstream->tls.context);
	retry_policy_free(&upstream->retry);
	for (size_t i = 0; upstream->origins && i < upstream->origin_count; i++)
		upstream_stats_release(upstream->origins[i].stats);
	free(upstream->origins);
}

bool upstream_nodes_agree(struct upstream_nodes known, struct upstream_nodes nodes)
{
	size_t known_count, count;
	const struct yaml_node *known_urls = ps_yaml_items(known.urls, &known_count),
	                       *urls = ps_yaml_items(nodes.urls, &count);
	if (count != known_count || nodes.tls != known.tls || nodes.host != known.host || nodes.retry != known.retry)
		return false;
	for (size_t i = 0; i < count; i++)
		if (urls[i].kind != YAML_TEXT || strcmp(urls[i].text, known_urls[i].text) != 0)
			return false;
	return true;
}
