/* A receipt as its caller holds it. It carries the request's charges, encrypted and signed, so a node keeps nothing for
 * a receipt that is open. The text is base64url of a format byte, the id, the sealed fields and a 16-byte tag. */
#pragma once

#include "core/table/key.h"
#include "redis/store/settlement.h"
#include "util/buffer.h"

#define RECEIPT_TEXT_SIZE 4096
#define RECEIPT_BYTES_MAX ((size_t)(RECEIPT_TEXT_SIZE - 1) / 4 * 3)

/* Besides RECEIPT_LOCAL and RECEIPT_SHARED, which say what kinds of charge it has. */
enum {
	RECEIPT_HAS_PERMITS = 16, /* its worker keeps the job, for its permits or its breakers */
	RECEIPT_HAS_KEY = 32,     /* an idempotency key leads to it */
};

struct receipt {
	struct receipt_id id;
	unsigned flags;
	int64_t expires_unix_ms;
	int64_t key_outlives_ms;      /* how much longer its idempotency key may last */
	uint64_t node;                /* the one that issued it */
	uint32_t worker, slot;        /* where its job is kept */
	struct penstock_text charges; /* see rules/decision/receipt.h */
};

/* What one thread seals with: the fleet's secret if there is a fleet, and else the node's. Start zeroed. */
struct receipt_sealer {
	struct penstock_store *store; /* or NULL */
	const struct key_secret *node_secret;
	unsigned char secret[FLEET_SECRET_BYTES], key[32]; /* the latest secret, and the key that is derived from it */
};

/* Appends the receipt's bytes. */
void ps_receipt_seal(struct receipt_sealer *sealer, const struct receipt *receipt, struct buffer *out);

/* Decrypts into `plain`, which is as long as `sealed`, and which the receipt's charges point into.
 * Returns: 0, -EBADMSG if no node of the fleet sealed it, or -EAGAIN if this node cannot tell. */
int ps_receipt_open(struct receipt_sealer *sealer, struct penstock_text sealed, char *plain, struct receipt *receipt);

/* Returns: the size of the text of so many bytes, with its NUL. */
size_t ps_receipt_text_size(size_t length);
void ps_receipt_format(struct penstock_text sealed, char *text);
/* Returns: the bytes, which are empty if the text is not that of a receipt. */
struct penstock_text ps_receipt_parse(struct penstock_text text, char bytes[RECEIPT_BYTES_MAX]);
