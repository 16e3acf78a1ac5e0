#include "node/persist/journal_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rules/yaml/document.h"

#define JOURNAL_BYTES ((size_t)32 << 20) /* sparse: only the pages that are used take room */

static struct {
	char *memory;
	atomic_bool has_failed;
	struct sigaction earlier;
} mapping;

/* A full or broken disk fails a write to a mapped page. Requests then go on, over memory that is no file's. */
static void on_bus_error(int number, siginfo_t *cause, void *context)
{
	(void)context;
	const int own_errno = errno;
	const bool is_ours =
	        cause->si_code > 0 && (uintptr_t)cause->si_addr - (uintptr_t)mapping.memory < JOURNAL_BYTES;
	if (is_ours && mmap(mapping.memory, JOURNAL_BYTES, PROT_READ | PROT_WRITE,
	                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
		mapping.has_failed = true;
	} else {
		sigaction(number, &mapping.earlier, NULL);
		raise(number);
	}
	errno = own_errno;
}

int journal_file_replay(const char *path, struct penstock_engine *engine, const struct saved_state *state,
                        struct state_extension *guest)
{
	char *bytes;
	size_t length;
	int code = ps_read_file(path, JOURNAL_BYTES, &bytes, &length);
	if (code)
		return code == -ENOENT ? 0 : code;
	code = ps_journal_replay(engine, state, guest, (const uint64_t *)bytes, length / sizeof(uint64_t));
	free(bytes);
	return code;
}

/* Without read-ahead, which would fill the memory with pages of zeros. */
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

int journal_file_open(struct journal_file *journal, const char *path, struct penstock_engine *engine)
{
	unlink(path);
	journal->file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (journal->file < 0)
		return -errno;
	if (!(journal->memory = mapping.memory = map_file(journal->file, NULL))) {
		const int code = -errno;
		close(journal->file);
		return code;
	}
	sigaction(SIGBUS, &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO },
	          &mapping.earlier);
	ps_journal_begin(&journal->journal, engine, journal->memory, JOURNAL_BYTES);
	return 0;
}

bool journal_file_mend(struct journal_file *journal)
{
	if (!atomic_exchange(&mapping.has_failed, false))
		return false;
	if (!map_file(journal->file, journal->memory))
		mapping.has_failed = true;
	return true;
}

void journal_file_close(struct journal_file *journal)
{
	if (!journal->memory)
		return;
	sigaction(SIGBUS, &mapping.earlier, NULL);
	munmap(journal->memory, JOURNAL_BYTES);
	close(journal->file);
}
