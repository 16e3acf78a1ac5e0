#include <openssl/evp.h>
#include <string.h>

#include "core/table/local_hash.h"
#include "test.h"

static struct key key_of(const unsigned char *digest)
{
	uint64_t words[2];
	memcpy(words, digest, sizeof words);
	return key_from_words(words[0], words[1]);
}

static const struct key_secret counting_secret = { { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 } };

/* The vectors are those that Black and Rogaway publish for PMAC-AES-128. */
TEST(pmac_gives_its_published_tags)
{
	static const struct {
		size_t length;
		const char *tag;
	} vectors[] = {
		{ 3, "256ba5193c1b991b4df0c51f388a9e27" },  { 16, "ebbd822fa458daf6dfdad7c27da76338" },
		{ 20, "0412ca150bbf79058d8c75a58c993f55" }, { 32, "e97ac04e9e5e3399ce5355cd7407bc75" },
		{ 34, "5cba7d5eb24f7c86ccc54604e53d5512" }, { 1000, "c2c9fa1d9985f6f0d2aff915a0e8d910" },
	};
	struct local_hash hash;
	ps_local_hash_init(&hash, &counting_secret);
	if (!hash.has_aes)
		skip();
	for (size_t index = 0; index < sizeof vectors / sizeof *vectors; index++) {
		unsigned char bytes[1000] = { 0 }, tag[16];
		for (size_t place = 0; vectors[index].length < sizeof bytes && place < vectors[index].length; place++)
			bytes[place] = (unsigned char)place;
		assert_true(OPENSSL_hexstr2buf_ex(tag, sizeof tag, NULL, vectors[index].tag, 0));
		assert_true(key_equals(local_hash_of(&hash, bytes, vectors[index].length), key_of(tag)));
	}
}

TEST(every_bit_and_the_length_of_a_key_count)
{
	struct local_hash hash;
	ps_local_hash_init(&hash, &counting_secret);
	unsigned char bytes[81] = { 0 };
	for (size_t length = 1; length < sizeof bytes; length++) {
		const struct key plain = local_hash_of(&hash, bytes, length);
		assert_false(key_equals(plain, local_hash_of(&hash, bytes, length + 1)));
		for (size_t bit = 0; bit < 8 * (length + 1); bit++) {
			bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
			assert_int_equal(key_equals(plain, local_hash_of(&hash, bytes, length)), bit >= 8 * length);
			bytes[bit / 8] = 0;
		}
	}
}

TEST(without_aes_it_is_siphash)
{
	struct local_hash hash;
	ps_local_hash_init(&hash, &counting_secret);
	hash.has_aes = false;
	unsigned char digest[16];
	assert_non_null(EVP_Q_mac(NULL, "SIPHASH", NULL, NULL, NULL, counting_secret.bytes,
	                          sizeof counting_secret.bytes, (const unsigned char *)"user-12345", 10, digest,
	                          sizeof digest, NULL));
	assert_true(key_equals(local_hash_of(&hash, "user-12345", 10), key_of(digest)));
}

/* Random keys would put 64 in each of the 1,024 parts, give or take 8. */
TEST(ids_in_a_pattern_spread_over_the_table)
{
	uint64_t seed = 7;
	for (unsigned shift = 0; shift <= 48; shift++) {
		struct key_secret secret;
		memcpy(secret.bytes, (uint64_t[]){ random_next(&seed), random_next(&seed) }, sizeof secret.bytes);
		struct local_hash hash;
		ps_local_hash_init(&hash, &secret);
		unsigned parts[1024] = { 0 };
		for (uint64_t id = 0; id < 65536; id++)
			assert_in_range(++parts[local_hash_of(&hash, &(uint64_t){ id << shift }, sizeof id).low >> 54],
			                1, 120);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(pmac_gives_its_published_tags),
		cmocka_unit_test(every_bit_and_the_length_of_a_key_count),
		cmocka_unit_test(without_aes_it_is_siphash),
		cmocka_unit_test(ids_in_a_pattern_spread_over_the_table),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
