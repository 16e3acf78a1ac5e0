#include "http/client_address.h"

#include "util/log.h"

#define FORWARDED TEXT("Forwarded")
#define X_FORWARDED_FOR TEXT("X-Forwarded-For")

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

/* Reads a list of hops from the right. Each entry was written by the proxy that follows it, so entries can be
 * believed up to the first that is not a trusted proxy. Returns: whether the whole list was trusted proxies. */
static bool scan_hops(struct hop_scan *scan, const struct client_settings *settings, struct penstock_text list)
{
	const bool has_elements = text_equal_any_case(settings->header, FORWARDED);
	while (list.length) {
		struct penstock_text entry = cut_last(&list, ',');
		if (!entry.length)
			continue;
		if (has_elements)
			entry = forwarded_for(entry);
		struct ip ip;
		scan->unreadable = !ps_parse_ip(entry, &ip);
		if (scan->unreadable)
			return false;
		scan->ip = ip;
		scan->hops++;
		if (!ps_is_trusted_proxy(settings, &ip))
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

void client_identify(struct client *client, const struct client_settings *settings, const struct peer *peer,
                     const struct http_head *request)
{
	struct hop_scan scan = { 0 };
	client->via_trusted_proxy = peer->trusted && settings->header.length;
	client->peer_kept_chain = client->via_trusted_proxy && text_equal_any_case(settings->header, X_FORWARDED_FOR);
	for (size_t i = client->via_trusted_proxy ? request->field_count : 0; i--;)
		if (text_equal_any_case(request->fields[i].name, settings->header) &&
		    !scan_hops(&scan, settings, request->fields[i].value))
			break;
	if (scan.hops) {
		client->untrusted_proxy = scan.unreadable;
		client->text_length = strlen(ps_ip_format(&scan.ip, client->text));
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
	return client->via_trusted_proxy ? text_equal_any_case(name, X_FORWARDED_FOR) : names_a_client(settings, name);
}

void client_write_chain(const struct client *client, const struct peer *peer, const struct http_head *request,
                        struct http_fields *fields)
{
	const struct http_field *field =
	        client->peer_kept_chain ? http_head_find(request, X_FORWARDED_FOR, NULL) : NULL;
	const struct penstock_text last = client->peer_kept_chain ? peer_address(peer) : client_address(client);
	if (!field) {
		http_fields_add(fields, X_FORWARDED_FOR, last);
		return;
	}
	struct buffer *chain = http_fields_open_value(fields);
	for (; field; field = http_head_find(request, X_FORWARDED_FOR, field)) {
		buffer_append(chain, field->value);
		buffer_append(chain, field->value.length ? TEXT(", ") : TEXT(""));
	}
	buffer_append(chain, last);
	http_fields_close_value(fields, X_FORWARDED_FOR);
}
