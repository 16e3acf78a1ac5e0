/* Finds out where the primaries are, and keeps asking: the seeds themselves, their sentinels or their cluster. */
#pragma once

#include "redis/client/connection.h"

struct slot_range {
	unsigned first, last;
	struct endpoint primary;
};

struct scout_events {
	/* The whole map. Outside a cluster it is one range. */
	void (*found)(void *owner, const struct slot_range *ranges, size_t count, bool cluster);
	void (*trouble)(void *owner, const struct endpoint *endpoint, enum redis_trouble trouble, const char *reason);
	/* Every candidate has failed since the last map. */
	void (*exhausted)(void *owner);
};

/* Set the first four fields and zero the rest. */
struct scout {
	uv_loop_t *loop;
	const struct redis_settings *settings;
	const struct scout_events *events;
	void *owner;

	struct slot_range *ranges; /* a cluster's last map, whose primaries are candidates after the seeds */
	size_t range_count;
	size_t candidate, failures;
	unsigned attempts;
	struct endpoint endpoint;
	struct redis_connection *link;
	struct expectation question;
	enum redis_mode mode;
	bool searching;
	uint64_t opened_ms, asked_ms;
};

/* Call it several times a second. While `troubled` it asks each time, and not always the same server. */
void ps_scout_tick(struct scout *scout, bool troubled);

/* Ask now, unless a search is under way. */
void ps_scout_search(struct scout *scout);

void ps_scout_stop(struct scout *scout);
