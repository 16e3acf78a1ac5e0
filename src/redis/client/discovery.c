#include "redis/client/discovery.h"

#include <stdlib.h>

#include "redis/format/slot.h"

/* A primary that is cut off from its sentinels or its cluster goes on answering, so only asking shows its successor. */
#define SENTINEL_POLL_MS 1000
#define CLUSTER_POLL_MS 5000
#define SAME_CANDIDATE_MS 1000

static void hang_up(struct scout *scout)
{
	ps_link_close(scout->link);
	scout->link = NULL;
}

static size_t candidate_count(const struct scout *scout)
{
	return scout->settings->seed_count + scout->range_count;
}

static void fail(void *owner, enum redis_trouble trouble, const char *reason)
{
	struct scout *scout = owner;
	const bool was_searching = scout->searching;
	if (trouble == REDIS_NOTICE)
		return;
	hang_up(scout);
	scout->searching = false;
	scout->candidate++;
	if (!was_searching)
		return;
	scout->events->trouble(scout->owner, &scout->endpoint, trouble, reason);
	if (++scout->failures < candidate_count(scout))
		ps_scout_search(scout);
	else
		scout->events->exhausted(scout->owner);
}

static void succeed(struct scout *scout, const struct slot_range *ranges, size_t count)
{
	scout->searching = false;
	scout->failures = 0;
	scout->events->found(scout->owner, ranges, count, scout->mode == REDIS_CLUSTER);
}

static void succeed_with_one(struct scout *scout, const struct endpoint *primary)
{
	succeed(scout, &(struct slot_range){ .last = REDIS_SLOTS - 1, .primary = *primary }, 1);
}

static bool read_range(const struct scout *scout, const redisReply *row, struct slot_range *range)
{
	const redisReply *first = ps_reply_item(row, 0, REDIS_REPLY_INTEGER);
	const redisReply *last = ps_reply_item(row, 1, REDIS_REPLY_INTEGER);
	if (!first || !last || first->integer < 0 || first->integer > last->integer || last->integer >= REDIS_SLOTS)
		return false;
	range->first = (unsigned)first->integer;
	range->last = (unsigned)last->integer;
	return ps_reply_endpoint(ps_reply_item(row, 2, REDIS_REPLY_ARRAY), &scout->endpoint, &range->primary);
}

static void read_slots(struct scout *scout, const redisReply *reply)
{
	const size_t rows = reply->type == REDIS_REPLY_ARRAY && reply->elements <= REDIS_SLOTS ? reply->elements : 0;
	struct slot_range *ranges = rows ? calloc(rows, sizeof *ranges) : NULL;
	size_t count = 0;
	for (size_t i = 0; ranges && i < rows; i++)
		count += read_range(scout, reply->element[i], &ranges[count]);
	if (!count) {
		free(ranges);
		fail(scout, REDIS_OUTAGE, "knows of no primary in its cluster");
		return;
	}
	free(scout->ranges);
	scout->ranges = ranges;
	scout->range_count = count;
	succeed(scout, ranges, count);
}

static void on_answer(struct expectation *question, const redisReply *reply)
{
	struct scout *scout = CONTAINER_OF(question, struct scout, question);
	struct endpoint primary;
	if (!reply)
		return;
	if (reply->type == REDIS_REPLY_ERROR) {
		char reason[512];
		snprintf(reason, sizeof reason, "would not say where the primary is: %s", reply->str);
		fail(scout, ps_reply_error(reply) == REDIS_ERROR_FAULT ? REDIS_FAULT : REDIS_OUTAGE, reason);
	} else if (scout->mode == REDIS_CLUSTER) {
		read_slots(scout, reply);
	} else if (ps_reply_endpoint(reply, &scout->endpoint, &primary)) {
		succeed_with_one(scout, &primary);
	} else {
		fail(scout, REDIS_FAULT, "watches no primary by the name in `sentinel`");
	}
}

static void ask(struct scout *scout)
{
	scout->question.answered = on_answer;
	struct buffer *command = ps_link_command(scout->link, &scout->question);
	if (scout->mode == REDIS_CLUSTER) {
		ps_resp_array(command, 2);
		ps_resp_text(command, "CLUSTER");
		ps_resp_text(command, "SLOTS");
	} else {
		ps_resp_array(command, 3);
		ps_resp_text(command, "SENTINEL");
		ps_resp_text(command, "get-master-addr-by-name");
		ps_resp_text(command, scout->settings->sentinel_name);
	}
	ps_link_flush(scout->link);
}

static void on_ready(void *owner, enum redis_mode mode)
{
	struct scout *scout = owner;
	const bool expects_sentinel = *scout->settings->sentinel_name;
	scout->mode = mode;
	if (expects_sentinel != (mode == REDIS_SENTINEL)) {
		fail(scout, REDIS_FAULT,
		     expects_sentinel ? "is no sentinel; with `sentinel`, `url` lists the sentinels"
		                      : "is a sentinel; add `sentinel: {name: ...}` with the name of its primary");
	} else if (mode == REDIS_STANDALONE) {
		hang_up(scout);
		succeed_with_one(scout, &scout->endpoint);
	} else {
		ask(scout);
	}
}

static const struct link_events link_events = { .ready = on_ready, .trouble = fail };

void ps_scout_search(struct scout *scout)
{
	if (scout->searching)
		return;
	scout->asked_ms = uv_now(scout->loop);
	if (scout->link) {
		scout->searching = true;
		ask(scout);
		return;
	}
	const size_t seeds = scout->settings->seed_count;
	const size_t index = scout->candidate % candidate_count(scout);
	scout->endpoint = index < seeds ? scout->settings->seeds[index] : scout->ranges[index - seeds].primary;
	scout->opened_ms = scout->asked_ms;
	scout->link = ps_link_open(&(struct link_options){ .loop = scout->loop,
	                                                   .settings = scout->settings,
	                                                   .endpoint = &scout->endpoint,
	                                                   .purpose = LINK_SCOUT,
	                                                   .attempt = scout->attempts++,
	                                                   .events = &link_events,
	                                                   .owner = scout });
	scout->searching = scout->link;
}

void ps_scout_tick(struct scout *scout, bool troubled)
{
	const uint64_t now_ms = uv_now(scout->loop);
	const uint64_t elapsed_ms = now_ms - scout->asked_ms;
	if (scout->searching) {
		if (elapsed_ms >= redis_patience_ms(scout->settings))
			fail(scout, REDIS_OUTAGE, "does not answer");
		return;
	}
	if (troubled && scout->link && now_ms - scout->opened_ms >= SAME_CANDIDATE_MS) {
		hang_up(scout);
		scout->candidate++;
	}
	if (troubled || (scout->mode == REDIS_SENTINEL && elapsed_ms >= SENTINEL_POLL_MS) ||
	    (scout->mode == REDIS_CLUSTER && elapsed_ms >= CLUSTER_POLL_MS))
		ps_scout_search(scout);
}

void ps_scout_stop(struct scout *scout)
{
	hang_up(scout);
	free(scout->ranges);
}
