/* A limit as plain numbers, except for its calendar. The words are part of the state file's format. */
#pragma once

#include "penstock/limit.h"

#define LIMIT_WORDS 13

struct limit_words {
	uint64_t at[LIMIT_WORDS];
};

static inline struct limit_words words_of_limit(const struct penstock_limit *limit)
{
	const struct penstock_ramp *ramp = &limit->ramp;
	return (struct limit_words){ { limit->algorithm, limit->count, (uint64_t)limit->period_ns, limit->capacity,
		                       (uint64_t)limit->max_wait_ns, (uint64_t)limit->warmup_ns, limit->cold_factor,
		                       limit->slots, limit->from_first_request, ramp->from_count,
		                       (uint64_t)ramp->from_period_ns, (uint64_t)ramp->start_unix_ns,
		                       (uint64_t)ramp->over_ns } };
}

/* Identifies a limit by its settings, since its index may change when the file is edited. The journal stores it. */
static inline uint64_t limit_id(const struct penstock_limit *limit)
{
	const struct limit_words words = words_of_limit(limit);
	uint64_t id = 0;
	for (size_t i = 0; i < LIMIT_WORDS; i++)
		id = ((id << 31 | id >> 33) ^ words.at[i]) * 0x9e3779b97f4a7c15;
	return id;
}

static inline struct penstock_limit limit_of_words(const struct limit_words *words)
{
	const uint64_t *at = words->at;
	return (struct penstock_limit){ .algorithm = (enum penstock_algorithm)at[0],
		                        .count = at[1],
		                        .period_ns = (int64_t)at[2],
		                        .capacity = at[3],
		                        .max_wait_ns = (int64_t)at[4],
		                        .warmup_ns = (int64_t)at[5],
		                        .cold_factor = (uint32_t)at[6],
		                        .slots = (uint32_t)at[7],
		                        .from_first_request = at[8],
		                        .ramp = { at[9], (int64_t)at[10], (int64_t)at[11], (int64_t)at[12] } };
}
