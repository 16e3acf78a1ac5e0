/* An operator's actions on standing overrides: setting, ending and listing them. */
#include <errno.h>

#include "node/actions.h"
#include "rules/config/own_limit.h"
#include "rules/value/quantity.h"
#include "util/error.h"

/* ---- Setting and ending ---- */

/* `rule` is as the file has it. The limit is N alone, or a rate with the rule's period. */
static bool read_limit(const struct rule *rule, const char *text, struct standing_value *value,
                       struct penstock_error *error)
{
	const struct penstock_limit *own = rule->limits;
	const bool is_rate = strchr(text, '/');
	struct penstock_text rest = penstock_text(text);
	struct rate rate = { 0 };
	uint64_t count = 0;
	const char *problem = is_rate ? ps_parse_rate(rest, &rate) : NULL;
	if (problem || (problem = ps_parse_own_count(rule, text_cut(&rest, '/'), &count)))
		return fails(error, "the limit \"%.80s\" %s", text, problem);
	if (is_rate && own->algorithm == PENSTOCK_TOTAL)
		return fails(error, "`%s` has a total, so the limit \"%.80s\" must be a number alone",
		             rule->public.name, text);
	if (is_rate && count && rate.period_ns != own->period_ns)
		return fails(error,
		             "the limit \"%.80s\" has another period than `%s`; a standing override changes only the "
		             "number",
		             text, rule->public.name);
	if ((problem = ps_own_count_problem(rule, count)))
		return fails(error, "the limit \"%.80s\" does not apply: %s", text, problem);
	*value = (struct standing_value){ true,
		                          { count, rule->public.decimals },
		                          earlier(own->period_ns, PENSTOCK_PERIOD_MAX) };
	return true;
}

static bool name_key(const struct key_values *key, const struct key_identity *identity, struct arena *arena,
                     struct standing_record *record, struct penstock_error *error)
{
	size_t length = 0;
	for (size_t i = 0; i < key->count; i++)
		length += strlen(key->values[i]) + 1;
	/* A key that is too long to store is listed by its mask. */
	record->is_masked = identity->may_be_secret || length > STANDING_NAME_BYTES_MAX;
	char *name = ps_arena_take(arena, record->is_masked ? sizeof(identity->label) : length), *end = name;
	if (!name)
		return ps_out_of_memory(error);
	if (record->is_masked)
		end = wire_put(name, identity->label, sizeof(identity->label));
	for (size_t i = 0; !record->is_masked && i < key->count; i++)
		end = stpcpy(end, key->values[i]) + 1;
	record->name = (struct penstock_text){ name, (size_t)(end - name) };
	return true;
}

/* Completes a record that has its rule, scheme and time. */
static bool read_row(const struct node *node, const struct penstock_rule *rule, const struct key_row *row,
                     struct arena *arena, struct standing_record *record, struct penstock_error *error)
{
	if (!ps_key_values_check_filled(rule, &row->key, error))
		return false;
	const struct penstock_text key = ps_key_of_values(rule, row->key.values, arena);
	if (arena->exhausted)
		return ps_out_of_memory(error);
	const struct key_identity identity = ps_key_identify(&node->config->keys, rule, key);
	record->hash = identity.hash;
	return !row->value || (read_limit(rule_of(rule), row->value, &record->value, error) &&
	                       name_key(&row->key, &identity, arena, record, error));
}

static int read_rows(const struct node *node, struct key_rows *rows, struct standing_record *records,
                     struct arena *arena, struct penstock_error *error)
{
	const struct penstock_rule *rule = rows->rule;
	const struct standing_record common = { .rule = penstock_text(rule->name),
		                                .scheme = ps_key_scheme(&node->config->keys, rule),
		                                .made_us = ps_node_now_ms(node) * 1000,
		                                .name = TEXT("") };
	size_t new_keys = 0;
	for (rows->bad_index = 0; rows->bad_index < rows->count; rows->bad_index++) {
		struct standing_record *record = &records[rows->bad_index];
		*record = common;
		if (!read_row(node, rule, &rows->rows[rows->bad_index], arena, record, error))
			return ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
		new_keys += record->value.is_set && !ps_standing_set_find(&node->standing.set, record).override;
	}
	if (new_keys <= STANDING_KEYS_MAX - node->standing.set.key_count)
		return 0;
	fails(error, "a node keeps standing overrides for at most %d keys", STANDING_KEYS_MAX);
	return -ENOSPC;
}

static void record_change(struct node *node, const char *who, const struct penstock_rule *rule,
                          const struct key_row *row, const struct standing_value *value)
{
	char key[SHOWN_KEY_SIZE];
	if (!node->decision_log)
		return;
	ps_node_show_key(node, rule, &row->key, key);
	ps_node_record_action(
	        node, &(struct logged_action){ value->is_set ? "standing_override" : "standing_override_end", who,
	                                       rule->name, key, .amount = value->is_set ? &value->count : NULL });
}

static int apply_rows(struct node *node, const char *who, const struct key_rows *rows,
                      const struct standing_record *records, struct standing_changes *changes)
{
	int code = 0;
	for (size_t i = 0; i < rows->count && !code; i++) {
		bool replaces;
		code = ps_standing_change(&node->standing, records[i], &replaces);
		if (code || !(records[i].value.is_set || replaces))
			continue;
		++*(records[i].value.is_set ? &changes->set : &changes->ended);
		record_change(node, who, rows->rule, &rows->rows[i], &records[i].value);
	}
	ps_standing_commit(&node->standing);
	LOG_EVENT_TO(node->logger, "standing_overrides_changed", rows->rule->name,
	             "standing overrides were changed from %s: %zu set, %zu ended", who, changes->set, changes->ended);
	if (node->standing.set.has_new_table)
		ps_override_sync_run(node);
	return code;
}

static int check_in_force(const struct node *node, const struct penstock_rule *rule, struct penstock_error *error)
{
	const struct standing_table *table = ps_standing_table(&node->standing.set, penstock_text(rule->name),
	                                                       ps_key_scheme(&node->config->keys, rule));
	if (!table || !table->problem)
		return 0;
	fails(error, "the standing overrides are on record, but not in force on this node: %s", table->problem);
	return -EAGAIN;
}

int ps_node_change_standing(struct node *node, const char *who, struct key_rows *rows, struct standing_changes *changes,
                            struct penstock_error *error)
{
	/* The file's own rule has no override's period, and outlasts a change of engine. */
	const struct penstock_rule *rule = rows->rule = ps_rules_find(node->config->rules, rows->rule->name);
	const char *problem = rule->key_count ? ps_own_count_problem(rule_of(rule), 0) : "the rule has no key";
	*changes = (struct standing_changes){ 0 };
	rows->bad_index = rows->count;
	if (problem) {
		fails(error, "`%s` cannot have standing overrides: %s", rule->name, problem);
		return -EINVAL;
	}
	struct arena arena = { 0 };
	struct standing_record *records = ps_arena_zeroed(&arena, rows->count + 1, sizeof(*records));
	int code = records ? read_rows(node, rows, records, &arena, error) : fail_with_enomem(error);
	if (!code && !rows->is_dry_run) {
		code = apply_rows(node, who, rows, records, changes);
		if (succeeds(error, code, "keep", "all the standing overrides"))
			code = check_in_force(node, rule, error);
	}
	ps_arena_free(&arena);
	return code;
}

int ps_node_end_stale_standing(struct node *node, const char *who, const char *name, size_t *ended)
{
	const struct penstock_rule *rule = ps_rules_find(node->config->rules, name);
	const uint32_t scheme = rule ? ps_key_scheme(&node->config->keys, rule) : 0;
	int code = 0;
	*ended = 0;
	for (struct standing_key key = { 0 }; !code && ps_standing_set_next(&node->standing.set, &key);) {
		struct standing_record record = ps_standing_record_of(key);
		if (strcmp(key.table->rule, name) != 0 || (rule && record.scheme == scheme))
			continue;
		record = (struct standing_record){ record.rule, record.scheme, record.hash, ps_node_now_ms(node) * 1000,
			                           .name = TEXT("") };
		bool replaces;
		code = ps_standing_change(&node->standing, record, &replaces);
		*ended += replaces && !code;
	}
	ps_standing_commit(&node->standing);
	char detail[64];
	snprintf(detail, sizeof(detail), "%zu that no longer applied", *ended);
	if (*ended)
		ps_node_record_action(node,
		                      &(struct logged_action){ "standing_override_end", who, name, .detail = detail });
	return code;
}

/* ---- Listing ---- */

/* A key that was stored as text is masked too if it counts as a secret now, or the rule is no longer there to tell. */
static void describe(const struct node *node, struct standing_key key, struct listed_standing *listed)
{
	const struct standing_record record = ps_standing_record_of(key);
	const struct penstock_rule *rule = ps_rules_find(node_rules(node), key.table->rule);
	*listed = (struct listed_standing){ .value = record.value, .problem = key.table->problem, .shown = KEY_MASK };
	if (record.is_masked) {
		ps_key_mask(&node->config->keys, node->engine,
		            (uint64_t)wire_get(record.name.bytes, record.name.length), listed->shown);
		return;
	}
	for (struct penstock_text rest = record.name; rest.length && listed->key.count < KEY_ATTRIBUTES_MAX;)
		listed->key.values[listed->key.count++] = text_cut(&rest, '\0').bytes;
	listed->key.is_given = rule && !ps_key_may_be_secret(&node->config->keys, rule, record.name);
	if (rule && !listed->key.is_given)
		ps_node_show_key(node, rule, &listed->key, listed->shown);
}

/* Returns: the rule's table with the lowest scheme from that one on, or NULL. */
static struct standing_table *table_from(const struct standing_set *set, const char *rule, uint64_t scheme)
{
	struct standing_table *found = NULL;
	for (struct standing_table *table = set->tables; table; table = table->next)
		if (table->scheme >= scheme && !strcmp(table->rule, rule) && (!found || table->scheme < found->scheme))
			found = table;
	return found;
}

/* A cursor is a table's scheme followed by the number of a bucket, and a page ends only between two buckets. */
void ps_node_list_standing(const struct node *node, const char *rule, uint64_t *cursor, size_t count,
                           void (*visit)(void *context, const struct listed_standing *listed), void *context)
{
	size_t listed_count = 0;
	uint64_t place = *cursor;
	for (struct standing_table *table; (table = table_from(&node->standing.set, rule, place / STANDING_BUCKETS));) {
		const uint64_t start = (uint64_t)table->scheme * STANDING_BUCKETS;
		for (struct standing_entry *entry = ps_standing_first_from(&table->limits, excess(place, start)); entry;
		     entry = ps_standing_next(&table->limits, entry)) {
			if (!ps_standing_value(entry).is_set)
				continue;
			*cursor = start + standing_bucket(entry->hash_low);
			if (listed_count >= count && *cursor != place)
				return;
			place = *cursor;
			struct listed_standing listed;
			describe(node, (struct standing_key){ table, standing_override_of(entry) }, &listed);
			visit(context, &listed);
			listed_count++;
		}
		place = start + STANDING_BUCKETS;
	}
	*cursor = 0;
}
