#include "node/standing/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "node/persist/durable_file.h"
#include "util/error.h"

#define MAGIC TEXT("PENSTOCK overrides 1\n")
#define BLOCK_HEAD_BYTES 16 /* the length of its records, that with every bit flipped, and their checksum */
#define REWRITE_BLOCK_BYTES ((size_t)1 << 20)
#define SPARE_RECORDS 10000 /* so that a small file is not rewritten often */

static uint64_t checksum(struct penstock_text records)
{
	return ps_key_hash(&(struct key_secret){ 0 }, records.bytes, records.length).low;
}

/* ---- Loading ---- */

static int load_records(struct standing_file *file, struct penstock_text records, struct standing_set *set)
{
	for (; records.length; file->record_count++) {
		struct standing_record record;
		if (!ps_standing_record_take(&records, &record))
			return -EINVAL;
		struct standing_key key = ps_standing_set_find(set, &record);
		const int code = ps_standing_set_put(set, &record, &key);
		if (code)
			return code;
	}
	return 0;
}

static bool is_zeroed(struct penstock_text bytes)
{
	return !bytes.length || (!bytes.bytes[0] && !memcmp(bytes.bytes, bytes.bytes + 1, bytes.length - 1));
}

/* A crash can leave the last block unfinished, and no answer has relied on that one. Any other fault is damage. */
static int load_blocks(struct standing_file *file, struct penstock_text bytes, struct standing_set *set)
{
	struct wire_reader wire = { .rest = bytes };
	if (!text_equal(wire_bytes(&wire, MAGIC.length), MAGIC))
		return -EINVAL;
	while (wire.rest.length) {
		const uint32_t length = (uint32_t)wire_take(&wire, 4), flipped = (uint32_t)wire_take(&wire, 4);
		const uint64_t sum = wire_take(&wire, 8);
		if (length != (uint32_t)~flipped)
			return wire.failed || is_zeroed(wire.rest) ? 0 : -EINVAL;
		const struct penstock_text records = wire_bytes(&wire, length);
		if (wire.failed || checksum(records) != sum)
			return wire.failed || !wire.rest.length ? 0 : -EINVAL;
		const int code = load_records(file, records, set);
		if (code)
			return code;
	}
	file->is_whole = true;
	return 0;
}

int ps_standing_file_load(struct standing_file *file, const char *state_path, struct standing_set *set,
                          struct penstock_error *error)
{
	snprintf(file->path, sizeof(file->path), "%s" STANDING_FILE_SUFFIX, state_path);
	struct penstock_text bytes;
	int code = ps_file_map(file->path, &bytes);
	if (code == -ENOENT)
		return 0;
	if (!code) {
		code = load_blocks(file, bytes, set);
		ps_file_unmap(bytes);
	}
	if (code == -EINVAL)
		fails(error,
		      "the file of standing overrides %.700s is damaged. It is left as it is: restore it, or move it "
		      "away to start with only those that Redis has",
		      file->path);
	else
		succeeds(error, code, "load", file->path);
	return code;
}

/* ---- Saving ---- */

void ps_standing_file_add(struct standing_file *file, const struct standing_record *record)
{
	if (*file->path && !file->failure)
		ps_standing_record_write(record, &file->unwritten);
	file->record_count++;
}

static int write_all(int descriptor, struct penstock_text bytes)
{
	while (bytes.length) {
		const ssize_t written = write(descriptor, bytes.bytes, bytes.length);
		if (written < 0 && errno != EINTR)
			return -errno;
		bytes = text_from(bytes, (size_t)later(written, 0));
	}
	return 0;
}

/* Empties the buffer. */
static int write_block(int descriptor, struct buffer *records)
{
	char head[BLOCK_HEAD_BYTES];
	wire_put(wire_put(wire_put(head, records->length, 4), ~records->length, 4), checksum(buffer_text(records)), 8);
	int code = records->failed ? -ENOMEM : write_all(descriptor, BYTES_OF(head));
	if (!code)
		code = write_all(descriptor, buffer_text(records));
	buffer_rewind(records);
	return code;
}

static int write_set(void *context, int descriptor)
{
	struct buffer records = { 0 };
	int code = write_all(descriptor, MAGIC);
	for (struct standing_key key = { 0 }; !code && ps_standing_set_next(context, &key);) {
		const struct standing_record record = ps_standing_record_of(key);
		ps_standing_record_write(&record, &records);
		if (records.length >= REWRITE_BLOCK_BYTES)
			code = write_block(descriptor, &records);
	}
	if (!code)
		code = write_block(descriptor, &records);
	ps_buffer_free(&records);
	return code;
}

static int append(struct standing_file *file)
{
	const int descriptor = open(file->path, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (descriptor < 0)
		return -errno;
	int code = write_block(descriptor, &file->unwritten);
	if (!code && fdatasync(descriptor))
		code = -errno;
	close(descriptor);
	return code;
}

void ps_standing_file_save(struct standing_file *file, const struct standing_set *set)
{
	if (!*file->path || (!file->unwritten.length && !file->unwritten.failed && !file->failure))
		return;
	const bool is_mostly_stale = file->record_count > 2 * set->key_count + SPARE_RECORDS;
	if (!file->is_whole || is_mostly_stale || append(file)) {
		file->failure = ps_file_replace(file->path, write_set, (void *)set);
		file->is_whole = !file->failure;
		file->record_count = set->key_count;
	}
	buffer_clear(&file->unwritten);
}

void ps_standing_file_free(struct standing_file *file)
{
	ps_buffer_free(&file->unwritten);
}
