#include "rules/value/uri.h"

#include "util/percent.h"
#include "util/simd.h"

void ps_split_target(struct penstock_text target, struct penstock_text *path, struct penstock_text *query)
{
	*query = text_cut(&target, '#');
	*path = text_cut(query, '?');
	if (!path->length || path->bytes[0] == '/')
		return;
	const size_t slash = text_find(*path, '/');
	if (slash < path->length && path->bytes[slash - 1] == ':' && text_starts(text_from(*path, slash), "//")) {
		const struct penstock_text authority = text_from(*path, slash + 2);
		*path = text_from(authority, text_find(authority, '/'));
	}
}

/* Returns: the offset of the first ? or #, or of the first byte that resolving might change, a final slash aside. */
static size_t find_special(struct penstock_text target, bool *has_upper)
{
	size_t at = 0;
	unsigned uppers = 0;
	do {
		const byte_block block = text_block(target, at);
		const unsigned slashes = block_bits(block == '/');
		const unsigned odd =
		        block_bits((block == '%') | (block == '#') | ((block | 4) == '?') | (block == '\\')) |
		        (slashes << 1 & block_bits((block | 1) == '/')); /* '?' is ';' | 4, and '/' is '.' | 1 */
		uppers |= block_bits(block_upper(block)) & (odd ^ (odd - 1));
		*has_upper = uppers;
		if (odd)
			return at + first_bit(odd);
	} while (next_block(target, &at, BLOCK_BYTES - 1));
	return target.length;
}

size_t ps_resolved_path_length(struct penstock_text target, bool *has_upper)
{
	const size_t end = find_special(target, has_upper);
	if (!end || target.bytes[0] != '/' || (end > 1 && target.bytes[end - 1] == '/'))
		return 0;
	return end == target.length || target.bytes[end] == '?' ? end : 0;
}

bool ps_path_is_resolved(struct penstock_text path)
{
	bool has_upper;
	return path.length && ps_resolved_path_length(path, &has_upper) == path.length;
}

bool ps_path_is_ambiguous(struct penstock_text path)
{
	for (size_t i = 0; i < path.length; i++) {
		const int escaped = percent_escape_at(path, i);
		if (escaped == '/' || escaped == '\\' || path.bytes[i] == '\\')
			return true;
	}
	return false;
}

static char take_byte(struct penstock_text path, size_t *at)
{
	const int escaped = percent_escape_at(path, *at);
	const char c = (char)(escaped >= 0 ? escaped : path.bytes[*at]);
	*at += escaped >= 0 ? 3 : 1;
	return c;
}

/* Decode the segment at *at onto `out`, and step past its end. Returns: the length written. */
static size_t take_segment(struct penstock_text path, size_t *at, bool splits_at_ambiguous, char *out)
{
	size_t length = 0;
	bool in_parameters = false;
	while (*at < path.length) {
		const char sent = path.bytes[*at], c = take_byte(path, at);
		if (splits_at_ambiguous ? c == '/' || c == '\\' : sent == '/')
			break;
		in_parameters |= c == ';';
		if (in_parameters)
			continue;
		if (c == '/') {
			out[length++] = '%';
			out[length++] = '2';
		}
		out[length++] = (char)(c == '/' ? 'f' : c);
	}
	return length;
}

size_t ps_path_resolve(struct penstock_text path, bool splits_at_ambiguous, char *out)
{
	size_t length = 0;
	for (size_t at = 0; at < path.length;) {
		out[length] = '/';
		char *start = out + length + 1;
		const struct penstock_text segment = { start, take_segment(path, &at, splits_at_ambiguous, start) };
		if (text_is(segment, "..")) {
			while (length && out[--length] != '/')
				;
		} else if (segment.length && !text_is(segment, ".")) {
			length += 1 + segment.length;
		}
	}
	out[0] = '/';
	return length ? length : 1;
}

/* Steps past the segment at *at. Returns: the number of dots, if that is all there is before any ;parameters, or -1. */
static int skip_segment(struct penstock_text path, size_t *at, bool *has_parameters)
{
	int dots = 0;
	for (*has_parameters = false; *at < path.length;) {
		const char c = take_byte(path, at);
		if (c == '/' || c == '\\')
			break;
		*has_parameters |= c == ';';
		if (!*has_parameters)
			dots = c == '.' && dots >= 0 && dots < 2 ? dots + 1 : -1;
	}
	return dots;
}

/* A last segment of only parameters is common, as in /shop/;jsessionid=1. */
bool ps_path_has_dot_segments(struct penstock_text path)
{
	if (ps_path_is_resolved(path))
		return false;
	for (size_t at = 0; at < path.length;) {
		bool has_parameters;
		const int dots = skip_segment(path, &at, &has_parameters);
		if (dots > 0 || (!dots && has_parameters && at < path.length))
			return true;
	}
	return false;
}

size_t ps_path_remove_dot_segments(struct penstock_text path, char *out)
{
	size_t length = 0;
	bool names_folder = true;
	for (size_t at = 0; at < path.length;) {
		struct penstock_text rest = text_from(path, at);
		const struct penstock_text segment = text_cut(&rest, '/');
		bool has_parameters;
		const int dots = skip_segment(path, &at, &has_parameters);
		names_folder = dots >= 0 || path.bytes[at - 1] == '/';
		while (dots == 2 && length && out[--length] != '/')
			;
		if (dots >= 0)
			continue;
		out[length++] = '/';
		memcpy(out + length, segment.bytes, segment.length);
		length += segment.length;
	}
	if (names_folder)
		out[length++] = '/';
	return length;
}

static size_t count_digits(struct penstock_text text)
{
	size_t count = 0;
	while (count < text.length && is_digit(text.bytes[count]))
		count++;
	return count;
}

struct penstock_text ps_number_shorten(struct penstock_text text)
{
	if (!text.length || (text.bytes[0] != '+' && text.bytes[0] != '0' && text.bytes[text.length - 1] != '0') ||
	    text.bytes[0] > '9')
		return text;
	struct penstock_text number = text, rest = text;
	if (text_take(&rest, '+'))
		number = rest;
	else
		text_take(&rest, '-');
	const size_t whole_digits = count_digits(rest);
	rest = text_from(rest, whole_digits);
	const bool has_fraction = rest.length > 1 && text_take(&rest, '.');
	if (!whole_digits || count_digits(rest) < rest.length)
		return text;
	while (has_fraction && number.bytes[number.length - 1] == '0')
		number.length--;
	number.length -= number.bytes[number.length - 1] == '.';
	while (number.length > 1 && number.bytes[0] == '0' && is_digit(number.bytes[1]))
		number = text_from(number, 1);
	return number;
}

struct penstock_text ps_host_name(struct penstock_text host)
{
	host = text_trim(host);
	const size_t mark = text_find_either(host, ':', ']');
	const size_t bracket = mark < host.length ? text_find_from(host, mark, ']') : mark;
	host.length = bracket < host.length ? bracket + 1 : mark;
	while (host.length && host.bytes[host.length - 1] == '.')
		host.length--;
	return host;
}
