/* The rules in force, and how they are replaced while the workers go on. It belongs to the main thread. */
#pragma once

#include "server/keeper.h"
#include "server/overrides/book.h"
#include "server/worker.h"

struct regime {
	const char *path; /* of the rule file */
	struct crew *crew;
	struct edition *edition;
	struct book book;
	struct penstock_engine *engine; /* of the edition's rules with the book's overrides */
	struct keeper keeper;
	struct roster roster; /* the main thread's own */
	struct link editions;
	uv_timer_t sweeper;
	bool is_final; /* the workers are stopping */

	uint64_t reloads, refused_reloads;
	struct penstock_error refusal; /* of the latest reload; empty if it went ahead */

	void (*changed)(struct regime *regime); /* `edition`, `engine` and the current shifts are new */
};

/* Set `path`, `crew` and `changed` first. Takes over the edition. */
void regime_init(struct regime *regime, struct loop *loop, struct edition *edition);

/* Once the workers are open, and before they start. It loads the saved state.
 * Returns: 0, or with *error set: -EINVAL for a damaged state file, or another -errno. */
int regime_begin(struct regime *regime, struct penstock_error *error);

/* Reads the rule file again and puts it in force, or else logs why not and sets `refusal`.
 * is_unasked: nobody has said that the file is ready. */
bool regime_reload(struct regime *regime, const char *cause, bool is_unasked);

/* Puts the book in force as it is now. If that fails, it is logged and the book still `has_changed`. */
void regime_refresh(struct regime *regime);

/* Unix time by the clock that overrides follow, which is Redis's if there is one. */
int64_t regime_now_ms(const struct regime *regime);

void regime_reopen_logs(struct regime *regime);

/* After the workers have closed. */
void regime_close(struct regime *regime);
/* After the loop has closed. It saves the state. Returns: false, with *error set, if that failed. */
bool regime_free(struct regime *regime, struct penstock_error *error);
