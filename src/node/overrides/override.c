#include "node/overrides/override.h"

#include <sodium.h>
#include <stdlib.h>

#include "node/overrides/key_mask.h"
#include "rules/config/guard.h"
#include "rules/config/key_format.h"
#include "util/arithmetic.h"
#include "util/error.h"

#define TEXT_BYTES_MAX 16384

static int format_of(const struct override_spec *spec)
{
	return spec->hidden_key ? 2 : 1;
}

static bool unpack(json_t *fields, struct override_spec *spec)
{
	int format;
	return !json_unpack(fields, "{s:i, s:s, s:s, s?o, s?s, s?s, s?s, s:I, s:I, s:I, s?s}", "format", &format, "id",
	                    &spec->id, "rule", &spec->rule, "key", &spec->key, "limit", &spec->limit, "capacity",
	                    &spec->capacity, "breaker", &spec->breaker, "made_us", &spec->made_us, "until_ms",
	                    &spec->until_ms, "keep_ms", &spec->keep_ms, "hidden_key", &spec->hidden_key) &&
	       format == format_of(spec) && spec->until_ms >= 0 && spec->until_ms <= spec->keep_ms &&
	       spec->keep_ms < PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND && spec->made_us < PENSTOCK_TIME_MAX;
}

struct override *override_read(struct penstock_text text)
{
	struct override *override = text.length <= TEXT_BYTES_MAX ? calloc(1, sizeof(*override)) : NULL;
	if (!override)
		return NULL;
	override->fields = json_loadb(text.bytes, text.length, JSON_REJECT_DUPLICATES, NULL);
	override->text = strndup(text.bytes, text.length);
	if (override->text && unpack(override->fields, &override->spec))
		return override;
	override_free(override);
	return NULL;
}

struct override *override_new(const struct override_spec *spec)
{
	json_t *fields =
	        json_pack("{s:i, s:s, s:s, s:O*, s:s*, s:s*, s:s*, s:I, s:I, s:I, s:s*}", "format", format_of(spec),
	                  "id", spec->id, "rule", spec->rule, "key", spec->hidden_key ? NULL : spec->key, "limit",
	                  spec->limit, "capacity", spec->capacity, "breaker", spec->breaker, "made_us", spec->made_us,
	                  "until_ms", spec->until_ms, "keep_ms", spec->keep_ms, "hidden_key", spec->hidden_key);
	char *text = json_dumps(fields, JSON_COMPACT);
	struct override *override = text ? override_read(penstock_text(text)) : NULL;
	json_decref(fields);
	free(text);
	if (override && spec->hidden_key)
		override->spec.key = override->told_key = json_deep_copy(spec->key);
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
static bool find_target(const struct penstock_rules *rules, const struct override_spec *spec, struct arena *arena,
                        struct limit_override *target, struct penstock_error *error)
{
	const char *values[KEY_ATTRIBUTES_MAX];
	*target = (struct limit_override){ ps_rules_find(rules, spec->rule),
		                           penstock_text(""),
		                           spec->limit,
		                           spec->capacity,
		                           NULL,
		                           .since_unix_ns =
		                                   earlier(later(spec->made_us, 0), PENSTOCK_TIME_MAX / 1000) * 1000 };
	if (!target->rule)
		return fails(error, "there is no rule named `%.100s`", spec->rule);
	if (!spec->key)
		return true;
	if (!key_values_read(target->rule, spec->key, values, error))
		return false;
	target->key = ps_key_of_values(target->rule, values, arena);
	return !arena->exhausted || ps_out_of_memory(error);
}

bool override_name(const struct penstock_rules *rules, const struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                   struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	const bool is_found = find_target(rules, spec, &arena, &target, error);
	if (is_found) {
		crypto_hash_sha256_state state;
		unsigned char digest[crypto_hash_sha256_BYTES];
		crypto_hash_sha256_init(&state);
		crypto_hash_sha256_update(&state, (const unsigned char *)spec->rule, strlen(spec->rule) + 1);
		crypto_hash_sha256_update(&state, (const unsigned char *)(spec->breaker ? "b" : "l"), 1);
		crypto_hash_sha256_update(&state, (const unsigned char *)target.key.bytes, target.key.length);
		crypto_hash_sha256_final(&state, digest);
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, digest, OVERRIDE_ID_SIZE / 2);
	}
	ps_arena_free(&arena);
	return is_found;
}

bool override_hide_key(const struct penstock_rules *rules, const struct override_spec *spec, char text[HIDDEN_KEY_SIZE])
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct penstock_error unused;
	char known[KNOWN_KEY_BYTES + 1];
	bool may_be_secret = false;
	*text = '\0';
	if (spec->key && find_target(rules, spec, &arena, &target, &unused)) {
		const size_t length = ps_key_format(rule_of(target.rule), target.key, known, sizeof(known));
		may_be_secret = ps_key_may_be_secret(rules, target.rule, (struct penstock_text){ known, length });
		hidden_key_write(rules, target.rule, target.key, text);
	}
	ps_arena_free(&arena);
	return may_be_secret;
}

static bool find_digest(const struct penstock_rules *rules, const struct override_spec *spec, struct hidden_key *hidden,
                        struct limit_override *target, struct penstock_error *error)
{
	target->digest = spec->hidden_key ? &hidden->digest : NULL;
	return !spec->hidden_key || hidden_key_read(rules, target->rule, spec->hidden_key, hidden) ||
	       fails(error, "the rule's key or `key_secret` has changed since it was set: set it again");
}

static bool check_breaker(const struct override_spec *spec, const struct rule *rule, struct penstock_error *error)
{
	if (override_has_key(spec) || spec->limit || spec->capacity)
		return fails(error, "a breaker is forced by itself, with no key, limit or capacity");
	if (strcmp(spec->breaker, "open") != 0 && strcmp(spec->breaker, "closed") != 0)
		return fails(error, "a breaker is forced `open` or `closed`");
	return (rule->guard && rule->guard->has_breaker) || fails(error, "`%s` has no breaker", rule->public.name);
}

bool override_apply(const struct override_spec *spec, struct penstock_rules *derived, struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct hidden_key hidden;
	const bool is_applied =
	        find_target(derived, spec, &arena, &target, error) &&
	        find_digest(derived, spec, &hidden, &target, error) &&
	        (spec->breaker ? check_breaker(spec, rule_of(target.rule), error)
	         : spec->limit ? ps_rules_override(derived, &target, error)
	                       : fails(error, "an override needs a `limit`, such as 100/s, or a `breaker`"));
	ps_arena_free(&arena);
	return is_applied;
}
