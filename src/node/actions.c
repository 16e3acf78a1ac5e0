/* What an operator can do to a node besides reloading it: set and end overrides, and look at or reset one key. */
#include <errno.h>
#include <sodium.h>

#include "node/node.h"
#include "util/error.h"
#include "util/utf8.h"

#define DURATION_MAX_NS (31 * PENSTOCK_DAY)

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

/* The override is stamped later than the one that it replaces, whatever the clocks say.
 * Returns: 0, or with *error set: -ENOMEM, or -EINVAL if there is no room for it. */
static int add_override(struct node *node, struct override_spec spec, struct penstock_error *error)
{
	const struct override *known = ps_overrides_find(&node->overrides, spec.id);
	spec.made_us = later(ps_node_now_ms(node) * 1000, known ? known->spec.made_us + 1 : 0);
	spec.keep_ms = later(spec.until_ms, known ? known->spec.keep_ms : 0);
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
		others += override->is_in_force && strcmp(override->spec.id, spec->id) != 0;
	if (others >= OVERRIDES_MAX)
		return fails(error, "%d overrides are in force already: put some in the rule file", OVERRIDES_MAX);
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
	const struct override *known = ps_overrides_find_hidden(&node->overrides, spec->rule, hidden_key);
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

int ps_node_set_override(struct node *node, struct override_spec spec, int64_t duration_ns,
                         const struct override **override, struct penstock_error *error)
{
	char id[OVERRIDE_ID_SIZE], hidden_key[HIDDEN_KEY_SIZE];
	*override = NULL;
	spec.id = id;
	spec.until_ms = ps_node_now_ms(node) + duration_ns / PENSTOCK_MILLISECOND;
	if (duration_ns < PENSTOCK_SECOND || duration_ns > DURATION_MAX_NS) {
		fails(error, "an override lasts from 1s to 31 days; for longer, change the rule file");
		return -EINVAL;
	}
	if (!ps_override_make_id(node->config->rules, &spec, id, error) || !key_is_utf8(&spec.key, error) ||
	    !hide_key(node, &spec, id, hidden_key, error) || !can_apply(node, &spec, error))
		return ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
	const int code = add_override(node, spec, error);
	if (code)
		return code;
	const struct override *made = *override = ps_overrides_find(&node->overrides, id);
	if (made && made->is_in_force)
		return 0;
	fails(error, "override %s is on record, but not in force on this node: %.900s", id,
	      made && *made->problem.message ? made->problem.message : "see its log");
	return -EAGAIN;
}

int ps_node_end_override(struct node *node, const char *id, struct penstock_error *error)
{
	const struct override *known = ps_overrides_find(&node->overrides, id);
	if (known && override_is_running(known, ps_node_now_ms(node)))
		return add_override(node, (struct override_spec){ .id = id, .rule = known->spec.rule }, error);
	fails(error, "no override with that id is running");
	return -ENOENT;
}

/* ---- One key ---- */

bool ps_node_build_key_request(const struct node *node, const struct penstock_rule *rule, const char *tier,
                               struct key_request *request, struct penstock_error *error)
{
	const struct limit_table *tiers = rule_of(rule)->tiers;
	if (tier && !tiers)
		return fails(error, "`%s` has no tiers", rule->name);
	if (!ps_key_values_check(rule, &request->key, error))
		return false;
	struct penstock_attribute *attributes = request->attributes;
	size_t count = 0;
	for (; count < rule->key_count; count++)
		attributes[count] =
		        (struct penstock_attribute){ penstock_text(rule->key[count]),
			                             ps_operator_value(rule->key[count], request->key.values[count]) };
	if (tier)
		attributes[count++] =
		        (struct penstock_attribute){ node_rules(node)->matcher->attributes.names[tiers->attribute],
			                             penstock_text(tier) };
	request->request = (struct penstock_request){ attributes, count, .look_only = true, .only_rule = rule };
	return true;
}

int ps_node_reset_key(struct node *node, const struct key_request *request, const char *who, char shown[SHOWN_KEY_SIZE])
{
	const struct penstock_rule *rule = request->request.only_rule;
	const int code = penstock_forget(node_caller(node), &request->request, NULL);
	if (code)
		return code;
	struct override_spec named = { .rule = rule->name, .key = request->key };
	named.key.is_given = rule->key_count;
	ps_override_show_key(&node->config->keys, node->engine, &named, shown);
	LOG_EVENT_TO(node->logger, "key_reset", rule->name, "the key%s%s was reset from %s", *shown ? " " : "", shown,
	             who);
	return 0;
}
