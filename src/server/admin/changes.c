#include "server/admin/inquiry.h"

void answer_reload(struct inquiry *inquiry)
{
	struct regime *regime = inquiry->admin->regime;
	if (regime_reload(regime, "the admin API", false))
		inquiry_answer(inquiry, json_pack("{s:s}", "version", regime->edition->version));
	else
		inquiry_fail(inquiry, 422, "%s", regime->refusal.message);
}

void answer_override(struct inquiry *inquiry)
{
	struct override_terms terms = { 0 };
	const char *duration;
	if (!inquiry_unpack(inquiry, "{s:s, s?o, s?s, s?s, s?s, s:s}", "rule", &terms.rule, "key", &terms.key, "limit",
	                    &terms.limit, "capacity", &terms.capacity, "breaker", &terms.breaker, "for", &duration) ||
	    !inquiry_find_rule(inquiry, terms.rule))
		return;
	if (json_is_array(terms.key) && !json_array_size(terms.key))
		terms.key = NULL;
	int64_t duration_ns;
	const char *problem = ps_parse_duration(penstock_text(duration), &duration_ns);
	struct penstock_error error;
	const struct override *override =
	        problem ? NULL : steward_set(inquiry->admin->steward, terms, duration_ns, &error);
	if (problem)
		inquiry_fail(inquiry, 400, "for: \"%.80s\" %s", duration, problem);
	else if (!override)
		inquiry_fail(inquiry, 400, "%s", error.message);
	else if (!override->is_in_force)
		inquiry_fail(inquiry, 503, "override %s is on record, but not in force on this node: %s",
		             override->terms.id,
		             *override->problem.message ? override->problem.message : "see its log");
	else
		inquiry_answer(inquiry, describe_override(inquiry->admin->regime, override));
}

void answer_end_of_override(struct inquiry *inquiry)
{
	char id[OVERRIDE_ID_SIZE + 1];
	snprintf(id, sizeof(id), "%.*s", (int)inquiry->rest.length, inquiry->rest.bytes);
	if (steward_end(inquiry->admin->steward, id))
		inquiry_answer(inquiry, json_pack("{s:s}", "id", id));
	else
		inquiry_fail(inquiry, 404, "no override with that id is running");
}
