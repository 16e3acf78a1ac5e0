/* One request to the admin listener. Private to it:
 *   admin.c    lets it in (access.c), finds its route and reads its body
 *   status.c   the state of the node as JSON; metrics.c has it for Prometheus
 *   keys.c     hot keys, one key, and the reasons for a verdict
 *   changes.c  reloads and overrides */
#pragma once

#include "rules/guard/settings.h"
#include "server/admin/admin.h"
#include "util/arithmetic.h"

struct inquiry;

struct route {
	const char *method;
	const char *path; /* unless it has a file, one that ends in a slash also takes what follows */
	void (*answer)(struct inquiry *inquiry);
	const char *file, *type; /* one of the dashboard's, or NULL */
};

struct inquiry {
	struct exchange exchange;
	struct admin *admin;
	const struct route *route;
	struct penstock_text rest; /* of the path, after a route that ends in a slash */
	struct buffer body;
	json_t *fields; /* the body's; an empty object if it has none */
	struct penstock_job job;
};

/* Begins an answer that no other website may use. Returns: where to write more fields. */
struct buffer *inquiry_respond(struct inquiry *inquiry, unsigned status);
/* Takes over the value, which is NULL if memory ran out. */
void inquiry_answer(struct inquiry *inquiry, json_t *value);
__attribute__((format(printf, 3, 4))) void inquiry_fail(struct inquiry *inquiry, unsigned status, const char *format,
                                                        ...);

/* These return false, or NULL, once they have answered the inquiry with what is wrong. `format` is json_unpack's. */
bool inquiry_unpack(struct inquiry *inquiry, const char *format, ...);
const struct penstock_rule *inquiry_find_rule(struct inquiry *inquiry, const char *name);
/* is_public: for the dashboard's own files, which hold no data. */
bool inquiry_is_let_in(struct inquiry *inquiry, bool is_public);

void answer_status(struct inquiry *inquiry);
void answer_history(struct inquiry *inquiry);
void answer_metrics(struct inquiry *inquiry);
void answer_hot_keys(struct inquiry *inquiry);
void answer_key(struct inquiry *inquiry);
void answer_reset(struct inquiry *inquiry);
void answer_explain(struct inquiry *inquiry);
void answer_reload(struct inquiry *inquiry);
void answer_override(struct inquiry *inquiry);
void answer_end_of_override(struct inquiry *inquiry);

/* Each gives a new reference. */
json_t *describe_amount(const struct penstock_rule *rule, uint64_t units);
json_t *describe_limit(const struct penstock_rule *rule, const struct penstock_limit *limit);
json_t *describe_override(const struct regime *regime, const struct override *override);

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
