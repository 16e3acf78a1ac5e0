#include "node/persist/snapshotter.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "node/persist/durable_file.h"
#include "util/error.h"
#include "util/thread.h"

/* A power cut loses what was charged since the last finished save began. That is at most the interval between two
 * starts, plus one save. The interval is this less twice the last save's duration, which keeps the loss under 5 s. */
#define LOSS_MAX_NS (4 * PENSTOCK_SECOND)
#define JOURNAL_CHECK_NS (200 * PENSTOCK_MILLISECOND)

/* ---- Loading ---- */

int ps_snapshotter_refuse(const struct snapshotter *snapshotter, const char *problem, struct penstock_error *error)
{
	fails(error,
	      "the state file %.700s %s. It is left as it is: restore it, or move it away to start with every limit "
	      "unused",
	      snapshotter->path, problem);
	return -EINVAL;
}

static int fail_to_keep(const struct snapshotter *snapshotter, int code, struct penstock_error *error)
{
	fails(error, "cannot keep state in %.700s: %s. Name another `state_file`, or `none`", snapshotter->path,
	      code == -EWOULDBLOCK ? "another server is using it" : strerror(-code));
	return code == -EINVAL ? -EIO : code;
}

/* Creates the folder and its parents. Returns: 0 or -errno. */
static int make_folder(char *path)
{
	struct stat status;
	if (!stat(path, &status))
		return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
	char *slash = strrchr(path, '/');
	int code = 0;
	if (slash && slash != path) {
		*slash = '\0';
		code = make_folder(path);
		*slash = '/';
	}
	return code || !mkdir(path, 0700) || errno == EEXIST ? code : -errno;
}

/* The lock is on a file of its own, since each save replaces the state file. */
static int take_lock(struct snapshotter *snapshotter)
{
	char name[PATH_MAX + sizeof(".lock")];
	const int code = make_folder(snapshotter->folder);
	if (code)
		return code;
	snprintf(name, sizeof(name), "%s.lock", snapshotter->path);
	snapshotter->lock_file = open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	return snapshotter->lock_file < 0 || flock(snapshotter->lock_file, LOCK_EX | LOCK_NB) ? -errno : 0;
}

static int read_state(struct snapshotter *snapshotter, struct penstock_error *error)
{
	const int code = ps_file_map(snapshotter->path, &snapshotter->bytes);
	if (code)
		return code == -ENOENT ? 0 : fail_to_keep(snapshotter, code, error);
	const char *problem = ps_state_parse(snapshotter->bytes, &snapshotter->saved);
	return problem ? ps_snapshotter_refuse(snapshotter, problem, error) : 0;
}

int ps_snapshotter_open(struct snapshotter *snapshotter, const struct state_settings *settings, const char *version,
                        struct logger *logger, struct penstock_error *error)
{
	char path[PATH_MAX], target[PATH_MAX];
	struct stat status;
	int code = ps_state_path(settings, path);
	if (!succeeds(error, code, "name", "the state file") || !*path)
		return code;
	*snapshotter = (struct snapshotter){
		.logger = logger, .lock_file = -1, .lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER
	};
	char *resolved = realpath(path, target) ? target : path;
	snprintf(snapshotter->path, sizeof(snapshotter->path), "%s", resolved);
	snprintf(snapshotter->journal_path, sizeof(snapshotter->journal_path), "%s.journal", resolved);
	snprintf(snapshotter->folder, sizeof(snapshotter->folder), "%s", dirname(resolved));
	if (!stat(snapshotter->path, &status) && !S_ISREG(status.st_mode)) {
		fails(error, "the state file %.600s is not a regular file", snapshotter->path);
		return -EINVAL;
	}
	code = take_lock(snapshotter);
	if (code)
		return fail_to_keep(snapshotter, code, error);
	ps_state_adopt(snapshotter->path, settings, version, logger);
	ps_state_record_owner(snapshotter->lock_file, settings, version);
	return read_state(snapshotter, error);
}

static void unmap_file(struct snapshotter *snapshotter)
{
	ps_file_unmap(snapshotter->bytes);
	snapshotter->bytes.bytes = NULL;
	snapshotter->saved.metadata = snapshotter->saved.records = penstock_text("");
}

/* Replays the journal. A crash during a flood leaves full tables, which must not keep the node from starting. */
static int recover(const struct snapshotter *snapshotter, struct penstock_engine *engine)
{
	const int code =
	        ps_journal_file_replay(snapshotter->journal_path, engine, &snapshotter->saved, snapshotter->extension);
	if (code == -ENOSPC)
		LOG_ERROR_TO(
		        snapshotter->logger,
		        "some keys from the last seconds before the crash do not fit in `memory`, and start unused");
	return code == -ENOSPC ? 0 : code;
}

int ps_snapshotter_load(struct snapshotter *snapshotter, struct penstock_engine *engine,
                        struct state_extension *extension, struct penstock_error *error)
{
	snapshotter->extension = extension;
	int code = snapshotter->bytes.bytes ? ps_state_load(engine, &snapshotter->saved, snapshotter->extension) : 0;
	if (!code && snapshotter->bytes.bytes)
		code = recover(snapshotter, engine);
	if (code == -ENOSPC) {
		ps_snapshotter_refuse(snapshotter, "has more keys than fit in `memory` under these rules", error);
		return code;
	}
	unmap_file(snapshotter);
	if (code == -EINVAL)
		return ps_snapshotter_refuse(snapshotter, "is damaged", error);
	succeeds(error, code, "load the state file", snapshotter->path);
	return code;
}

/* ---- Saving ---- */

static int write_state(void *context, int file)
{
	struct snapshotter *snapshotter = context;
	pthread_mutex_lock(&snapshotter->lock);
	const int code =
	        ps_state_save(snapshotter->engine, penstock_text(snapshotter->metadata ? snapshotter->metadata : ""),
	                      snapshotter->extension, file);
	pthread_mutex_unlock(&snapshotter->lock);
	snapshotter->size = lseek(file, 0, SEEK_CUR);
	return code;
}

static int save(struct snapshotter *snapshotter)
{
	const int64_t began_ns = system_monotonic_ns(), began_unix_ns = system_unix_ns();
	const int code = ps_file_replace(snapshotter->path, write_state, snapshotter);
	snapshotter->duration_ns = code ? 0 : system_monotonic_ns() - began_ns;
	snapshotter->failures += code != 0;
	if (code)
		return code;
	snapshotter->saved_ns = began_unix_ns;
	ps_journal_saved(&snapshotter->journal.journal);
	return 0;
}

static void save_and_log(struct snapshotter *snapshotter)
{
	if (ps_journal_file_reattach(&snapshotter->journal))
		LOG_ERROR_TO(snapshotter->logger,
		             "cannot write to %s: a crash would lose the charges since the last save",
		             snapshotter->journal_path);
	const int code = save(snapshotter);
	if (code && !snapshotter->is_failing)
		LOG_ERROR_TO(snapshotter->logger, "cannot save the state to %s: %s", snapshotter->path,
		             strerror(-code));
	else if (!code && snapshotter->is_failing)
		LOG_INFO_TO(snapshotter->logger, "the state is saved to %s again", snapshotter->path);
	snapshotter->is_failing = code;
}

/* A count that rises whenever a key may have changed, so that an idle node does not save. */
static uint64_t activity_of(const struct snapshotter *snapshotter)
{
	const struct counter_totals sum = ps_engine_totals(snapshotter->engine);
	uint64_t activity = sum.ended + sum.verdicts[PENSTOCK_ALLOW] + sum.verdicts[PENSTOCK_DENY];
	for (struct state_extension *extension = snapshotter->extension; extension; extension = extension->next)
		activity += extension->activity ? extension->activity(extension) : 0;
	return activity;
}

static void share_journal(const struct snapshotter *snapshotter, struct journal *journal)
{
	for (struct state_extension *extension = snapshotter->extension; extension; extension = extension->next)
		if (extension->use_journal)
			extension->use_journal(extension, journal);
}

static void *run_saver(void *argument)
{
	struct snapshotter *snapshotter = argument;
	uint64_t saved_activity = 0;
	int64_t began_ns = system_monotonic_ns();
	pthread_mutex_lock(&snapshotter->lock);
	for (;;) {
		const int64_t due_ns = began_ns + later(LOSS_MAX_NS - 2 * snapshotter->duration_ns, 0);
		while (!snapshotter->has_new_metadata && !snapshotter->is_stopping && system_monotonic_ns() < due_ns &&
		       !journal_is_filling(&snapshotter->journal.journal)) {
			const int64_t next_ns = earlier(due_ns, system_monotonic_ns() + JOURNAL_CHECK_NS);
			wait_on(&snapshotter->wake, &snapshotter->lock,
			        (struct timespec){ next_ns / PENSTOCK_SECOND, next_ns % PENSTOCK_SECOND });
		}
		if (snapshotter->is_stopping)
			break;
		began_ns = system_monotonic_ns();
		const uint64_t activity = activity_of(snapshotter);
		const bool has_changed = snapshotter->has_new_metadata || snapshotter->has_new_engine ||
		                         activity != saved_activity ||
		                         journal_is_filling(&snapshotter->journal.journal) || snapshotter->is_failing;
		saved_activity = activity;
		snapshotter->has_new_metadata = snapshotter->has_new_engine = false;
		pthread_mutex_unlock(&snapshotter->lock);
		if (has_changed)
			save_and_log(snapshotter);
		else
			snapshotter->saved_ns = system_unix_ns();
		pthread_mutex_lock(&snapshotter->lock);
	}
	pthread_mutex_unlock(&snapshotter->lock);
	return NULL;
}

void ps_snapshotter_pause(struct snapshotter *snapshotter)
{
	if (*snapshotter->path)
		pthread_mutex_lock(&snapshotter->lock);
}

void ps_snapshotter_resume(struct snapshotter *snapshotter, struct penstock_engine *engine, char *metadata)
{
	if (!*snapshotter->path) {
		free(metadata);
		return;
	}
	const bool is_new = metadata && (!snapshotter->metadata || strcmp(metadata, snapshotter->metadata) != 0);
	free(is_new ? snapshotter->metadata : metadata);
	if (is_new)
		snapshotter->metadata = metadata;
	snapshotter->has_new_metadata |= is_new;
	snapshotter->has_new_engine |= engine != snapshotter->engine;
	snapshotter->engine = engine;
	pthread_cond_signal(&snapshotter->wake);
	pthread_mutex_unlock(&snapshotter->lock);
}

bool ps_snapshotter_start(struct snapshotter *snapshotter, bool has_sparse_journal, struct penstock_error *error)
{
	if (!*snapshotter->path)
		return true;
	snapshotter->has_new_metadata = snapshotter->has_new_engine = false;
	int code = save(snapshotter);
	const int journal_code = code ? 0
	                              : ps_journal_file_open(&snapshotter->journal, snapshotter->journal_path,
	                                                     snapshotter->engine, has_sparse_journal);
	if (!code && !journal_code)
		share_journal(snapshotter, &snapshotter->journal.journal);
	if (journal_code)
		LOG_ERROR_TO(snapshotter->logger,
		             "cannot map %s: %s. A crash would lose the charges since the last save",
		             snapshotter->journal_path, strerror(-journal_code));
	if (!code)
		code = ps_thread_create(&snapshotter->thread, run_saver, snapshotter);
	snapshotter->has_thread = !code;
	if (code)
		fail_to_keep(snapshotter, code, error);
	return !code;
}

bool ps_snapshotter_close(struct snapshotter *snapshotter, struct penstock_error *error)
{
	if (!*snapshotter->path)
		return true;
	bool is_saved = true;
	if (snapshotter->has_thread) {
		pthread_mutex_lock(&snapshotter->lock);
		snapshotter->is_stopping = true;
		pthread_cond_signal(&snapshotter->wake);
		pthread_mutex_unlock(&snapshotter->lock);
		pthread_join(snapshotter->thread, NULL);
		is_saved = succeeds(error, save(snapshotter), "save the state to", snapshotter->path);
		if (is_saved)
			unlink(snapshotter->journal_path);
	}
	share_journal(snapshotter, NULL);
	ps_journal_file_close(&snapshotter->journal);
	if (snapshotter->lock_file >= 0)
		close(snapshotter->lock_file);
	unmap_file(snapshotter);
	free(snapshotter->metadata);
	return is_saved;
}
