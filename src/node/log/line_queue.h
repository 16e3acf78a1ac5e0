/* The lines that wait to be written to a log, in a ring. The ring can be a memory-mapped file. It then outlives a
 * crash, and the next process goes on writing where this one stopped. It has no lock of its own. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "util/text.h"

/* A number of lost lines that nobody knows. */
#define LINES_UNKNOWN UINT64_MAX

/* This is also the layout of the file. Each change is one store, so a crash leaves it consistent. */
struct line_queue {
	uint64_t format;
	char boot_id[40];    /* of the machine, while a process has the queue open */
	uint64_t capacity;   /* of `ring` */
	uint64_t lost_lines; /* that the log has not reported yet */

	/* Positions count all the bytes that were ever queued. */
	uint64_t queued, written;
	uint64_t ring_start; /* a position that is at ring[0] */
	uint64_t log_inode;
	uint64_t log_start; /* the position that corresponds to the log's first byte */
	char ring[];
};

/* Returns: a queue in plain memory, or NULL. */
struct line_queue *ps_line_queue_new(size_t capacity);

/* Opens the queue in `file`, which the caller has locked, or makes it. What the last process left stays queued, apart
 * from what is already in `log`. Returns: NULL, with errno set, on failure. */
struct line_queue *ps_line_queue_map(int file, size_t capacity, const struct stat *log);

void ps_line_queue_close(struct line_queue *queue);

/* Adds whole lines, or counts them as lost if the queue would then hold more than `most` bytes. */
bool ps_line_queue_add(struct line_queue *queue, struct penstock_text lines, size_t most);

/* Returns: the oldest bytes, which stay unchanged until they are removed. They may end within a line. */
struct penstock_text ps_line_queue_peek(const struct line_queue *queue);
void ps_line_queue_remove(struct line_queue *queue, size_t length);

/* Drops the bytes up to the next line's start, and counts one line as lost. */
void ps_line_queue_drop_line(struct line_queue *queue);

/* Call it before each write, so that the log's size tells how far the write got if the process dies in it. */
void ps_line_queue_note_log(struct line_queue *queue, const struct stat *log);

static inline size_t line_queue_length(const struct line_queue *queue)
{
	return queue->queued - queue->written;
}
