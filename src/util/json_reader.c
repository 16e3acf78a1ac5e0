#include "util/json_reader.h"

#include "util/simd.h"
#include "util/utf8.h"

struct json_walk {
	const char *end;
	json_filter *wants;
	json_visitor *visit;
	void *context;
	const char *problem, *problem_at;
	unsigned depth;
	uint64_t objects;        /* a bit for each open level, the innermost lowest: 1 for an object, 0 for an array */
	unsigned unwanted_depth; /* of the object whose present member is only checked, or 0 */
	size_t name_length;
	size_t outer_lengths[JSON_DEPTH_MAX]; /* of each open level's name */
	char name[JSON_NAME_MAX];
};

/* Each reader takes the place to read at. Returns: the place after what it read, or NULL for a fault. */

static char *fail(struct json_walk *walk, const char *at, const char *problem)
{
	walk->problem = at == walk->end ? "the JSON is cut short" : problem;
	walk->problem_at = at;
	return NULL;
}

static inline bool is_at(const char *at, const char *end, char expected)
{
	return at < end && *at == expected;
}

static inline char *skip_space(char *at, const char *end)
{
	while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r'))
		at++;
	return at;
}

static inline bool is_word_at(const char *at, const char *end, const char *word)
{
	return (size_t)(end - at) >= strlen(word) && !memcmp(at, word, strlen(word));
}

static inline char *read_digits(struct json_walk *walk, char *at, const char *end)
{
	const char *start = at;
	while (at < end && is_digit(*at))
		at++;
	return at > start ? at : fail(walk, at, "a JSON value is expected");
}

static inline char *read_number(struct json_walk *walk, char *at, const char *end)
{
	at += is_at(at, end, '-');
	at = is_at(at, end, '0') ? at + 1 : read_digits(walk, at, end);
	if (at && is_at(at, end, '.'))
		at = read_digits(walk, at + 1, end);
	if (!at || at == end || (*at | 0x20) != 'e')
		return at;
	at++;
	return read_digits(walk, at + (is_at(at, end, '+') || is_at(at, end, '-')), end);
}

/* Returns: the code of the \uXXXX that comes next, or -1. */
static long peek_code(const char *at, const char *end)
{
	if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
		return -1;
	long code = 0;
	for (const char *digit = at + 2; digit < at + 6; digit++) {
		const int value = hex_value(*digit);
		if (value < 0)
			return -1;
		code = code << 4 | value;
	}
	return code;
}

static char *read_escape(struct json_walk *walk, char *at, char **out)
{
	static const char meanings[128] = { ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
		                            ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t' };
	if (walk->end - at >= 2 && (unsigned char)at[1] < sizeof(meanings) && meanings[(unsigned char)at[1]]) {
		*(*out)++ = meanings[(unsigned char)at[1]];
		return at + 2;
	}
	long code = peek_code(at, walk->end);
	if (code < 0)
		return fail(walk, at, "a backslash starts no valid escape");
	at += 6;
	const long next = code >= 0xd800 && code < 0xdc00 ? peek_code(at, walk->end) : -1;
	if (next >= 0xdc00 && next < 0xe000) {
		code = 0x10000 + ((code - 0xd800) << 10) + (next - 0xdc00);
		at += 6;
	} else if (code >= 0xd800 && code < 0xe000) {
		code = REPLACEMENT_CHARACTER;
	}
	*out = put_utf8(*out, code);
	return at;
}

/* Step to the next quote, backslash or control character. */
static inline char *skip_plain(char *at, const char *end)
{
	for (; end - at >= BLOCK_BYTES; at += BLOCK_BYTES) {
		const byte_block bytes = text_block((struct penstock_text){ at, BLOCK_BYTES }, 0);
		const unsigned found = block_bits((bytes == '"') | (bytes == '\\') | ((bytes & ~0x1f) == 0));
		if (found)
			return at + first_bit(found);
	}
	while (at < end && *at != '"' && *at != '\\' && (unsigned char)*at >= ' ')
		at++;
	return at;
}

/* From the first byte of `text` that is not plain. */
static char *read_escaped_string(struct json_walk *walk, char *at, struct penstock_text *text)
{
	char *out = at;
	while (!is_at(at, walk->end, '"')) {
		if (!is_at(at, walk->end, '\\'))
			return fail(walk, at, "a string holds a control character that is not escaped");
		const char *plain = read_escape(walk, at, &out);
		if (!plain)
			return NULL;
		at = skip_plain((char *)plain, walk->end);
		if (at > plain)
			memmove(out, plain, (size_t)(at - plain));
		out += at - plain;
	}
	text->length = (size_t)(out - text->bytes);
	return at + 1;
}

/* From just past the opening quote. */
static inline char *read_string(struct json_walk *walk, char *start, const char *end, struct penstock_text *text)
{
	char *at = skip_plain(start, end);
	*text = (struct penstock_text){ start, (size_t)(at - start) };
	return is_at(at, end, '"') ? at + 1 : read_escaped_string(walk, at, text);
}

static inline char *read_scalar(struct json_walk *walk, char *at, const char *end)
{
	struct penstock_text value = { at, 0 };
	if (is_at(at, end, '"')) {
		at = read_string(walk, at + 1, end, &value);
	} else if (is_word_at(at, end, "null")) {
		value.bytes = NULL;
		at += 4;
	} else {
		at = is_word_at(at, end, "true")    ? at + 4
		     : is_word_at(at, end, "false") ? at + 5
		                                    : read_number(walk, at, end);
		value.length = at ? (size_t)(at - value.bytes) : 0;
	}
	if (at && !walk->unwanted_depth)
		walk->visit(walk->context, (struct penstock_text){ walk->name, walk->name_length }, value);
	return at;
}

static void enter_member(struct json_walk *walk, struct penstock_text name)
{
	size_t length = walk->outer_lengths[walk->depth - 1];
	walk->unwanted_depth = walk->depth;
	if (length + (walk->depth > 1) + name.length > JSON_NAME_MAX)
		return;
	if (walk->depth > 1)
		walk->name[length++] = '.';
	memcpy(walk->name + length, name.bytes, name.length);
	walk->name_length = length + name.length;
	if (!walk->wants || walk->wants(walk->context, (struct penstock_text){ walk->name, walk->name_length }))
		walk->unwanted_depth = 0;
}

/* A member's name and the colon after it. */
static inline char *read_name(struct json_walk *walk, char *at, const char *end)
{
	struct penstock_text name;
	if (!is_at(at, end, '"'))
		return fail(walk, at, "a name in double quotes is expected");
	if (!(at = read_string(walk, at + 1, end, &name)))
		return NULL;
	if (!is_at(at, end, ':') && !is_at(at = skip_space(at, end), end, ':'))
		return fail(walk, at, "':' is expected");
	if (!walk->unwanted_depth || walk->unwanted_depth == walk->depth)
		enter_member(walk, name);
	return skip_space(at + 1, end);
}

static inline char *open_level(struct json_walk *walk, char *at)
{
	if (walk->depth == JSON_DEPTH_MAX)
		return fail(walk, at + 1, "the JSON is nested more than 64 deep");
	walk->objects = walk->objects << 1 | (*at == '{');
	walk->outer_lengths[walk->depth++] = walk->name_length;
	return at + 1;
}

static inline char closing_bracket(const struct json_walk *walk)
{
	return walk->objects & 1 ? '}' : ']';
}

/* Read what follows a value: any closing brackets, and then a comma unless the outer object has closed. */
static inline char *read_ends(struct json_walk *walk, char *at, const char *end)
{
	while (!is_at(at, end, ',')) {
		if (is_at(at = skip_space(at, end), end, ','))
			break;
		if (!is_at(at, end, closing_bracket(walk)))
			return fail(walk, at, walk->objects & 1 ? "',' or '}' is expected" : "',' or ']' is expected");
		at++;
		if (walk->unwanted_depth == walk->depth)
			walk->unwanted_depth = 0;
		walk->objects >>= 1;
		walk->name_length = walk->outer_lengths[--walk->depth];
		if (!walk->depth)
			return at;
	}
	return at + 1;
}

/* From the opening brace. */
static char *read_object(struct json_walk *walk, char *at)
{
	const char *end = walk->end;
	for (;;) {
		const bool opens = at < end && (*at | 0x20) == '{';
		at = opens ? open_level(walk, at) : read_scalar(walk, at, end);
		if (at && (!opens || is_at(at = skip_space(at, end), end, closing_bracket(walk))))
			at = read_ends(walk, at, end);
		if (!at || !walk->depth)
			return at;
		at = skip_space(at, end);
		if (walk->objects & 1 && !(at = read_name(walk, at, end)))
			return NULL;
	}
}

static const char more_follows[] = "more follows the JSON object";

const char *ps_json_pick(char *text, size_t length, json_filter *wants, json_visitor *visit, void *context,
                         size_t *offset)
{
	/* An initializer would also zero the two large arrays, which is slow. */
	struct json_walk walk;
	walk.end = text + length;
	walk.wants = wants;
	walk.visit = visit;
	walk.context = context;
	walk.depth = walk.unwanted_depth = 0;
	walk.objects = walk.name_length = 0;

	char *at = skip_space(text, walk.end);
	walk.problem = "a JSON object is expected";
	walk.problem_at = at;
	if (is_at(at, walk.end, '{') && (at = read_object(&walk, at))) {
		at = skip_space(at, walk.end);
		walk.problem = at < walk.end ? more_follows : NULL;
	}
	*offset = (size_t)((at ? at : walk.problem_at) - text);
	return walk.problem;
}

const char *ps_json_flatten(char *text, size_t length, json_visitor *visit, void *context, size_t *offset)
{
	return ps_json_pick(text, length, NULL, visit, context, offset);
}

const char *ps_json_flatten_item(char *text, size_t length, json_visitor *visit, void *context, size_t *offset)
{
	const char *problem = ps_json_flatten(text, length, visit, context, offset);
	return problem == more_follows && text[*offset] == ',' ? NULL : problem;
}
