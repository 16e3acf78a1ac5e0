#include "cli/replay/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* Small enough that the text is still in the CPU's cache when it is parsed. */
#define READ_BYTES ((size_t)128 << 10)
#define UTF8_BOM "\xef\xbb\xbf"
#define GZIP_MAGIC "\x1f\x8b"

struct line_reader {
	int fd;
	uint64_t file_bytes; /* 0 if unknown */
	uint64_t read_bytes;
	enum input_status status; /* INPUT_LINE while there is more to read */
	const char *problem;

	/* gzread() is not used, since it silently drops whatever follows the gzip data. */
	z_stream gzip;
	bool gzipped;
	bool inside_gzip_member;
	unsigned char packed[READ_BYTES];

	char line_end;
	bool skipping; /* the rest of an overlong line */
	uint64_t line_count;
	size_t line_start, next_start, filled; /* offsets in text */
	char text[LINE_BYTES_MAX + 2 + READ_BYTES];
};

static size_t stop(struct line_reader *input, enum input_status status, const char *problem)
{
	if (input->status == INPUT_LINE) {
		input->status = status;
		input->problem = problem;
	}
	return 0;
}

static size_t read_file(struct line_reader *input, void *into)
{
	const ssize_t count = read(input->fd, into, READ_BYTES);
	if (count < 0)
		return stop(input, errno == EISDIR ? INPUT_BAD : INPUT_FAILED, strerror(errno));
	if (!count && input->inside_gzip_member)
		return stop(input, INPUT_BAD, "the gzip data is cut short; is the file still being written or copied?");
	if (!count)
		return stop(input, INPUT_END, NULL);
	input->read_bytes += (size_t)count;
	return (size_t)count;
}

static size_t read_gzip(struct line_reader *input, void *into)
{
	z_stream *gzip = &input->gzip;
	gzip->next_out = into;
	gzip->avail_out = READ_BYTES;
	while (gzip->avail_out == READ_BYTES) {
		if (!gzip->avail_in) {
			gzip->next_in = input->packed;
			gzip->avail_in = (uInt)read_file(input, input->packed);
			if (!gzip->avail_in)
				break;
		}
		const int result = inflate(gzip, Z_NO_FLUSH);
		input->inside_gzip_member = result != Z_STREAM_END;
		if (result == Z_STREAM_END)
			inflateReset(gzip);
		else if (result == Z_MEM_ERROR)
			return stop(input, INPUT_FAILED, strerror(ENOMEM));
		else if (result != Z_OK)
			return stop(input, INPUT_BAD, "the gzip data is damaged, or is followed by something else");
	}
	return READ_BYTES - gzip->avail_out;
}

/* Keep the current line and read more after it. Returns: false if there is no more. */
static bool fill(struct line_reader *input)
{
	if (input->status != INPUT_LINE)
		return false;
	if (input->line_start) {
		input->filled -= input->line_start;
		input->next_start -= input->line_start;
		memmove(input->text, input->text + input->line_start, input->filled);
		input->line_start = 0;
	}
	const size_t count = (input->gzipped ? read_gzip : read_file)(input, input->text + input->filled);
	input->filled += count;
	return count;
}

static bool starts_with(const struct line_reader *input, const char *mark)
{
	return input->filled >= strlen(mark) && !memcmp(input->text, mark, strlen(mark));
}

static void start_gzip(struct line_reader *input)
{
	input->gzipped = input->inside_gzip_member = true;
	memcpy(input->packed, input->text, input->filled);
	input->gzip = (z_stream){ .next_in = input->packed, .avail_in = (uInt)input->filled };
	input->filled = 0;
	if (inflateInit2(&input->gzip, MAX_WBITS + 16) != Z_OK)
		stop(input, INPUT_FAILED, strerror(ENOMEM));
}

static void read_start(struct line_reader *input)
{
	/* A pipe may bring the first byte alone. */
	if (fill(input) && input->filled == 1 && input->text[0] == GZIP_MAGIC[0])
		input->filled += read(input->fd, input->text + 1, 1) == 1;
	if (starts_with(input, GZIP_MAGIC))
		start_gzip(input);
	while (input->filled < READ_BYTES && fill(input))
		continue;

	if (starts_with(input, UTF8_BOM))
		input->next_start = strlen(UTF8_BOM);
	if (starts_with(input, "\xff\xfe") || starts_with(input, "\xfe\xff")) {
		input->status = INPUT_BAD;
		input->problem = "the file is UTF-16; save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`";
		input->filled = 0;
	}
	const bool only_cr = !memchr(input->text, '\n', input->filled) && memchr(input->text, '\r', input->filled);
	input->line_end = only_cr ? '\r' : '\n';
}

struct line_reader *input_open(const char *path)
{
	const int fd = strcmp(path, "-") ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
	if (fd < 0)
		return NULL;
	struct line_reader *input = calloc(1, sizeof *input);
	if (!input) {
		close(fd);
		return NULL;
	}
	input->fd = fd;
	struct stat file;
	if (!fstat(fd, &file) && S_ISREG(file.st_mode))
		input->file_bytes = (uint64_t)file.st_size;
	read_start(input);
	return input;
}

void input_close(struct line_reader *input)
{
	if (!input)
		return;
	if (input->gzipped)
		inflateEnd(&input->gzip);
	close(input->fd);
	free(input);
}

static enum input_status end_line(struct line_reader *input, size_t end, size_t next_start, struct input_line *line)
{
	input->next_start = next_start;
	input->line_count++;
	line->bytes = input->text + input->line_start;
	line->length = end - input->line_start;
	while (line->length && line->bytes[line->length - 1] == '\r')
		line->length--;
	return line->length > LINE_BYTES_MAX ? INPUT_TOO_LONG : INPUT_LINE;
}

enum input_status input_extend(struct line_reader *input, struct input_line *line)
{
	size_t searched = 0;
	do {
		const size_t from = input->next_start + searched;
		const char *found = memchr(input->text + from, input->line_end, input->filled - from);
		if (found)
			return end_line(input, (size_t)(found - input->text), (size_t)(found - input->text) + 1, line);
		searched = input->filled - input->next_start;
		if (input->filled - input->line_start > LINE_BYTES_MAX + 1) {
			input->skipping = true;
			input->line_count++;
			return INPUT_TOO_LONG;
		}
	} while (fill(input));
	if (input->status != INPUT_END || !searched)
		return input->status;
	return end_line(input, input->filled, input->filled, line);
}

static void skip_rest_of_line(struct line_reader *input)
{
	input->skipping = false;
	do
		input->line_start = input->next_start = input->filled;
	while (fill(input) && !memchr(input->text, input->line_end, input->filled));
	const char *found = memchr(input->text + input->next_start, input->line_end, input->filled - input->next_start);
	if (found)
		input->next_start = (size_t)(found - input->text) + 1;
}

enum input_status input_next(struct line_reader *input, struct input_line *line)
{
	if (input->skipping)
		skip_rest_of_line(input);
	input->line_start = input->next_start;
	line->number = input->line_count + 1;
	return input_extend(input, line);
}

const char *input_problem(const struct line_reader *input)
{
	return input->problem;
}

double input_part_read(const struct line_reader *input)
{
	if (!input->file_bytes)
		return -1;
	return input->read_bytes < input->file_bytes ? (double)input->read_bytes / (double)input->file_bytes : 1;
}
