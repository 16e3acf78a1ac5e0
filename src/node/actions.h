/* What an operator can do to a node besides reloading it. adjustment.h has the actions that change what keys have used,
 * and confirmation.h waits for a change to reach the fleet. Call these on the node's thread.
 *
 * Each takes `who` asked for it, such as an address, for the logs. */
#pragma once

#include "node/log/decision_log.h"
#include "node/node.h"

/* Every action that has changed something ends here, which writes it to the decision log. */
void ps_node_record_action(struct node *node, const struct logged_action *action);

/* Returns: the rule, or NULL with *error set to a message that offers the nearest name. */
const struct penstock_rule *ps_node_find_rule(const struct node *node, const char *name, struct penstock_error *error);

/* ---- Overrides and rooms: actions.c ---- */

/* `spec` needs no id and no times. *override is NULL unless it is on record.
 * Returns: 0; or with *error set: -EINVAL if the spec makes no sense, -EAGAIN if the override is on record but not in
 * force on this node, or -ENOMEM. */
int ps_node_start_override(struct node *node, const char *who, struct override_spec spec, int64_t duration_ns,
                           const struct override **override, struct penstock_error *error);
/* Returns: 0; or with *error set: -ENOENT if no such override is running, or -ENOMEM. */
int ps_node_stop_override(struct node *node, const char *who, const char *id, struct penstock_error *error);

/* Gives a room, or one key's line, the spec's `state` and `message`. They are kept as an override that has no end, and
 * whose id this writes. Opening with no message ends that override. Returns: as ps_node_start_override. */
int ps_node_control_room(struct node *node, const char *who, struct override_spec spec, char id[OVERRIDE_ID_SIZE],
                         struct penstock_error *error);

/* ---- One key: actions.c ---- */

/* What a key's requests would say of its limit, and so an operator may too. */
enum key_detail {
	DETAIL_TIER,
	DETAIL_LIMIT, /* for `limit_from` */
	DETAIL_BILLING_DATE,
	KEY_DETAILS,
};

/* A request that looks at one key of one rule, and charges nothing. It points into itself, so it must not move. */
struct key_request {
	struct penstock_request request;
	struct penstock_attribute attributes[KEY_ATTRIBUTES_MAX + KEY_DETAILS];
	struct key_values key;
	const char *details[KEY_DETAILS]; /* each may be NULL */
};

/* Set its `key` and `details` first. Returns: false, with *error set, if they do not suit the rule. */
bool ps_node_build_key_request(const struct node *node, const struct penstock_rule *rule, struct key_request *request,
                               struct penstock_error *error);

/* A bucket drains at the rate of the limit that its key was last seen with, even by a look. So a request that is built
 * must say which limit that is, unless it is known. Returns: false, with *error set, if it does not. */
bool ps_node_check_key_details(const struct node *node, const struct key_request *request,
                               struct penstock_error *error);

/* As ps_key_show, or "" for a rule with no key. */
void ps_node_show_key(const struct node *node, const struct penstock_rule *rule, const struct key_values *key,
                      char shown[SHOWN_KEY_SIZE]);

/* Forgets what that key has used. Returns: 0 or -errno. */
int ps_node_reset_key(struct node *node, const char *who, const struct key_request *request,
                      char shown[SHOWN_KEY_SIZE]);

/* ---- Many keys at once ---- */

/* One key of such an action, as the operator wrote it. */
struct key_row {
	struct key_values key;
	const char *value;                     /* a limit or an amount. A NULL limit ends a standing override */
	const char *at, *details[KEY_DETAILS]; /* for adjustments; each may be NULL */
};

struct key_rows {
	const struct penstock_rule *rule;
	struct key_row *rows;
	size_t count;
	bool is_dry_run;  /* they are only checked */
	size_t bad_index; /* set to the row that an error is about, or else to `count` */
};

/* ---- Standing overrides: standing_actions.c ---- */

struct standing_changes {
	size_t set, ended;
};

/* Gives each key its own limit, or ends that. If one row is wrong, none is applied.
 * Returns: 0; or with *error set: -EINVAL, -ENOSPC if there would be too many, -EAGAIN if they are on record but not in
 * force on this node, or -ENOMEM, after which some may have been applied. */
int ps_node_change_standing(struct node *node, const char *who, struct key_rows *rows, struct standing_changes *changes,
                            struct penstock_error *error);

/* Ends the standing overrides under that rule's name that can no longer apply, because the rule is gone or makes its
 * keys another way. Returns: 0 or -errno. */
int ps_node_end_stale_standing(struct node *node, const char *who, const char *name, size_t *ended);

struct listed_standing {
	struct key_values key;      /* not given if it is masked */
	char shown[SHOWN_KEY_SIZE]; /* the mask */
	struct standing_value value;
	const char *problem; /* or NULL */
};

/* Lists about `count` of those under that rule's name. *cursor is 0 at first, and is 0 again after the last page. It
 * means the same on every node, and one that stays unchanged between the pages is listed exactly once. */
void ps_node_list_standing(const struct node *node, const char *rule, uint64_t *cursor, size_t count,
                           void (*visit)(void *context, const struct listed_standing *listed), void *context);
