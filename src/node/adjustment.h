/* An operator's changes to what keys have left: topping them up, which for a total restocks it, and loading what they
 * used under another limiter. Each key is one job of the engine. An adjustment goes on to its end even if the operator
 * has stopped waiting, so that a retry with the same idempotency key can be told what became of it. */
#pragma once

#include "node/actions.h"

#define ADJUSTMENT_ROWS_MAX 1000

enum adjustment_kind {
	ADJUST_RESTOCK, /* a top-up that only a total may have */
	ADJUST_TOP_UP,
	ADJUST_LOAD,
};

enum adjustment_outcome {
	ADJUSTMENT_DONE,
	ADJUSTMENT_PARTIAL,  /* the rows that are not `is_done` may or may not have been */
	ADJUSTMENT_NOT_DONE, /* so it is safe to try again */
	ADJUSTMENT_KEY_REUSED,
	ADJUSTMENT_BUSY, /* an earlier call with its idempotency key has not ended */
};

struct adjusted_row {
	bool is_done, has_remaining;
	struct penstock_amount remaining;
	char key[SHOWN_KEY_SIZE];
};

struct adjustment_result {
	enum adjustment_outcome outcome;
	const char *problem; /* a phrase, unless it is done */
	bool is_repeat;      /* this is how an earlier call ended, and nothing was done now */
	bool is_shared;      /* or else it holds on this node alone */
	const char *rule;
	const struct adjusted_row *rows;
	size_t count;
};

struct adjustment_run;

struct adjustment_request {
	enum adjustment_kind kind;
	const char *who;
	const char *idempotency_key; /* or NULL */
	struct call_worker *worker;  /* of the node's thread, for that key */
	/* Called once, perhaps before the start returns. The result lasts only for this call. */
	void (*done)(void *context, const struct adjustment_result *result);
	void *context;
};

/* The request and the rows are copied. If one row is wrong, none is applied. *handle is NULL again by the time that
 * `done` is called. A dry run only checks the rows, and does not call it.
 * Returns: 0; or with *error set and no `done`: -EINVAL or -ENOMEM. */
int ps_adjustment_start(struct node *node, const struct adjustment_request *request, struct key_rows *rows,
                        struct adjustment_run **handle, struct penstock_error *error);

/* `done` will not be called. It sets *adjustment to NULL, and does nothing if that is so already. */
void ps_adjustment_detach(struct adjustment_run **adjustment);

/* Abandons those that have not ended. Call it before their call worker is closed. */
void ps_adjustments_close(struct node *node);
