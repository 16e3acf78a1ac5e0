#include "server/frontend/target.h"

#include "rules/value/uri.h"

static struct penstock_text path_of(struct penstock_text target)
{
	return text_head(target, text_find(target, '?'));
}

enum target_shape target_shape(struct penstock_text target)
{
	const struct penstock_text path = path_of(target);
	const bool has_double_slash = path.length > 1 && (path.bytes[1] == '/' || path.bytes[1] == '\\');
	const enum target_shape shape = ps_path_has_dot_segments(path) ? TARGET_DOT_SEGMENTS
	                                : has_double_slash             ? TARGET_DOUBLE_SLASH
	                                                               : TARGET_PLAIN;
	return shape != TARGET_PLAIN && ps_path_is_ambiguous(path) ? TARGET_AMBIGUOUS : shape;
}

void target_write_resolved(struct buffer *out, struct penstock_text target)
{
	const struct penstock_text path = path_of(target);
	if (buffer_reserve(out, path.length + 1))
		out->length += ps_path_remove_dot_segments(path, out->bytes + out->length);
	buffer_append(out, text_from(target, path.length));
}
