/* The passes of one waiting room: which are alive, until when, and how many each key has.
 *
 * Every process has the whole table, so checking a pass needs no store. The copies of a shared room send each other
 * their changes through the store, in the background (pass_call.h). Changes can be merged in any order and more than
 * once: the later expiry wins, and an ended pass stays ended. Any number of threads may share a table. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "rules/config/room.h"
#include "rules/room/expiring_table.h"
#include "rules/room/ticket.h"
#include "util/clock.h"
#include "util/list.h"

#define PASS_RECORD_BYTES 23

struct pass {
	uint64_t line; /* a secret hash of its key */
	uint64_t id;
	int64_t until_ms; /* Unix time by the table's clock. An ended pass is remembered until then */
	bool is_ended;
};

struct pass_entry {
	struct expiring_entry entry;
	struct pass pass;
	int64_t rate_due_ns; /* the monotonic time at which its bucket for `pass_rate` is full again */
	struct link unsent;  /* in one of the two lists of struct pass_link, or in neither */
};

/* How a copy of a shared table keeps up with the store. */
struct pass_link {
	struct link unsent, sending; /* the passes whose changes the store has not confirmed */
	int64_t created_us;          /* names the store's table; it changes when that has lost something */
	int64_t cursor;              /* the latest change that this copy has read */
	int64_t skew_ns;             /* the store's clock less this one's */
	bool is_restoring;           /* the store may lack passes that this copy has */
	bool is_reachable;
	bool has_tried; /* it has read the store's table to the end, or has failed to */
	pthread_cond_t tried;
};

struct penstock_passes {
	pthread_mutex_t lock;
	atomic_size_t references;
	bool is_shared;
	atomic_bool has_synced; /* until then, a shared table may lack the secret of a valid pass */
	struct pass_link link;

	struct key_secret secret; /* it does not change when the room's epoch does */
	int64_t secret_made_us;
	struct expiring_table entries;
	struct expiring_table lines; /* how many live passes each key has */
	size_t alive;
	int64_t now_ns; /* of the latest ps_passes_expire */

	struct key_secret id_secret; /* this process's own */
	atomic_uint_least64_t ids_made;
};

enum pass_state {
	PASS_UNKNOWN,
	PASS_ALIVE,
	PASS_OVER,
};

/* Returns: 0 or -errno. */
int ps_passes_new(bool is_shared, struct penstock_passes **passes);
void ps_passes_release(struct penstock_passes *passes); /* NULL is fine */

/* Returns: an id that no other pass has, in any process. */
uint64_t ps_pass_new_id(struct penstock_passes *passes);

/* key: NULL if a pass for any key will do. Returns: whether the token is genuine and its pass alive. */
bool ps_pass_check(struct penstock_passes *passes, const struct pass_token *token, const struct penstock_text *key,
                   int64_t unix_ns, struct pass *pass);

/* Sets *pass unless the id is unknown. */
enum pass_state ps_pass_find(struct penstock_passes *passes, uint64_t id, int64_t unix_ns, struct pass *pass);

/* Count a request against `pass_rate`, and renew the pass if that is due, which changes pass->until_ms.
 * Returns: 0, or how long the request must wait. */
int64_t ps_pass_use(struct penstock_passes *passes, const struct room_settings *settings, struct pass *pass,
                    struct moment now);

/* A pass that is not in the table yet. */
struct pass ps_pass_draft(struct penstock_passes *passes, const struct room_settings *settings,
                          struct penstock_text key, uint64_t id, int64_t unix_ns);

/* Add a drafted pass, unless its key has `most` already. If it is alive already, that counts as success too.
 * Returns: whether it is alive. */
bool ps_pass_grant(struct penstock_passes *passes, const struct pass *pass, uint64_t most, int64_t unix_ns);

/* Sets pass->is_ended. */
void ps_pass_end(struct penstock_passes *passes, struct pass *pass);

struct pass_token ps_pass_sign(struct penstock_passes *passes, const struct pass *pass);

struct pass_supply {
	uint64_t left;       /* how many more the key may have now */
	int64_t interval_ns; /* about how often a place is freed; 0 if the cap does not seem to hold anybody up */
};

/* is_strict: none are left while the store cannot confirm that. */
struct pass_supply ps_pass_supply(struct penstock_passes *passes, const struct room_settings *settings,
                                  struct penstock_text key, bool is_strict, int64_t unix_ns);

size_t ps_passes_alive(struct penstock_passes *passes, int64_t unix_ns);

/* Names the table's secret in the journal. Replaying does nothing if the table has another secret by now. */
struct key ps_passes_name(struct penstock_passes *passes);
void ps_passes_replay(struct penstock_passes *passes, struct key name, const struct pass *pass);

/* ---- With the lock held ---- */

/* Forget every pass, since none is valid under another secret. */
void ps_passes_set_secret(struct penstock_passes *passes, const struct key_secret *secret, int64_t made_us);

/* Drop the passes that have expired. Returns: the Unix time by the table's clock. */
int64_t ps_passes_expire(struct penstock_passes *passes, int64_t unix_ns);

/* is_own: the change was made here, so the other copies must be told.
 * Returns: NULL if the pass is new, and the table is full or memory is short. */
struct pass_entry *ps_passes_merge(struct penstock_passes *passes, const struct pass *pass, bool is_own);

/* ---- A pass in the state file and in the store's messages ---- */

static inline char *pass_put(char *out, const struct pass *pass)
{
	out = wire_put(wire_put(out, pass->line, 8), pass->id, 8);
	return wire_put(wire_put(out, (uint64_t)pass->until_ms, 6), pass->is_ended, 1);
}

static inline struct pass pass_take(struct wire_reader *wire)
{
	struct pass pass = { .line = wire_take(wire, 8) };
	pass.id = wire_take(wire, 8);
	pass.until_ms = (int64_t)wire_take(wire, 6);
	pass.is_ended = wire_take(wire, 1);
	return pass;
}
