#include "rules/match/normalize.h"

#include "rules/value/uri.h"

static void set_value(struct attribute_value *value, struct penstock_text exact)
{
	value->exact = exact;
	value->folded = exact;
	value->next = NULL;
	value->is_ip = value->is_shortened_number = value->is_second_reading = false;
}

NOINLINE static struct penstock_text long_in_lower_case(struct arena *arena, struct penstock_text text)
{
	char *lower = text_has_upper(text) ? ps_arena_take(arena, text.length) : NULL;
	return lower ? text_write_lower(text, lower) : text;
}

/* To rewrite a short text costs no more than to find out whether that is needed. */
static struct penstock_text lower_case(struct arena *arena, struct penstock_text text, struct attribute_value *value)
{
	return text.length <= BLOCK_BYTES ? text_write_lower(text, value->short_text) : long_in_lower_case(arena, text);
}

static void resolve_path(struct arena *arena, struct penstock_text path, bool splits_at_ambiguous,
                         struct attribute_value *value)
{
	char *bytes = ps_arena_take(arena, path.length + 1);
	if (bytes)
		path = (struct penstock_text){ bytes, ps_path_resolve(path, splits_at_ambiguous, bytes) };
	set_value(value, path);
	value->folded = lower_case(arena, path, value);
}

NOINLINE static void normalize_path(struct arena *arena, struct penstock_text path, struct attribute_value *value)
{
	resolve_path(arena, path, true, value);
	if (!ps_path_is_ambiguous(path) || !(value->next = ps_arena_take(arena, sizeof(*value))))
		return;
	resolve_path(arena, path, false, value->next);
	value->next->is_second_reading = true;
}

void ps_normalize_target(struct arena *arena, struct penstock_text target, struct attribute_value *value)
{
	bool has_upper;
	const size_t length = ps_resolved_path_length(target, &has_upper);
	if (!length) {
		struct penstock_text path, query;
		ps_split_target(target, &path, &query);
		normalize_path(arena, path, value);
		return;
	}
	set_value(value, text_head(target, length));
	if (has_upper)
		value->folded = lower_case(arena, value->exact, value);
}

static void normalize_parameter(struct arena *arena, struct penstock_text text, struct attribute_value *value)
{
	const struct penstock_text trimmed = text_trim(text), shortest = ps_number_shorten(trimmed);
	value->folded = lower_case(arena, shortest, value);
	value->is_shortened_number = shortest.length < trimmed.length;
}

void ps_normalize(struct arena *arena, enum attribute_kind kind, struct penstock_text text,
                  struct attribute_value *value)
{
	set_value(value, text);
	switch (kind) {
	case ATTRIBUTE_IP:
		value->is_ip = ps_parse_ip(text, &value->ip);
		break;
	case ATTRIBUTE_METHOD:
		set_value(value, lower_case(arena, text_trim(text), value));
		break;
	case ATTRIBUTE_HOST:
		set_value(value, lower_case(arena, ps_host_name(text), value));
		break;
	case ATTRIBUTE_PATH:
		normalize_path(arena, text, value);
		break;
	case ATTRIBUTE_QUERY:
	case ATTRIBUTE_PARAM:
	case ATTRIBUTE_BODY:
		normalize_parameter(arena, text, value);
		break;
	default:
		break;
	}
}

struct attribute_value *ps_value_new(struct arena *arena, enum attribute_kind kind, struct penstock_text text)
{
	struct attribute_value *value = ps_arena_take(arena, sizeof(*value));
	if (value)
		ps_normalize(arena, kind, text, value);
	return arena->exhausted ? NULL : value;
}
