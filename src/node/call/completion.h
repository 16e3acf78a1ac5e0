/* A completion ends a receipt. It says how the request's work went, and what it really cost. */
#pragma once

#include "penstock/rules.h"
#include "util/buffer.h"
#include "util/wire.h"

#define COMPLETION_VERSION 2
#define COMPLETION_AMOUNTS_MAX 16

struct completion {
	struct penstock_text receipt; /* as the caller gave it */
	uint8_t result;               /* an enum penstock_result, or 0 */
	uint32_t http_status;         /* or 0 */
	int64_t duration_ns;
	bool is_free;                /* the true cost is 0 */
	struct penstock_amount cost; /* 0: as charged */
	char amounts[256];           /* the true values of attributes: name, NUL, value, NUL... */
};

static inline bool completion_has_cost(const struct completion *completion)
{
	return completion->is_free || completion->cost.units || *completion->amounts;
}

/* Start with a zeroed completion. Each returns NULL, or a phrase that says what is wrong with the text. */
const char *ps_completion_set_cost(struct completion *completion, struct penstock_text text);
const char *ps_completion_add_amount(struct completion *completion, struct penstock_text name,
                                     struct penstock_text value);
/* The text is success, failure, or an HTTP status. */
const char *ps_completion_set_outcome(struct completion *completion, struct penstock_text text);

/* The amounts point into the completion. Returns: how many there are. */
size_t ps_completion_amounts(const struct completion *completion,
                             struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX]);

/* The bytes that nodes exchange through Redis. They are little-endian on every machine, and nodes of different versions
 * must agree on them. */
void ps_completion_put(struct buffer *out, const struct completion *completion);
/* The receipt points into the bytes. Returns: false if too few are left. */
bool ps_completion_take(struct wire_reader *wire, struct completion *completion);
