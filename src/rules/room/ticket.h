/* Signed tickets, and finding them and passes in a request. A ticket is hex text: a serial, its expiry time, and 96
 * bits of SipHash over those two and the line's id. */
#pragma once

#include "core/table/key.h"
#include "penstock/room.h"

/* A serial is a number that the room gives only once, with a flag for a visitor who came before the opening. */
#define SERIAL_NUMBERS (UINT32_C(1) << 30)
#define SERIAL_EARLY SERIAL_NUMBERS

#define TICKET_BYTES 20

struct ticket {
	char bytes[TICKET_BYTES];
};

#define PASS_BYTES 32
#define PASS_SEPARATOR '.' /* between the passes in one cookie */
#define PASS_TOKENS_MAX 20

/* A pass as its visitor holds it, once the hex is decoded. passes.c signs it. */
struct pass_token {
	char bytes[PASS_BYTES];
};

/* Identifies a secret in the journal without giving it away. */
static inline struct key secret_name(const struct key_secret *secret)
{
	return ps_key_hash(secret, "era name", strlen("era name"));
}

/* What a request brings, none of it checked yet. */
struct credentials {
	struct ticket tickets[2];
	size_t ticket_count;
	bool is_subresource; /* a browser fetches an image or the like, which must not use up its visitor's ticket */
	struct penstock_text ip;
};

void ps_ticket_write(const struct key_secret *secret, uint32_t line, uint32_t serial, int64_t expires_s,
                     char text[PENSTOCK_TICKET_SIZE]);

/* Returns: whether the ticket is genuine, for this line and not expired. */
bool ps_ticket_check(const struct ticket *ticket, const struct key_secret *secret, uint32_t line, int64_t now_s,
                     uint32_t *serial);

/* One name for each rule and key, so that a visitor can wait in several lines. */
void ps_cookie_name(const struct penstock_rule *rule, struct penstock_text key, char name[PENSTOCK_COOKIE_NAME_SIZE]);

/* credentials->ip points into the request. */
void ps_credentials_read(struct credentials *credentials, const struct penstock_request *request,
                         const struct penstock_rule *rule, struct penstock_text key);

/* Returns: how many passes the request brings, in PENSTOCK_PASS and in the cookie of that name. */
size_t ps_pass_tokens_read(const struct penstock_request *request, struct penstock_text cookie_name,
                           struct pass_token tokens[PASS_TOKENS_MAX]);
