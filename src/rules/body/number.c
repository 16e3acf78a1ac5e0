/* Writes a JSON number in one normal form, so that equal numbers give equal keys. */
#include "rules/body/reader.h"

#define EXPONENT_MAX 1000000000 /* far past what fits, and far from overflow */

/* Its value is 0.DIGITS * 10^point. */
struct decimal {
	char digits[BODY_NUMBER_MAX]; /* no zero at either end */
	int64_t count, point;
};

static int64_t read_exponent(const char *at, const char *end)
{
	int64_t size = 0;
	for (const char *digit = at; digit < end && size < EXPONENT_MAX; digit++)
		if (is_digit(*digit))
			size = size * 10 + (*digit - '0');
	return at + 1 < end && at[1] == '-' ? -size : size;
}

static bool read_decimal(const char *at, const char *end, struct decimal *decimal)
{
	int64_t length = 0; /* from the first digit that is not zero */
	for (bool fraction = false; at < end && *at != 'e' && *at != 'E'; at++) {
		if (*at == '.') {
			fraction = true;
		} else if (*at == '0' && !length) {
			decimal->point -= fraction;
		} else {
			if (length < BODY_NUMBER_MAX)
				decimal->digits[length] = *at;
			length++;
			decimal->point += !fraction;
			decimal->count = *at == '0' ? decimal->count : length;
		}
	}
	decimal->point += read_exponent(at, end);
	return decimal->count <= BODY_NUMBER_MAX;
}

size_t ps_body_write_number(struct penstock_text number, char text[BODY_NUMBER_MAX])
{
	struct decimal decimal = { .count = 0 };
	const bool negative = *number.bytes == '-';
	if (!read_decimal(number.bytes + negative, number.bytes + number.length, &decimal))
		return 0;
	if (!decimal.count)
		decimal.point = 0;
	const int64_t first = decimal.point > 0 ? 0 : decimal.point - 1;
	const int64_t last = decimal.count > decimal.point ? decimal.count : decimal.point;
	if (last - first + 2 > BODY_NUMBER_MAX)
		return 0;
	size_t length = 0;
	if (negative && decimal.count)
		text[length++] = '-';
	for (int64_t place = first; place < last; place++) {
		if (place == decimal.point)
			text[length++] = '.';
		text[length++] = (char)(place >= 0 && place < decimal.count ? decimal.digits[place] : '0');
	}
	return length;
}
