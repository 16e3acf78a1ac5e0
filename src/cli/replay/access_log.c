#include "cli/replay/access_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "rules/value/date.h"
#include "rules/value/ip.h"
#include "rules/value/quantity.h"

#define NO_USER " - - ["
#define TIME_END "] \""
#define DAY_LENGTH (sizeof "17/May/2015:" - 1)
#define ZONE_START (sizeof "17/May/2015:10:05:03" - 1)

struct log_cursor {
	char *at;
	char *end;
	bool has_escapes; /* most lines have none, and skip the search for them in each field */
};

void access_log_init(struct access_log_parser *log, const struct traffic_fields *fields)
{
	*log = (struct access_log_parser){
		.fields = fields,
		.ip = fields_find(fields, penstock_text("ip")),
		.user = fields_find(fields, penstock_text("user")),
		.method = fields_find(fields, penstock_text("method")),
		.path = fields_find(fields, penstock_text("path")),
		.host = fields_find(fields, penstock_text("host")),
		.status = fields_find(fields, penstock_text("status")),
		.bytes = fields_find(fields, penstock_text("bytes")),
		.referer = fields_find(fields, penstock_text("header.referer")),
		.user_agent = fields_find(fields, penstock_text("header.user-agent")),
	};
}

/* Returns: -1 unless they are digits, and at most `most`. */
static int two_digits(const char *at, int most)
{
	const int value = (at[0] - '0') * 10 + (at[1] - '0');
	return is_digit(at[0]) && is_digit(at[1]) && value <= most ? value : -1;
}

/* Converts the date by rewriting it as ISO 8601, whose parser knows the calendar. It asks for 14:00, since midnight in
 * the log's zone may lie before 1970. */
NOINLINE static bool read_day(struct access_log_parser *log, const char *text)
{
	static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
	size_t month = 0;
	while (month < 12 && strncasecmp(months + 3 * month, text + 3, 3) != 0)
		month++;
	if (month == 12 || text[2] != '/' || text[6] != '/' || text[11] != ':' || text[ZONE_START] != ' ')
		return false;

	char iso[48];
	snprintf(iso, sizeof iso, "%.4s-%02zu-%.2sT14:00:00%.5s", text + 7, month + 1, text, text + ZONE_START + 1);
	int64_t afternoon_ns;
	bool has_offset;
	if (ps_parse_time(penstock_text(iso), &afternoon_ns, &has_offset) || !has_offset)
		return false;
	log->midnight_s = (afternoon_ns - 14 * PENSTOCK_HOUR) / PENSTOCK_SECOND;
	memcpy(log->day_text, text, LOG_TIME_LENGTH);
	return true;
}

bool access_log_time(struct access_log_parser *log, struct penstock_text text, int64_t *unix_ns)
{
	if (text.length != LOG_TIME_LENGTH)
		return false;
	const bool same_day =
	        log->day_text[0] && !memcmp(text.bytes, log->day_text, DAY_LENGTH) &&
	        !memcmp(text.bytes + ZONE_START, log->day_text + ZONE_START, LOG_TIME_LENGTH - ZONE_START);
	if (!same_day && !read_day(log, text.bytes))
		return false;
	const char *clock = text.bytes + DAY_LENGTH;
	const int hour = two_digits(clock, 23), minute = two_digits(clock + 3, 59), second = two_digits(clock + 6, 60);
	if ((hour | minute | second) < 0 || clock[2] != ':' || clock[5] != ':')
		return false;
	*unix_ns = (log->midnight_s + ((hour * 60 + minute) * 60 + second)) * PENSTOCK_SECOND;
	return *unix_ns >= 0 && *unix_ns <= PENSTOCK_TIME_MAX;
}

/* nginx writes \x22; Apache writes \" and \\, \n and its like, and \xhh. */
NOINLINE static struct penstock_text unescape(char *start, const char *end)
{
	static const char letters[] = "bfnrtv\"\\", meanings[] = "\b\f\n\r\t\v\"\\";
	char *out = start;
	for (const char *at = start; at < end; out++) {
		const char *letter = *at == '\\' && end - at >= 2 && at[1] ? strchr(letters, at[1]) : NULL;
		if (letter) {
			*out = meanings[letter - letters];
			at += 2;
		} else if (*at == '\\' && end - at >= 4 && at[1] == 'x' && (hex_value(at[2]) | hex_value(at[3])) >= 0) {
			*out = (char)(hex_value(at[2]) * 16 + hex_value(at[3]));
			at += 4;
		} else {
			*out = *at++;
		}
	}
	return text_between(start, out);
}

static bool skip(struct log_cursor *cursor, char expected)
{
	const bool found = cursor->at < cursor->end && *cursor->at == expected;
	cursor->at += found;
	return found;
}

static bool at_field_end(const struct log_cursor *cursor)
{
	return cursor->at == cursor->end || *cursor->at == ' ' || *cursor->at == '\t';
}

static struct penstock_text read_word(struct log_cursor *cursor)
{
	const char *start = cursor->at;
	char *space = memchr(start, ' ', (size_t)(cursor->end - start));
	cursor->at = space ? space : cursor->end;
	return text_between(start, cursor->at);
}

static bool is_escaped(const char *start, const char *quote)
{
	bool escaped = false;
	while (quote > start && *--quote == '\\')
		escaped = !escaped;
	return escaped;
}

/* From just past the opening quote. Returns: false if it is not closed at the end of a field. */
static bool read_quoted(struct log_cursor *cursor, struct penstock_text *text)
{
	char *start = cursor->at;
	char *quote;
	do {
		quote = memchr(cursor->at, '"', (size_t)(cursor->end - cursor->at));
		if (!quote)
			return false;
		cursor->at = quote + 1;
	} while (cursor->has_escapes && is_escaped(start, quote));
	*text = cursor->has_escapes ? unescape(start, quote) : text_between(start, quote);
	return at_field_end(cursor);
}

static bool is_absent(struct penstock_text text)
{
	return !text.length || (text.length == 1 && text.bytes[0] == '-');
}

static void add_if_present(struct traffic_record *record, size_t field, struct penstock_text text)
{
	if (!is_absent(text))
		record_add(record, field, text);
}

/* The user's name is the client's choice and may hold spaces and brackets, but its quotes are escaped.
 * Returns: the bracket that opens the time, or NULL. */
NOINLINE static char *find_time(const struct log_cursor *cursor)
{
	const size_t time_and_ends = sizeof " [" - 1 + LOG_TIME_LENGTH;
	for (char *at = cursor->at; (size_t)(cursor->end - at) > time_and_ends;) {
		char *close = memmem(at + time_and_ends, (size_t)(cursor->end - at) - time_and_ends, TIME_END,
		                     sizeof TIME_END - 1);
		if (!close)
			break;
		at = close - time_and_ends;
		if (at[0] == ' ' && at[1] == '[')
			return at + 1;
		at++;
	}
	return NULL;
}

/* "[vhost:port] address identity user", as far as the bracket that opens the time. */
NOINLINE static bool read_client(const struct access_log_parser *log, struct log_cursor client,
                                 struct traffic_record *record)
{
	struct penstock_text address = read_word(&client);
	if (!address.length || !skip(&client, ' '))
		return false;
	struct penstock_text identity = read_word(&client);
	struct ip ip;
	if (!is_absent(identity) && memchr(address.bytes, ':', address.length) && ps_parse_ip(identity, &ip) &&
	    skip(&client, ' ')) {
		record_add(record, log->host, address);
		address = identity;
		identity = read_word(&client);
	}
	if (!skip(&client, ' '))
		return false;
	/* More words than these are a prefix, such as syslog's, and the first of them is not an address. */
	if (!is_absent(identity) && memchr(client.at, ' ', (size_t)(client.end - client.at)))
		return false;
	record_add(record, log->ip, address);
	const bool apache_empty = client.end - client.at == 2 && !memcmp(client.at, "\"\"", 2);
	if (!apache_empty)
		add_if_present(record, log->user, unescape(client.at, client.end));
	return true;
}

/* Everything up to the opening quote of the request. */
static const char *read_head(struct access_log_parser *log, struct log_cursor *cursor, struct traffic_record *record)
{
	const size_t usual_length = sizeof NO_USER - 1 + LOG_TIME_LENGTH + sizeof TIME_END - 1;
	struct log_cursor usual = *cursor;
	const struct penstock_text address = read_word(&usual);
	char *time;
	if ((size_t)(usual.end - usual.at) >= usual_length && !memcmp(usual.at, NO_USER, sizeof NO_USER - 1) &&
	    !memcmp(usual.at + usual_length - (sizeof TIME_END - 1), TIME_END, sizeof TIME_END - 1)) {
		record_add(record, log->ip, address);
		time = usual.at + sizeof NO_USER - 1;
	} else {
		char *bracket = find_time(cursor);
		if (!bracket || !read_client(log, (struct log_cursor){ .at = cursor->at, .end = bracket - 1 }, record))
			return "it does not start with an address, a user and a [time]";
		time = bracket + 1;
	}
	if (!access_log_time(log, (struct penstock_text){ time, LOG_TIME_LENGTH }, &record->time_ns))
		return "its time is not valid";
	cursor->at = time + LOG_TIME_LENGTH + sizeof TIME_END - 1;
	return NULL;
}

static bool add_request(const struct access_log_parser *log, struct penstock_text request,
                        struct traffic_record *record)
{
	const char *end = request.bytes + request.length;
	const char *space = request.bytes;
	while (space != end && *space > ' ' && *space < 0x7f)
		space++;
	if (space == request.bytes || end - space < 2 || *space != ' ')
		return false;
	const char *last_space = memrchr(space, ' ', (size_t)(end - space));
	if (last_space > space && end - last_space > 6 && !memcmp(last_space, " HTTP/", 6))
		end = last_space;
	record_add(record, log->method, text_between(request.bytes, space));
	record_add(record, log->path, text_between(space + 1, end));
	return true;
}

/* A space and then digits, or a dash, which stands for 0. */
static bool read_number(struct log_cursor *cursor, size_t field, struct traffic_record *record)
{
	if (!skip(cursor, ' '))
		return false;
	const char *start = cursor->at;
	if (skip(cursor, '-')) {
		record_add(record, field, penstock_text("0"));
		return at_field_end(cursor);
	}
	while (cursor->at < cursor->end && is_digit(*cursor->at))
		cursor->at++;
	record_add(record, field, text_between(start, cursor->at));
	return cursor->at > start && at_field_end(cursor);
}

/* Some logs give a duration as time=0.25, so the field is taken as a more precise time only if it is near the bracketed
 * one. */
static void refine_time(struct traffic_record *record, struct penstock_text text)
{
	int64_t fine_ns;
	if (!ps_parse_seconds(text, &fine_ns) && llabs(fine_ns - record->time_ns) < PENSTOCK_HOUR)
		record->time_ns = fine_ns;
}

/* name=value or name="value". Any other word is passed over. */
static bool read_extra(const struct access_log_parser *log, struct log_cursor *cursor, struct traffic_record *record)
{
	const char *name = cursor->at;
	while (!at_field_end(cursor) && *cursor->at != '=')
		cursor->at++;
	const char *name_end = cursor->at;
	if (!skip(cursor, '='))
		return true;
	struct penstock_text value;
	if (!skip(cursor, '"'))
		value = read_word(cursor);
	else if (!read_quoted(cursor, &value))
		return false;
	const size_t field = fields_find(log->fields, text_between(name, name_end));
	if (field == log->fields->time)
		refine_time(record, value);
	else
		add_if_present(record, field, value);
	return true;
}

/* The referrer and the user agent, if the first two fields are quoted, and whatever else follows. */
static bool read_tail(const struct access_log_parser *log, struct log_cursor *cursor, struct traffic_record *record)
{
	for (size_t position = 0, quoted = 0;; position++) {
		while (skip(cursor, ' ') || skip(cursor, '\t'))
			continue;
		if (cursor->at == cursor->end)
			return true;
		if (!skip(cursor, '"')) {
			if (!read_extra(log, cursor, record))
				return false;
			continue;
		}
		struct penstock_text text;
		if (!read_quoted(cursor, &text))
			return false;
		if (position == quoted++ && position < 2)
			add_if_present(record, position ? log->user_agent : log->referer, text);
	}
}

bool access_log_recognise(struct input_line line)
{
	return find_time(&(struct log_cursor){ .at = line.bytes, .end = line.bytes + line.length });
}

FLATTEN const char *access_log_parse(struct access_log_parser *log, const struct input_line *line,
                                     struct traffic_record *record)
{
	struct log_cursor cursor = { line->bytes, line->bytes + line->length, memchr(line->bytes, '\\', line->length) };
	const char *problem = read_head(log, &cursor, record);
	if (problem)
		return problem;
	struct penstock_text request;
	if (!read_quoted(&cursor, &request))
		return "its request is cut short";
	if (!add_request(log, request, record))
		return "it holds no HTTP request";
	if (!read_number(&cursor, log->status, record) || !read_number(&cursor, log->bytes, record))
		return "no status and size follow its request";
	return read_tail(log, &cursor, record) ? NULL : "a quoted field is cut short";
}
