#include "redis/fleet/copy_change.h"

#define CHECKSUM_BYTES 32

/* The start of a value has its time and its amount, so it tells whether the key has been written. */
static uint32_t checksum_of(struct penstock_text value)
{
	uint32_t sum = 0;
	for (size_t i = 0; i < least(value.length, CHECKSUM_BYTES); i++)
		sum = sum * 1000003 + (unsigned char)value.bytes[i];
	return sum;
}

static uint32_t seconds_of(int64_t ms)
{
	return (uint32_t)least(((uint64_t)later(ms, 0) + 999) / 1000, UINT32_MAX);
}

struct copy_change ps_copy_change(struct version version, int64_t amount, struct penstock_text found, int64_t now_ms,
                                  int64_t expires_ms)
{
	return (struct copy_change){ version, amount, seconds_of(now_ms), seconds_of(expires_ms),
		                     .found = checksum_of(found) };
}

static bool are_alike(const struct copy_change *first, const struct copy_change *second)
{
	return first->is_top_up == second->is_top_up && (first->amount >= 0 || second->amount <= 0);
}

/* Of two changes that are not alike, the one that gives something back is left out. */
static void join(struct copy_change *first, const struct copy_change *second)
{
	const int64_t most = (int64_t)PENSTOCK_COUNT_MAX;
	if (are_alike(first, second))
		first->amount = later(earlier(first->amount + second->amount, most), -most);
	else if (!second->is_top_up)
		*first = (struct copy_change){ .amount = second->amount, .at_s = first->at_s, .found = first->found };
	first->version = second->version;
	if (!first->expires_s || (second->amount > 0 && second->expires_s > first->expires_s))
		first->expires_s = second->expires_s;
}

/* Joins the two neighbours that span the least time for their age, since a loss is most often of the latest writes. */
static void join_closest(struct copy_change *changes, size_t count)
{
	const uint32_t now_s = changes[count - 1].at_s;
	size_t best = 0;
	double least_span = -1;
	for (size_t i = 0; i + 2 < count; i++) {
		const double span = (double)excess(changes[i + 2].at_s, changes[i].at_s) /
		                    (double)(1 + excess(now_s, changes[i + 2].at_s));
		if (least_span < 0 || span < least_span) {
			least_span = span;
			best = i;
		}
	}
	join(&changes[best], &changes[best + 1]);
	memmove(&changes[best + 1], &changes[best + 2], (count - best - 2) * sizeof *changes);
}

size_t ps_copy_changes_add(struct copy_change *changes, size_t count, size_t most, struct copy_change change)
{
	/* A refund must not outlast the charge that it offsets. */
	for (size_t i = 0; i < count && change.amount < 0; i++)
		change.expires_s = (uint32_t)least(change.expires_s, changes[i].expires_s);
	struct copy_change *last = count ? &changes[count - 1] : NULL;
	if (count && version_is_after(last->version, change.version)) /* another thread's later reply came first */
		change.version = last->version;
	if (count && last->at_s == change.at_s && last->version.epoch == change.version.epoch &&
	    are_alike(last, &change)) {
		join(last, &change);
		return count;
	}
	changes[count++] = change;
	if (count > most)
		join_closest(changes, count--);
	return count;
}
