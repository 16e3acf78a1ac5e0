/* What is stored of an override's key that may be a secret. Every node of a fleet makes the same of the same key. */
#pragma once

#include "rules/config/override.h"

#define HIDDEN_KEY_SIZE 49

/* Stored as hex, with 12, 8 and 4 bytes for these, low bytes first. */
struct hidden_key {
	struct key_digest digest; /* its secret is not stored */
	uint64_t label;           /* see key_label */
	uint32_t scheme;          /* of the secret, and of how the rule makes keys */
};

void hidden_key_write(const struct penstock_rules *rules, const struct penstock_rule *rule, struct penstock_text key,
                      char text[HIDDEN_KEY_SIZE]);

/* Returns: false unless the text was written for keys as the rule makes them now. */
bool hidden_key_read(const struct penstock_rules *rules, const struct penstock_rule *rule, const char *text,
                     struct hidden_key *hidden);

/* A hash of as much of a key's text as the hot keys have, from which a node makes the key's mark. */
uint64_t key_label(const struct penstock_rules *rules, struct penstock_text shown);
