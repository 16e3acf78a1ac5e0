/* One request to the admin listener. Private to it:
 *   admin.c    lets it in (access.c), finds its route and reads its body
 *   status.c   the state of the node as JSON; metrics.c has it for Prometheus
 *   keys.c     hot keys, one key, and the reasons for a verdict
 *   changes.c  reloads and overrides */
#pragma once

#include "rules/config/guard.h"
#include "server/admin/admin.h"
#include "util/arithmetic.h"

struct admin_call;

struct admin_route {
	const char *method;
	const char *path; /* unless it has a file, one that ends in a slash also takes what follows */
	void (*answer)(struct admin_call *call);
	const char *file, *type; /* one of the dashboard's, or NULL */
};

struct admin_call {
	struct exchange exchange;
	struct admin *admin;
	const struct admin_route *route;
	struct penstock_text rest; /* of the path, after a route that ends in a slash */
	struct buffer body;
	json_t *fields; /* the body's; an empty object if it has none */
	struct penstock_job job;
};

/* Begins an answer that no other website may use. Returns: where to write more fields. */
struct http_fields *admin_respond(struct admin_call *call, unsigned status);
/* Takes over the value, which is NULL if memory ran out. */
void admin_answer(struct admin_call *call, json_t *value);
__attribute__((format(printf, 3, 4))) void admin_fail(struct admin_call *call, unsigned status, const char *format,
                                                      ...);

/* These return false, or NULL, once they have answered the inquiry with what is wrong. `format` is json_unpack's. */
bool admin_unpack(struct admin_call *call, const char *format, ...);
const struct penstock_rule *admin_find_rule(struct admin_call *call, const char *name);
/* is_public: for the dashboard's own files, which hold no data. */
bool admin_is_let_in(struct admin_call *call, bool is_public);

void answer_status(struct admin_call *call);
void answer_history(struct admin_call *call);
void answer_metrics(struct admin_call *call);
void answer_hot_keys(struct admin_call *call);
void answer_key(struct admin_call *call);
void answer_reset(struct admin_call *call);
void answer_explain(struct admin_call *call);
void answer_reload(struct admin_call *call);
void answer_override(struct admin_call *call);
void answer_end_of_override(struct admin_call *call);

/* Each gives a new reference. */
json_t *describe_amount(const struct penstock_rule *rule, uint64_t units);
json_t *describe_limit(const struct penstock_rule *rule, const struct penstock_limit *limit);
json_t *describe_override(const struct reloader *reloader, const struct override *override);

/* For each key, as it is now: an override changes the rule's limit and not its gate's. */
static inline uint64_t permit_limit(const struct rule *rule, const struct penstock_rule_status *status)
{
	return rule->guard->gate.limit == PENSTOCK_AUTO ? status->gate.limit
	                                                : least(rule->limits->count, PENSTOCK_PERMITS_MAX);
}

static inline json_t *json_seconds(int64_t duration_ns)
{
	return json_real((double)duration_ns / PENSTOCK_SECOND);
}
