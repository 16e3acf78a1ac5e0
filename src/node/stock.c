#include "node/stock.h"

#include "node/actions.h"

#define REFRESH_MS 1000
#define PATIENCE_MS 250
#define HOT_KEYS_TAKEN 16
#define IDLE_MS 600000 /* after this, a key gives way to a busy one */

static bool has_total(const struct penstock_rule *rule)
{
	return rule && rule_of(rule)->has_rate && rule_of(rule)->limits->algorithm == PENSTOCK_TOTAL;
}

/* Other totals are for each person, and a few people's figures would tell nothing. */
static bool is_keyed_by_goods(const struct penstock_rule *rule)
{
	if (rule->key_count != 1)
		return false;
	for (const char *const *word = NAMES("item", "sku", "product", "event"); *word; word++)
		if (strcasestr(rule->key[0], *word))
			return true;
	return ps_attribute_kind(penstock_text(rule->key[0])) == ATTRIBUTE_PARAM;
}

static void drop(struct stock_item *item)
{
	penstock_finish(&item->job);
	link_remove(&item->link);
	ps_arena_free(&item->arena);
	free(item);
}

static struct stock_item *add(struct stock_watch *watch, const struct penstock_rule *rule, const struct key_values *key,
                              const char shown[SHOWN_KEY_SIZE])
{
	struct stock_item *item = calloc(1, sizeof(*item));
	if (!item)
		return NULL;
	item->watch = watch;
	item->rule = ps_arena_copy(&item->arena, penstock_text(rule->name));
	item->values = *key;
	item->is_listed = !rule->key_count;
	memcpy(item->key, shown, strlen(shown) + 1);
	for (size_t i = 0; i < key->count; i++)
		item->values.values[i] = ps_arena_copy(&item->arena, penstock_text(key->values[i]));
	list_append(&watch->items, &item->link);
	if (!item->arena.exhausted)
		return item;
	drop(item);
	return NULL;
}

/* Finds or adds the key. If the rule has its fill, the key that has been idle longest gives way, if that is for at
 * least idle_ms. Returns: NULL if there is no room. */
static struct stock_item *watch_key(struct stock_watch *watch, const struct penstock_rule *rule,
                                    const struct key_values *key, uint64_t idle_ms)
{
	const uint64_t now_ms = uv_now(watch->timer.loop);
	char shown[SHOWN_KEY_SIZE];
	struct stock_item *found = NULL, *idlest = NULL;
	size_t count = 0;
	ps_node_show_key(watch->node, rule, key, shown);
	FOR_EACH_STOCK_ITEM (item, watch) {
		if (strcmp(item->rule, rule->name) != 0)
			continue;
		found = strcmp(item->key, shown) ? found : item;
		idlest = idlest && idlest->busy_ms <= item->busy_ms ? idlest : item;
		count++;
	}
	if (!found && idlest && count >= STOCK_KEYS_MAX) {
		if (now_ms - idlest->busy_ms < idle_ms)
			return NULL;
		drop(idlest);
	}
	if (found || (found = add(watch, rule, key, shown)))
		found->busy_ms = now_ms;
	return found;
}

static void watch_hot_keys(struct stock_watch *watch, const struct penstock_rule *rule)
{
	struct penstock_hot_key keys[HOT_KEYS_TAKEN];
	const size_t count = penstock_hot_keys(watch->node->engine, rule, PENSTOCK_BUSIEST, keys, HOT_KEYS_TAKEN);
	for (const struct penstock_hot_key *key = keys; key < keys + count; key++) {
		const struct penstock_text text = { key->text, key->length };
		if (key->length < KNOWN_KEY_BYTES && key->length == strlen(key->text) && !text_is(text, "(missing)") &&
		    !ps_key_may_be_secret(&watch->node->config->keys, rule, text))
			watch_key(watch, rule, &(struct key_values){ true, 1, { key->text } }, IDLE_MS);
	}
}

static void take_outcome(struct stock_item *item, const struct penstock_outcome *outcome)
{
	item->is_known = true;
	item->remaining = (struct penstock_amount){ outcome->decision.remaining, outcome->rule->decimals };
	item->is_listed |= outcome->decision.remaining != outcome->limit->count;
}

static bool may_be_estimate(const struct node *node, const struct penstock_rule *rule)
{
	if (!node->redis || !rule_of(rule)->is_shared || rule_of(rule)->shared.on_failure == PENSTOCK_FAILURE_REFUSE)
		return false;
	const struct penstock_redis_stats redis = penstock_redis_stats(node->redis);
	return !redis.healthy || redis.recovering;
}

static void take_answer(struct penstock_job *job)
{
	struct stock_item *item = job->context;
	const struct penstock_outcome *outcome =
	        !job->answer.status && job->answer.outcome_count ? job->answer.outcomes : NULL;
	item->is_reading = item->is_known = false;
	if (outcome && outcome->decision.verdict != PENSTOCK_UNAVAILABLE &&
	    !may_be_estimate(item->watch->node, outcome->rule))
		take_outcome(item, outcome);
	penstock_finish(job);
}

static bool is_any_being_read(const struct stock_watch *watch)
{
	FOR_EACH_STOCK_ITEM (item, watch)
		if (item->is_reading)
			return true;
	return false;
}

static void end_readings(uv_timer_t *deadline)
{
	struct stock_watch *watch = CONTAINER_OF(deadline, struct stock_watch, deadline);
	uv_timer_stop(deadline);
	FOR_EACH_STOCK_ITEM (item, watch)
		item->is_known &= !item->is_reading;
	for (struct stock_reading *reading; (reading = LIST_POP(struct stock_reading, &watch->readings, link));)
		reading->done(reading);
}

static void on_read(struct penstock_job *job)
{
	struct stock_watch *watch = ((struct stock_item *)job->context)->watch;
	take_answer(job);
	if (!is_any_being_read(watch))
		end_readings(&watch->deadline);
}

/* Returns: false if the item is not worth watching any longer. */
static bool read_item(struct stock_item *item)
{
	struct node *node = item->watch->node;
	const struct penstock_rule *rule = ps_rules_find(node_rules(node), item->rule);
	struct key_request asked = { .key = item->values };
	struct penstock_error unused;
	if (!has_total(rule) || !ps_node_build_key_request(node, rule, &asked, &unused) ||
	    (!item->is_listed && uv_now(item->watch->timer.loop) - item->busy_ms > REFRESH_MS))
		return false;
	if (item->is_reading)
		return true;
	struct penstock_job *job = &item->job;
	*job = (struct penstock_job){ .request = asked.request, .done = on_read, .context = item };
	job->request.details = true;
	item->is_reading = true;
	if (!penstock_submit(node_caller(node), &job, 1))
		take_answer(job);
	return true;
}

static void refresh(struct stock_watch *watch)
{
	const struct penstock_rules *rules = node_rules(watch->node);
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const struct penstock_rule *rule = penstock_rules_at(rules, i);
		if (has_total(rule) && !rule->key_count)
			watch_key(watch, rule, &(struct key_values){ 0 }, 0);
		else if (has_total(rule) && is_keyed_by_goods(rule))
			watch_hot_keys(watch, rule);
	}
	FOR_EACH_STOCK_ITEM (item, watch)
		if (!read_item(item))
			drop(item);
}

void ps_stock_read(struct stock_watch *watch, struct stock_reading *reading)
{
	refresh(watch);
	list_append(&watch->readings, &reading->link);
	if (!is_any_being_read(watch))
		end_readings(&watch->deadline);
	else if (!uv_is_active((uv_handle_t *)&watch->deadline))
		uv_timer_start(&watch->deadline, end_readings, PATIENCE_MS, 0);
}

void ps_stock_restocked(struct stock_watch *watch, const struct penstock_outcome *outcome, const struct key_values *key)
{
	struct stock_item *item =
	        watch->node && has_total(outcome->rule) ? watch_key(watch, outcome->rule, key, 0) : NULL;
	if (!item)
		return;
	take_outcome(item, outcome);
	item->is_listed = true;
}

/* A key may be busy for a few seconds only, while nobody asks for the figures. */
static void on_timer(uv_timer_t *timer)
{
	struct stock_watch *watch = CONTAINER_OF(timer, struct stock_watch, timer);
	if (watch->node->engine)
		refresh(watch);
}

void ps_stock_open(struct stock_watch *watch, struct node *node)
{
	watch->node = node;
	list_init(&watch->items);
	list_init(&watch->readings);
	uv_timer_init(&node->generations.loop->uv, &watch->deadline);
	uv_timer_init(&node->generations.loop->uv, &watch->timer);
	uv_timer_start(&watch->timer, on_timer, REFRESH_MS, REFRESH_MS);
}

void ps_stock_close(struct stock_watch *watch)
{
	if (!watch->node)
		return;
	FOR_EACH_STOCK_ITEM (item, watch)
		drop(item);
	handle_close(&watch->timer);
	handle_close(&watch->deadline);
	watch->node = NULL;
}
