#include "support/keys.h"

#include <math.h>
#include <string.h>

bool key_pattern_named(const char *name, enum key_pattern *pattern)
{
	static const char *const names[] = { "uniform", "zipf", "new" };
	for (*pattern = KEYS_UNIFORM; *pattern <= KEYS_EVER_NEW; (*pattern)++)
		if (strcmp(name, names[*pattern]) == 0)
			return true;
	return false;
}

/* From 0 to just under 1. Only the high bits of this generator are good. */
static double draw(struct key_stream *stream)
{
	stream->state = stream->state * 6364136223846793005 + 1442695040888963407;
	return (double)(stream->state >> 24) / 0x1p40;
}

uint64_t key_stream_next(struct key_stream *stream)
{
	if (stream->pattern == KEYS_EVER_NEW)
		return stream->first++;
	if (stream->pattern == KEYS_ZIPF)
		return stream->first + (uint64_t)pow((double)stream->count + 1, draw(stream)) - 1;
	return stream->first + (uint64_t)((double)stream->count * draw(stream));
}

void key_write(uint64_t id, char *text, size_t length)
{
	static const char prefix[] = { 'u', 's', 'e', 'r', '-' };
	memset(text, '0', length);
	memcpy(text, prefix, sizeof prefix);
	for (char *digit = text + length; id && digit > text; id /= 10)
		*--digit = (char)('0' + id % 10);
}
