/* What reads many bytes at once, against plain loops and the C library. Each text fills its allocation exactly, so that
 * the sanitizers see a load past either end. */
#include <arpa/inet.h>
#include <regex.h>

#include "rules/fixture.h"
#include "util/map.h"

static struct penstock_text random_bytes(uint64_t *seed, const char *alphabet, size_t most)
{
	const size_t length = random_below(seed, most + 1);
	char *bytes = malloc(length + !length);
	for (size_t i = 0; i < length; i++)
		bytes[i] = alphabet[random_below(seed, strlen(alphabet))];
	return (struct penstock_text){ bytes, length };
}

TEST(searches_agree_with_plain_loops_at_every_length)
{
	uint64_t seed = 1;
	for (int round = 0; round < 50000; round++) {
		const struct penstock_text text = random_bytes(&seed, "/:AZ@[abcdefghijklmnopqrstuvwxyz\xc1\xff", 70);
		const size_t at = random_below(&seed, text.length + 1);
		const size_t slash = text_find(text, '/'), colon = text_find(text, ':');
		const char *last = memrchr(text.bytes, '/', at);
		assert_int_equal(text_find_either(text, '/', ':'), slash < colon ? slash : colon);
		assert_int_equal(text_find_from(text, at, '/'), at + text_find(text_from(text, at), '/'));
		assert_int_equal(text_after_last(text, at, '/'), last ? last + 1 - text.bytes : 0);
		assert_int_equal(text_has_upper(text), text_has(text, 'A') || text_has(text, 'Z'));
		char lower[70];
		text_write_lower(text, lower);
		for (size_t i = 0; i < text.length; i++)
			assert_int_equal(lower[i], to_lower(text.bytes[i]));
		free((char *)text.bytes);
	}
}

TEST(a_map_tells_keys_apart_by_any_one_byte)
{
	for (int any_case = 0; any_case < 2; any_case++) {
		struct arena arena = { 0 };
		struct map map = { .any_case = any_case };
		char key[80];
		memset(key, 'k', sizeof(key));
		for (uint32_t length = 0; length < sizeof(key); length++)
			ps_map_add(&map, &arena, (struct penstock_text){ key, length }, length);
		for (uint32_t length = 0; length < sizeof(key); length++) {
			const struct penstock_text text = { key, length };
			assert_int_equal(ps_map_get(&map, text), length);
			for (size_t at = 0; at < length; key[at++] = 'k') {
				key[at] = 'K';
				assert_int_equal(ps_map_get(&map, text), any_case ? length : MAP_NONE);
				key[at] = '\0';
				assert_int_equal(ps_map_get(&map, text), MAP_NONE);
			}
		}
		ps_map_add(&map, &arena, penstock_text("a-b"), 0);
		assert_int_equal(ps_map_get(&map, penstock_text("a\rb")), MAP_NONE); /* they differ as cases do */
		ps_arena_free(&arena);
	}
}

TEST(addresses_are_read_as_the_c_library_reads_them)
{
	const char *const *parts = NAMES("0", "7", "10", "99", "100", "199", "200", "255", "1", "42", "256", "300",
	                                 "512", "999", "00", "01", "012", "1000", "", "a", "1.2", "/");
	uint64_t seed = 2;
	unsigned valid = 0;
	for (int round = 0; round < 100000; round++) {
		char text[32], *end = text;
		for (int part = !(round % 16); part < 4; part++)
			end += sprintf(end, ".%s", parts[random_below(&seed, round % 2 ? 22 : 11)]);
		unsigned char expected[V4_BYTES];
		struct ip ip;
		const bool is_address = inet_pton(AF_INET, text + 1, expected) == 1;
		assert_int_equal(ps_parse_ip(penstock_text(text + 1), &ip), is_address);
		assert_true(!is_address || (ps_ip_is_v4(&ip) && !memcmp(ip.bytes + 12, expected, V4_BYTES)));
		if (is_address)
			assert_string_equal(ps_ip_format(&ip, (char[IP_TEXT_SIZE]){ 0 }), text + 1);
		valid += is_address;
	}
	assert_true(valid > 10000);
}

#define LONG_WORD "abababababababababab"

/* A path pattern with one {x}, and a regular expression that means the same. */
static void random_pattern(uint64_t *seed, char *pattern, char *expression)
{
	static const char *const pieces[][2] = {
		{ "/a", "/a" },         { "/" LONG_WORD, "/" LONG_WORD }, { "/{y%zu}", "/[^/]+" },  { "/a*", "/a.*" },
		{ "/{x}", "/([^/]+)" }, { "/a{x}", "/a([^/]+)" },         { "/{x}b", "/([^/]+)b" },
	};
	const size_t count = 1 + random_below(seed, 4), captured = random_below(seed, count);
	bool has_star = false;
	*expression++ = '^';
	for (size_t i = 0; i < count; i++) {
		const size_t piece = i == captured ? 4 + random_below(seed, 3) : random_below(seed, has_star ? 3 : 4);
		has_star |= piece == 3;
		pattern += sprintf(pattern, pieces[piece][0], i);
		expression = stpcpy(expression, pieces[piece][1]);
	}
	stpcpy(expression, "$");
}

TEST(paths_match_and_capture_as_regular_expressions_do)
{
	enum {
		PATTERNS = 60
	};
	static char yaml[PATTERNS * 200];
	static regex_t expressions[PATTERNS];
	uint64_t seed = 3;
	char *end = stpcpy(yaml, "rules:\n");
	for (int i = 0; i < PATTERNS; i++) {
		char pattern[100], expression[100];
		random_pattern(&seed, pattern, expression);
		assert_int_equal(regcomp(&expressions[i], expression, REG_EXTENDED), 0);
		end += sprintf(end,
		               "- {name: r%d, algorithm: fixed-window, rate: 0/s, key: param.x, match: {path: '%s'}}\n",
		               i, pattern);
	}
	given(yaml);
	unsigned matches = 0;
	for (int round = 0; round < 500; round++) {
		char path[160], key[160];
		end = path;
		for (size_t segments = 1 + random_below(&seed, 5); segments--;)
			end += sprintf(end, "/%s",
			               NAMES("a", "b", "ab", LONG_WORD, (LONG_WORD "b"))[random_below(&seed, 5)]);
		const struct penstock_answer answer = ASK("path", path);
		size_t next = 0;
		for (size_t i = 0; i < PATTERNS; i++) {
			regmatch_t spans[2];
			const bool found = next < answer.outcome_count && answer.outcomes[next].rule->index == i;
			assert_int_equal(found, !regexec(&expressions[i], path, 2, spans, 0));
			if (!found)
				continue;
			const size_t length = penstock_outcome_key(&answer, next++, key, sizeof(key));
			assert_int_equal(length, spans[1].rm_eo - spans[1].rm_so);
			assert_memory_equal(key, path + spans[1].rm_so, length);
			matches++;
		}
	}
	assert_true(matches > 1000);
	for (int i = 0; i < PATTERNS; i++)
		regfree(&expressions[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(searches_agree_with_plain_loops_at_every_length),
		RULES_TEST(a_map_tells_keys_apart_by_any_one_byte),
		RULES_TEST(addresses_are_read_as_the_c_library_reads_them),
		RULES_TEST(paths_match_and_capture_as_regular_expressions_do),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
