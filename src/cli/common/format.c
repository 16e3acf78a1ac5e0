#include "cli/common/format.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>

struct short_text amount_text(const struct penstock_rule *rule, uint64_t units)
{
	struct short_text result;
	penstock_amount_format((struct penstock_amount){ units, rule->decimals }, result.text);
	return result;
}

struct short_text duration_text(int64_t ns, const char *const names[7])
{
	static const int64_t unit_ns[] = {
		PENSTOCK_DAY, PENSTOCK_HOUR, PENSTOCK_MINUTE, PENSTOCK_SECOND, PENSTOCK_MILLISECOND, 1000, 1
	};
	size_t unit = 0;
	while (!names[unit] || ns % unit_ns[unit])
		unit++;
	struct short_text result;
	snprintf(result.text, sizeof result.text, "%" PRId64 "%s", ns / unit_ns[unit], names[unit]);
	return result;
}

struct short_text utc_text(time_t unix_s, const char *format)
{
	struct short_text result;
	struct tm parts = { 0 };
	gmtime_r(&unix_s, &parts);
	strftime(result.text, sizeof result.text, format, &parts);
	return result;
}

struct printable printable(struct penstock_text text)
{
	struct printable result = { 0 };
	char *out = result.text;
	size_t at = 0;
	while (at < text.length && at < PRINTABLE_BYTES_MAX) {
		const gunichar letter = g_utf8_get_char_validated(text.bytes + at, (gssize)(text.length - at));
		if (g_unichar_validate(letter) && g_unichar_isprint(letter) && letter != '\\') {
			const int length = g_unichar_to_utf8(letter, out);
			out += length;
			at += (size_t)length;
		} else {
			out += snprintf(out, sizeof "\\xHH", "\\x%02X", (unsigned char)text.bytes[at++]);
		}
	}
	if (at < text.length)
		memcpy(out, "...", sizeof "...");
	return result;
}
