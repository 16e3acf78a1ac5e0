#include "gateway_protocols.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define PUT(out, literal) mempcpy(out, literal, sizeof(literal) - 1)

static size_t frame_as_it_is(char *out, struct bytes request, uint64_t number)
{
	(void)number;
	memcpy(out, request.at, request.length);
	return request.length;
}

/* Every server here sends Content-Length, so chunked bodies need no handling. */
static struct piece cut_http(struct bytes input)
{
	const char *end = memmem(input.at, input.length, "\r\n\r\n", 4);
	if (!end)
		return (struct piece){ 0 };
	const size_t head_length = (size_t)(end - input.at) + 4;
	const char *field = memmem(input.at, head_length, "ength: ", 7);
	return (struct piece){ head_length + (field ? strtoul(field + 7, NULL, 10) : 0), input };
}

/* One line, or an array of up to nine items of one line each. */
static struct piece cut_resp(struct bytes input)
{
	const char *at = input.at, *end = input.at + input.length;
	for (int lines = input.length > 1 && *at == '*' ? 1 + at[1] - '0' : 1; lines--; at++)
		if (!(at = memchr(at, '\n', (size_t)(end - at))))
			return (struct piece){ 0 };
	return (struct piece){ (size_t)(at - input.at), input };
}

enum {
	FRAME_DATA = 0,
	FRAME_HEADERS = 1,
	FRAME_HEADER_BYTES = 9,
	END_STREAM = 1,
	END_HEADERS = 4,
	GRPC_PREFIX_BYTES = 5,
};

static char *put_word(char *out, uint32_t word)
{
	return mempcpy(out, &(uint32_t){ htonl(word) }, sizeof(word));
}

static char *put_frame_header(char *out, size_t length, unsigned type, char flags, uint64_t number)
{
	out = put_word(out, (uint32_t)length << 8 | type);
	*out++ = flags;
	return put_word(out, (uint32_t)(2 * number + 1));
}

/* The first request adds its header fields to HPACK's dynamic table, and later ones refer to them by index, as Envoy's
 * requests do. */
static size_t frame_grpc(char *out, struct bytes message, uint64_t number)
{
	static const char first[] = "\x83\x86\x41\x05"
	                            "bench\x44\x3c/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit\x5f\x10"
	                            "application/grpc\x40\x02te\x08trailers",
	                  later[] = "\x83\x86\xc1\xc0\xbf\xbe";
	char *at = out;
	if (!number) /* the preface, no settings, and the largest window */
		at = PUT(at, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\0\4\x08\0\0\0\0\0\x7f\0\0\0");
	at = put_frame_header(at, (number ? sizeof(later) : sizeof(first)) - 1, FRAME_HEADERS, END_HEADERS, number);
	at = number ? PUT(at, later) : PUT(at, first);
	at = put_frame_header(at, GRPC_PREFIX_BYTES + message.length, FRAME_DATA, END_STREAM, number);
	*at++ = 0;
	at = put_word(at, (uint32_t)message.length);
	return (size_t)(at - out) + frame_as_it_is(at, message, number);
}

static struct piece cut_grpc(struct bytes input)
{
	const size_t skipped = FRAME_HEADER_BYTES + GRPC_PREFIX_BYTES;
	uint32_t word;
	if (input.length < FRAME_HEADER_BYTES)
		return (struct piece){ 0 };
	memcpy(&word, input.at, sizeof(word));
	const size_t length = FRAME_HEADER_BYTES + (ntohl(word) >> 8);
	if (length > input.length)
		return (struct piece){ 0 };
	if (input.at[3] != FRAME_DATA || length < skipped)
		return (struct piece){ .length = length };
	return (struct piece){ length, { input.at + skipped, length - skipped } };
}

const struct protocol *protocol_named(const char *name)
{
	static const struct protocol protocols[] = {
		{ "http", frame_as_it_is, cut_http },
		{ "resp", frame_as_it_is, cut_resp },
		{ "grpc", frame_grpc, cut_grpc },
	};
	for (size_t i = 0; i < sizeof(protocols) / sizeof(*protocols); i++)
		if (!strcmp(protocols[i].name, name))
			return &protocols[i];
	return NULL;
}
