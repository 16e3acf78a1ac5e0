#include "server/admin/admin_call.h"

void answer_reload(struct admin_call *call)
{
	struct reloader *reloader = call->admin->reloader;
	if (reloader_reload(reloader, "the admin API", false))
		admin_answer(call, json_pack("{s:s}", "version", reloader->config->version));
	else
		admin_fail(call, 422, "%s", reloader->refusal.message);
}

void answer_override(struct admin_call *call)
{
	struct override_spec spec = { 0 };
	const char *duration;
	if (!admin_unpack(call, "{s:s, s?o, s?s, s?s, s?s, s:s}", "rule", &spec.rule, "key", &spec.key, "limit",
	                  &spec.limit, "capacity", &spec.capacity, "breaker", &spec.breaker, "for", &duration) ||
	    !admin_find_rule(call, spec.rule))
		return;
	if (json_is_array(spec.key) && !json_array_size(spec.key))
		spec.key = NULL;
	int64_t duration_ns;
	const char *problem = ps_parse_duration(penstock_text(duration), &duration_ns);
	struct penstock_error error;
	const struct override *override =
	        problem ? NULL : override_sync_set(call->admin->sync, spec, duration_ns, &error);
	if (problem)
		admin_fail(call, 400, "for: \"%.80s\" %s", duration, problem);
	else if (!override)
		admin_fail(call, 400, "%s", error.message);
	else if (!override->is_in_force)
		admin_fail(call, 503, "override %s is on record, but not in force on this node: %s", override->spec.id,
		           *override->problem.message ? override->problem.message : "see its log");
	else
		admin_answer(call, describe_override(call->admin->reloader, override));
}

void answer_end_of_override(struct admin_call *call)
{
	char id[OVERRIDE_ID_SIZE + 1];
	snprintf(id, sizeof(id), "%.*s", (int)call->rest.length, call->rest.bytes);
	if (override_sync_end(call->admin->sync, id))
		admin_answer(call, json_pack("{s:s}", "id", id));
	else
		admin_fail(call, 404, "no override with that id is running");
}
