/* Socket addresses, and the HOST:PORT texts that name them. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ADDRESS_HOST_SIZE 256
#define ADDRESS_TEXT_SIZE 128

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_un local;
};

struct endpoint {
	char host[ADDRESS_HOST_SIZE]; /* a name or an IP address, without brackets */
	uint16_t port;
};

/* Reads "name:80", "192.0.2.1:80" or "[2001:db8::1]:80". The port may be left out unless default_port is 0.
 * Returns: NULL, or a static sentence that says what is wrong. */
const char *ps_endpoint_parse(struct endpoint *endpoint, const char *text, size_t length, uint16_t default_port);

/* Returns: false if `ip` is not an IPv4 or IPv6 address. */
bool ps_address_from_ip(union address *address, const char *ip, uint16_t port);
/* A Unix socket. Returns: false if the path is too long. */
bool ps_address_from_path(union address *address, const char *path);

socklen_t ps_address_size(const union address *address);
bool ps_address_is_loopback(const union address *address);

/* The IP address alone; one that maps IPv4 into IPv6 is written as IPv4. Returns: the text's length. */
size_t ps_address_format_ip(const union address *address, char text[INET6_ADDRSTRLEN]);
/* The address with its port, or a Unix socket's path. Returns: text. */
const char *ps_address_format(const union address *address, char text[ADDRESS_TEXT_SIZE]);
