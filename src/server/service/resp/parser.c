#include "server/service/resp/parser.h"

#define DIGITS_MAX 9

struct resp_cursor {
	const char *at, *end;
	const char *problem;
};

/* The functions below return false both for an error, which sets `problem`, and for input that is incomplete. */
static bool fail(struct resp_cursor *cursor, const char *problem)
{
	cursor->problem = problem;
	return false;
}

static inline bool skip_line_end(struct resp_cursor *cursor, const char *problem)
{
	const ptrdiff_t left = cursor->end - cursor->at;
	if ((left > 0 && cursor->at[0] != '\r') || (left > 1 && cursor->at[1] != '\n'))
		return fail(cursor, problem);
	cursor->at += left > 1 ? 2 : 0;
	return left > 1;
}

/* Reads a line such as "$12\r\n". */
static inline bool read_length(struct resp_cursor *cursor, char mark, size_t *length)
{
	if (cursor->at == cursor->end)
		return false;
	if (*cursor->at != mark)
		return fail(cursor, "a command must be an array of bulk strings");
	const char *first = ++cursor->at;
	*length = 0;
	while (cursor->at < cursor->end && is_digit(*cursor->at) && cursor->at - first < DIGITS_MAX)
		*length = *length * 10 + (size_t)(*cursor->at++ - '0');
	if (cursor->at == first && cursor->at < cursor->end)
		return fail(cursor, "invalid length");
	return skip_line_end(cursor, "invalid length");
}

static bool read_array(struct resp_cursor *cursor, struct resp_command *command)
{
	const char *start = cursor->at;
	if (!read_length(cursor, '*', &command->count))
		return false;
	if (command->count > RESP_WORDS_MAX)
		return fail(cursor, "a command can have 520 arguments at most");
	for (struct penstock_text *word = command->words; word < command->words + command->count; word++) {
		if (!read_length(cursor, '$', &word->length))
			return false;
		if ((size_t)(cursor->at - start) + word->length > RESP_COMMAND_BYTES_MAX)
			return fail(cursor, "a command can be 256 KiB long at most");
		if ((size_t)(cursor->end - cursor->at) < word->length)
			return false;
		word->bytes = cursor->at;
		cursor->at += word->length;
		if (!skip_line_end(cursor, "a bulk string is longer than it says"))
			return false;
	}
	return true;
}

static bool read_line(struct resp_cursor *cursor, struct resp_command *command)
{
	const size_t length = (size_t)(cursor->end - cursor->at);
	const char *end = memchr(cursor->at, '\n', length < RESP_LINE_BYTES_MAX ? length : RESP_LINE_BYTES_MAX);
	if (!end)
		return length >= RESP_LINE_BYTES_MAX && fail(cursor, "an inline command can be 4 KiB long at most");
	struct penstock_text line = text_between(cursor->at, end - (end > cursor->at && end[-1] == '\r'));
	if (text_has(line, '"') || text_has(line, '\''))
		return fail(cursor, "an inline command cannot hold quotes");
	for (command->count = 0; (line = text_trim_blanks(line)).length; command->count++) {
		if (command->count == RESP_WORDS_MAX)
			return fail(cursor, "a command can have 520 arguments at most");
		command->words[command->count] = text_cut(&line, ' ');
	}
	cursor->at = end + 1;
	return true;
}

const char *resp_parse(struct penstock_text input, struct resp_command *command)
{
	struct resp_cursor cursor = { input.bytes, input.bytes + input.length, NULL };
	const bool is_whole = input.length && (*input.bytes == '*' ? read_array : read_line)(&cursor, command);
	command->length = is_whole ? (size_t)(cursor.at - input.bytes) : 0;
	return cursor.problem;
}
