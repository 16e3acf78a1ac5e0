/* Reads the lines of a file or of stdin, gzipped or not, in fixed memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LINE_BYTES_MAX ((size_t)1 << 20)

/* Without its line end. The caller may rewrite its bytes, which last until the next call on the input. */
struct input_line {
	char *bytes;
	size_t length;
	uint64_t number;
};

enum input_status {
	INPUT_LINE,
	INPUT_TOO_LONG, /* only the line's number is set; the next call goes on after it */
	INPUT_END,
	INPUT_BAD,    /* not a usable file: see input_problem() */
	INPUT_FAILED, /* the system could not read it: see input_problem() */
};

struct line_reader;

/* path: "-" for stdin. Returns: NULL with errno set on failure. */
struct line_reader *input_open(const char *path);
void input_close(struct line_reader *input);

enum input_status input_next(struct line_reader *input, struct input_line *line);

/* Extend the latest line by its line end and the next line. Its bytes may move. */
enum input_status input_extend(struct line_reader *input, struct input_line *line);

const char *input_problem(const struct line_reader *input);

/* Returns: the part of the file that has been read, from 0 to 1, or -1 if its size is unknown. */
double input_part_read(const struct line_reader *input);
