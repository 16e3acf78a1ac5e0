/* What stands behind the three doors on one worker. A call passes through, in order:
 *   repeats.c    its idempotency key is claimed, or leads to an earlier answer
 *   call.c       the rules decide it, or own_limit.c does; a wait is held until it is over
 *   receipts.c   its job is kept, until an ending arrives by mail.c or the receipt expires */
#pragma once

#include "core/bucket.h"
#include "rules/state/file.h"
#include "server/service/call.h"
#include "server/service/memo.h"
#include "server/service/shelf.h"
#include "util/clock.h"

#define OWN_LIMITS_KEPT 256

struct mailbox {
	uint64_t desk;
	pthread_mutex_t lock;
	struct link letters;
	uv_async_t *bell; /* NULL while it takes no mail */
};

/* What the desks of a process share. */
struct office {
	struct clock clock;
	struct key_secret secret;
	struct shelf answers, own_limits;
	struct key_secret key_secret; /* of the shelves: the engine's, since they are saved with it */
	struct state_guest guest;
	struct mailbox *mailboxes;
	size_t mailbox_count, desk_count;
};

/* Start zeroed, and close also after a failure. Returns: 0 or -errno. */
int office_open(struct office *office, const struct service_settings *settings, size_t desk_count);
void office_close(struct office *office);

/* What a desk works with under one set of rules. */
struct tenure {
	const struct service_settings *settings;
	struct penstock_caller *caller;
	size_t *users;                 /* it lasts for as long as anything is counted here */
	const struct cors *cors;       /* or NULL */
	struct jwt_verifier *verifier; /* or NULL */
};

struct desk {
	struct office *office;
	struct loop *loop;
	struct alarm_clock *alarms;
	struct penstock_store *store; /* NULL without Redis */
	const struct tenure *tenure;  /* the present one */

	struct link spares;
	size_t spare_count;
	struct link orphans; /* released, but still to be decided for the sake of a repeat */
	uint64_t nonces;

	struct buffer receipts, free_slots; /* of calls, and of indexes into those */
	size_t receipt_count;
	struct mailbox *mailbox;
	uv_async_t bell;
	uv_timer_t collector;
	struct note *collection;

	struct known_limit *known_limits[OWN_LIMITS_KEPT];
};

/* Set the first four fields. Returns: 0, or a libuv error with nothing to close. */
int desk_open(struct desk *desk);
/* Release the listeners' calls first. The structure must outlive the loop's next turn. */
void desk_close(struct desk *desk);

/* Returns: a number that no one can foresee, and not 0. */
uint64_t desk_nonce(struct desk *desk);

static inline const struct door *door_of(const struct call *call)
{
	return &call->desk->tenure->settings->doors[call->door];
}

/* ---- call.c ---- */

/* From here on the call keeps the present rules alive, in place of those that it began under. */
void call_renew_tenure(struct call *call);
void call_decide(struct call *call);
void call_answer(struct call *call);
/* Answers a call whose reply has been decided, at once or when its wait is over. */
void call_answer_when_due(struct call *call, int64_t due_ns);
void call_recycle_if_done(struct call *call);

/* ---- repeats.c ---- */

/* It is then decided, or answered as an earlier call was, now or later. */
void repeats_claim(struct call *call);
void repeats_remember(struct call *call, int64_t due_ns);

/* ---- receipts.c ---- */

/* Returns: false if there is no room. */
bool receipt_issue(struct call *call, int64_t due_ns);
/* Its job is then the caller's to end. */
void receipt_revoke(struct call *call);
enum reply_status receipt_end(struct desk *desk, const struct ending *ending);
void receipts_close(struct desk *desk);

/* ---- mail.c ---- */

int mail_open(struct desk *desk);
/* Collects the endings that other nodes post, for as long as this desk has receipts out. */
void mail_watch(struct desk *desk);
void mail_abandon(struct call *call);
/* For a loop that will soon stop running, once the listeners have released their calls. May be repeated. */
void mail_refuse(struct desk *desk);
void mail_close(struct desk *desk);

/* ---- own_limit.c ---- */

/* Returns: whether the reply is set. Else own_limit.c goes on with call_answer(). */
bool own_limit_decide(struct call *call);
void own_limit_settle(struct call *call, uint64_t true_cost);
void own_limit_finish(struct call *call);
void own_limits_close(struct desk *desk);

/* ---- kept_state.c ---- */

/* A record on the shelf of own limits. */
struct kept_state {
	int64_t expires_ns;
	uint64_t count, capacity; /* only a bucket has a capacity */
	int64_t period_ns;
	struct bucket state; /* or a fixed window, which is no larger */
};

/* Note a record that has changed in the journal, while its spot is locked. */
void desk_journal(const struct desk *desk, const struct shelf *shelf, const struct shelf_spot *spot);

/* The shelves' part in the state file. Returns: NULL if the office is not open. */
struct state_guest *office_guest(struct office *office);
