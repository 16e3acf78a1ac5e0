#include "node/overrides/override.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <sodium.h>
#include <stdlib.h>

#include "rules/config/guard.h"
#include "rules/config/key_format.h"
#include "rules/config/line_control.h"
#include "rules/engine.h"
#include "util/error.h"
#include "util/wire.h"

#define TEXT_BYTES_MAX 16384
#define HIDDEN_KEY_BYTES (HIDDEN_KEY_SIZE / 2)

struct key_values ps_key_values_from_json(const json_t *array)
{
	struct key_values key = { .is_given = array, .count = json_array_size(array) };
	for (size_t i = 0; i < least(key.count, KEY_ATTRIBUTES_MAX); i++)
		key.values[i] = json_string_value(json_array_get(array, i));
	return key;
}

bool ps_key_values_check(const struct penstock_rule *rule, const struct key_values *key, struct penstock_error *error)
{
	if (!rule->key_count && key->count)
		return fails(error, "`%s` has no key: it is one limit for all", rule->name);
	for (size_t i = 0; i < rule->key_count; i++)
		if (i >= key->count || !key->values[i])
			return fails(error, "the key of `%s` needs a text for %s", rule->name, rule->key[i]);
	return key->count == rule->key_count || fails(error, "the key of `%s` has %zu value%s, not %zu", rule->name,
	                                              rule->key_count, rule->key_count == 1 ? "" : "s", key->count);
}

bool ps_key_values_check_filled(const struct penstock_rule *rule, const struct key_values *key,
                                struct penstock_error *error)
{
	if (!ps_key_values_check(rule, key, error))
		return false;
	for (size_t i = 0; i < rule->key_count; i++)
		if (!text_trim(penstock_text(key->values[i])).length)
			return fails(error, "the key's %s is empty", rule->key[i]);
	return true;
}

/* ---- The stored form ---- */

static int format_of(const struct override_spec *spec)
{
	return spec->hidden_key ? 2 : 1;
}

static bool unpack(json_t *fields, struct override_spec *spec)
{
	int format;
	json_t *key = NULL;
	json_int_t made_us, until_ms, keep_ms;
	if (json_unpack(fields, "{s:i, s:s, s:s, s?o, s?s, s?s, s?s, s:I, s:I, s:I, s?s, s?s, s?s}", "format", &format,
	                "id", &spec->id, "rule", &spec->rule, "key", &key, "limit", &spec->limit, "capacity",
	                &spec->capacity, "breaker", &spec->breaker, "made_us", &made_us, "until_ms", &until_ms,
	                "keep_ms", &keep_ms, "hidden_key", &spec->hidden_key, "state", &spec->state, "message",
	                &spec->message))
		return false;
	spec->key = ps_key_values_from_json(key);
	spec->made_us = made_us;
	spec->until_ms = until_ms;
	spec->keep_ms = keep_ms;
	return format == format_of(spec) && until_ms >= 0 && until_ms <= keep_ms &&
	       keep_ms < PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND && made_us < PENSTOCK_TIME_MAX;
}

struct override *ps_override_parse(struct penstock_text text)
{
	errno = 0;
	struct override *override = text.length <= TEXT_BYTES_MAX ? calloc(1, sizeof(*override)) : NULL;
	if (!override)
		return NULL;
	override->fields = json_loadb(text.bytes, text.length, JSON_REJECT_DUPLICATES, NULL);
	override->text = ps_arena_copy(&override->arena, text);
	if (override->text && unpack(override->fields, &override->spec))
		return override;
	ps_override_free(override);
	return NULL;
}

/* Nodes compare these texts, so the same spec must give the same bytes in every version. */
static void write_spec(const struct override_spec *spec, struct buffer *out)
{
	struct json_writer json = { .out = out };
	json_write_open(&json, NULL, '{');
	json_write_unsigned(&json, "format", (uint64_t)format_of(spec));
	json_write_string(&json, "id", spec->id);
	json_write_string(&json, "rule", spec->rule);
	if (spec->key.is_given && !spec->hidden_key) {
		json_write_open(&json, "key", '[');
		for (size_t i = 0; i < spec->key.count; i++)
			json_write_string(&json, NULL, spec->key.values[i]);
		json_write_close(&json, ']');
	}
	json_write_optional(&json, "limit", spec->limit);
	json_write_optional(&json, "capacity", spec->capacity);
	json_write_optional(&json, "breaker", spec->breaker);
	ps_buffer_printf(json_write_raw(&json, "made_us"), "%" PRId64, spec->made_us);
	json_write_unsigned(&json, "until_ms", (uint64_t)spec->until_ms);
	json_write_unsigned(&json, "keep_ms", (uint64_t)spec->keep_ms);
	json_write_optional(&json, "hidden_key", spec->hidden_key);
	json_write_optional(&json, "state", spec->state);
	json_write_optional(&json, "message", spec->message);
	json_write_close(&json, '}');
}

struct override *ps_override_new(const struct override_spec *spec)
{
	assert(spec->key.count <= KEY_ATTRIBUTES_MAX);
	struct buffer text = { 0 };
	write_spec(spec, &text);
	struct override *override = text.failed ? NULL : ps_override_parse(buffer_text(&text));
	ps_buffer_free(&text);
	if (!override || !spec->hidden_key)
		return override;
	/* The text leaves a hidden key out, but this node keeps it in memory. */
	override->spec.key = spec->key;
	for (size_t i = 0; i < spec->key.count; i++)
		override->spec.key.values[i] = ps_arena_copy(&override->arena, penstock_text(spec->key.values[i]));
	if (!override->arena.exhausted)
		return override;
	ps_override_free(override);
	return NULL;
}

void ps_override_free(struct override *override)
{
	if (!override)
		return;
	link_remove(&override->link);
	json_decref(override->fields);
	ps_arena_free(&override->arena);
	free(override);
}

/* ---- Hidden keys ---- */

/* Stored as hex: 12, 8 and 4 bytes for these fields, each little-endian. */
struct hidden_key {
	struct key_digest digest; /* its secret is not stored */
	uint64_t label;           /* see key_label */
	uint32_t scheme;          /* see ps_key_scheme */
};

uint32_t ps_key_scheme(const struct key_policy *policy, const struct penstock_rule *rule)
{
	const struct rule *own = rule_of(rule);
	bool folds_more = false;
	for (size_t i = 0; own->folds_key && i < rule->key_count; i++) {
		const enum attribute_kind kind = ps_attribute_kind(penstock_text(rule->key[i]));
		folds_more |= key_kind(own, kind) != kind;
	}
	const unsigned char form[] = { (unsigned char)rule->key_count, (unsigned char)(own->exact_key + 2 * folds_more),
		                       (unsigned char)own->ipv6_prefix };
	return (uint32_t)ps_key_hash(&policy->secret, form, sizeof(form)).high;
}

struct key_identity ps_key_identify(const struct key_policy *policy, const struct penstock_rule *rule,
                                    struct penstock_text key)
{
	char bytes[KNOWN_KEY_BYTES + 1];
	const struct penstock_text known = { bytes, ps_key_format(rule_of(rule), key, bytes, sizeof(bytes)) };
	return (struct key_identity){ ps_key_hash(&policy->secret, key.bytes, key.length),
		                      key_label(&policy->secret, known), ps_key_may_be_secret(policy, rule, known) };
}

static void write_hidden_key(const struct key_identity *key, uint32_t scheme, char text[HIDDEN_KEY_SIZE])
{
	char bytes[HIDDEN_KEY_BYTES];
	wire_put(wire_put(wire_put_key(bytes, key->hash), key->label, 8), scheme, 4);
	sodium_bin2hex(text, HIDDEN_KEY_SIZE, (const unsigned char *)bytes, sizeof(bytes));
}

/* Returns: false if the text is malformed, or the secret or the rule's key has changed since it was written. */
static bool read_hidden_key(const struct key_policy *policy, const struct penstock_rule *rule, const char *text,
                            struct hidden_key *hidden)
{
	char bytes[HIDDEN_KEY_BYTES];
	struct wire_reader wire = { .rest.bytes = bytes };
	if (sodium_hex2bin((unsigned char *)bytes, sizeof(bytes), text, strlen(text), NULL, &wire.rest.length, NULL))
		return false;
	hidden->digest.secret = policy->secret;
	hidden->digest.hash = wire_take_key(&wire);
	hidden->label = wire_take(&wire, 8);
	hidden->scheme = (uint32_t)wire_take(&wire, 4);
	return !wire.failed && hidden->scheme == ps_key_scheme(policy, rule);
}

/* ---- Applying one to rules ---- */

/* Finds the spec's rule, and encodes its key in the arena. */
static bool find_target(const struct penstock_rules *rules, const struct override_spec *spec, struct arena *arena,
                        struct limit_override *target, struct penstock_error *error)
{
	*target = (struct limit_override){ .rule = ps_rules_find(rules, spec->rule),
		                           .key = TEXT(""),
		                           .limit = spec->limit,
		                           .capacity = spec->capacity,
		                           .since_unix_ns =
		                                   earlier(later(spec->made_us, 0), PENSTOCK_TIME_MAX / 1000) * 1000 };
	if (!target->rule)
		return fails(error, "there is no rule named `%.100s`", spec->rule);
	if (!spec->key.is_given)
		return true;
	if (!ps_key_values_check(target->rule, &spec->key, error))
		return false;
	target->key = ps_key_of_values(target->rule, spec->key.values, arena);
	return !arena->exhausted || ps_out_of_memory(error);
}

bool ps_override_make_id(const struct penstock_rules *rules, const struct override_spec *spec,
                         char id[OVERRIDE_ID_SIZE], struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	const bool is_found = find_target(rules, spec, &arena, &target, error);
	if (is_found) {
		crypto_hash_sha256_state state;
		unsigned char digest[crypto_hash_sha256_BYTES];
		crypto_hash_sha256_init(&state);
		crypto_hash_sha256_update(&state, (const unsigned char *)spec->rule, strlen(spec->rule) + 1);
		crypto_hash_sha256_update(&state,
		                          (const unsigned char *)(spec->state     ? "r"
		                                                  : spec->breaker ? "b"
		                                                                  : "l"),
		                          1);
		crypto_hash_sha256_update(&state, (const unsigned char *)target.key.bytes, target.key.length);
		crypto_hash_sha256_final(&state, digest);
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, digest, OVERRIDE_ID_SIZE / 2);
	}
	ps_arena_free(&arena);
	return is_found;
}

bool ps_override_hide_key(const struct key_policy *policy, const struct penstock_rules *rules,
                          const struct override_spec *spec, char text[HIDDEN_KEY_SIZE])
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct penstock_error unused;
	struct key_identity key = { 0 };
	*text = '\0';
	if (spec->key.is_given && find_target(rules, spec, &arena, &target, &unused)) {
		key = ps_key_identify(policy, target.rule, target.key);
		write_hidden_key(&key, ps_key_scheme(policy, target.rule), text);
	}
	ps_arena_free(&arena);
	return key.may_be_secret;
}

static bool find_digest(const struct key_policy *policy, const struct override_spec *spec, struct hidden_key *hidden,
                        struct limit_override *target, struct penstock_error *error)
{
	target->digest = spec->hidden_key ? &hidden->digest : NULL;
	return !spec->hidden_key || read_hidden_key(policy, target->rule, spec->hidden_key, hidden) ||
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

static bool control_line(const struct key_policy *policy, const struct override_spec *spec,
                         const struct limit_override *target, struct penstock_rules *derived,
                         struct penstock_error *error)
{
	struct line_control control = { LINE_OPEN, spec->message, target->since_unix_ns };
	while (ps_line_state_names[control.state] && strcmp(ps_line_state_names[control.state], spec->state) != 0)
		control.state++;
	if (!ps_line_state_names[control.state])
		return fails(error, "a room's `state` is `open`, `paused` or `closed`");
	if (!rule_of(target->rule)->room)
		return fails(error, "`%s` has no waiting room", target->rule->name);
	const struct key_digest own = { policy->secret,
		                        ps_key_hash(&policy->secret, target->key.bytes, target->key.length) };
	const struct key_digest *digest = target->digest ? target->digest : spec->key.is_given ? &own : NULL;
	return ps_rules_control_line(derived, target->rule, digest, control) || ps_out_of_memory(error);
}

bool ps_override_apply(const struct key_policy *policy, const struct override_spec *spec,
                       struct penstock_rules *derived, struct penstock_error *error)
{
	struct arena arena = { 0 };
	struct limit_override target;
	struct hidden_key hidden;
	const bool is_applied =
	        find_target(derived, spec, &arena, &target, error) &&
	        find_digest(policy, spec, &hidden, &target, error) &&
	        (spec->state     ? control_line(policy, spec, &target, derived, error)
	         : spec->breaker ? check_breaker(spec, rule_of(target.rule), error)
	         : spec->limit   ? ps_rules_override(derived, &target, error)
	                         : fails(error, "an override needs a `limit`, such as 100/s, or a `breaker`"));
	ps_arena_free(&arena);
	return is_applied;
}

void ps_override_show_key(const struct key_policy *policy, const struct penstock_engine *engine,
                          const struct override_spec *spec, char shown[SHOWN_KEY_SIZE])
{
	const struct penstock_rules *rules = ps_engine_rules(engine);
	const struct penstock_rule *rule = ps_rules_find(rules, spec->rule);
	struct arena arena = { 0 };
	struct limit_override target;
	struct hidden_key hidden;
	struct penstock_error unused;
	if (spec->hidden_key && rule && read_hidden_key(policy, rule, spec->hidden_key, &hidden)) {
		ps_key_mask(policy, engine, hidden.label, shown);
	} else if (!spec->hidden_key && spec->key.is_given && find_target(rules, spec, &arena, &target, &unused)) {
		char known[KNOWN_KEY_BYTES + 1];
		const size_t length = ps_key_format(rule_of(rule), target.key, known, sizeof(known));
		ps_key_show(policy, engine, rule, (struct penstock_text){ known, length }, shown);
	} else {
		snprintf(shown, SHOWN_KEY_SIZE, "%s", override_has_key(spec) ? KEY_MASK : "");
	}
	ps_arena_free(&arena);
}
