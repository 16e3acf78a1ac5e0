#include "server/gateway/target.h"

#include "rules/http.h"

static struct penstock_text path_of(struct penstock_text target)
{
	const struct penstock_text path = text_cut(&target, '?');
	return path;
}

enum target_shape target_shape(struct penstock_text target)
{
	const struct penstock_text path = path_of(target);
	const bool has_double_slash = path.length > 1 && (path.bytes[1] == '/' || path.bytes[1] == '\\');
	const enum target_shape shape = ps_path_has_detour(path) ? TARGET_DETOUR
	                                : has_double_slash       ? TARGET_DOUBLE_SLASH
	                                                         : TARGET_PLAIN;
	return shape != TARGET_PLAIN && ps_path_is_ambiguous(path) ? TARGET_DOUBTFUL : shape;
}

void target_write_resolved(struct buffer *out, struct penstock_text target)
{
	const struct penstock_text path = path_of(target);
	if (buffer_reserve(out, path.length + 1))
		out->length += ps_path_straighten(path, out->bytes + out->length);
	buffer_append(out, text_from(target, path.length));
}
