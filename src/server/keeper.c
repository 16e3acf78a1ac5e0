#include "server/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rules/engine.h"
#include "server/base/failure.h"
#include "server/base/log.h"
#include "server/state_path.h"
#include "util/clock.h"

/* A power cut loses what was charged since the last finished save began: one gap between starts, and one save. The gap
 * leaves room within 5 s for a save that takes twice as long as the last. */
#define LOSS_MAX_NS (4 * PENSTOCK_SECOND)

/* ---- Loading ---- */

int keeper_refuse(const struct keeper *keeper, const char *problem, struct penstock_error *error)
{
	fails(error,
	      "the state file %.700s %s. It is left as it is: restore it, or move it away to start with every limit "
	      "unused",
	      keeper->path, problem);
	return -EINVAL;
}

static int fail_to_keep(const struct keeper *keeper, int code, struct penstock_error *error)
{
	fails(error, "cannot keep state in %.700s: %s. Name another `state_file`, or `none`", keeper->path,
	      code == -EWOULDBLOCK ? "another server is using it" : strerror(-code));
	return code == -EINVAL ? -EIO : code;
}

/* The lock is on a file of its own, since each save replaces the state file. */
static int lock_path(struct keeper *keeper)
{
	g_autofree char *folder = g_path_get_dirname(keeper->path), *name = g_strconcat(keeper->path, ".lock", NULL);
	if (g_mkdir_with_parents(folder, 0700))
		return -errno;
	keeper->lock_file = open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	return keeper->lock_file < 0 || flock(keeper->lock_file, LOCK_EX | LOCK_NB) ? -errno : 0;
}

/* The file is mapped, so that the system can drop its pages: a copy beside the keys would take a restart past `memory`.
 */
static int read_state(struct keeper *keeper, struct penstock_error *error)
{
	const int file = open(keeper->path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return errno == ENOENT ? 0 : fail_to_keep(keeper, -errno, error);
	const size_t length = (size_t)later(lseek(file, 0, SEEK_END), 0);
	const char *bytes = length ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
	const int code = bytes == MAP_FAILED ? -errno : 0;
	close(file);
	if (code)
		return fail_to_keep(keeper, code, error);
	keeper->bytes = (struct penstock_text){ bytes, length };
	const char *problem = ps_state_open(keeper->bytes, &keeper->saved);
	return problem ? keeper_refuse(keeper, problem, error) : 0;
}

void keeper_note_version(const struct keeper *keeper, const struct penstock_rules *rules, const char *version)
{
	if (keeper->path)
		state_path_note_owner(keeper->lock_file, rules, version);
}

int keeper_open(struct keeper *keeper, const struct penstock_rules *rules, const char *version,
                struct penstock_error *error)
{
	char path[PATH_MAX], target[PATH_MAX];
	struct stat status;
	if (!state_path_read(rules, path, error))
		return -EINVAL;
	if (!*path)
		return 0;
	*keeper = (struct keeper){ .path = g_strdup(realpath(path, target) ? target : path),
		                   .lock_file = -1,
		                   .lock = PTHREAD_MUTEX_INITIALIZER,
		                   .wake = PTHREAD_COND_INITIALIZER };
	keeper->journal_path = g_strconcat(keeper->path, ".journal", NULL);
	if (!stat(keeper->path, &status) && !S_ISREG(status.st_mode)) {
		fails(error, "the state file %.600s is not a regular file", keeper->path);
		return -EINVAL;
	}
	const int code = lock_path(keeper);
	if (code)
		return fail_to_keep(keeper, code, error);
	state_path_adopt(keeper->path, rules, version);
	keeper_note_version(keeper, rules, version);
	return read_state(keeper, error);
}

static void drop_bytes(struct keeper *keeper)
{
	if (keeper->bytes.bytes)
		munmap((char *)keeper->bytes.bytes, keeper->bytes.length);
	keeper->bytes.bytes = NULL;
	keeper->saved.notes = keeper->saved.records = penstock_text("");
}

/* A crash in a flood leaves full tables, which must not keep the server from starting. */
static int recover(const struct keeper *keeper, struct penstock_engine *engine)
{
	const int code = journal_file_replay(keeper->journal_path, engine, &keeper->saved, keeper->guest);
	if (code == -ENOSPC)
		LOG_ERROR("some keys from the last seconds before the crash do not fit in `memory`, and start unused");
	return code == -ENOSPC ? 0 : code;
}

int keeper_load(struct keeper *keeper, struct penstock_engine *engine, struct state_guest *guest,
                struct penstock_error *error)
{
	keeper->guest = guest;
	int code = keeper->bytes.bytes ? ps_state_load(engine, &keeper->saved, keeper->guest) : 0;
	if (!code && keeper->bytes.bytes)
		code = recover(keeper, engine);
	if (code == -ENOSPC) {
		keeper_refuse(keeper, "has more keys than fit in `memory` under these rules", error);
		return code;
	}
	drop_bytes(keeper);
	if (code == -EINVAL)
		return keeper_refuse(keeper, "is damaged", error);
	succeeds(error, code, "load the state file", keeper->path);
	return code;
}

/* ---- Saving ---- */

static int flush_folder(const char *path)
{
	g_autofree char *name = g_path_get_dirname(path);
	const int folder = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const int code = folder < 0 || (fsync(folder) && errno != EINVAL) ? -errno : 0;
	if (folder >= 0)
		close(folder);
	return code;
}

static int write_state(struct keeper *keeper, int file)
{
	pthread_mutex_lock(&keeper->lock);
	const int code =
	        ps_state_write(keeper->engine, penstock_text(keeper->notes ? keeper->notes : ""), keeper->guest, file);
	pthread_mutex_unlock(&keeper->lock);
	keeper->size = lseek(file, 0, SEEK_CUR);
	return code || !fsync(file) ? code : -errno;
}

/* The old file stays whole until the new one is. Returns: 0 or -errno. */
static int replace_file(struct keeper *keeper)
{
	g_autofree char *draft = g_strconcat(keeper->path, ".new", NULL);
	unlink(draft);
	const int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file < 0)
		return -errno;
	int code = write_state(keeper, file);
	if (close(file) && !code)
		code = -errno;
	if (!code && !rename(draft, keeper->path))
		return flush_folder(keeper->path);
	code = code ? code : -errno;
	unlink(draft);
	return code;
}

static int save(struct keeper *keeper)
{
	const int64_t began_ns = system_monotonic_ns(), began_unix_ns = system_unix_ns();
	const int code = replace_file(keeper);
	keeper->duration_ns = code ? 0 : system_monotonic_ns() - began_ns;
	keeper->failures += code != 0;
	if (code)
		return code;
	keeper->saved_ns = began_unix_ns;
	ps_journal_saved(&keeper->journal.journal);
	return 0;
}

static void save_and_tell(struct keeper *keeper)
{
	if (journal_file_mend(&keeper->journal))
		LOG_ERROR("cannot write to %s: a crash would lose the charges since the last save",
		          keeper->journal_path);
	const int code = save(keeper);
	if (code && !keeper->is_failing)
		LOG_ERROR("cannot save the state to %s: %s", keeper->path, strerror(-code));
	else if (!code && keeper->is_failing)
		LOG_INFO("the state is saved to %s again", keeper->path);
	keeper->is_failing = code;
}

/* It rises whenever a key may have changed. */
static uint64_t activity_of(const struct penstock_engine *engine)
{
	const struct tally_sum sum = ps_tally_sum(&engine->lineage->tally);
	return sum.ended + sum.verdicts[PENSTOCK_ALLOW] + sum.verdicts[PENSTOCK_DENY];
}

static void *keep_saving(void *argument)
{
	struct keeper *keeper = argument;
	uint64_t saved_activity = 0;
	int64_t began_ns = system_monotonic_ns();
	pthread_mutex_lock(&keeper->lock);
	for (;;) {
		const int64_t due_ns = began_ns + later(LOSS_MAX_NS - 2 * keeper->duration_ns, 0);
		const struct timespec due = { due_ns / PENSTOCK_SECOND, due_ns % PENSTOCK_SECOND };
		for (int is_due = 0; !is_due && !keeper->has_news && !keeper->is_stopping;)
			is_due = pthread_cond_clockwait(&keeper->wake, &keeper->lock, CLOCK_MONOTONIC, &due);
		if (keeper->is_stopping)
			break;
		began_ns = system_monotonic_ns();
		const uint64_t activity = activity_of(keeper->engine);
		const bool has_changed =
		        keeper->has_news || keeper->has_new_engine || activity != saved_activity || keeper->is_failing;
		saved_activity = activity;
		keeper->has_news = keeper->has_new_engine = false;
		pthread_mutex_unlock(&keeper->lock);
		if (has_changed)
			save_and_tell(keeper);
		else
			keeper->saved_ns = system_unix_ns();
		pthread_mutex_lock(&keeper->lock);
	}
	pthread_mutex_unlock(&keeper->lock);
	return NULL;
}

void keeper_pause(struct keeper *keeper)
{
	if (keeper->path)
		pthread_mutex_lock(&keeper->lock);
}

void keeper_resume(struct keeper *keeper, struct penstock_engine *engine, char *notes)
{
	if (!keeper->path) {
		free(notes);
		return;
	}
	const bool are_new = notes && (!keeper->notes || strcmp(notes, keeper->notes) != 0);
	free(are_new ? keeper->notes : notes);
	if (are_new)
		keeper->notes = notes;
	keeper->has_news |= are_new;
	keeper->has_new_engine |= engine != keeper->engine;
	keeper->engine = engine;
	pthread_cond_signal(&keeper->wake);
	pthread_mutex_unlock(&keeper->lock);
}

bool keeper_start(struct keeper *keeper, struct penstock_error *error)
{
	if (!keeper->path)
		return true;
	keeper->has_news = keeper->has_new_engine = false;
	int code = save(keeper);
	const int journal_code = code ? 0 : journal_file_open(&keeper->journal, keeper->journal_path, keeper->engine);
	if (journal_code)
		LOG_ERROR("cannot map %s: %s. A crash would lose the charges since the last save", keeper->journal_path,
		          strerror(-journal_code));
	if (!code)
		code = -pthread_create(&keeper->thread, NULL, keep_saving, keeper);
	keeper->has_thread = !code;
	if (code)
		fail_to_keep(keeper, code, error);
	return !code;
}

bool keeper_close(struct keeper *keeper, struct penstock_error *error)
{
	if (!keeper->path)
		return true;
	bool is_saved = true;
	if (keeper->has_thread) {
		pthread_mutex_lock(&keeper->lock);
		keeper->is_stopping = true;
		pthread_cond_signal(&keeper->wake);
		pthread_mutex_unlock(&keeper->lock);
		pthread_join(keeper->thread, NULL);
		is_saved = succeeds(error, save(keeper), "save the state to", keeper->path);
		if (is_saved)
			unlink(keeper->journal_path);
	}
	journal_file_close(&keeper->journal);
	if (keeper->lock_file >= 0)
		close(keeper->lock_file);
	drop_bytes(keeper);
	free(keeper->notes);
	g_free(keeper->journal_path);
	g_free(keeper->path);
	return is_saved;
}
