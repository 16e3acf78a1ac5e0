-- The stored format and the asks' codes. store/state.h and store/ask.h describe them.
return {
	HEADER = '<BI7I7Bc0',
	TOKEN_BUCKET = 0x11, LEAKY_BUCKET = 0x12, SLIDING_WINDOW = 0x13, FIXED_WINDOW = 0x14, LONG = 8,
	SHORT_LEVELS = 2 ^ 52, COUNT_MAX = 2 ^ 53 - 1, WINDOW_GRACE_MS = 1000,
	TAKE = 1, SHADOW_TAKE = 2, REFUND = 3, OVERDRAW = 4, RESET = 5,
}
