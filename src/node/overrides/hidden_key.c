#include "node/overrides/hidden_key.h"

#include <sodium.h>

#include "rules/config/key_format.h"
#include "util/wire.h"

#define HIDDEN_KEY_BYTES (HIDDEN_KEY_SIZE / 2)

static uint32_t scheme_of(const struct key_secret *secret, const struct rule *rule)
{
	const unsigned char form[] = { (unsigned char)rule->public.key_count, rule->exact_key,
		                       (unsigned char)rule->ipv6_prefix };
	return (uint32_t)ps_key_hash(secret, form, sizeof(form)).high;
}

void ps_hidden_key_write(const struct key_secret *secret, const struct penstock_rule *rule, struct penstock_text key,
                         char text[HIDDEN_KEY_SIZE])
{
	const struct key hash = ps_key_hash(secret, key.bytes, key.length);
	char known[KNOWN_KEY_BYTES + 1], bytes[HIDDEN_KEY_BYTES];
	const size_t length = ps_key_format(rule_of(rule), key, known, sizeof(known));
	char *out = wire_put(wire_put(bytes, hash.low, 8), hash.high, 4);
	out = wire_put(out, ps_key_label(secret, (struct penstock_text){ known, length }), 8);
	wire_put(out, scheme_of(secret, rule_of(rule)), 4);
	sodium_bin2hex(text, HIDDEN_KEY_SIZE, (const unsigned char *)bytes, sizeof(bytes));
}

bool ps_hidden_key_read(const struct key_secret *secret, const struct penstock_rule *rule, const char *text,
                        struct hidden_key *hidden)
{
	char bytes[HIDDEN_KEY_BYTES];
	struct wire_reader wire = { .rest.bytes = bytes };
	if (sodium_hex2bin((unsigned char *)bytes, sizeof(bytes), text, strlen(text), NULL, &wire.rest.length, NULL))
		return false;
	hidden->digest.secret = *secret;
	hidden->digest.hash.low = wire_take(&wire, 8);
	hidden->digest.hash.high = (uint32_t)wire_take(&wire, 4);
	hidden->label = wire_take(&wire, 8);
	hidden->scheme = (uint32_t)wire_take(&wire, 4);
	return !wire.failed && hidden->scheme == scheme_of(secret, rule_of(rule));
}
