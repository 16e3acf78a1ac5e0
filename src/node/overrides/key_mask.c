#include "node/overrides/key_mask.h"

#include <sodium.h>
#include <stdio.h>

#include "redis/store/registry.h"
#include "rules/config/key_format.h"
#include "rules/engine.h"
#include "util/utf8.h"

#define TOKEN_LENGTH_LEAST 20

/* The secret that the fleet keeps in Redis would not do here: Redis can lose it, and a node may have to hide a key
 * before it has reached Redis. */
static struct key_secret derive_secret(const struct yaml_node *given)
{
	static const unsigned char purpose[crypto_generichash_KEYBYTES_MIN] = "override";
	const char *text = given && given->kind == YAML_TEXT ? given->text : "";
	struct key_secret secret;
	crypto_generichash(secret.bytes, sizeof(secret.bytes), (const unsigned char *)text, strlen(text), purpose,
	                   sizeof(purpose));
	return secret;
}

bool ps_key_policy_read(struct key_policy *policy, const struct yaml_node *root)
{
	size_t count;
	const struct yaml_node *names = ps_yaml_items(ps_yaml_get(ps_yaml_get(root, "admin"), "show_keys"), &count);
	*policy = (struct key_policy){ .secret = derive_secret(ps_yaml_get(ps_yaml_get(root, "redis"), "key_secret")) };
	policy->shown = count ? ps_arena_zeroed(&policy->arena, count, sizeof(char *)) : NULL;
	for (size_t i = 0; policy->shown && i < count; i++)
		if (names[i].kind == YAML_TEXT)
			policy->shown[policy->shown_count++] =
			        ps_arena_copy(&policy->arena, penstock_text(names[i].text));
	return !policy->arena.exhausted;
}

void ps_key_policy_free(struct key_policy *policy)
{
	ps_arena_free(&policy->arena);
}

static bool name_suggests_secret(const char *attribute)
{
	for (const char *const *word =
	             NAMES("auth", "bearer", "card", "code", "cookie", "credential", "csrf", "key", "otp", "pass",
	                   "pwd", "secret", "session", "sid", "signature", "ticket", "token");
	     *word; word++)
		if (strcasestr(attribute, *word))
			return true;
	return strcasestr(attribute, "jwt") && ps_attribute_kind(penstock_text(attribute)) != ATTRIBUTE_JWT;
}

/* Judged by the name's last word, not counting a final "id" or "name": header.x-tenant-id is harmless. */
static bool name_is_harmless(const char *attribute)
{
	struct penstock_text name = penstock_text(attribute);
	if (text_is(name, "remote_address"))
		return true;
	if (!text_drop_suffix(&name, "id"))
		text_drop_suffix(&name, "name");
	name.length -= name.length && strchr("-_.", name.bytes[name.length - 1]);
	for (const char *const *word =
	             NAMES("account", "action", "agent", "category", "city", "country", "customer", "domain", "email",
	                   "e-mail", "endpoint", "event", "group", "ip", "item", "member", "merchant", "model", "order",
	                   "org", "organisation", "organization", "origin", "plan", "product", "project", "region",
	                   "resource", "route", "service", "shop", "sku", "team", "tenant", "tier", "user");
	     *word; word++)
		if (text_drop_suffix(&name, *word))
			return true;
	return false;
}

/* Any header, query parameter or body field may hold a credential, so it needs a name known to be harmless. */
static bool is_harmless(const char *attribute)
{
	switch (ps_attribute_kind(penstock_text(attribute))) {
	case ATTRIBUTE_IP:
	case ATTRIBUTE_METHOD:
	case ATTRIBUTE_HOST:
	case ATTRIBUTE_PATH:
	case ATTRIBUTE_PARAM:
	case ATTRIBUTE_JWT:
		return !name_suggests_secret(attribute);
	default:
		return !strcasecmp(attribute, "client_certificate") ||
		       (!name_suggests_secret(attribute) && name_is_harmless(attribute));
	}
}

static bool is_listed_as_shown(const struct key_policy *policy, const char *attribute)
{
	for (size_t i = 0; i < policy->shown_count; i++)
		if (!strcasecmp(policy->shown[i], attribute))
			return true;
	return false;
}

/* A long word with a digit in it. */
static bool looks_like_token(struct penstock_text text)
{
	size_t length = 0;
	bool has_digit = false;
	for (size_t i = 0; i < text.length; i++) {
		const char c = text.bytes[i];
		const bool goes_on = is_letter(c) || is_digit(c) || c == '_' || c == '-' || c == '+';
		length = goes_on ? length + 1 : 0;
		has_digit = goes_on && (has_digit || is_digit(c));
		if (length >= TOKEN_LENGTH_LEAST && has_digit)
			return true;
	}
	return false;
}

bool ps_key_may_be_secret(const struct key_policy *policy, const struct penstock_rule *rule, struct penstock_text text)
{
	bool all_are_listed = true;
	for (size_t i = 0; i < rule->key_count; i++) {
		if (is_listed_as_shown(policy, rule->key[i]))
			continue;
		if (!is_harmless(rule->key[i]))
			return !text_is(text, "(missing)");
		all_are_listed = false;
	}
	return !all_are_listed && looks_like_token(text);
}

/* The hash is keyed, so that a short secret cannot be found by trying every value. A node that has never reached Redis
 * has only its own secret. */
struct key ps_key_mask_hash(const struct key_policy *policy, const struct penstock_engine *engine, uint64_t label)
{
	struct key_secret secret;
	if (!policy->redis || !ps_fleet_hash_secret(policy->redis, &secret))
		secret = *ps_engine_secret(engine);
	return ps_key_hash(&secret, &(uint64_t){ htole64(label) }, sizeof(label));
}

void ps_key_mask(const struct key_policy *policy, const struct penstock_engine *engine, uint64_t label,
                 char shown[SHOWN_KEY_SIZE])
{
	snprintf(shown, SHOWN_KEY_SIZE, KEY_MASK "%06x", (uint32_t)ps_key_mask_hash(policy, engine, label).high >> 8);
}

static void write_printable(struct penstock_text text, char *out)
{
	_Static_assert(3 * KNOWN_KEY_BYTES < SHOWN_KEY_SIZE, "each byte may become a replacement character");
	while (text.length) {
		const long code = utf8_take(&text);
		out = put_utf8(out, code <= 0 ? REPLACEMENT_CHARACTER : code < ' ' || code == 0x7f ? '?' : code);
	}
	*out = '\0';
}

bool ps_key_show(const struct key_policy *policy, const struct penstock_engine *engine,
                 const struct penstock_rule *rule, struct penstock_text text, char shown[SHOWN_KEY_SIZE])
{
	text = text_head(text, least(text.length, KNOWN_KEY_BYTES));
	const bool is_masked = ps_key_may_be_secret(policy, rule, text);
	if (is_masked)
		ps_key_mask(policy, engine, key_label(&policy->secret, text), shown);
	else
		write_printable(text, shown);
	return is_masked;
}
