-- Constants of the stored format, and the opcodes. They match redis/format/value.h, redis/format/operation.h and
-- redis/fleet/schemas.h. The build writes these values into the scripts, so each stands on a line of its own.
return {
	HEADER = '<BI7I7Bc0',
	HEADER_BYTES = 16,
	TOKEN_BUCKET = 0x11,
	LEAKY_BUCKET = 0x12,
	SLIDING_WINDOW = 0x13,
	FIXED_WINDOW = 0x14,
	TOTAL = 0x15,
	LONG = 8,
	MOVED = 0x10,
	SHORT_LEVELS = 2 ^ 52,
	COUNT_MAX = 2 ^ 53 - 1,
	CREDIT_MAX = 2 ^ 52,
	WINDOW_GRACE_MS = 1000,
	CHARGE = 1,
	SHADOW_CHARGE = 2,
	REFUND = 3,
	OVERDRAW = 4,
	RESET = 5,
	TOP_UP = 6,
}
