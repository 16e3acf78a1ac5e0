/* What the script or the module is told to do to a key. Unlike a value, an ask is read only by the script that this
 * build sends, or by a module of its MODULE_VERSION. */
#pragma once

#include "redis/format/value.h"

enum action {
	ACTION_TAKE = 1,
	ACTION_SHADOW_TAKE,
	ACTION_REFUND,
	ACTION_OVERDRAW,
	ACTION_RESET,
};

/* Where fixed windows end. Two neighbouring ones, chosen around Redis's time, stand in for a calendar, which the script
 * cannot call, and which may be gone before an answer comes. */
struct two_windows {
	struct penstock_calendar calendar;
	int64_t from_ns, first_end_ns, second_end_ns;
	int64_t period_ns;       /* if there is no calendar */
	int64_t earliest_end_ns; /* no window is opened that ends before this */
};

/* A limit that owns everything it refers to, so it may be copied. */
struct terms {
	struct limit limit; /* `calendar` is NULL */
	bool has_calendar;
	struct two_windows windows;
};

/* `wanted` must be valid. A window's period is rounded up to the microsecond, which is as fine as Redis's clock. */
void ps_terms_prepare(struct terms *terms, const struct penstock_limit *wanted);

/* How long a charge made now can matter. */
int64_t ps_terms_lifetime(const struct terms *terms, int64_t redis_ns);

/* With a calendar: keeps the terms' windows around `redis_ns`, with an hour to spare on either side. */
void ps_terms_follow(struct terms *terms, const struct penstock_calendar *calendar, int64_t redis_ns);

/* For a fixed window, after ps_terms_follow: Redis's clock has been at `reached_ns`, so the windows that had ended by
 * then may have lost their keys, and are not opened again. calendar: NULL for none. */
void ps_terms_pass(struct terms *terms, const struct penstock_calendar *calendar, int64_t reached_ns);

/* Whether the script can apply the terms at this time. */
static inline bool terms_cover(const struct terms *terms, int64_t redis_ns)
{
	return !terms->has_calendar || (redis_ns >= terms->windows.from_ns && redis_ns < terms->windows.second_end_ns);
}

/* The limit for the core's functions, valid while the terms stay in place. */
static inline struct limit terms_limit(const struct terms *terms)
{
	struct limit limit = terms->limit;
	limit.calendar = terms->has_calendar || terms->windows.earliest_end_ns ? &terms->windows.calendar : NULL;
	return limit;
}

#define ASK_BYTES_MAX 160

struct packed_ask {
	unsigned char length;
	unsigned char bytes[ASK_BYTES_MAX];
};

/* mark: for ACTION_REFUND, that of the charge, or NULL for the latest charges. */
void ps_ask_pack(struct packed_ask *packed, enum action action, const struct terms *terms, uint64_t cost,
                 uint64_t headroom, const struct penstock_mark *mark);

/* For ACTION_OVERDRAW, where nothing else depends on the cost. */
void ps_ask_set_cost(struct packed_ask *packed, uint64_t cost);

/* What it takes to do as an ask says. Of a window's capacity and headroom, only the difference may be true. */
struct unpacked_ask {
	enum action action;
	struct terms terms;
	uint64_t cost, headroom;
	bool has_mark;
	struct penstock_mark mark;
};

/* The bytes may be anything. Returns: whether they are an ask that the core's functions can safely be given. */
bool ps_ask_unpack(struct unpacked_ask *ask, const unsigned char *bytes, size_t length);
