/* A fast hash for keys that never leave the process: AES-PMAC (Black and Rogaway, 2002) where the CPU has AES
 * instructions, else SipHash. Both are pseudorandom functions, and the first takes a fraction of the time. A key of 8
 * bytes, such as an id, goes through a cheaper permutation instead. */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <string.h>

#include "core/table/key.h"
#include "util/arithmetic.h"

#define AES_ROUNDS 10
#define AES_BLOCK_BYTES 16
#define PMAC_STEPS 44 /* enough for the 2^48 bytes that a process can address */

struct local_hash {
	alignas(AES_BLOCK_BYTES) unsigned char round_keys[AES_ROUNDS + 1][AES_BLOCK_BYTES];
	unsigned char whole_block_mask[AES_BLOCK_BYTES];
	uint64_t word_mask, multipliers[2];
	struct key_secret secret;
	bool has_aes;
	unsigned char offset_steps[PMAC_STEPS][AES_BLOCK_BYTES];
};

void ps_local_hash_init(struct local_hash *hash, const struct key_secret *secret);

#ifdef __x86_64__
#include <emmintrin.h>

static inline __m128i pmac_load(const void *bytes)
{
	return _mm_loadu_si128(bytes);
}

/* In assembly, since a function that may use AES intrinsics cannot be inlined into one that runs on any CPU. */
static inline __m128i pmac_encrypt(const struct local_hash *hash, __m128i block)
{
	__asm__ volatile("pxor (%1), %0\n"
	                 ".irp round, 1, 2, 3, 4, 5, 6, 7, 8, 9\n"
	                 "aesenc 16 * \\round(%1), %0\n"
	                 ".endr\n"
	                 "aesenclast 160(%1), %0"
	                 : "+x"(block)
	                 : "r"(hash->round_keys), "m"(hash->round_keys));
	return block;
}

/* Up to 7 bytes and the padding bit. Overlapping loads stay in registers; a copy of variable length would stall. */
static inline uint64_t pmac_padded_word(const unsigned char *bytes, size_t length)
{
	uint64_t word = UINT64_C(0x80) << 8 * length;
	if (length >= 4) {
		uint32_t head, tail;
		memcpy(&head, bytes, sizeof head);
		memcpy(&tail, bytes + length - 4, sizeof tail);
		return word | head | (uint64_t)tail << 8 * (length - 4);
	}
	if (length)
		word |= bytes[0] | (uint64_t)bytes[length / 2] << 8 * (length / 2) |
		        (uint64_t)bytes[length - 1] << 8 * (length - 1);
	return word;
}

static inline __m128i pmac_last_block(const struct local_hash *hash, const unsigned char *bytes, size_t length)
{
	if (LIKELY(length == AES_BLOCK_BYTES))
		return pmac_load(bytes) ^ pmac_load(hash->whole_block_mask);
	return length < 8 ? _mm_cvtsi64_si128((long long)pmac_padded_word(bytes, length))
	                  : _mm_unpacklo_epi64(_mm_loadl_epi64((const void *)bytes),
	                                       _mm_cvtsi64_si128((long long)pmac_padded_word(bytes + 8, length - 8)));
}

/* The blocks are independent and so are encrypted in parallel: a long key takes little longer than a short one. */
static inline struct key pmac_of(const struct local_hash *hash, const unsigned char *bytes, size_t length)
{
	__m128i sum = _mm_setzero_si128(), offset = sum;
	for (size_t block = 1; UNLIKELY(length > AES_BLOCK_BYTES);
	     block++, bytes += AES_BLOCK_BYTES, length -= AES_BLOCK_BYTES) {
		offset ^= pmac_load(hash->offset_steps[__builtin_ctzl(block)]);
		sum ^= pmac_encrypt(hash, pmac_load(bytes) ^ offset);
	}
	sum = pmac_encrypt(hash, sum ^ pmac_last_block(hash, bytes, length));
	return key_from_words((uint64_t)sum[0], (uint64_t)sum[1]);
}
#endif

/* Each step is reversible, so no two 8-byte keys collide. Only their slots must be unpredictable, and the top bits of a
 * product with a random odd number are a universal hash. */
static inline struct key permuted_word(const struct local_hash *hash, const void *bytes)
{
	uint64_t word;
	memcpy(&word, bytes, sizeof word);
	word = (word ^ hash->word_mask) * hash->multipliers[0];
	word = (word ^ word >> 32) * hash->multipliers[1];
	return LIKELY(word) ? (struct key){ word, 1 } : (struct key){ 1, 2 };
}

static inline struct key local_hash_of(const struct local_hash *hash, const void *bytes, size_t length)
{
	if (!length)
		return GLOBAL_KEY;
	if (length == sizeof(uint64_t))
		return permuted_word(hash, bytes);
#ifdef __x86_64__
	if (LIKELY(hash->has_aes))
		return pmac_of(hash, bytes, length);
#endif
	return ps_key_hash(&hash->secret, bytes, length);
}
