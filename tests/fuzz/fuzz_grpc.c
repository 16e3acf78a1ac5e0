/* What Envoy sends: HTTP/2 if it starts with the preface, or else protobuf messages between separators, which are
 * framed here. Each of those must be answered, in the same way however the bytes are cut into reads. */
#include "served.h"

#define PREFACE TEXT("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
#define HEADERS                                                                                                        \
	TEXT("\x83\x86\1\1a\4\x3c/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"                         \
	     "\x0f\x10\020application/grpc")
#define CALLS_MAX 8

enum {
	FRAME_DATA = 0,
	FRAME_HEADERS = 1,
	FRAME_SETTINGS = 4,
	END_STREAM = 1,
	END_HEADERS = 4,
};

void fuzz_start(void)
{
	served_start("envoy: {listen: '127.0.0.1:1', memory: 1MiB}\n"
	             "rules:\n"
	             "- {name: user, match: {domain: d}, key: user, algorithm: token-bucket, rate: 5/s}\n"
	             "- {name: path, match: {path: '/a/*'}, algorithm: fixed-window, rate: 2/min}\n"
	             "- {name: trial, key: ip, algorithm: sliding-window, rate: 1/h, mode: shadow}\n");
}

static void append_number(struct buffer *out, size_t number, size_t bytes)
{
	while (bytes--)
		buffer_append(out, (struct penstock_text){ &(char){ (char)(number >> 8 * bytes) }, 1 });
}

static void start_frame(struct buffer *out, size_t length, size_t type, size_t flags, size_t stream)
{
	append_number(out, length << 16 | type << 8 | flags, 5);
	append_number(out, stream, 4);
}

/* Returns: how many calls it made. */
static size_t frame_calls(struct penstock_text messages, struct buffer *out)
{
	size_t calls = 0;
	buffer_clear(out);
	buffer_append(out, PREFACE);
	start_frame(out, 0, FRAME_SETTINGS, 0, 0);
	for (; messages.length && calls < CALLS_MAX; calls++) {
		const struct penstock_text message = fuzz_cut(&messages, FUZZ_SEPARATOR);
		start_frame(out, HEADERS.length, FRAME_HEADERS, END_HEADERS, 2 * calls + 1);
		buffer_append(out, HEADERS);
		start_frame(out, 5 + message.length, FRAME_DATA, END_STREAM, 2 * calls + 1);
		append_number(out, message.length, 5);
		buffer_append(out, message);
	}
	return calls;
}

static size_t take_number(struct penstock_text *rest, size_t bytes)
{
	REQUIRE(rest->length >= bytes);
	return __builtin_bswap64(fuzz_take(rest, bytes)) >> (64 - 8 * bytes);
}

/* Returns: how many streams ended. */
static size_t gather_data(struct penstock_text frames, struct buffer *data)
{
	size_t ended = 0;
	buffer_clear(data);
	while (frames.length) {
		const size_t length = take_number(&frames, 3), type = take_number(&frames, 1);
		const size_t flags = take_number(&frames, 1), stream = take_number(&frames, 4);
		const struct penstock_text payload = fuzz_take_bytes(&frames, length);
		REQUIRE(payload.length == length);
		ended += stream && type <= FRAME_HEADERS && flags & END_STREAM;
		if (type == FRAME_DATA)
			buffer_append(data, payload);
	}
	return ended;
}

void fuzz(struct penstock_text input)
{
	static struct buffer framed, heard, whole, cut;
	if (text_starts_any_case(input, TEXT("PRI"))) {
		served_converse(ENDPOINT_ENVOY, input, fuzz_random(2), &heard);
		gather_data(buffer_text(&heard), &whole);
		return;
	}
	const size_t calls = frame_calls(input, &framed);
	served_converse(ENDPOINT_ENVOY, buffer_text(&framed), false, &heard);
	REQUIRE(gather_data(buffer_text(&heard), &whole) == calls);
	served_converse(ENDPOINT_ENVOY, buffer_text(&framed), true, &heard);
	REQUIRE(gather_data(buffer_text(&heard), &cut) == calls);
	REQUIRE_SAME(buffer_text(&whole), buffer_text(&cut));
}
