/* The admin calls that change what is in force: reloads, overrides and the state of a room. */
#include <errno.h>

#include "rules/config/line_control.h"
#include "server/admin/admin_call.h"

void answer_reload(struct admin_call *call)
{
	char cause[128];
	snprintf(cause, sizeof(cause), "the admin API from %s", call->exchange.client.text);
	if (!ps_node_reload(call->node, cause, false)) {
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
	const int code =
	        ps_node_start_override(call->node, call->exchange.client.text, spec, duration_ns, &override, &error);
	if (code) {
		admin_fail(call, code == -EINVAL ? 400 : 503, "%s", error.message);
		return;
	}
	write_override(admin_begin_json(call), call->node, override, ps_node_now_ms(call->node));
	if (spec.limit && !spec.key.is_given &&
	    rule_has_own_limits(rule_of(ps_rules_find(node_rules(call->node), spec.rule))))
		json_write_string(&call->json, "note",
		                  "keys that have a standing override or a `limit_from` keep their own limits");
	admin_end_change(call, override->spec.id, false);
}

void answer_end_of_override(struct admin_call *call)
{
	char id[OVERRIDE_ID_SIZE + 1]; /* one more, so that a longer text is not cut to a valid id */
	snprintf(id, sizeof(id), "%.*s", (int)call->rest.length, call->rest.bytes);
	struct penstock_error error;
	const int code = ps_node_stop_override(call->node, call->exchange.client.text, id, &error);
	if (code) {
		admin_fail(call, code == -ENOENT ? 404 : 503, "%s", error.message);
		return;
	}
	json_write_string(admin_begin_json(call), "id", id);
	admin_end_change(call, id, false);
}

/* A line is under the stricter of its own state and its room's, so the answer says what else still holds. */
static void write_other_controls(struct admin_call *call, const struct override_spec *spec)
{
	const struct penstock_rule *rule = ps_rules_find(node_rules(call->node), spec->rule);
	size_t held_lines = 0;
	FOR_EACH_OVERRIDE (override, &call->node->overrides)
		held_lines += override_controls_line(override, spec->rule) && strcmp(override->spec.state, "open") != 0;
	json_write_string(&call->json, "room_state", ps_line_state_names[ps_room_control(rule_of(rule)).state]);
	json_write_unsigned(&call->json, "held_lines", held_lines);
	write_room_times(&call->json, rule_of(rule));
}

void answer_room(struct admin_call *call)
{
	struct override_spec spec = { 0 };
	json_t *key = NULL;
	if (!admin_unpack(call, "{s:s, s:s, s?o, s?s}", "rule", &spec.rule, "state", &spec.state, "key", &key,
	                  "message", &spec.message) ||
	    !admin_find_rule(call, spec.rule))
		return;
	spec.key = admin_read_key(key);
	char id[OVERRIDE_ID_SIZE], shown[SHOWN_KEY_SIZE];
	struct penstock_error error;
	const int code = ps_node_control_room(call->node, call->exchange.client.text, spec, id, &error);
	if (code) {
		admin_fail(call, code == -EINVAL ? 400 : 503, "%s", error.message);
		return;
	}
	ps_override_show_key(&call->node->config->keys, call->node->engine, &spec, shown);
	struct json_writer *json = admin_begin_json(call);
	json_write_string(json, "rule", spec.rule);
	json_write_optional(json, "key", spec.key.is_given ? shown : NULL);
	json_write_string(json, "state", spec.state);
	json_write_optional(json, "message", spec.message && *spec.message ? spec.message : NULL);
	write_other_controls(call, &spec);
	admin_end_change(call, id, false);
}
