/* Parses the header of the PROXY protocol: a line of text in version 1, and binary in version 2. */
#include "net/proxy_protocol.h"

#include <arpa/inet.h>

#define TEXT_SIGNATURE TEXT("PROXY ")
#define TEXT_MAX 107
#define BINARY_SIGNATURE TEXT("\r\n\r\n\0\r\nQUIT\n")
#define BINARY_FIXED 16

enum {
	BINARY_LOCAL = 0x20,
	BINARY_PROXY = 0x21
};
enum {
	FAMILY_IPV4 = 1,
	FAMILY_IPV6 = 2,
	FAMILY_LAST = 3,
	PROTOCOL_LAST = 2
};

static bool may_start_with(struct penstock_text bytes, struct penstock_text signature)
{
	return !memcmp(bytes.bytes, signature.bytes, bytes.length < signature.length ? bytes.length : signature.length);
}

static bool read_ip(struct penstock_text text, sa_family_t family, union address *address)
{
	char ip[INET6_ADDRSTRLEN] = "";
	if (text.length >= sizeof(ip) || text_has(text, '\0'))
		return false;
	memcpy(ip, text.bytes, text.length);
	*address = (union address){ .any.sa_family = family };
	return inet_pton(family, ip, family == AF_INET ? (void *)&address->v4.sin_addr : &address->v6.sin6_addr) == 1;
}

static bool read_line(struct penstock_text line, union address *source)
{
	const struct penstock_text protocol = text_cut(&line, ' ');
	if (text_equal(protocol, TEXT("UNKNOWN")))
		return true;
	const sa_family_t family = text_equal(protocol, TEXT("TCP4")) ? AF_INET : AF_INET6;
	union address from, to;
	if ((family == AF_INET6 && !text_equal(protocol, TEXT("TCP6"))) ||
	    !read_ip(text_cut(&line, ' '), family, &from) || !read_ip(text_cut(&line, ' '), family, &to) ||
	    text_number(text_cut(&line, ' '), UINT16_MAX) < 0 || text_number(line, UINT16_MAX) < 0)
		return false;
	*source = from;
	return true;
}

static int parse_text(struct penstock_text bytes, union address *source)
{
	const char *end = memchr(bytes.bytes, '\n', bytes.length < TEXT_MAX ? bytes.length : TEXT_MAX);
	if (!end)
		return bytes.length < TEXT_MAX ? 0 : -1;
	if (end[-1] != '\r' || !read_line(text_between(bytes.bytes + TEXT_SIGNATURE.length, end - 1), source))
		return -1;
	return (int)(end + 1 - bytes.bytes);
}

static int parse_binary(struct penstock_text bytes, union address *source)
{
	if (bytes.length < BINARY_FIXED)
		return 0;
	const unsigned char *header = (const unsigned char *)bytes.bytes;
	const int command = header[12], family = header[13] >> 4, protocol = header[13] & 0xf;
	const int length = header[14] << 8 | header[15];
	const int least = family == FAMILY_IPV4 ? 12 : family == FAMILY_IPV6 ? 36 : 0; /* two addresses, two ports */
	const bool relayed = command == BINARY_PROXY;
	if (length > PROXY_HEADER_MAX - BINARY_FIXED ||
	    (relayed ? family > FAMILY_LAST || protocol > PROTOCOL_LAST || length < least : command != BINARY_LOCAL))
		return -1;
	if (bytes.length < (size_t)length + BINARY_FIXED)
		return 0;
	if (relayed && protocol && family == FAMILY_IPV4) {
		*source = (union address){ .any.sa_family = AF_INET };
		memcpy(&source->v4.sin_addr, header + BINARY_FIXED, sizeof(source->v4.sin_addr));
	} else if (relayed && protocol && family == FAMILY_IPV6) {
		*source = (union address){ .any.sa_family = AF_INET6 };
		memcpy(&source->v6.sin6_addr, header + BINARY_FIXED, sizeof(source->v6.sin6_addr));
	}
	return BINARY_FIXED + length;
}

int ps_proxy_header_parse(struct penstock_text bytes, union address *source)
{
	if (may_start_with(bytes, TEXT_SIGNATURE))
		return parse_text(bytes, source);
	return may_start_with(bytes, BINARY_SIGNATURE) ? parse_binary(bytes, source) : -1;
}
