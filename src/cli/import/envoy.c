/* Imports the configuration of Envoy's reference rate limit service: a tree of descriptors, each of which may have a
 * limit. */
#include <string.h>

#include "cli/import/importers.h"
#include "cli/import/setting.h"
#include "rules/yaml/document.h"
#include "util/macros.h"

/* The path from the root to one descriptor. */
struct descriptor_path {
	struct draft *draft;
	const char *domain, *name, *description;
	GPtrArray *keys;       /* of the entries, as they are sent */
	GPtrArray *conditions; /* for `match` */
	GPtrArray *exceptions; /* for `unless` */
	GPtrArray *counted_by; /* for `key` */
};

static const char *value_of(const struct imported_setting *descriptor)
{
	return setting_text(setting_get(descriptor, "value"), "");
}

static const char *key_of(const struct imported_setting *descriptor)
{
	return setting_text(setting_get(descriptor, "key"), "");
}

static GPtrArray *extended(struct draft *draft, GPtrArray *list, const char *item)
{
	GPtrArray *copy = draft_list(draft);
	g_ptr_array_extend(copy, list, NULL, NULL);
	if (item)
		g_ptr_array_add(copy, (void *)item);
	return copy;
}

/* The attribute's name as the Envoy listener gives it: a key's second use is KEY.2. */
static const char *attribute_of(const struct descriptor_path *path, const char *key)
{
	unsigned uses = 1;
	for (guint i = 0; i < path->keys->len; i++)
		uses += !g_ascii_strcasecmp(path->keys->pdata[i], key);
	return draft_quoted(path->draft, uses > 1 ? draft_text(path->draft, "%s.%u", key, uses) : key);
}

/* The reference service tries an exact value first, then the wildcards in order, then the bare key.
 * Returns: the values of the siblings that are tried before the one at `index`. */
static GPtrArray *values_ahead(struct draft *draft, const struct imported_setting *siblings, size_t index)
{
	const struct imported_setting *own = setting_at(siblings, index);
	const char *own_value = value_of(own);
	GPtrArray *values = draft_list(draft);
	for (size_t i = 0; (!*own_value || strchr(own_value, '*')) && i < setting_count(siblings); i++) {
		const char *value = value_of(setting_at(siblings, i));
		if (*value && !strcmp(key_of(setting_at(siblings, i)), key_of(own)) &&
		    (!*own_value || (strchr(value, '*') ? i < index : g_pattern_match_simple(own_value, value))))
			g_ptr_array_add(values, (void *)value);
	}
	return values;
}

static struct descriptor_path path_to(const struct descriptor_path *parent, const struct imported_setting *siblings,
                                      size_t index)
{
	struct draft *draft = parent->draft;
	const struct imported_setting *descriptor = setting_at(siblings, index);
	const char *key = key_of(descriptor), *value = value_of(descriptor), *attribute = attribute_of(parent, key);
	const GPtrArray *ahead = values_ahead(draft, siblings, index);
	const bool shares = setting_bool(setting_get(descriptor, "share_threshold"), false);
	if (!*key)
		draft_fail(draft, descriptor->position, "a descriptor needs a `key`");
	if (g_strv_contains(NAMES("path", "host", "method", "ip"), key))
		draft_differs(draft, descriptor->position,
		              "`%s` is compared as in HTTP, so that other spellings of a value count as the same", key);
	return (struct descriptor_path){
		.draft = draft,
		.domain = parent->domain,
		.name = draft_text(draft, "%s-%s-%s", parent->name, key, value),
		.description = draft_text(draft, "%s, %s%s%s", parent->description, key, *value ? "=" : "", value),
		.keys = extended(draft, parent->keys, key),
		.conditions =
		        extended(draft, parent->conditions,
		                 *value ? draft_text(draft, "%s: %s", attribute, draft_quoted(draft, value)) : NULL),
		.exceptions = extended(
		        draft, parent->exceptions,
		        ahead->len ? draft_text(draft, "%s: %s", attribute, draft_quoted_list(draft, ahead)) : NULL),
		.counted_by = extended(draft, parent->counted_by,
		                       !*value || (strchr(value, '*') && !shares) ? attribute : NULL),
	};
}

/* The reference service's weeks, months and years are counted in days from 1970. */
static const char *rate_of(const struct imported_setting *limit)
{
	static const char *const units[][2] = { { "second", "s" }, { "minute", "min" }, { "hour", "h" },
		                                { "day", "day" },  { "week", "7d" },    { "month", "30d" },
		                                { "year", "365d" } };
	const char *unit = setting_text(setting_get(limit, "unit"), "");
	const double count = setting_number(setting_get(limit, "requests_per_unit"), 0);
	if (setting_bool(setting_get(limit, "unlimited"), false))
		return "unlimited";
	for (size_t i = 0; i < LENGTH_OF(units); i++)
		if (!g_ascii_strcasecmp(unit, units[i][0]))
			return draft_text(limit->draft, "%.17g/%s", count, units[i][1]);
	draft_fail(limit->draft, limit->position,
	           "the unit \"%s\" is not second, minute, hour, day, week, month or year", unit);
	return "0/s";
}

static void write_rule(const struct descriptor_path *path, const struct imported_setting *descriptor,
                       const struct imported_setting *limit)
{
	struct draft *draft = path->draft;
	struct imported_setting *replaces = setting_get(limit, "replaces");
	rule_begin(draft, descriptor->position, setting_text(setting_get(limit, "name"), path->name),
	           path->description);
	rule_line(draft, "match: {envoy.domain: %s, envoy.keys: %s%s%s}", draft_quoted(draft, path->domain),
	          draft_quoted(draft, draft_join(draft, path->keys, ",")), path->conditions->len ? ", " : "",
	          draft_join(draft, path->conditions, ", "));
	rule_unless(draft, path->exceptions);
	if (path->counted_by->len)
		rule_line(draft, "key: [%s]", draft_join(draft, path->counted_by, ", "));
	rule_line(draft, "algorithm: fixed-window\n    rate: %s", rate_of(limit));
	if (setting_bool(setting_get(descriptor, "shadow_mode"), false))
		rule_line(draft, "mode: shadow");
	if (setting_bool(setting_get(descriptor, "quota_mode"), false))
		rule_differs(draft, "quota_mode has no equivalent: this limit refuses a request by itself");
	if (setting_count(replaces))
		rule_differs(draft, "`replaces` has no equivalent: the limits that it names apply as well");
	setting_skip(replaces);
	rule_end(draft);
}

static void import_descriptors(const struct descriptor_path *parent, const struct imported_setting *descriptors)
{
	for (size_t i = 0; i < setting_count(descriptors) && !parent->draft->error; i++) {
		const struct imported_setting *descriptor = setting_at(descriptors, i);
		const struct imported_setting *limit = setting_get(descriptor, "rate_limit");
		const struct descriptor_path path = path_to(parent, descriptors, i);
		if (setting_count(limit))
			write_rule(&path, descriptor, limit);
		import_descriptors(&path, setting_get(descriptor, "descriptors"));
	}
}

static void import_domain(struct imported_setting *root)
{
	struct draft *draft = root->draft;
	const char *domain = setting_text(setting_get(root, "domain"), "");
	GPtrArray *none = draft_list(draft);
	if (!*domain)
		draft_fail(draft, root->position, "the file names no `domain`");
	import_descriptors(&(struct descriptor_path){ draft, domain, domain, domain, none, none, none, none },
	                   setting_get(root, "descriptors"));
	draft_differs(draft, root->position,
	              "a refused request charges none of its descriptors, where the reference service charged them "
	              "all; with apply_on_stream_done, set `charge_refused: true` under `envoy`");
	setting_list_unread(root);
}

void import_envoy(struct draft *draft, char *const *paths)
{
	for (const char *text; *paths && (text = draft_read_file(draft, *paths)); paths++) {
		struct imported_setting *root = setting_root(draft, *paths);
		setting_add_yaml(root, text, false);
		import_domain(root);
	}
	g_string_append(draft->sections, "envoy: {listen: \"127.0.0.1:8081\"}\n");
}
