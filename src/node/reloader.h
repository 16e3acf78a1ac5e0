/* The rules in force, and how they are replaced while the workers go on. It belongs to the main thread. */
#pragma once

#include "node/overrides/override_set.h"
#include "node/persist/snapshotter.h"
#include "server/worker.h"

struct reloader {
	const char *path; /* of the rule file */
	struct worker_pool *pool;
	struct config *config;
	struct override_set overrides;
	struct penstock_engine *engine; /* of the edition's rules with the book's overrides */
	struct snapshotter snapshotter;
	struct generation_list generations; /* the main thread's own */
	struct link configs;
	uv_timer_t sweeper;
	bool is_final; /* the workers are stopping */

	uint64_t reloads, refused_reloads;
	struct penstock_error refusal; /* of the latest reload; empty if it went ahead */

	void (*changed)(struct reloader *reloader); /* `edition`, `engine` and the current shifts are new */
};

/* Set `path`, `crew` and `changed` first. Takes over the edition. */
void reloader_init(struct reloader *reloader, struct loop *loop, struct config *config);

/* Once the workers are open, and before they start. It loads the saved state.
 * Returns: 0, or with *error set: -EINVAL for a damaged state file, or another -errno. */
int reloader_begin(struct reloader *reloader, struct penstock_error *error);

/* Reads the rule file again and puts it in force, or else logs why not and sets `refusal`.
 * is_unasked: nobody has said that the file is ready. */
bool reloader_reload(struct reloader *reloader, const char *cause, bool is_unasked);

/* Puts the book in force as it is now. If that fails, it is logged and the book still `has_changed`. */
void reloader_refresh(struct reloader *reloader);

/* Unix time by the clock that overrides follow, which is Redis's if there is one. */
int64_t reloader_now_ms(const struct reloader *reloader);

void reloader_reopen_logs(struct reloader *reloader);

/* After the workers have closed. */
void reloader_close(struct reloader *reloader);
/* After the loop has closed. It saves the state. Returns: false, with *error set, if that failed. */
bool reloader_free(struct reloader *reloader, struct penstock_error *error);
