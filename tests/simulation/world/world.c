#include "simulation/world/world.h"

#include <stdlib.h>

#include "simulation/memory.h"
#include "test.h"

#define EVENTS_AT_ONCE_MAX 100000

struct world world;
static struct link allocations = { &allocations, &allocations };

void world_begin(uint64_t seed)
{
	world = (struct world){ .random = seed };
	list_init(&world.events);
}

void world_end(void)
{
	for (void *allocation; (allocation = list_pop(&allocations, 0));)
		free(allocation);
}

void *world_memory(size_t size)
{
	struct link *header = __real_calloc(1, sizeof *header + size);
	assert_non_null(header);
	list_append(&allocations, header);
	return header + 1;
}

struct instant world_instant(void)
{
	return (struct instant){ world.now_ns, ++world.order };
}

int64_t world_random(int64_t least, int64_t most)
{
	return least + (int64_t)random_below(&world.random, (uint64_t)(most - least + 1));
}

bool world_chance(int64_t percent)
{
	return world_random(0, 99) < percent;
}

void event_clear(struct event *event)
{
	if (event->is_set)
		link_remove(&event->link);
	event->is_set = false;
}

void event_set(struct event *event, int64_t at_ns, void (*fire)(void *context), void *context)
{
	event_clear(event);
	at_ns = at_ns > world.now_ns ? (at_ns + US - 1) / US * US : world.now_ns;
	*event = (struct event){ .at_ns = at_ns, .host = world.host, .fire = fire, .context = context, .is_set = true };
	struct link *next = world.events.next;
	while (next != &world.events && CONTAINER_OF(next, struct event, link)->at_ns <= at_ns)
		next = next->next;
	list_append(next, &event->link);
}

void world_later(int64_t at_ns, void (*fire)(void *context), void *context)
{
	event_set(world_memory(sizeof(struct event)), at_ns, fire, context);
}

void world_step(void)
{
	if (list_is_empty(&world.events)) {
		fail_msg("at %ld ns, code waits for something that will never happen", world.now_ns);
		return;
	}
	struct event *event = LIST_FIRST(struct event, &world.events, link);
	struct host *interrupted = world.host;
	event_clear(event);
	world.events_now = event->at_ns == world.now_ns ? world.events_now + 1 : 0;
	if (world.events_now > EVENTS_AT_ONCE_MAX)
		fail_msg("at %ld ns, a loop spins", world.now_ns);
	world.now_ns = event->at_ns;
	world.host = event->host;
	event->fire(event->context);
	world.host = interrupted;
}

static void raise_flag(void *flag)
{
	*(bool *)flag = true;
}

void world_run_until(int64_t ns)
{
	bool *reached = world_memory(sizeof *reached);
	world_later(ns, raise_flag, reached);
	while (!*reached)
		world_step();
}

static int64_t read_monotonic(void *host)
{
	return world.now_ns - ((struct host *)host)->booted_ns;
}

static int64_t read_wall(void *host)
{
	return wall_time(((struct host *)host)->wall, world.now_ns);
}

struct penstock_clock host_clock(struct host *host)
{
	return (struct penstock_clock){ .monotonic_ns = read_monotonic, .unix_ns = read_wall, .context = host };
}
