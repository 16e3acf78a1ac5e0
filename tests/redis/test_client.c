#include <string.h>

#include "redis/client/reply.h"
#include "redis/client/settings.h"
#include "redis/format/keys.h"
#include "redis/format/slot.h"
#include "redis/format/value.h"
#include "test.h"

static unsigned slot_of(const char *key)
{
	return ps_redis_slot(key, strlen(key));
}

static redisReply error_reply(const char *text)
{
	return (redisReply){ .type = REDIS_REPLY_ERROR, .str = (char *)text, .len = strlen(text) };
}

TEST(slots_are_those_of_a_cluster)
{
	assert_int_equal(slot_of("123456789"), 12739);
	assert_int_equal(slot_of("u1"), 4574);
	assert_int_equal(slot_of("{u1}:a"), 4574);
	assert_int_equal(slot_of("{}u1"), 6125);
}

TEST(shards_lie_evenly_over_the_slots)
{
	struct key_space space;
	char name[KEY_NAME_SIZE];
	ps_key_space_init(&space, "penstock:", "");
	for (unsigned shard = 0; shard < SHARDS; shard++) {
		const size_t length = ps_key_name(&space, shard, (struct key){ shard, shard }, name);
		assert_int_equal(ps_redis_slot(name, length), space.slots[shard]);
		assert_int_equal(space.slots[shard] / (REDIS_SLOTS / SHARDS), shard);
	}
}

TEST(a_url_gives_its_parts)
{
	struct redis_url url;
	assert_null(ps_redis_url_parse(&url, "REDISS://a%3Ab:p@ss/:%25@[::1]:7000/12", 6379));
	assert_true(url.tls);
	assert_string_equal(url.credentials.username, "a:b");
	assert_string_equal(url.credentials.password, "p@ss/:%");
	assert_string_equal(url.endpoint.host, "::1");
	assert_int_equal(url.endpoint.port, 7000);
	assert_int_equal(url.database, 12);

	assert_null(ps_redis_url_parse(&url, "valkey://cache.internal/", 6379));
	assert_int_equal(url.endpoint.port, 6379);
	assert_null(ps_redis_url_parse(&url, "unix://:secret@/run/redis.sock?db=2", 6379));
	assert_string_equal(url.endpoint.host, "/run/redis.sock");
	assert_string_equal(url.credentials.password, "secret");
	assert_int_equal(url.database, 2);
}

TEST(redirections_name_their_server)
{
	const struct endpoint asked = { "asked.internal", 1 };
	struct endpoint target;
	redisReply reply = error_reply("MOVED 3999 2001:db8::7:6381");
	assert_true(ps_reply_redirection(&reply, &asked, &target));
	assert_string_equal(target.host, "2001:db8::7");
	assert_int_equal(target.port, 6381);

	reply = error_reply("ASK 3999 :6380");
	assert_true(ps_reply_redirection(&reply, &asked, &target));
	assert_string_equal(target.host, asked.host);
	reply = error_reply("MOVED 3999 ?:6380");
	assert_false(ps_reply_redirection(&reply, &asked, &target));
}

TEST(an_error_inside_a_script_is_seen_through_the_wrapping_of_redis_6)
{
	const redisReply reply =
	        error_reply("ERR Error running script (call to f_0a1b): @user_script:9: @user_script: 9: "
	                    "-READONLY You can't write against a read only replica.");
	assert_int_equal(ps_reply_error(&reply), REDIS_ERROR_REPLICA);
}

TEST(a_value_that_is_cut_short_is_unreadable)
{
	static const unsigned char bucket[] = { 0x11, 1, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 6, 1, 3, 1, 1, 1, 5 };
	_Alignas(16) char room[256];
	struct stored_value stored = { .state = (union state *)room };
	for (size_t length = 1; length <= sizeof bucket; length++)
		assert_int_equal(ps_stored_read(&stored, PENSTOCK_TOKEN_BUCKET, bucket, length, 0),
		                 length == sizeof bucket);
	assert_int_equal(stored.state->bucket.level_low, 9);
	assert_int_equal(stored.limit.capacity, 5);
	assert_false(ps_stored_read(&stored, PENSTOCK_LEAKY_BUCKET, bucket, sizeof bucket, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(slots_are_those_of_a_cluster),
		cmocka_unit_test(shards_lie_evenly_over_the_slots),
		cmocka_unit_test(a_url_gives_its_parts),
		cmocka_unit_test(redirections_name_their_server),
		cmocka_unit_test(an_error_inside_a_script_is_seen_through_the_wrapping_of_redis_6),
		cmocka_unit_test(a_value_that_is_cut_short_is_unreadable),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
