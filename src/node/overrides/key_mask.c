#include "node/overrides/key_mask.h"

#include <glib.h>
#include <stdio.h>

#include "rules/config/key_format.h"
#include "rules/config/override.h"
#include "rules/engine/internal.h"
#include "util/text.h"

#define MARK "\u2022\u2022\u2022\u2022"
#define TOKEN_LENGTH_LEAST 20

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

/* By the word that it ends in, but for an "id" or "name" after that. */
static bool name_tells_harmless(const char *attribute)
{
	static const char pattern[] =
	        "(account|action|agent|category|city|country|customer|domain|e-?mail|endpoint|event|"
	        "group|ip|item|member|merchant|model|order|org|organi[sz]ation|origin|plan|product|"
	        "project|region|resource|route|service|shop|sku|team|tenant|tier|user)"
	        "[-_.]?(id|name)?$|^remote_address$";
	return g_regex_match_simple(pattern, attribute, G_REGEX_CASELESS, 0);
}

/* Any name can hide a credential, so what a client sends beside its address and target must be known to be none. */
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
		       (!name_suggests_secret(attribute) && name_tells_harmless(attribute));
	}
}

static bool is_listed_as_shown(const struct penstock_rules *rules, const char *attribute)
{
	size_t count;
	const struct yaml_node *names =
	        ps_yaml_items(ps_yaml_get(ps_yaml_get(ps_rules_root(rules), "admin"), "show_keys"), &count);
	for (size_t i = 0; i < count; i++)
		if (names[i].kind == YAML_TEXT && !strcasecmp(names[i].text, attribute))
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

bool ps_key_may_be_secret(const struct penstock_rules *rules, const struct penstock_rule *rule,
                          struct penstock_text text)
{
	bool all_are_listed = true;
	for (size_t i = 0; i < rule->key_count; i++) {
		if (is_listed_as_shown(rules, rule->key[i]))
			continue;
		if (!is_harmless(rule->key[i]))
			return !text_is(text, "(missing)");
		all_are_listed = false;
	}
	return !all_are_listed && looks_like_token(text);
}

/* Keyed, so that a short secret cannot be found by trying. */
static void write_mark(const struct penstock_engine *engine, uint64_t label, char shown[SHOWN_KEY_SIZE])
{
	snprintf(shown, SHOWN_KEY_SIZE, MARK "%06x",
	         (uint32_t)ps_key_hash(&engine->secret, &label, sizeof(label)).high >> 8);
}

static void write_printable(struct penstock_text text, char shown[SHOWN_KEY_SIZE])
{
	g_autofree char *valid = g_utf8_make_valid(text.bytes, (gssize)text.length);
	g_strlcpy(shown, valid, SHOWN_KEY_SIZE);
	for (char *c = shown; *c; c++)
		if (g_ascii_iscntrl(*c))
			*c = '?';
}

bool show_key(const struct penstock_engine *engine, const struct penstock_rule *rule, struct penstock_text text,
              char shown[SHOWN_KEY_SIZE])
{
	text = text_head(text, least(text.length, KNOWN_KEY_BYTES));
	const bool is_masked = ps_key_may_be_secret(engine->rules, rule, text);
	if (is_masked)
		write_mark(engine, key_label(engine->rules, text), shown);
	else
		write_printable(text, shown);
	return is_masked;
}

void show_key_values(const struct penstock_engine *engine, const char *rule_name, const json_t *values,
                     char shown[SHOWN_KEY_SIZE])
{
	const struct penstock_rule *rule = ps_rules_find(engine->rules, rule_name);
	const char *texts[KEY_ATTRIBUTES_MAX];
	struct penstock_error unused;
	g_strlcpy(shown, values ? MARK : "", SHOWN_KEY_SIZE);
	if (!values || !rule || !key_values_read(rule, values, texts, &unused))
		return;
	struct arena arena = { 0 };
	char text[KNOWN_KEY_BYTES + 1];
	const size_t length = ps_key_format(rule_of(rule), ps_key_of_values(rule, texts, &arena), text, sizeof(text));
	show_key(engine, rule, (struct penstock_text){ text, length }, shown);
	ps_arena_free(&arena);
}

void show_override_key(const struct penstock_engine *engine, const struct override_spec *spec,
                       char shown[SHOWN_KEY_SIZE])
{
	const struct penstock_rule *rule = ps_rules_find(engine->rules, spec->rule);
	struct hidden_key hidden;
	if (!spec->hidden_key)
		show_key_values(engine, spec->rule, spec->key, shown);
	else if (rule && hidden_key_read(engine->rules, rule, spec->hidden_key, &hidden))
		write_mark(engine, hidden.label, shown);
	else
		g_strlcpy(shown, MARK, SHOWN_KEY_SIZE);
}
