#include "node/persist/journal_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/yaml/document.h"

#define JOURNAL_BYTES ((size_t)32 << 20)

int ps_journal_file_replay(const char *path, struct penstock_engine *engine, const struct saved_state *state,
                           struct state_extension *extension)
{
	char *bytes;
	size_t length;
	int code = ps_read_file(path, JOURNAL_BYTES, &bytes, &length);
	if (code)
		return code == -ENOENT ? 0 : code;
	code = ps_journal_replay(engine, state, extension, (const uint64_t *)bytes, length / sizeof(uint64_t));
	free(bytes);
	return code;
}

/* Read-ahead is turned off, since it would fill memory with pages of zeros. */
static void *map_file(int file, void *place)
{
	void *memory = ftruncate(file, JOURNAL_BYTES) ? MAP_FAILED
	                                              : mmap(place, JOURNAL_BYTES, PROT_READ | PROT_WRITE,
	                                                     MAP_SHARED | (place ? MAP_FIXED : 0), file, 0);
	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, JOURNAL_BYTES, MADV_RANDOM);
	return memory;
}

int ps_journal_file_open(struct journal_file *journal, const char *path, struct penstock_engine *engine, bool is_sparse)
{
	unlink(path);
	journal->file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (journal->file < 0)
		return -errno;
	int code = is_sparse ? 0 : -posix_fallocate(journal->file, 0, JOURNAL_BYTES);
	if (!code && !(journal->memory = map_file(journal->file, NULL)))
		code = -errno;
	if (code) {
		close(journal->file);
		unlink(path);
		return code;
	}
	ps_journal_begin(&journal->journal, engine, journal->memory, JOURNAL_BYTES);
	return 0;
}

bool ps_journal_file_detach(struct journal_file *journal, const void *address)
{
	if (!journal->memory || (uintptr_t)address - (uintptr_t)journal->memory >= JOURNAL_BYTES ||
	    mmap(journal->memory, JOURNAL_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
	         0) == MAP_FAILED)
		return false;
	journal->has_failed = true;
	return true;
}

bool ps_journal_file_reattach(struct journal_file *journal)
{
	if (!atomic_exchange(&journal->has_failed, false))
		return false;
	if (!map_file(journal->file, journal->memory))
		journal->has_failed = true;
	return true;
}

void ps_journal_file_close(struct journal_file *journal)
{
	if (!journal->memory)
		return;
	munmap(journal->memory, JOURNAL_BYTES);
	journal->memory = NULL;
	close(journal->file);
}
