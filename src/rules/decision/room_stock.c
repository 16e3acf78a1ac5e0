/* `closes_with`: whether the total of another rule is gone for the key of a waiting room's line. That rule need not
 * cover the request. */
#include "rules/decision/room_request.h"

static const struct rule *stock_rule(const struct room_request *request)
{
	return &request->eval->caller->engine->rules->rules[request->call.settings->stock_index];
}

void ps_room_stock_plan(struct room_request *request)
{
	struct evaluation *eval = request->eval;
	const struct rule *rule = request->part->rule, *stock = stock_rule(request);
	const size_t count = stock->public.key_count;
	struct penstock_attribute *key = request->stock_key = ps_arena_zeroed(&eval->arena, count + 1, sizeof(*key));
	for (size_t i = 0; key && i < count; i++) {
		struct match_state *match = eval->caller->match;
		const struct attribute_value *value = eval->job->request.only_rule
		                                              ? sent_values(match, rule->key[i])
		                                              : match_values(match, rule->selector, rule->key[i]);
		const struct penstock_text text = value ? value->exact : TEXT("");
		key[i] = (struct penstock_attribute){ penstock_text(stock->public.key[i]),
			                              { ps_arena_copy(&eval->arena, text), text.length } };
	}
}

static enum stock_state state_of(const struct penstock_decision *decision)
{
	return decision->verdict == PENSTOCK_NEVER ? STOCK_GONE : STOCK_LEFT;
}

/* Judge the smallest purchase, without charging it. */
static enum stock_state judge(struct room_request *request, const struct rule_part *part)
{
	struct evaluation *eval = request->eval;
	const uint64_t cost = greatest(greatest(part->rule->fixed_cost, part->rule->unit_cost), 1);
	if (part->local) {
		struct charge charge = *part->local;
		charge.cost = cost;
		charge.headroom = 0;
		ps_keyed_limiter_decide(&charge, 1, eval->now, false);
		return state_of(&charge.decision);
	}
	if (!part->shared)
		return STOCK_LEFT;
	request->stock = *part->shared;
	request->stock.cost = cost;
	request->stock.headroom = 0;
	request->stock.needs_fresh = true;
	if (request->stock.own_limit) {
		request->stock_limit = *request->stock.own_limit;
		request->stock.own_limit = &request->stock_limit;
	}
	request->stock.key.bytes = ps_arena_copy(&eval->arena, part->shared->key);
	return request->stock.key.bytes ? STOCK_UNKNOWN : STOCK_LEFT;
}

enum stock_state ps_room_stock_look(struct room_request *request)
{
	struct evaluation *eval = request->eval;
	const struct rule *stock = stock_rule(request);
	if (ps_room_recalls_stock(request->call.room, part_hash(eval, request->part), eval->now))
		return STOCK_LEFT;
	struct penstock_job look = { .request = { request->stock_key, stock->public.key_count, .look_only = true,
		                                  .only_rule = &stock->public } };
	const struct evaluation *planned = ps_open_job(eval->caller, &look, false);
	const enum stock_state state = planned && planned->part_count ? judge(request, planned->parts) : STOCK_LEFT;
	penstock_finish(&look);
	return state;
}

/* An estimate that was made without the store never says that the stock is gone. */
enum stock_state ps_room_stock_from_store(struct room_request *request)
{
	struct evaluation *eval = request->eval;
	const enum stock_state state = request->stock.is_estimate ? STOCK_LEFT : state_of(&request->stock.decision);
	if (state == STOCK_LEFT)
		ps_room_remember_stock(request->call.room, part_hash(eval, request->part), eval->now);
	return state;
}
