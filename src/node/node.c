#include "node/node.h"

#include <errno.h>

#include "util/error.h"

static void on_file_changed(struct file_watcher *watcher)
{
	ps_reloader_reload(&CONTAINER_OF(watcher, struct node, watcher)->reloader, "the file changed", true);
}

int ps_node_open(struct node *node, bool watches, struct penstock_error *error)
{
	struct reloader *reloader = &node->reloader;
	if (watches)
		ps_file_watcher_open(&node->watcher, reloader->generations.loop, reloader->path, on_file_changed);
	return ps_reloader_open(reloader, error);
}

int ps_node_start(struct node *node, struct penstock_error *error)
{
	const int code = ps_reloader_start(&node->reloader, error);
	if (!code)
		ps_override_sync_start(&node->sync, &node->reloader);
	return code;
}

void ps_node_close(struct node *node)
{
	ps_override_sync_close(&node->sync);
	ps_reloader_close(&node->reloader);
	if (node->watcher.path)
		ps_file_watcher_close(&node->watcher);
}

bool ps_node_free(struct node *node, struct penstock_error *error)
{
	ps_override_sync_free(&node->sync);
	return ps_reloader_free(&node->reloader, error);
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

bool ps_node_show_key(const struct node *node, const struct penstock_rule *rule, struct penstock_text text,
                      char shown[SHOWN_KEY_SIZE])
{
	return ps_key_show(&node->reloader.config->keys, node->reloader.engine, rule, text, shown);
}

void ps_node_show_override_key(const struct node *node, const struct override_spec *spec, char shown[SHOWN_KEY_SIZE])
{
	ps_override_show_key(&node->reloader.config->keys, node->reloader.engine, spec, shown);
}

const char *ps_node_reload(struct node *node, const char *cause, struct penstock_error *error)
{
	if (ps_reloader_reload(&node->reloader, cause, false))
		return node->reloader.config->version;
	*error = node->reloader.reload_error;
	return NULL;
}

int ps_node_set_override(struct node *node, const struct override_spec *spec, int64_t duration_ns,
                         const struct override **override, struct penstock_error *error)
{
	const struct override *made = *override = ps_override_sync_set(&node->sync, *spec, duration_ns, error);
	if (!made)
		return -EINVAL;
	if (made->is_in_force)
		return 0;
	fails(error, "override %s is on record, but not in force on this node: %.900s", made->spec.id,
	      *made->problem.message ? made->problem.message : "see its log");
	return -EAGAIN;
}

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
	ps_node_show_override_key(node, &named, shown);
	LOG_EVENT_TO(node->reloader.logger, "key_reset", rule->name, "the key%s%s was reset from %s", *shown ? " " : "",
	             shown, who);
	return 0;
}
