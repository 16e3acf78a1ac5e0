#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "util/text.h"

static const char *host_problem(const char *host, size_t length, bool bracketed)
{
	struct sockaddr_in6 v6;
	if (bracketed)
		return strlen(host) < length || uv_ip6_addr(host, 0, &v6) ? "brackets must hold an IPv6 address" : NULL;
	return is_plain_word((struct penstock_text){ host, length }, "-._")
	               ? NULL
	               : "the host must be a name or an IP address";
}

const char *ps_endpoint_parse(struct endpoint *endpoint, const char *text, size_t length, uint16_t default_port)
{
	const char *end = text + length;
	const bool bracketed = length && *text == '[';
	const char *host = text + bracketed;
	const char *host_end = memchr(text, bracketed ? ']' : ':', length);
	if (bracketed && !host_end)
		return "the closing ] is missing";
	if (!bracketed && host_end != memrchr(text, ':', length))
		return "an IPv6 address needs brackets, as in [::1]:8080";
	if (!host_end)
		host_end = end;
	const size_t host_length = (size_t)(host_end - host);
	if (!host_length)
		return "the host is missing, as in 127.0.0.1:8080";
	if (host_length >= sizeof(endpoint->host))
		return "the host name is too long";
	memcpy(endpoint->host, host, host_length);
	endpoint->host[host_length] = '\0';
	const char *problem = host_problem(endpoint->host, host_length, bracketed);
	if (problem)
		return problem;

	const char *rest = host_end + bracketed;
	endpoint->port = default_port;
	if (rest == end && default_port)
		return NULL;
	if (rest == end || *rest != ':')
		return "the port is missing, as in 127.0.0.1:8080";
	const int64_t port = text_number(text_between(rest + 1, end), UINT16_MAX);
	endpoint->port = (uint16_t)port;
	return port < 1 ? "the port must be a number from 1 to 65535" : NULL;
}

bool ps_address_from_ip(union address *address, const char *ip, uint16_t port)
{
	memset(address, 0, sizeof(*address));
	return !uv_ip4_addr(ip, port, &address->v4) || !uv_ip6_addr(ip, port, &address->v6);
}

bool ps_address_from_path(union address *address, const char *path)
{
	*address = (union address){ .local.sun_family = AF_UNIX };
	const size_t size = strlen(path) + 1;
	if (size > sizeof(address->local.sun_path))
		return false;
	memcpy(address->local.sun_path, path, size);
	return true;
}

socklen_t ps_address_size(const union address *address)
{
	if (address->any.sa_family == AF_UNIX)
		return sizeof(address->local);
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

/* Returns: the four bytes of an IPv4 address, mapped or not, else NULL. */
static const uint8_t *ipv4_bytes(const union address *address)
{
	if (address->any.sa_family == AF_INET)
		return (const uint8_t *)&address->v4.sin_addr;
	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return address->v6.sin6_addr.s6_addr + 12;
	return NULL;
}

bool ps_address_is_loopback(const union address *address)
{
	const uint8_t *v4 = ipv4_bytes(address);
	if (v4)
		return v4[0] == IN_LOOPBACKNET;
	return address->any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

size_t ps_address_format_ip(const union address *address, char text[INET6_ADDRSTRLEN])
{
	const uint8_t *v4 = ipv4_bytes(address);
	text[0] = '\0';
	if (v4)
		inet_ntop(AF_INET, v4, text, INET6_ADDRSTRLEN);
	else if (address->any.sa_family == AF_INET6)
		inet_ntop(AF_INET6, &address->v6.sin6_addr, text, INET6_ADDRSTRLEN);
	return strlen(text);
}

const char *ps_address_format(const union address *address, char text[ADDRESS_TEXT_SIZE])
{
	const in_port_t port = address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port;
	char ip[INET6_ADDRSTRLEN];
	if (ps_address_format_ip(address, ip))
		snprintf(text, ADDRESS_TEXT_SIZE, strchr(ip, ':') ? "[%s]:%u" : "%s:%u", ip, ntohs(port));
	else
		snprintf(text, ADDRESS_TEXT_SIZE, "%s", address->local.sun_path);
	return text;
}
