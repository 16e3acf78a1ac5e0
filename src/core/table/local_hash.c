#include "core/table/local_hash.h"

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("aes"))) static void expand_key(struct local_hash *hash)
{
	static const uint32_t round_constants[AES_ROUNDS] = { 1, 2, 4, 8, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36 };
	uint32_t words[AES_ROUNDS + 1][4];
	memcpy(words[0], hash->secret.bytes, sizeof words[0]);
	for (int round = 1; round <= AES_ROUNDS; round++) {
		const __m128i assist = _mm_aeskeygenassist_si128(pmac_load(words[round - 1]), 0);
		uint32_t word = (uint32_t)_mm_cvtsi128_si32(_mm_srli_si128(assist, 12)) ^ round_constants[round - 1];
		for (int column = 0; column < 4; column++)
			words[round][column] = word ^= words[round - 1][column];
	}
	memcpy(hash->round_keys, words, sizeof words);
}

static void double_in_field(const unsigned char *block, unsigned char *doubled)
{
	for (int index = 0; index < AES_BLOCK_BYTES - 1; index++)
		doubled[index] = (unsigned char)(block[index] << 1 | block[index + 1] >> 7);
	doubled[AES_BLOCK_BYTES - 1] = (unsigned char)(block[AES_BLOCK_BYTES - 1] << 1 ^ (block[0] >> 7) * 0x87);
}

static void halve_in_field(const unsigned char *block, unsigned char *halved)
{
	const int carry = block[AES_BLOCK_BYTES - 1] & 1;
	for (int index = 0; index < AES_BLOCK_BYTES; index++)
		halved[index] = (unsigned char)(block[index] >> 1 | (index ? block[index - 1] : carry) << 7);
	halved[AES_BLOCK_BYTES - 1] ^= (unsigned char)(carry * 0x43);
}

static void prepare_pmac(struct local_hash *hash)
{
	expand_key(hash);
	const __m128i encrypted_zero = pmac_encrypt(hash, _mm_setzero_si128());
	memcpy(hash->offset_steps[0], &encrypted_zero, AES_BLOCK_BYTES);
	for (int step = 1; step < PMAC_STEPS; step++)
		double_in_field(hash->offset_steps[step - 1], hash->offset_steps[step]);
	halve_in_field(hash->offset_steps[0], hash->whole_block_mask);
}
#endif

void ps_local_hash_init(struct local_hash *hash, const struct key_secret *secret)
{
	*hash = (struct local_hash){ .word_mask = ps_key_hash(secret, "mask", 4).low,
		                     .multipliers = { ps_key_hash(secret, "first", 5).low | 1,
		                                      ps_key_hash(secret, "second", 6).low | 1 },
		                     .secret = *secret };
#ifdef __x86_64__
	__builtin_cpu_init();
	hash->has_aes = __builtin_cpu_supports("aes");
	if (hash->has_aes)
		prepare_pmac(hash);
#endif
}
