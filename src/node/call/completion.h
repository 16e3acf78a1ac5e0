/* Receipts, and the completions that end them, as text and as bytes. A receipt names an admitted call that can still be
 * ended. A completion says how that call's work went, and what it really cost. */
#pragma once

#include "penstock/rules.h"
#include "util/wire.h"

#define RECEIPT_BYTES 24
#define RECEIPT_TEXT_SIZE (2 * RECEIPT_BYTES + 1)
#define COMPLETION_VERSION 1
#define COMPLETION_BYTES 304
#define COMPLETION_AMOUNTS_MAX 16

struct call_receipt {
	uint64_t worker; /* the id of the worker that holds it, which is unique in the fleet */
	uint64_t nonce;  /* 0 means that there is no receipt */
	uint32_t slot, expires_unix_s;
};

struct completion {
	struct call_receipt receipt;
	uint8_t result;       /* an enum penstock_result, or 0 */
	uint32_t http_status; /* or 0 */
	int64_t duration_ns;
	bool is_free;                /* the true cost is 0 */
	struct penstock_amount cost; /* 0: as charged */
	char amounts[256];           /* the true values of attributes: name, NUL, value, NUL... */
};

/* Returns: `text`, which is what a caller is given. */
char *ps_receipt_format(const struct call_receipt *receipt, char text[RECEIPT_TEXT_SIZE]);

/* Start with a zeroed completion. Each returns NULL, or a phrase that says what is wrong with the text. */
const char *ps_completion_set_receipt(struct completion *completion, struct penstock_text text);
const char *ps_completion_set_cost(struct completion *completion, struct penstock_text text);
const char *ps_completion_add_amount(struct completion *completion, struct penstock_text name,
                                     struct penstock_text value);
/* The text is success, failure, or an HTTP status. */
const char *ps_completion_set_outcome(struct completion *completion, struct penstock_text text);

/* The amounts point into the completion. Returns: how many there are. */
size_t ps_completion_amounts(const struct completion *completion,
                             struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX]);

/* The bytes that nodes exchange through Redis. They are little-endian on every machine, and nodes of different versions
 * must agree on them. Returns: the end of what it wrote. */
char *ps_completion_put(char *out, const struct completion *completion);
/* Returns: false if too few bytes are left. */
bool ps_completion_take(struct wire_reader *wire, struct completion *completion);
