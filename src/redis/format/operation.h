/* An operation (op) tells the script or the module what to do to one key: charge it, refund it, and so on. Unlike a
 * stored value, it is read only by the script that this build sends or by a module of its MODULE_VERSION, so its layout
 * may change between versions. */
#pragma once

#include "redis/format/value.h"

enum opcode {
	OP_CHARGE = 1,
	OP_SHADOW_CHARGE,
	OP_REFUND,
	OP_OVERDRAW,
	OP_RESET,
	OP_TOP_UP,
};

static inline enum opcode opcode_of(enum penstock_operation operation)
{
	return operation == PENSTOCK_TOP_UP ? OP_TOP_UP : operation == PENSTOCK_ADD_USE ? OP_OVERDRAW : OP_CHARGE;
}

/* Where fixed windows end. The script cannot call a calendar, and a reload may free one before the reply comes. So it
 * is replaced by two neighbouring windows, chosen around Redis's time. */
struct two_windows {
	struct penstock_calendar calendar;
	int64_t from_ns, first_end_ns, second_end_ns;
	int64_t period_ns;       /* if there is no calendar */
	int64_t earliest_end_ns; /* no window is opened that ends before this */
};

/* A limit that refers to nothing outside itself, so it may be copied and may outlive its rule. */
struct limit_spec {
	struct limit limit; /* `calendar` is NULL */
	bool has_calendar;
	struct two_windows windows;
	int64_t open_ns; /* how long a charge of a total stays open, in whole microseconds */
};

/* `wanted` must be valid. A window's period is rounded up to the microsecond, which is as fine as Redis's clock. */
void ps_spec_prepare(struct limit_spec *spec, const struct penstock_limit *wanted);

/* How long a charge made now can matter. */
int64_t ps_spec_lifetime(const struct limit_spec *spec, int64_t redis_ns);

/* For a limit with a calendar: keeps the two windows around `redis_ns`, with an hour to spare on either side. */
void ps_spec_set_windows(struct limit_spec *spec, const struct penstock_calendar *calendar, int64_t redis_ns);

/* For a fixed window, after ps_spec_set_windows(). Redis's clock has been at `reached_ns`, so windows that had ended by
 * then may have lost their keys, and must not be opened again. `calendar` is NULL if there is none. */
void ps_spec_close_windows(struct limit_spec *spec, const struct penstock_calendar *calendar, int64_t reached_ns);

/* As ps_algorithm_past_mark, to the microsecond. `calendar` is that of the limit, or NULL. */
struct penstock_mark ps_spec_past_mark(const struct limit_spec *spec, const struct penstock_calendar *calendar,
                                       int64_t then_unix_ns, int64_t redis_ns);

/* Whether the script can apply the limit at this time. */
static inline bool spec_covers(const struct limit_spec *spec, int64_t redis_ns)
{
	return !spec->has_calendar || (redis_ns >= spec->windows.from_ns && redis_ns < spec->windows.second_end_ns);
}

/* The limit for the core's functions, valid while `spec` stays in place. */
static inline struct limit spec_limit(const struct limit_spec *spec)
{
	struct limit limit = spec->limit;
	limit.calendar = spec->has_calendar || spec->windows.earliest_end_ns ? &spec->windows.calendar : NULL;
	return limit;
}

#define OP_BYTES_MAX 160

struct packed_op {
	unsigned char length;
	unsigned char bytes[OP_BYTES_MAX];
};

/* For OP_REFUND, `mark` is that of the charge, or NULL to refund the latest charges. For OP_OVERDRAW and OP_TOP_UP it
 * is as for ps_algorithm_adjust, and the cost must be above 0. */
void ps_op_pack(struct packed_op *packed, enum opcode opcode, const struct limit_spec *spec, uint64_t cost,
                uint64_t headroom, const struct penstock_mark *mark);

/* For OP_OVERDRAW and OP_TOP_UP, where nothing else depends on the cost. */
void ps_op_set_cost(struct packed_op *packed, uint64_t cost);

/* A program is the argument of one call: see lua/limits.lua. Each of its steps applies an operation to a key. */
struct program_step {
	unsigned char key, op;
	unsigned char times; /* how many equal requests there are; 0 joins the step to the next, in one request */
};

/* An operation as the module reads it. For a window, only the difference between capacity and headroom need be the
 * sender's. */
struct unpacked_op {
	enum opcode opcode;
	struct limit_spec spec;
	uint64_t cost, headroom;
	bool has_mark;
	struct penstock_mark mark;
};

/* The bytes may be anything. Returns: whether they are an operation that the core's functions can safely be given. */
bool ps_op_unpack(struct unpacked_op *op, const unsigned char *bytes, size_t length);
