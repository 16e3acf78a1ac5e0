#include "redis/format/slot.h"

#include <string.h>

static uint16_t crc16_xmodem(const char *bytes, size_t length)
{
	uint16_t crc = 0;
	for (size_t i = 0; i < length; i++) {
		crc ^= (uint16_t)((unsigned char)bytes[i] << 8);
		for (int bit = 0; bit < 8; bit++)
			crc = (uint16_t)(crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1);
	}
	return crc;
}

uint16_t ps_redis_slot(const char *key, size_t length)
{
	const char *open = memchr(key, '{', length);
	const char *close = open ? memchr(open, '}', length - (size_t)(open - key)) : NULL;
	if (close && close > open + 1)
		return crc16_xmodem(open + 1, (size_t)(close - open - 1)) % REDIS_SLOTS;
	return crc16_xmodem(key, length) % REDIS_SLOTS;
}
