/* One request to the admin listener. Private to src/server/admin:
 *   admin.c    has the table of routes, and reads a call's body; access.c decides who may call
 *   status.c   the state of the node as JSON; metrics.c has it for Prometheus
 *   keys.c     hot keys, one key, and the reasons for a verdict
 *   changes.c  reloads, overrides and rooms
 *   bulk.c     the calls that take many keys: standing overrides, top-ups and past use
 * A handler reads its fields, calls a function of src/node, and writes the result. */
#pragma once

#include <jansson.h>

#include "node/adjustment.h"
#include "node/confirmation.h"
#include "node/stats.h"
#include "server/admin/admin.h"

#define PATH_NAME_SIZE 512 /* more than the longest name takes with every byte escaped */

struct admin_call;

struct admin_route {
	const char *method;
	const char *path; /* one that ends in a slash is a prefix, unless it has a file */
	void (*answer)(struct admin_call *call);
	const char *file, *type; /* one of the dashboard's, or NULL */
	bool is_bulk;            /* it takes a large body */
	bool shows_stock;        /* which is read first */
};

struct admin_call {
	struct exchange exchange;
	struct admin *admin;
	struct node *node;
	const struct admin_route *route;
	struct penstock_text rest; /* of the path, after a prefix */
	struct penstock_text query;
	struct buffer body, reply;
	json_t *fields;          /* the body's; an empty object if it has none */
	struct json_writer json; /* of the reply */
	struct penstock_job job;
	struct confirmation confirmation;
	struct adjustment_run *adjustment;
	struct stock_reading stock;
};

/* Sends an answer that no other website may use. */
void admin_send(struct admin_call *call, unsigned status, const char *type, struct penstock_text body);
/* Sends `reply`, or an empty 503 if memory ran out while it was written. */
void admin_send_reply(struct admin_call *call, unsigned status, const char *type);

/* Opens the reply's JSON object. admin_end_json() closes and sends it. */
struct json_writer *admin_begin_json(struct admin_call *call);
void admin_end_json(struct admin_call *call);
/* The same for a change that spreads through the fleet: it first waits for that, and adds which nodes have it.
 * `subject` and `is_standing` are as in struct confirmation. */
void admin_end_change(struct admin_call *call, const char *subject, bool is_standing);

/* Opens the reply as a problem. admin_end_problem() closes and sends it. */
struct json_writer *admin_begin_problem(struct admin_call *call, unsigned status, const char *detail);
void admin_end_problem(struct admin_call *call, unsigned status);

__attribute__((format(printf, 3, 4))) void admin_fail(struct admin_call *call, unsigned status, const char *format,
                                                      ...);

/* These return false, or NULL, once they have answered the call with what is wrong. `format` is json_unpack's. */
bool admin_unpack(struct admin_call *call, const char *format, ...);
const struct penstock_rule *admin_find_rule(struct admin_call *call, const char *name);
/* Decodes the rest of the path as a rule's name. It is empty if that is not possible. */
void admin_name_in_path(const struct admin_call *call, char name[PATH_NAME_SIZE]);
/* A key is a list of texts, or one text alone. An empty list, null or NULL is no key. */
struct key_values admin_read_key(const json_t *key);
/* is_public: for the dashboard's own files, which hold no data. */
bool admin_authorize(struct admin_call *call, bool is_public);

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
void answer_room(struct admin_call *call);
void answer_standing_change(struct admin_call *call);
void answer_standing_list(struct admin_call *call);
void answer_end_of_stale_standing(struct admin_call *call);
void answer_restock(struct admin_call *call);
void answer_top_up(struct admin_call *call);
void answer_load(struct admin_call *call);

/* An amount is written as a string, so that it stays exact. */
void write_amount(struct json_writer *json, const char *name, const struct penstock_rule *rule, uint64_t units);
/* As the rule file would have it: 5/s, 7/3s, 1000/day. With a period of 0 it is the count alone. */
void write_rate(struct json_writer *json, struct penstock_amount count, int64_t period_ns);
void write_key_values(struct json_writer *json, const char *name, const struct key_values *key);
/* The rule may be NULL. */
void write_key_names(struct json_writer *json, const struct penstock_rule *rule);
void write_limit(struct json_writer *json, const struct penstock_rule *rule, const struct penstock_limit *limit);
/* These two write into an open object. */
void write_room_times(struct json_writer *json, const struct rule *rule);
void write_override(struct json_writer *json, const struct node *node, const struct override *override, int64_t now_ms);

static inline void write_seconds(struct json_writer *json, const char *name, int64_t duration_ns)
{
	ps_json_write_double(json, name, (double)duration_ns / PENSTOCK_SECOND);
}
