#include "node/log/line_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/arithmetic.h"

#define FORMAT_1 0x3151474f4c535000 /* "\0PSLOGQ1" on a little-endian machine */
#define KEPT_BYTES_MAX (1 << 20)

static struct line_queue *map(int file, size_t capacity)
{
	void *memory = mmap(NULL, sizeof(struct line_queue) + capacity, PROT_READ | PROT_WRITE,
	                    file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, file, 0);
	return memory == MAP_FAILED ? NULL : memory;
}

struct line_queue *ps_line_queue_new(size_t capacity)
{
	struct line_queue *queue = map(-1, capacity);
	if (queue)
		queue->capacity = capacity;
	return queue;
}

static void read_boot_id(char *id, size_t size)
{
	const int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	if (file < 0 || read(file, id, size) <= 0)
		*id = '?';
	if (file >= 0)
		close(file);
}

/* If the machine stopped while the queue was open, any of its pages may be out of date, and so may the log's end. */
static bool is_intact(const struct line_queue *queue, const struct line_queue *fresh)
{
	return queue->format == fresh->format && queue->capacity == fresh->capacity &&
	       (!*queue->boot_id || !memcmp(queue->boot_id, fresh->boot_id, sizeof(fresh->boot_id))) &&
	       line_queue_length(queue) <= queue->capacity;
}

/* The file's room is allocated at once, since a write to a mapped page that a full disk cannot hold raises SIGBUS. */
struct line_queue *ps_line_queue_map(int file, size_t capacity, const struct stat *log)
{
	errno = posix_fallocate(file, 0, (off_t)(sizeof(struct line_queue) + capacity));
	struct line_queue *queue = errno ? NULL : map(file, capacity);
	if (!queue)
		return NULL;
	struct line_queue fresh = { FORMAT_1, .capacity = capacity, .lost_lines = queue->format ? LINES_UNKNOWN : 0 };
	read_boot_id(fresh.boot_id, sizeof(fresh.boot_id));
	if (!is_intact(queue, &fresh))
		*queue = fresh;
	const uint64_t unnoted = queue->log_start + (uint64_t)log->st_size - queue->written;
	if (queue->log_inode == log->st_ino && unnoted <= line_queue_length(queue))
		queue->written += unnoted;
	memcpy(queue->boot_id, fresh.boot_id, sizeof(fresh.boot_id));
	msync(queue, sizeof(*queue), MS_SYNC);
	return queue;
}

void ps_line_queue_close(struct line_queue *queue)
{
	const size_t size = sizeof(*queue) + queue->capacity;
	if (*queue->boot_id && !msync(queue, size, MS_SYNC)) {
		*queue->boot_id = '\0';
		msync(queue, sizeof(*queue), MS_SYNC);
	}
	munmap(queue, size);
}

static size_t index_of(const struct line_queue *queue, uint64_t position)
{
	return (position - queue->ring_start) % queue->capacity;
}

static void count_lost(struct line_queue *queue, uint64_t lines)
{
	if (queue->lost_lines != LINES_UNKNOWN)
		queue->lost_lines += lines;
}

bool ps_line_queue_add(struct line_queue *queue, struct penstock_text lines, size_t most)
{
	if (line_queue_length(queue) + lines.length > least(most, queue->capacity)) {
		for (; lines.length; text_cut(&lines, '\n'))
			count_lost(queue, 1);
		return false;
	}
	const size_t index = index_of(queue, queue->queued), before_end = least(lines.length, queue->capacity - index);
	memcpy(queue->ring + index, lines.bytes, before_end);
	memcpy(queue->ring, lines.bytes + before_end, lines.length - before_end);
	atomic_signal_fence(memory_order_release);
	queue->queued += lines.length;
	return true;
}

struct penstock_text ps_line_queue_peek(const struct line_queue *queue)
{
	const size_t index = index_of(queue, queue->written);
	return (struct penstock_text){ queue->ring + index, least(line_queue_length(queue), queue->capacity - index) };
}

/* An empty ring starts over, so a log that keeps up touches only its first pages. */
void ps_line_queue_remove(struct line_queue *queue, size_t length)
{
	queue->written += length;
	if (line_queue_length(queue))
		return;
	if (queue->written - queue->ring_start > KEPT_BYTES_MAX && queue->capacity > KEPT_BYTES_MAX)
		madvise((char *)queue + KEPT_BYTES_MAX, queue->capacity - KEPT_BYTES_MAX, MADV_DONTNEED);
	atomic_signal_fence(memory_order_release);
	queue->ring_start = queue->written;
}

void ps_line_queue_drop_line(struct line_queue *queue)
{
	for (char dropped = '\0'; dropped != '\n' && line_queue_length(queue); ps_line_queue_remove(queue, 1))
		dropped = *ps_line_queue_peek(queue).bytes;
	count_lost(queue, 1);
}

void ps_line_queue_note_log(struct line_queue *queue, const struct stat *log)
{
	queue->log_start = queue->written - (uint64_t)log->st_size;
	queue->log_inode = log->st_ino;
}
