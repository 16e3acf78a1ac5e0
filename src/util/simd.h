/* Text read 8 or 16 bytes at a time. No byte outside the text is touched: short texts are put together from
 * overlapping loads, and the last piece of a long one starts early. */
#pragma once

#include <endian.h>
#include <stdint.h>

#include "util/text.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* ---- Words of 8 bytes, in which the text's first byte is the lowest. ---- */

#define WORD_BYTES 8

static inline uint64_t word_at(const void *bytes)
{
	uint64_t word;
	memcpy(&word, bytes, sizeof(word));
	return le64toh(word);
}

static inline uint64_t half_word_at(const void *bytes)
{
	uint32_t half;
	memcpy(&half, bytes, sizeof(half));
	return le32toh(half);
}

/* Loads a text of up to 8 bytes, and pads it with zeros. */
static inline uint64_t short_word(struct penstock_text text)
{
	const unsigned char *bytes = (const unsigned char *)text.bytes;
	const size_t last = text.length - 1;
	if (text.length >= 4)
		return half_word_at(bytes) | half_word_at(bytes + last - 3) << 8 * (last - 3);
	return text.length ? bytes[0] | (uint64_t)bytes[last / 2] << 8 * (last / 2) | (uint64_t)bytes[last] << 8 * last
	                   : 0;
}

/* The 8 bytes from `at`, which is inside the text, with zeros past its end. */
static inline uint64_t text_word(struct penstock_text text, size_t at)
{
	if (text.length < WORD_BYTES)
		return short_word(text) >> 8 * at;
	const size_t from = at < text.length - WORD_BYTES ? at : text.length - WORD_BYTES;
	return word_at(text.bytes + from) >> 8 * (at - from);
}

/* ---- Blocks of 16 bytes. Comparing a block with a byte gives a block of flags. ---- */

#define BLOCK_BYTES 16

typedef signed char byte_block __attribute__((vector_size(BLOCK_BYTES)));
typedef uint64_t word_pair __attribute__((vector_size(BLOCK_BYTES)));

static inline byte_block block_of_words(uint64_t first, uint64_t second)
{
	return (byte_block)(word_pair){ htole64(first), htole64(second) };
}

/* The second word of a text of up to 16 bytes. */
static inline uint64_t second_word(struct penstock_text text)
{
	return text.length > WORD_BYTES
	               ? word_at(text.bytes + text.length - WORD_BYTES) >> 8 * (BLOCK_BYTES - text.length)
	               : 0;
}

static inline uint64_t first_word(struct penstock_text text)
{
	return text.length > WORD_BYTES ? word_at(text.bytes) : short_word(text);
}

/* at: 0, or from next_block(). A text that is shorter than a block is filled up with zeros. */
static inline byte_block text_block(struct penstock_text text, size_t at)
{
	byte_block block;
	if (text.length < BLOCK_BYTES)
		return block_of_words(first_word(text), second_word(text));
	memcpy(&block, text.bytes + at, sizeof(block));
	return block;
}

/* Advances *at by `step`, or by less so that the last block ends where the text does.
 * Returns: false if the block at *at was the last one. */
static inline bool next_block(struct penstock_text text, size_t *at, size_t step)
{
	if (*at + BLOCK_BYTES >= text.length)
		return false;
	*at = *at + step < text.length - BLOCK_BYTES ? *at + step : text.length - BLOCK_BYTES;
	return true;
}

/* One bit for each flag, the first one lowest. */
static inline unsigned block_bits(byte_block flags)
{
#ifdef __SSE2__
	return (unsigned)_mm_movemask_epi8((__m128i)flags);
#else
	const uint64_t high_bits = 0x8080808080808080, gather = 0x0002040810204081;
	const word_pair words = (word_pair)flags;
	return (unsigned)((le64toh(words[0]) & high_bits) * gather >> 56 |
	                  (le64toh(words[1]) & high_bits) * gather >> 56 << 8);
#endif
}

static inline size_t first_bit(unsigned bits)
{
	return (unsigned)__builtin_ctz(bits);
}

static inline byte_block block_upper(byte_block block)
{
	return (block > 'A' - 1) & (block < 'Z' + 1);
}

/* ---- Searches, for texts that are mostly too short to be worth a call. No byte that is sought may be 0. ---- */

/* Returns: the index of the first of either byte, or the text's length. */
static inline size_t text_find_either(struct penstock_text text, signed char c, signed char other)
{
	size_t at = 0;
	do {
		const byte_block block = text_block(text, at);
		const unsigned found = block_bits((block == c) | (block == other));
		if (found)
			return at + first_bit(found);
	} while (next_block(text, &at, BLOCK_BYTES));
	return text.length;
}

/* Returns: the index of the first c from `start` on, or the text's length. */
static inline size_t text_find_from(struct penstock_text text, size_t start, signed char c)
{
	const size_t last = text.length > BLOCK_BYTES ? text.length - BLOCK_BYTES : 0;
	for (;; start += BLOCK_BYTES) {
		const size_t at = start < last ? start : last;
		const unsigned found = block_bits(text_block(text, at) == c) >> (start - at);
		if (found)
			return start + first_bit(found);
		if (at == last)
			return text.length;
	}
}

/* Returns: the index after the last c that lies before `end`, or 0. */
static inline size_t text_after_last(struct penstock_text text, size_t end, signed char c)
{
	for (;; end -= BLOCK_BYTES) {
		const size_t at = end > BLOCK_BYTES ? end - BLOCK_BYTES : 0;
		const unsigned found = block_bits(text_block(text, at) == c) & ((1U << (end - at)) - 1);
		if (found)
			return at + 32 - (unsigned)__builtin_clz(found);
		if (!at)
			return 0;
	}
}

static inline bool text_has_upper(struct penstock_text text)
{
	size_t at = 0;
	do {
		if (block_bits(block_upper(text_block(text, at))))
			return true;
	} while (next_block(text, &at, BLOCK_BYTES));
	return false;
}

/* `out` needs room for the text, and for at least one block. */
static inline struct penstock_text text_write_lower(struct penstock_text text, char *out)
{
	size_t at = 0;
	do {
		byte_block block = text_block(text, at);
		block |= block_upper(block) & 0x20;
		memcpy(out + at, &block, sizeof(block));
	} while (next_block(text, &at, BLOCK_BYTES));
	return (struct penstock_text){ out, text.length };
}
