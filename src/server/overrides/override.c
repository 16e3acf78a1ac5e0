#include "server/overrides/override.h"

#include <sodium.h>
#include <stdlib.h>

#include "rules/guard/settings.h"
#include "rules/key_text.h"
#include "server/admin/mask.h"
#include "server/base/failure.h"
#include "util/arithmetic.h"

#define TEXT_BYTES_MAX 16384

static int format_of(const struct override_terms *terms)
{
	return terms->hidden_key ? 2 : 1;
}

static bool unpack(json_t *fields, struct override_terms *terms)
{
	int format;
	return !json_unpack(fields, "{s:i, s:s, s:s, s?o, s?s, s?s, s?s, s:I, s:I, s:I, s?s}", "format", &format, "id",
	                    &terms->id, "rule", &terms->rule, "key", &terms->key, "limit", &terms->limit, "capacity",
	                    &terms->capacity, "breaker", &terms->breaker, "made_us", &terms->made_us, "until_ms",
	                    &terms->until_ms, "keep_ms", &terms->keep_ms, "hidden_key", &terms->hidden_key) &&
	       format == format_of(terms) && terms->until_ms >= 0 && terms->until_ms <= terms->keep_ms &&
	       terms->keep_ms < PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND && terms->made_us < PENSTOCK_TIME_MAX;
}

struct override *override_read(struct penstock_text text)
{
	struct override *override = text.length <= TEXT_BYTES_MAX ? calloc(1, sizeof(*override)) : NULL;
	if (!override)
		return NULL;
	override->fields = json_loadb(text.bytes, text.length, JSON_REJECT_DUPLICATES, NULL);
	override->text = strndup(text.bytes, text.length);
	if (override->text && unpack(override->fields, &override->terms))
		return override;
	override_free(override);
	return NULL;
}

struct override *override_new(const struct override_terms *terms)
{
	json_t *fields = json_pack("{s:i, s:s, s:s, s:O*, s:s*, s:s*, s:s*, s:I, s:I, s:I, s:s*}", "format",
	                           format_of(terms), "id", terms->id, "rule", terms->rule, "key",
	                           terms->hidden_key ? NULL : terms->key, "limit", terms->limit, "capacity",
	                           terms->capacity, "breaker", terms->breaker, "made_us", terms->made_us, "until_ms",
	                           terms->until_ms, "keep_ms", terms->keep_ms, "hidden_key", terms->hidden_key);
	char *text = json_dumps(fields, JSON_COMPACT);
	struct override *override = text ? override_read(penstock_text(text)) : NULL;
	json_decref(fields);
	free(text);
	if (override && terms->hidden_key)
		override->terms.key = override->told_key = json_deep_copy(terms->key);
	return override;
}

void override_free(struct override *override)
{
	if (!override)
		return;
	link_remove(&override->link);
	json_decref(override->fields);
	json_decref(override->told_key);
	free(override->text);
	free(override);
}

bool key_values_read(const struct penstock_rule *rule, const json_t *key, const char *values[KEY_ATTRIBUTES_MAX],
                     struct penstock_error *error)
{
	if (!rule->key_count && json_array_size(key))
		return fails(error, "`%s` has no key: it is one limit for all", rule->name);
	for (size_t i = 0; i < rule->key_count; i++)
		if (!(values[i] = json_string_value(json_array_get(key, i))))
			return fails(error, "the key of `%s` needs a text for %s", rule->name, rule->key[i]);
	return json_array_size(key) == rule->key_count ||
	       fails(error, "the key of `%s` has %zu value%s, not %zu", rule->name, rule->key_count,
	             rule->key_count == 1 ? "" : "s", json_array_size(key));
}

/* The rule and the key's bytes, which lie in the arena. */
static bool find_target(const struct penstock_rules *rules, const struct override_terms *terms, struct arena *arena,
                        struct limit_override *target, struct penstock_error *error)
{
	const char *values[KEY_ATTRIBUTES_MAX];
	*target = (struct limit_override){ ps_rules_find(rules, terms->rule),
		                           penstock_text(""),
		                           terms->limit,
		                           terms->capacity,
		                           NULL,
		                           .since_unix_ns =
		                                   earlier(later(terms->made_us, 0), PENSTOCK_TIME_MAX / 1000) * 1000 };
	if (!target->rule)
		return fails(error, "there is no rule named `%.100s`", terms->rule);
	if (!terms->key)
		return true;
	if (!key_values_read(target->rule, terms->key, values, error))
		return false;
	target->key = ps_key_of_values(target->rule, values, arena);
	return !arena->exhausted || ps_out_of_memory(error);
}

bool override_name(const struct penstock_rules *rules, const struct override_terms *terms, char id[OVERRIDE_ID_SIZE],
                   struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	const bool is_found = find_target(rules, terms, &arena, &target, error);
	if (is_found) {
		crypto_hash_sha256_state state;
		unsigned char digest[crypto_hash_sha256_BYTES];
		crypto_hash_sha256_init(&state);
		crypto_hash_sha256_update(&state, (const unsigned char *)terms->rule, strlen(terms->rule) + 1);
		crypto_hash_sha256_update(&state, (const unsigned char *)(terms->breaker ? "b" : "l"), 1);
		crypto_hash_sha256_update(&state, (const unsigned char *)target.key.bytes, target.key.length);
		crypto_hash_sha256_final(&state, digest);
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, digest, OVERRIDE_ID_SIZE / 2);
	}
	ps_arena_free(&arena);
	return is_found;
}

bool override_hide_key(const struct penstock_rules *rules, const struct override_terms *terms,
                       char text[HIDDEN_KEY_SIZE])
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct penstock_error unused;
	char known[KNOWN_KEY_BYTES + 1];
	bool may_be_secret = false;
	*text = '\0';
	if (terms->key && find_target(rules, terms, &arena, &target, &unused)) {
		const size_t length = ps_key_format(rule_of(target.rule), target.key, known, sizeof(known));
		may_be_secret = key_may_be_secret(rules, target.rule, (struct penstock_text){ known, length });
		hidden_key_write(rules, target.rule, target.key, text);
	}
	ps_arena_free(&arena);
	return may_be_secret;
}

static bool find_digest(const struct penstock_rules *rules, const struct override_terms *terms,
                        struct hidden_key *hidden, struct limit_override *target, struct penstock_error *error)
{
	target->digest = terms->hidden_key ? &hidden->digest : NULL;
	return !terms->hidden_key || hidden_key_read(rules, target->rule, terms->hidden_key, hidden) ||
	       fails(error, "the rule's key or `key_secret` has changed since it was set: set it again");
}

static bool check_breaker(const struct override_terms *terms, const struct rule *rule, struct penstock_error *error)
{
	if (override_has_key(terms) || terms->limit || terms->capacity)
		return fails(error, "a breaker is forced by itself, with no key, limit or capacity");
	if (strcmp(terms->breaker, "open") != 0 && strcmp(terms->breaker, "closed") != 0)
		return fails(error, "a breaker is forced `open` or `closed`");
	return (rule->guard && rule->guard->has_breaker) || fails(error, "`%s` has no breaker", rule->public.name);
}

bool override_apply(const struct override_terms *terms, struct penstock_rules *derived, struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct hidden_key hidden;
	const bool is_applied =
	        find_target(derived, terms, &arena, &target, error) &&
	        find_digest(derived, terms, &hidden, &target, error) &&
	        (terms->breaker ? check_breaker(terms, rule_of(target.rule), error)
	         : terms->limit ? ps_rules_override(derived, &target, error)
	                        : fails(error, "an override needs a `limit`, such as 100/s, or a `breaker`"));
	ps_arena_free(&arena);
	return is_applied;
}
