#include "node/overrides/hidden_key.h"

#include <sodium.h>

#include "node/overrides/key_mask.h"
#include "rules/config/key_format.h"
#include "util/wire.h"

#define HIDDEN_KEY_BYTES (HIDDEN_KEY_SIZE / 2)

/* The fleet's own secret would not do: Redis can lose it, and a node may need one before it has reached Redis. */
static struct key_secret secret_of(const struct penstock_rules *rules)
{
	static const unsigned char purpose[crypto_generichash_KEYBYTES_MIN] = "override";
	const struct yaml_node *given = ps_yaml_get(ps_yaml_get(ps_rules_root(rules), "redis"), "key_secret");
	const char *text = given && given->kind == YAML_TEXT ? given->text : "";
	struct key_secret secret;
	crypto_generichash(secret.bytes, sizeof(secret.bytes), (const unsigned char *)text, strlen(text), purpose,
	                   sizeof(purpose));
	return secret;
}

static uint32_t scheme_of(const struct key_secret *secret, const struct rule *rule)
{
	const unsigned char form[] = { (unsigned char)rule->public.key_count, rule->exact_key,
		                       (unsigned char)rule->ipv6_prefix };
	return (uint32_t)ps_key_hash(secret, form, sizeof(form)).high;
}

uint64_t key_label(const struct penstock_rules *rules, struct penstock_text shown)
{
	const struct key_secret secret = secret_of(rules);
	return ps_key_hash(&secret, shown.bytes, shown.length).low;
}

void hidden_key_write(const struct penstock_rules *rules, const struct penstock_rule *rule, struct penstock_text key,
                      char text[HIDDEN_KEY_SIZE])
{
	const struct key_secret secret = secret_of(rules);
	const struct key hash = ps_key_hash(&secret, key.bytes, key.length);
	char known[KNOWN_KEY_BYTES + 1], bytes[HIDDEN_KEY_BYTES];
	const size_t length = ps_key_format(rule_of(rule), key, known, sizeof(known));
	char *out = wire_put(wire_put(bytes, hash.low, 8), hash.high, 4);
	out = wire_put(out, key_label(rules, (struct penstock_text){ known, length }), 8);
	wire_put(out, scheme_of(&secret, rule_of(rule)), 4);
	sodium_bin2hex(text, HIDDEN_KEY_SIZE, (const unsigned char *)bytes, sizeof(bytes));
}

bool hidden_key_read(const struct penstock_rules *rules, const struct penstock_rule *rule, const char *text,
                     struct hidden_key *hidden)
{
	char bytes[HIDDEN_KEY_BYTES];
	struct wire_reader wire = { .rest.bytes = bytes };
	if (sodium_hex2bin((unsigned char *)bytes, sizeof(bytes), text, strlen(text), NULL, &wire.rest.length, NULL))
		return false;
	hidden->digest.secret = secret_of(rules);
	hidden->digest.hash.low = wire_take(&wire, 8);
	hidden->digest.hash.high = (uint32_t)wire_take(&wire, 4);
	hidden->label = wire_take(&wire, 8);
	hidden->scheme = (uint32_t)wire_take(&wire, 4);
	return !wire.failed && hidden->scheme == scheme_of(&hidden->digest.secret, rule_of(rule));
}
