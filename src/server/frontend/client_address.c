#include "server/frontend/client_address.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "server/frontend/settings.h"
#include "util/log.h"

#define FORWARDED TEXT("Forwarded")
#define X_FORWARDED_FOR TEXT("X-Forwarded-For")

static bool read_trusted(struct client_settings *settings, const struct yaml_node *node, struct penstock_error *error)
{
	const struct yaml_node *items = ps_yaml_items(node, &settings->trusted_count);
	settings->trusted = calloc(settings->trusted_count + 1, sizeof(*settings->trusted));
	if (!settings->trusted)
		return settings_out_of_memory(error);
	for (size_t i = 0; i < settings->trusted_count; i++) {
		if (!ps_yaml_ip_range(&items[i], &settings->trusted[i], error))
			return false;
		const struct ip_range *range = &settings->trusted[i];
		const bool ipv4 = !memcmp(range->first.bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
		if (range->bits == (ipv4 ? 96 : 0))
			return ps_yaml_fail(&items[i], error,
			                    "trusting every address would let each client choose its own; "
			                    "list the ranges of your proxies");
	}
	return true;
}

bool client_settings_read(struct client_settings *settings, const struct yaml_node *listener,
                          const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *header = ps_yaml_get(listener, "client_ip_header");
	const struct yaml_node *protocol = ps_yaml_get(listener, "proxy_protocol");
	*settings = (struct client_settings){ 0 };
	if (!read_trusted(settings, ps_yaml_get(listener, "trusted_proxies"), error) ||
	    !ps_yaml_bool(protocol, &settings->proxy_protocol, error) ||
	    !settings_read_token(header, &settings->header, error))
		return false;
	const struct yaml_node *needs_trust = settings->proxy_protocol ? protocol : header;
	if (needs_trust && !settings->trusted_count)
		return ps_yaml_fail_name(needs_trust, error, "%s needs trusted_proxies: the addresses of your proxies",
		                         needs_trust->name);
	/* A balancer that speaks the PROXY protocol usually passes every header on unread. */
	if (!header && !settings->proxy_protocol)
		settings->header = X_FORWARDED_FOR;

	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++)
		settings->rules_read_ip |= !strcasecmp(inputs[i].bytes, "ip");
	return true;
}

void client_settings_free(struct client_settings *settings)
{
	free(settings->trusted);
	settings->trusted = NULL;
}

static bool is_trusted(const struct client_settings *settings, const struct ip *ip)
{
	for (size_t i = 0; i < settings->trusted_count; i++)
		if (ps_ip_in_range(ip, &settings->trusted[i]))
			return true;
	return false;
}

void peer_init(struct peer *peer, const struct client_settings *settings, const union address *address)
{
	peer->text_length = ps_address_format_ip(address, peer->text);
	peer_update_trust(peer, settings);
}

bool peer_take_quota(struct peer *peer, const struct client_settings *settings)
{
	if (!settings->connections_max)
		return true;
	const struct ip client = ps_client_prefix((struct penstock_text){ peer->text, peer->text_length });
	const char *problem =
	        ps_descriptor_quota_acquire(&peer->quota, peer->trusted ? NULL : &client, settings->connections_max);
	if (problem)
		LOG_WARNING("closed a new connection from %s, which has %u: %s", peer->text,
		            descriptor_quota_used(&peer->quota), problem);
	return !problem;
}

void peer_update_trust(struct peer *peer, const struct client_settings *settings)
{
	struct ip ip;
	peer->trusted = settings->trusted_count &&
	                ps_parse_ip((struct penstock_text){ peer->text, peer->text_length }, &ip) &&
	                is_trusted(settings, &ip);
}

/* Returns: what follows the last separator outside quotes, and leaves in `rest` what precedes it. Reading from the
 * right means that nothing a client wrote, such as an open quote, can change how the proxies' entries are read. */
static struct penstock_text cut_last(struct penstock_text *rest, char separator)
{
	const char *end = rest->bytes + rest->length, *start = end;
	for (bool quoted = false; start > rest->bytes && (quoted || start[-1] != separator); start--)
		if (start[-1] == '"' && !(quoted && start - 1 > rest->bytes && start[-2] == '\\'))
			quoted = !quoted;
	rest->length = start > rest->bytes ? (size_t)(start - rest->bytes) - 1 : 0;
	return text_trim_blanks(text_between(start, end));
}

/* Returns: the `for` of an RFC 7239 element; empty unless there is exactly one. */
static struct penstock_text forwarded_for(struct penstock_text element)
{
	struct penstock_text node = TEXT("");
	size_t count = 0;
	while (element.length) {
		const struct penstock_text pair = cut_last(&element, ';');
		if (text_starts_any_case(pair, TEXT("for="))) {
			node = text_from(pair, strlen("for="));
			count++;
		}
	}
	if (node.length >= 2 && node.bytes[0] == '"' && node.bytes[node.length - 1] == '"')
		node = (struct penstock_text){ node.bytes + 1, node.length - 2 };
	const char *hidden_port = memmem(node.bytes, node.length, ":_", 2);
	return count != 1 ? TEXT("") : hidden_port ? text_between(node.bytes, hidden_port) : node;
}

struct hop_scan {
	struct ip ip;
	size_t hops;
	bool unreadable; /* a trusted proxy did not say who its client was */
};

/* Each entry was written by the proxy after it, so entries count up to the first that is not a trusted proxy.
 * Returns: whether the whole list was trusted proxies. */
static bool walk_back(struct hop_scan *walk, const struct client_settings *settings, struct penstock_text list)
{
	const bool has_elements = text_equal_any_case(settings->header, FORWARDED);
	while (list.length) {
		struct penstock_text entry = cut_last(&list, ',');
		if (!entry.length)
			continue;
		if (has_elements)
			entry = forwarded_for(entry);
		struct ip ip;
		walk->unreadable = !ps_parse_ip(entry, &ip);
		if (walk->unreadable)
			return false;
		walk->ip = ip;
		walk->hops++;
		if (!is_trusted(settings, &ip))
			return false;
	}
	return true;
}

static inline bool names_a_client(const struct client_settings *settings, struct penstock_text name)
{
	return may_be_forwarding_field(settings, name) &&
	       (text_equal_any_case(name, X_FORWARDED_FOR) || text_equal_any_case(name, FORWARDED) ||
	        text_equal_any_case(name, TEXT("X-Real-IP")) || text_equal_any_case(name, settings->header));
}

static const struct http_field *find_forwarding(const struct client_settings *settings, const struct http_head *request)
{
	for (size_t i = 0; i < request->field_count; i++)
		if (request->fields[i].kind == FIELD_OTHER && names_a_client(settings, request->fields[i].name))
			return &request->fields[i];
	return NULL;
}

static void warn_once(const struct peer *peer, struct penstock_text header)
{
	static atomic_bool warned[2];
	if (atomic_load_explicit(&warned[peer->trusted], memory_order_relaxed) ||
	    atomic_exchange(&warned[peer->trusted], true))
		return;
	if (peer->trusted)
		LOG_WARNING("%s sends %.*s, which gives no client address here, so all its clients share one `ip`. "
		            "Set client_ip_header to the header that this proxy maintains",
		            peer->text, (int)header.length, header.bytes);
	else
		LOG_WARNING("%s sends %.*s but is not a trusted proxy, so all its clients share one `ip`. "
		            "If it is your proxy, set trusted_proxies: [%s]",
		            peer->text, (int)header.length, header.bytes, peer->text);
}

static size_t format_ip(const struct ip *ip, char text[INET6_ADDRSTRLEN])
{
	union address address = { .v6.sin6_family = AF_INET6 };
	memcpy(&address.v6.sin6_addr, ip->bytes, sizeof(ip->bytes));
	return ps_address_format_ip(&address, text);
}

void client_identify(struct client *client, const struct client_settings *settings, const struct peer *peer,
                     const struct http_head *request)
{
	struct hop_scan walk = { 0 };
	client->vouched = peer->trusted && settings->header.length;
	client->peer_kept_chain = client->vouched && text_equal_any_case(settings->header, X_FORWARDED_FOR);
	for (size_t i = client->vouched ? request->field_count : 0; i--;)
		if (text_equal_any_case(request->fields[i].name, settings->header) &&
		    !walk_back(&walk, settings, request->fields[i].value))
			break;
	if (walk.hops) {
		client->untrusted_proxy = walk.unreadable;
		client->text_length = format_ip(&walk.ip, client->text);
		return;
	}
	const struct http_field *ignored = find_forwarding(settings, request);
	client->untrusted_proxy = ignored;
	client->text_length = peer->text_length;
	memcpy(client->text, peer->text, sizeof(client->text));
	if (ignored && settings->rules_read_ip)
		warn_once(peer, ignored->name);
}

bool client_hides_field(const struct client *client, const struct client_settings *settings, struct penstock_text name)
{
	return client->vouched ? text_equal_any_case(name, X_FORWARDED_FOR) : names_a_client(settings, name);
}

void client_write_chain(const struct client *client, const struct peer *peer, const struct http_head *request,
                        struct buffer *out)
{
	buffer_append(out, TEXT("X-Forwarded-For: "));
	const struct http_field *field = NULL;
	while (client->peer_kept_chain && (field = http_head_find(request, X_FORWARDED_FOR, field))) {
		buffer_append(out, field->value);
		buffer_append(out, field->value.length ? TEXT(", ") : TEXT(""));
	}
	buffer_append(out, client->peer_kept_chain ? (struct penstock_text){ peer->text, peer->text_length }
	                                           : (struct penstock_text){ client->text, client->text_length });
	buffer_append(out, TEXT("\r\n"));
}
