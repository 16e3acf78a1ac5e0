/* Visitors to the waiting room of the fixture's first rule. */
#ifndef PENSTOCK_TESTS_RULES_ROOM_FIXTURE_H
#define PENSTOCK_TESTS_RULES_ROOM_FIXTURE_H

#include "fixture.h"
#include "room_visitor.h"

#define ONE_A_SECOND "algorithm: token-bucket, rate: 1/s"
#define ROOM ", on_refuse: {waiting_room: true}"

static inline bool try_entry(struct room_client *client)
{
	return try_entry_at(fixture.caller, client);
}

static inline bool try_upstream(struct room_client *client, unsigned status)
{
	return try_upstream_at(fixture.caller, client, status);
}

static inline bool newcomer_passes(void)
{
	return try_entry(&(struct room_client){ 0 });
}

/* Use up the limit, and put the guests in line. */
static inline void line_up(struct room_client *clients, size_t count)
{
	struct room_client first = clients[0];
	assert_true(try_entry(&first));
	for (size_t i = 0; i < count; i++) {
		assert_false(try_entry(&clients[i]));
		assert_int_equal(clients[i].place.number, i + 1);
	}
}

static inline size_t waiting(void)
{
	return penstock_room_waiting(fixture.engine, penstock_rules_at(fixture.rules, 0));
}

/* Returns: why the client is not let in. */
static inline enum penstock_place_state state_for(struct room_client *client)
{
	assert_false(try_entry(client));
	assert_non_null(client->answer.place);
	return client->answer.place->state;
}

#endif
