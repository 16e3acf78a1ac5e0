#include "node/actions.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>

#include "rules/config/own_limit.h"
#include "rules/config/standing_limits.h"
#include "util/error.h"
#include "util/utf8.h"

#define DURATION_MAX_NS (31 * PENSTOCK_DAY)
#define MESSAGE_BYTES_MAX 500

void ps_node_record_action(struct node *node, const struct logged_action *action)
{
	ps_decision_log_action(node->decision_log, action);
}

const struct penstock_rule *ps_node_find_rule(const struct node *node, const char *name, struct penstock_error *error)
{
	const struct penstock_rules *rules = node_rules(node);
	const struct penstock_rule *rule = ps_rules_find(rules, name);
	if (rule)
		return rule;
	char shortened[101];
	snprintf(shortened, sizeof(shortened), "%s", name);
	const char *nearest = NULL;
	for (size_t i = 0, edits, fewest_edits = SIZE_MAX; i < penstock_rules_count(rules); i++) {
		const char *candidate = ps_nearest_name(shortened, NAMES(penstock_rules_at(rules, i)->name), &edits);
		nearest = edits < fewest_edits ? candidate : nearest;
		fewest_edits = least(edits, fewest_edits);
	}
	if (nearest)
		fails(error, "there is no rule named `%s`; the nearest is `%s`", shortened, nearest);
	else
		fails(error, "there is no rule named `%s`", shortened);
	return NULL;
}

/* ---- Overrides ---- */

/* The override is stamped later than the one that it replaces, whatever the clocks say. A tombstone cannot outlast a
 * room's state, which has no end, so it is kept for as long as the longest of the others.
 * Returns: 0, or with *error set: -ENOMEM, or -EINVAL if there is no room for it. */
static int add_override(struct node *node, struct override_spec spec, struct penstock_error *error)
{
	const struct override *known = ps_overrides_find(&node->overrides, spec.id);
	spec.made_us = later(ps_node_now_ms(node) * 1000, known ? known->spec.made_us + 1 : 0);
	const int64_t latest_keep_ms = ps_node_now_ms(node) + DURATION_MAX_NS / PENSTOCK_MILLISECOND;
	const int64_t known_keep_ms = later(spec.keep_ms, known ? known->spec.keep_ms : 0);
	spec.keep_ms = later(spec.until_ms, known_keep_ms == OVERRIDE_NO_END_MS ? latest_keep_ms : known_keep_ms);
	struct override *override = ps_override_new(&spec);
	if (!override && errno == ENOMEM)
		return fail_with_enomem(error);
	if (!override || !ps_overrides_add(&node->overrides, override)) {
		fails(error, "the override is too long, or too many are on record");
		return -EINVAL;
	}
	ps_override_sync_run(node);
	return 0;
}

/* An override is stored as JSON, which would turn any other bytes into a different key. */
static bool key_is_utf8(const struct key_values *key, struct penstock_error *error)
{
	for (size_t i = 0; i < key->count; i++)
		for (struct penstock_text rest = penstock_text(key->values[i]); rest.length;)
			if (utf8_take(&rest) < 0)
				return fails(error, "the key is not valid UTF-8");
	return true;
}

static bool can_apply(const struct node *node, const struct override_spec *spec, struct penstock_error *error)
{
	size_t others = 0;
	FOR_EACH_OVERRIDE (override, &node->overrides)
		others += override->is_in_force && strcmp(override->spec.id, spec->id) != 0 &&
		          override_controls_room(&override->spec) == override_controls_room(spec);
	if (others >= OVERRIDES_MAX && override_controls_room(spec))
		return fails(error, "%d rooms and lines have a state already: open some", OVERRIDES_MAX);
	if (others >= OVERRIDES_MAX)
		return fails(error, "%d overrides with an end are in force already: give keys standing overrides",
		             OVERRIDES_MAX);
	struct penstock_rules *trial = ps_rules_derive(node->config->rules);
	const bool applies =
	        trial ? ps_override_apply(&node->config->keys, spec, trial, error) : ps_out_of_memory(error);
	penstock_rules_free(trial);
	return applies;
}

/* An id is shown and logged, and is normally a plain hash of the key. So a key that may be a secret gets a random id,
 * or the id that it already has. */
static bool hide_key(const struct node *node, struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                     char hidden_key[HIDDEN_KEY_SIZE], struct penstock_error *error)
{
	const bool may_be_secret = ps_override_hide_key(&node->config->keys, node->config->rules, spec, hidden_key);
	if (spec->key.is_given && !*hidden_key) /* the key has been checked already */
		return ps_out_of_memory(error);
	const struct override *known = ps_overrides_find_hidden(&node->overrides, spec, hidden_key);
	if (may_be_secret)
		spec->hidden_key = hidden_key;
	if (known) {
		snprintf(id, OVERRIDE_ID_SIZE, "%s", known->spec.id);
	} else if (may_be_secret) {
		unsigned char bytes[OVERRIDE_ID_SIZE / 2];
		randombytes_buf(bytes, sizeof(bytes));
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, bytes, sizeof(bytes));
	}
	return true;
}

static void record_override(struct node *node, const char *who, const char *name, const struct override_spec *spec,
                            const char *detail)
{
	char key[SHOWN_KEY_SIZE];
	ps_override_show_key(&node->config->keys, node->engine, spec, key);
	ps_node_record_action(node,
	                      &(struct logged_action){ name, who, spec->rule, *key ? key : NULL, .detail = detail });
}

/* Completes the spec with its id and hidden key, which it writes. */
static bool identify(const struct node *node, struct override_spec *spec, char id[OVERRIDE_ID_SIZE],
                     char hidden_key[HIDDEN_KEY_SIZE], struct penstock_error *error)
{
	spec->id = id;
	return ps_override_make_id(node->config->rules, spec, id, error) && key_is_utf8(&spec->key, error) &&
	       hide_key(node, spec, id, hidden_key, error);
}

static int code_of(const struct penstock_error *error)
{
	return ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
}

static int check_in_force(const struct override *made, const char *id, struct penstock_error *error)
{
	if (made && made->is_in_force)
		return 0;
	fails(error, "override %s is on record, but not in force on this node: %.900s", id,
	      made && *made->problem.message ? made->problem.message : "see its log");
	return -EAGAIN;
}

int ps_node_start_override(struct node *node, const char *who, struct override_spec spec, int64_t duration_ns,
                           const struct override **override, struct penstock_error *error)
{
	char id[OVERRIDE_ID_SIZE], hidden_key[HIDDEN_KEY_SIZE], detail[256];
	*override = NULL;
	spec.until_ms = ps_node_now_ms(node) + duration_ns / PENSTOCK_MILLISECOND;
	if (duration_ns < PENSTOCK_SECOND || duration_ns > DURATION_MAX_NS) {
		fails(error, "an override lasts from 1s to 31 days; for longer, change the rule file, or give a key a "
		             "standing override");
		return -EINVAL;
	}
	if (!identify(node, &spec, id, hidden_key, error) || !can_apply(node, &spec, error))
		return code_of(error);
	const int code = add_override(node, spec, error);
	if (code)
		return code;
	snprintf(detail, sizeof(detail), "%s: %.80s%s%.80s for %" PRId64 "s", id,
	         spec.breaker ? spec.breaker : spec.limit, spec.capacity ? " with a capacity of " : "",
	         spec.capacity ? spec.capacity : "", duration_ns / PENSTOCK_SECOND);
	record_override(node, who, spec.breaker ? "breaker" : "override", &spec, detail);
	*override = ps_overrides_find(&node->overrides, id);
	return check_in_force(*override, id, error);
}

int ps_node_stop_override(struct node *node, const char *who, const char *id, struct penstock_error *error)
{
	const struct override *known = ps_overrides_find(&node->overrides, id);
	if (!known || !override_is_running(known, ps_node_now_ms(node))) {
		fails(error, "no override with that id is running");
		return -ENOENT;
	}
	char rule[RULE_NAME_SIZE], key[SHOWN_KEY_SIZE]; /* `known` is freed when it is replaced */
	snprintf(rule, sizeof(rule), "%s", known->spec.rule);
	ps_override_show_key(&node->config->keys, node->engine, &known->spec, key);
	const int code = add_override(node, (struct override_spec){ .id = id, .rule = rule }, error);
	if (!code)
		ps_node_record_action(
		        node, &(struct logged_action){ "override_end", who, rule, *key ? key : NULL, .detail = id });
	return code;
}

/* ---- Rooms ---- */

/* A message goes into pages, JSON and log lines. */
static bool check_message(const char *message, struct penstock_error *error)
{
	struct penstock_text rest = penstock_text(message ? message : "");
	if (rest.length > MESSAGE_BYTES_MAX)
		return fails(error, "the message is longer than %d bytes", MESSAGE_BYTES_MAX);
	while (rest.length) {
		const long code = utf8_take(&rest);
		if (code < ' ' || (code >= 0x7f && code < 0xa0))
			return fails(error, "the message must be one line of text, with no control characters");
	}
	return true;
}

int ps_node_control_room(struct node *node, const char *who, struct override_spec spec, char id[OVERRIDE_ID_SIZE],
                         struct penstock_error *error)
{
	char hidden_key[HIDDEN_KEY_SIZE], detail[MESSAGE_BYTES_MAX + sizeof("paused: ")];
	spec.message = spec.message && *spec.message ? spec.message : NULL;
	spec.until_ms = OVERRIDE_NO_END_MS;
	if (!check_message(spec.message, error) || !identify(node, &spec, id, hidden_key, error) ||
	    (spec.key.is_given &&
	     !ps_key_values_check_filled(ps_rules_find(node_rules(node), spec.rule), &spec.key, error)))
		return code_of(error);
	const bool ends = !strcmp(spec.state, "open") && !spec.message;
	const struct override *known = ps_overrides_find(&node->overrides, id);
	/* An end that this node has no reason for is recorded too: another may have paused the room during an outage.
	 */
	if (!(ends && known) && !can_apply(node, &spec, error))
		return code_of(error);
	const struct override_spec end = { .id = id, .rule = spec.rule, .keep_ms = OVERRIDE_NO_END_MS };
	const int code = add_override(node, ends ? end : spec, error);
	if (code)
		return code;
	snprintf(detail, sizeof(detail), "%s%s%s", spec.state, spec.message ? ": " : "",
	         spec.message ? spec.message : "");
	record_override(node, who, "room", &spec, detail);
	if (!ends)
		return check_in_force(ps_overrides_find(&node->overrides, id), id, error);
	return node->overrides.has_changed ? check_in_force(NULL, id, error) : 0;
}

/* ---- One key ---- */

static bool check_details(const struct rule *rule, const char *const *details, const uint32_t *attributes,
                          struct penstock_error *error)
{
	static const char *const settings[KEY_DETAILS] = { "tiers", "`limit_from`", "`billing_date`" };
	for (size_t i = 0; i < KEY_DETAILS; i++)
		if (details[i] && attributes[i] == NO_ATTRIBUTE)
			return fails(error, "`%s` has no %s", rule->public.name, settings[i]);
	const char *limit = details[DETAIL_LIMIT], *date = details[DETAIL_BILLING_DATE];
	const char *problem = limit ? ps_parse_own_count(rule, penstock_text(limit), &(uint64_t){ 0 }) : NULL;
	if (problem)
		return fails(error, "the limit \"%.80s\" %s", limit, problem);
	problem = date ? ps_parse_billing_date(rule, penstock_text(date), &(int64_t){ 0 }) : NULL;
	return !problem || fails(error, "the billing date \"%.80s\" %s", date, problem);
}

bool ps_node_build_key_request(const struct node *node, const struct penstock_rule *rule, struct key_request *request,
                               struct penstock_error *error)
{
	const struct limit_table *tiers = rule_of(rule)->tiers;
	const struct own_limit_settings *own = rule_of(rule)->own_limit;
	const uint32_t detail_attributes[KEY_DETAILS] = { tiers ? tiers->attribute : NO_ATTRIBUTE,
		                                          own ? own->count_attribute : NO_ATTRIBUTE,
		                                          own ? own->date_attribute : NO_ATTRIBUTE };
	if (!check_details(rule_of(rule), request->details, detail_attributes, error) ||
	    !ps_key_values_check(rule, &request->key, error))
		return false;
	struct penstock_attribute *attributes = request->attributes;
	size_t count = 0;
	for (; count < rule->key_count; count++)
		attributes[count] =
		        (struct penstock_attribute){ penstock_text(rule->key[count]),
			                             ps_operator_value(rule->key[count], request->key.values[count]) };
	for (size_t i = 0; i < KEY_DETAILS; i++)
		if (request->details[i])
			attributes[count++] = (struct penstock_attribute){
				node_rules(node)->matcher->attributes.names[detail_attributes[i]],
				penstock_text(request->details[i])
			};
	request->request = (struct penstock_request){ attributes, count, .look_only = true, .only_rule = rule };
	return true;
}

static bool has_standing_override(const struct penstock_rule *rule, const struct key_values *key)
{
	struct arena arena = { 0 };
	const bool has_one =
	        rule_of(rule)->standing &&
	        ps_standing_limit(rule_of(rule), ps_key_of_values(rule, key->values, &arena), &(uint64_t){ 0 });
	ps_arena_free(&arena);
	return has_one;
}

bool ps_node_check_key_details(const struct node *node, const struct key_request *request, struct penstock_error *error)
{
	const struct rule *rule = rule_of(request->request.only_rule);
	const enum penstock_algorithm algorithm = rule->limits->algorithm;
	const bool is_bucket = algorithm == PENSTOCK_TOKEN_BUCKET || algorithm == PENSTOCK_LEAKY_BUCKET;
	if (!is_bucket || request->details[DETAIL_LIMIT] || has_standing_override(&rule->public, &request->key))
		return true;
	if (rule->own_limit && rule->own_limit->count_attribute != NO_ATTRIBUTE)
		return fails(error, "`%s` is a bucket with `limit_from`, so give the key's `limit`", rule->public.name);
	return !rule->tiers || !node->redis || !rule->is_shared || request->details[DETAIL_TIER] ||
	       fails(error,
	             "`%s` is a shared bucket with tiers, so give the key's `tier`, or another name if it has none",
	             rule->public.name);
}

void ps_node_show_key(const struct node *node, const struct penstock_rule *rule, const struct key_values *key,
                      char shown[SHOWN_KEY_SIZE])
{
	struct override_spec named = { .rule = rule->name, .key = *key };
	named.key.is_given = rule->key_count;
	ps_override_show_key(&node->config->keys, node->engine, &named, shown);
}

int ps_node_reset_key(struct node *node, const char *who, const struct key_request *request, char shown[SHOWN_KEY_SIZE])
{
	const struct penstock_rule *rule = request->request.only_rule;
	const int code = penstock_forget(node_caller(node), &request->request, NULL);
	if (code)
		return code;
	ps_node_show_key(node, rule, &request->key, shown);
	LOG_EVENT_TO(node->logger, "key_reset", rule->name, "the key%s%s was reset from %s", *shown ? " " : "", shown,
	             who);
	ps_node_record_action(node, &(struct logged_action){ "reset", who, rule->name, .key = *shown ? shown : NULL });
	return 0;
}
