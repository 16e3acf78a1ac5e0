/* The admin calls that change what is in force: reloads and overrides. */
#include <errno.h>

#include "server/admin/admin_call.h"

void answer_reload(struct admin_call *call)
{
	if (!ps_node_reload(call->node, "the admin API", false)) {
		admin_fail(call, 422, "%s", call->node->reload_error.message);
		return;
	}
	json_write_string(admin_begin_json(call), "version", call->node->config->version);
	admin_end_json(call);
}

void answer_override(struct admin_call *call)
{
	struct override_spec spec = { 0 };
	json_t *key = NULL;
	const char *duration;
	if (!admin_unpack(call, "{s:s, s?o, s?s, s?s, s?s, s:s}", "rule", &spec.rule, "key", &key, "limit", &spec.limit,
	                  "capacity", &spec.capacity, "breaker", &spec.breaker, "for", &duration) ||
	    !admin_find_rule(call, spec.rule))
		return;
	spec.key = ps_key_values_from_json(json_is_array(key) && !json_array_size(key) ? NULL : key);
	int64_t duration_ns;
	const char *problem = ps_parse_duration(penstock_text(duration), &duration_ns);
	if (problem) {
		admin_fail(call, 400, "for: \"%.80s\" %s", duration, problem);
		return;
	}
	struct penstock_error error;
	const struct override *override;
	const int code = ps_node_set_override(call->node, spec, duration_ns, &override, &error);
	if (code) {
		admin_fail(call, code == -EINVAL ? 400 : 503, "%s", error.message);
		return;
	}
	write_override(admin_begin_json(call), call->node, override, ps_node_now_ms(call->node));
	admin_end_json(call);
}

void answer_end_of_override(struct admin_call *call)
{
	char id[OVERRIDE_ID_SIZE + 1]; /* one more, so that a longer text is not cut to a valid id */
	snprintf(id, sizeof(id), "%.*s", (int)call->rest.length, call->rest.bytes);
	struct penstock_error error;
	const int code = ps_node_end_override(call->node, id, &error);
	if (code) {
		admin_fail(call, code == -ENOENT ? 404 : 503, "%s", error.message);
		return;
	}
	json_write_string(admin_begin_json(call), "id", id);
	admin_end_json(call);
}
