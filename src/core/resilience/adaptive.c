#include "core/resilience/adaptive.h"

#include "penstock/limit.h"
#include "util/arithmetic.h"

#define FIRST_LIMIT 20
#define HEADROOM 1.5
#define NOISE 0.15         /* figures that differ by less count as the same */
#define STALE_BASELINE 2.5 /* at this many times the baseline, the backend itself may have changed */

#define ROUND_NS_MIN (25 * PENSTOCK_MILLISECOND)
#define ROUND_CALLS_MIN 10
/* A round ends when the standard error of its mean latency falls to this share of the mean, or when it has
 * ROUND_CALLS_ENOUGH calls, or LONG_ROUND_CALLS after LONG_ROUND_NS. */
#define ROUND_ERROR 0.05
#define ROUND_CALLS_ENOUGH 400
#define LONG_ROUND_NS (2 * PENSTOCK_SECOND)
#define LONG_ROUND_CALLS 50

#define ROUNDS_BETWEEN_PROBES 60 /* a probe costs about one round's throughput */
#define PROBE_DIVISOR 3.0
/* A probe cuts latency to a third if the backend still has a queue, and to two thirds if the limit had settled. This
 * threshold lies between the two. */
#define QUEUED_FALL 0.55
#define ROUNDS_TO_CONFIRM 4
#define SUSPECT_RISE 1.45 /* a probe is due when the limit is this many times the last probe's */
#define SUSPECT_ROUNDS 8  /* for this many rounds in a row */

static uint32_t bounded(const struct adaptive *adaptive, double limit)
{
	return limit < adaptive->min_limit   ? adaptive->min_limit
	       : limit > adaptive->max_limit ? adaptive->max_limit
	                                     : (uint32_t)limit;
}

void ps_adaptive_bound(struct adaptive *adaptive, uint32_t min_limit, uint32_t max_limit)
{
	adaptive->min_limit = min_limit;
	adaptive->max_limit = max_limit;
	adaptive->limit = bounded(adaptive, adaptive->limit ? adaptive->limit : FIRST_LIMIT);
}

static bool round_is_over(const struct latency_round *round, int64_t now_ns)
{
	const int64_t length_ns = now_ns - round->started_ns;
	if (round->count < greatest(ROUND_CALLS_MIN, round->peak) || length_ns < ROUND_NS_MIN)
		return false;
	if (round->count >= (length_ns < LONG_ROUND_NS ? ROUND_CALLS_ENOUGH : LONG_ROUND_CALLS))
		return true;
	const double count = (double)round->count, mean_ns = round->sum_ns / count;
	const double variance = round->sum_of_squares / count - mean_ns * mean_ns;
	return variance / count <= ROUND_ERROR * ROUND_ERROR * mean_ns * mean_ns;
}

static uint32_t limit_for(const struct adaptive *adaptive, double rate)
{
	return bounded(adaptive, HEADROOM * rate * adaptive->baseline_ns + 1);
}

static uint32_t probe_lower(struct adaptive *adaptive, double latency_ns)
{
	adaptive->is_probing = true;
	adaptive->previous_ns = latency_ns;
	return bounded(adaptive, adaptive->limit / PROBE_DIVISOR + 0.5);
}

static uint32_t after_probe(struct adaptive *adaptive, double latency_ns, double rate)
{
	const double change = latency_ns / adaptive->baseline_ns;
	const bool is_confirmed = change > 1 - NOISE && change < 1 + NOISE;
	if (rate > adaptive->best_rate)
		adaptive->best_rate = rate;
	if (latency_ns < QUEUED_FALL * adaptive->previous_ns && adaptive->limit > adaptive->min_limit)
		return probe_lower(adaptive, latency_ns);

	/* A new baseline may come from a passing disturbance, so it is soon measured again. */
	adaptive->rounds_until_probe = is_confirmed ? ROUNDS_BETWEEN_PROBES : ROUNDS_TO_CONFIRM;
	adaptive->baseline_ns = latency_ns < adaptive->previous_ns ? latency_ns : adaptive->previous_ns;
	adaptive->is_probing = false;
	adaptive->highest_limit = adaptive->risen_rounds = 0;
	return adaptive->probed_limit = limit_for(adaptive, adaptive->best_rate);
}

static uint32_t after_round(struct adaptive *adaptive, double latency_ns, double rate)
{
	/* If latency is below the baseline at full load, the backend has changed. Even this latency may include a
	 * queue, so probe. */
	if (adaptive->round.was_full && latency_ns < adaptive->baseline_ns)
		adaptive->rounds_until_probe = 0;
	/* A baseline far above this latency was measured during a stall or with a queue, so replace it. */
	if (adaptive->baseline_ns == 0 || latency_ns < QUEUED_FALL * adaptive->baseline_ns)
		adaptive->baseline_ns = latency_ns;
	else if (latency_ns < adaptive->baseline_ns)
		adaptive->baseline_ns = (adaptive->baseline_ns + latency_ns) / 2;
	/* A backend that has become faster looks like one that has more capacity, and only a probe tells them apart. */
	adaptive->risen_rounds =
	        adaptive->limit >= SUSPECT_RISE * adaptive->probed_limit ? adaptive->risen_rounds + 1 : 0;
	if (adaptive->risen_rounds >= SUSPECT_ROUNDS)
		adaptive->rounds_until_probe = 0;
	adaptive->rounds_until_probe -= adaptive->rounds_until_probe > 0;

	const uint32_t wanted = limit_for(adaptive, rate);
	/* If the baseline is too high, noise makes the limit creep up. Such small rises must not postpone a probe. */
	const bool is_probe_due = adaptive->round.was_full && !adaptive->rounds_until_probe;
	if (wanted > (is_probe_due ? (1 + NOISE) * adaptive->limit : adaptive->limit))
		return (uint32_t)least(wanted, 2 * (uint64_t)adaptive->limit);
	if (!adaptive->round.was_full)
		return adaptive->limit;
	/* If the baseline has become too low, the limit would slide all the way down. So probe once it has halved. */
	adaptive->highest_limit = (uint32_t)greatest(adaptive->highest_limit, adaptive->limit);
	if (adaptive->rounds_until_probe && latency_ns < STALE_BASELINE * adaptive->baseline_ns &&
	    wanted + 1 >= adaptive->highest_limit / 2)
		return wanted;
	adaptive->best_rate = rate;
	return probe_lower(adaptive, latency_ns);
}

static void end_round(struct adaptive *adaptive, uint64_t in_flight)
{
	const struct latency_round *round = &adaptive->round;
	const double latency_ns = round->sum_ns / (double)round->count;
	const double rate = (double)(round->was_full ? adaptive->limit : round->peak) / latency_ns;
	const uint32_t limit = adaptive->is_probing ? after_probe(adaptive, latency_ns, rate)
	                                            : after_round(adaptive, latency_ns, rate);
	/* After the limit rises, the first calls meet a shorter queue than later ones, so they are skipped too. */
	adaptive->round = (struct latency_round){ .unsettled = limit == adaptive->limit ? 0
		                                               : round->was_full        ? greatest(in_flight, limit)
		                                                                        : in_flight };
	adaptive->limit = limit;
}

void ps_adaptive_learn(struct adaptive *adaptive, int64_t latency_ns, bool failed, uint64_t in_flight, int64_t now_ns)
{
	struct latency_round *round = &adaptive->round;
	const double sample_ns = (double)later(latency_ns, 1);
	if (round->unsettled) {
		round->unsettled--;
		return;
	}
	/* A backend that fails at once would pass for a fast one. */
	if (failed && (adaptive->baseline_ns == 0 || sample_ns < adaptive->baseline_ns))
		return;
	if (!round->count++)
		round->started_ns = now_ns;
	round->peak = greatest(round->peak, in_flight);
	round->sum_ns += sample_ns;
	round->sum_of_squares += sample_ns * sample_ns;
	if (round_is_over(round, now_ns))
		end_round(adaptive, in_flight);
}
