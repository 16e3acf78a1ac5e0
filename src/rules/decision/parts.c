#include "rules/decision/parts.h"

#include "rules/config/key_format.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

#define DEFAULT_OPEN_NS PENSTOCK_MINUTE

/* Enforced charges fill `locals` from its start, and shadow ones from its end. */
bool ps_allocate_parts(struct evaluation *eval, size_t count)
{
	count <<= eval->caller->engine->rules->has_operator_limits;      /* each may bring a hidden part */
	const size_t shared_count = eval->caller->store ? 2 * count : 0; /* a rate and its lockout */
	eval->locals = ps_arena_take(&eval->arena, count * (sizeof(struct charge) + sizeof(struct rule_part) +
	                                                    sizeof(struct penstock_outcome)) +
	                                                   shared_count * sizeof(struct penstock_store_charge));
	if (!eval->locals)
		return false;
	eval->shadows = eval->locals + count;
	eval->parts = (void *)eval->shadows;
	eval->outcomes = (void *)(eval->parts + count);
	eval->shareds = (void *)(eval->outcomes + count);
	return true;
}

/* Field by field: gcc clears a struct of this size with an instruction that is slow to start. */
NOINLINE struct slow_path *ps_slow_path(struct evaluation *eval)
{
	if (eval->slow || !(eval->slow = ps_arena_take(&eval->arena, sizeof(*eval->slow))))
		return eval->slow;
	struct slow_path *slow = eval->slow;
	slow->eval = eval;
	slow->room = NULL;
	slow->visits = NULL;
	slow->guards = NULL;
	slow->waits = NULL;
	slow->key_quotas = NULL;
	slow->wakeup.sequence = 0;
	slow->queued_ns = slow->permit_wait_ns = 0;
	slow->has_open_charges = false;
	slow->has_earlier_use = slow->has_waited = slow->was_let_in = slow->stops_waiting = slow->has_report = false;
	return slow;
}

static struct rule_part *begin_part(struct evaluation *eval, const struct rule_input *input)
{
	struct rule_part *part = &eval->parts[eval->part_count++];
	*part = (struct rule_part){ .rule = input->rule,
		                    .key = { input->key.bytes, input->key.length },
		                    .cost = input->cost,
		                    .decision = &ps_never,
		                    .limit_index = input->limit_index };
	return part;
}

static struct key hash_of(const struct evaluation *eval, struct penstock_text key, struct hashed_key *latest)
{
	if (key.length && !text_equal(key, latest->key))
		*latest = (struct hashed_key){ key, engine_key(eval->caller->engine, key) };
	return key.length ? latest->hash : GLOBAL_KEY;
}

static void add_local(struct evaluation *eval, struct rule_part *part, struct keyed_limiter *keyed_limiter,
                      struct key key, uint64_t headroom)
{
	struct charge *charge = &eval->locals[eval->local_count];
	if (part_is_enforced(part)) {
		eval->local_count++;
	} else {
		charge = --eval->shadows;
		eval->shadow_count++;
	}
	charge_init(charge, keyed_limiter, key, part->cost);
	charge->limit_index = part->limit_index;
	charge->headroom = headroom;
	charge->max_wait_ns = eval->job->request.max_wait_ns;
	part->local = charge;
	part->decision = &charge->decision;
	if (UNLIKELY(ps_keyed_limiter_is_nearly_full(keyed_limiter)))
		ps_key_quota_plan(eval, part);
}

static void add_shared(struct evaluation *eval, struct rule_part *part, struct penstock_text key, uint64_t headroom)
{
	struct penstock_store *store = eval->caller->store;
	part->shared = &eval->shareds[eval->shared_count++];
	*part->shared = (struct penstock_store_charge){
		.rule = &part->rule->shared,
		.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = key,
		.limit_index = part->limit_index,
		.cost = part->cost,
		.headroom = headroom,
		.shadow = !part_is_enforced(part),
		.needs_fresh = eval->job->request.details,
		.max_wait_ns = eval->job->request.max_wait_ns,
	};
	part->decision = &part->shared->decision;
	if (store->methods->room && UNLIKELY(store->methods->room(store, part->shared->binding) != SIZE_MAX))
		ps_key_quota_plan(eval, part);
}

/* ---- Rules with overrides by operators, own limits, totals, limits of 0 or unlimited, or a former scope ---- */

/* An override that counts separately adds a suffix. That starts with a NUL, so it collides with no real key. */
struct penstock_text ps_key_in_store(struct penstock_text key, enum limiter_kind kind, struct arena *arena)
{
	static const char suffix[] = "\0apart";
	char *bytes = kind == LIMITER_SEPARATE ? ps_arena_take(arena, key.length + sizeof(suffix)) : NULL;
	if (!bytes)
		return key;
	memcpy(mempcpy(bytes, key.bytes, key.length), suffix, sizeof(suffix));
	return (struct penstock_text){ bytes, key.length + sizeof(suffix) };
}

/* For how long a total's charge may yet be refunded. With a store, the request's other rules may refuse it after it has
 * been made. */
static int64_t open_time(const struct evaluation *eval, const struct rule_input *input)
{
	const struct guard_settings *guard = input->rule->guard;
	const int64_t asked_ns = earlier(eval->job->request.open_ns, PENSTOCK_PERIOD_MAX);
	const bool may_be_undone = eval->caller->store && !input->is_only_rule && input->match->matched.count > 1;
	return asked_ns > 0 ? asked_ns : may_be_undone || (guard && guard->has_refund) ? DEFAULT_OPEN_NS : 0;
}

/* Give a part's charge what the simple rules never need. */
static void complete_charge(struct evaluation *eval, const struct rule_input *input, struct rule_part *part)
{
	part_pass_own_limit(part);
	const int64_t open_ns = part_limit(part)->algorithm == PENSTOCK_TOTAL ? open_time(eval, input) : 0;
	if (!open_ns || !part_headroom(part) || eval->is_read_only || !ps_slow_path(eval))
		return;
	*(part->local ? &part->local->open_ns : &part->shared->open_ns) = open_ns;
	eval->slow->has_open_charges = true;
}

/* An override that names a key by its hash cannot be applied until the key is seen, so the key's use is moved here. */
static void add_charge(struct evaluation *eval, struct rule_part *part, uint64_t headroom, struct hashed_key *latest)
{
	const struct rule_state *state = part_state(eval, part);
	if (!rule_is_local(eval->caller->engine, part->rule)) {
		add_shared(eval, part, ps_key_in_store(part->key, part->limiter_kind, &eval->arena), headroom);
		return;
	}
	const struct key key = hash_of(eval, part->key, latest);
	if (part->limiter_kind == LIMITER_MAIN && ps_key_is_overridden(state, key))
		part->limiter_kind = LIMITER_KEY_OVERRIDES;
	if (!state_needs(state, part->limiter_kind))
		return;
	struct keyed_limiter *keyed_limiter = state->limiters[part->limiter_kind]->keyed_limiter;
	if (part->limiter_kind == LIMITER_KEY_OVERRIDES && state->keyed_limiter && limit_counts(part_limit(part)))
		ps_keyed_limiter_move(state->keyed_limiter, keyed_limiter, key, part->limit_index,
		                      engine_now(eval->caller->engine, &eval->job->request));
	add_local(eval, part, keyed_limiter, key, headroom);
}

static struct rule_part *add_rate(struct evaluation *eval, struct rule_input *input, enum limiter_kind kind,
                                  struct key_limit *own_limit, struct hashed_key *latest)
{
	struct rule_part *part = begin_part(eval, input);
	part->limiter_kind = (uint8_t)kind;
	part->own_limit = own_limit;
	const struct penstock_limit *limit = part_limit(part);
	if (input->rule->priority_count)
		ps_input_read_priority(input, limit);
	if (!input->rule->has_rate)
		return part;
	if (limit_counts(limit) || input->is_key_operation)
		add_charge(eval, part, input->headroom, latest);
	else if (limit->count)
		part->decision = &ps_allow_unlimited;
	else
		eval->is_refused |= part_is_enforced(part);
	complete_charge(eval, input, part);
	return part;
}

/* Returns: NULL for a bad request. */
NOINLINE static struct rule_part *add_complex_part(struct evaluation *eval, struct rule_input *input,
                                                   struct hashed_key *latest)
{
	const struct rule *rule = input->rule;
	struct key_terms terms = { 0 };
	if (rule_has_own_limits(rule) && !ps_input_read_terms(input, &terms))
		return NULL;
	const uint32_t file_index = input->limit_index, key_override = ps_input_key_override(input);
	input->limit_index = key_override != MAP_NONE        ? key_override
	                     : file_index || terms.has_count ? file_index
	                                                     : rule->default_limit;
	const bool is_overridden = input->limit_index != file_index;
	struct key_limit *file_own = ps_key_limit_new(rule, file_index, &terms, &eval->arena);
	terms.has_count = false;
	struct key_limit *own =
	        is_overridden ? ps_key_limit_new(rule, input->limit_index, &terms, &eval->arena) : file_own;
	const bool is_separate =
	        is_overridden && override_counts_apart(&rule->limits[input->limit_index],
	                                               file_own ? &file_own->limit : &rule->limits[file_index]);
	struct rule_part *part = add_rate(eval, input,
	                                  is_separate                ? LIMITER_SEPARATE
	                                  : key_override != MAP_NONE ? LIMITER_KEY_OVERRIDES
	                                                             : LIMITER_MAIN,
	                                  own, latest);
	/* While a key's own count is unlimited, the rule's limit goes on counting too. */
	const bool is_exempt = !is_overridden && own && own->terms.has_count &&
	                       own->limit.count == PENSTOCK_UNLIMITED && limit_counts(rule->limits) &&
	                       !input->is_key_operation && eval->caller->engine->rules->has_operator_limits;
	if (is_exempt)
		file_own = ps_key_limit_new(rule, file_index, &terms, &eval->arena);
	if (is_exempt || (is_separate && (input->is_key_operation || part_limit(part)->count))) {
		struct rule_part *hidden = begin_part(eval, input);
		hidden->limit_index = file_index;
		hidden->own_limit = file_own;
		hidden->is_hidden = true;
		add_charge(eval, hidden, 0, latest);
		complete_charge(eval, input, hidden);
	}
	const bool may_inherit = is_separate && limit_counts(part_limit(part));
	if ((may_inherit || part_state(eval, part)->former_until_ns) && ps_slow_path(eval))
		eval->slow->has_earlier_use = true;
	return part;
}

/* An operator may look a key up without giving its tier. The tier of the key's latest request is used then. */
NOINLINE static void recall_tier(const struct evaluation *eval, struct rule_input *input)
{
	struct keyed_limiter *keyed_limiter = eval->caller->engine->states[input->rule->public.index].keyed_limiter;
	if (keyed_limiter && !sent_values(input->match, input->rule->tiers->attribute))
		input->limit_index = ps_keyed_limiter_limit_index(keyed_limiter,
		                                                  hash_of(eval, input->key, &(struct hashed_key){ 0 }));
}

/* ---- All rules ---- */

static struct rule_part *add_simple_part(struct evaluation *eval, struct rule_input *input,
                                         struct keyed_limiter *keyed_limiter, struct hashed_key *latest)
{
	if (input->rule->priority_count)
		ps_input_read_priority(input, &input->rule->limits[input->limit_index]);
	struct rule_part *part = begin_part(eval, input);
	if (keyed_limiter)
		add_local(eval, part, keyed_limiter, hash_of(eval, input->key, latest), input->headroom);
	else if (input->rule->has_rate)
		add_shared(eval, part, input->key, input->headroom);
	return part;
}

/* A visitor with a pass is not charged under the rule of its room. Returns: whether the part is complete. */
NOINLINE static bool add_visit_part(struct evaluation *eval, const struct rule_input *input)
{
	const struct penstock_decision *decision = ps_visit_decision(eval, input->rule);
	if (!decision)
		return false;
	struct rule_part *part = begin_part(eval, input);
	part->decision = decision;
	if (input->rule->guard)
		ps_guard_plan(eval, part, 0, false);
	return true;
}

NOINLINE static void note_unfolded_key(struct evaluation *eval, const struct rule_input *input, struct rule_part *part)
{
	if (engine_now(eval->caller->engine, &eval->job->request).unix_ns >= part_state(eval, part)->unfolded_until_ns)
		return;
	part->unfolded_key = ps_input_unfolded_key(input, &eval->arena);
	if (part->unfolded_key && ps_slow_path(eval))
		eval->slow->has_earlier_use = true;
}

static void plan_guards_and_wait(struct evaluation *eval, struct rule_part *part, const struct rule_state *state,
                                 const struct rule_input *input)
{
	if (input->rule->guard)
		ps_guard_plan(eval, part, input->reserve, input->has_priority);
	if (state->queues && eval->job->request.waits && !eval->is_read_only && part->cost &&
	    limit_can_delay(part_limit(part)))
		ps_wait_plan(eval, part);
}

bool ps_add_part(struct evaluation *eval, struct rule_input *input, struct hashed_key *latest)
{
	const struct rule *rule = input->rule;
	const struct penstock_request *request = &eval->job->request;
	if (!ps_input_read_key(input, &eval->arena))
		return false;
	const bool lacks_key = rule->missing_key != MISSING_KEY_SHARE && text_equal(input->key, KEY_MISSING);
	if (lacks_key && rule->missing_key == MISSING_KEY_SKIP)
		return true;
	if (UNLIKELY(rule->room) && add_visit_part(eval, input))
		return true;
	if (!ps_input_read_cost(input, request) || (rule->tiers && !ps_input_read_tier(input)))
		return false;
	if (rule->tiers && input->is_only_rule)
		recall_tier(eval, input);
	if (rule->overrides)
		ps_input_read_overrides(input);
	if (lacks_key) {
		begin_part(eval, input);
		eval->is_refused |= !rule->public.shadow;
		return true;
	}

	const struct rule_state *state = &eval->caller->engine->states[rule->public.index];
	struct rule_part *part = LIKELY(state->is_simple) ? add_simple_part(eval, input, state->keyed_limiter, latest)
	                                                  : add_complex_part(eval, input, latest);
	if (UNLIKELY(!part || request->operation))
		return part;
	if (UNLIKELY(state->unfolded_until_ns))
		note_unfolded_key(eval, input, part);
	plan_guards_and_wait(eval, part, state, input);
	if (rule->room && !eval->is_read_only && !rule->public.shadow)
		ps_room_plan(eval, part, input->has_priority);
	return true;
}

static bool build_plain_key(struct evaluation *eval, const struct rule *rule, size_t count, struct penstock_text *key)
{
	const struct attribute_value *values[KEY_ATTRIBUTES_MAX];
	for (size_t i = 0; i < count; i++)
		if ((values[i] = match_values(eval->caller->match, rule->selector, rule->key[i])) && values[i]->next)
			return false;
	*key = key_build(rule, values, count, &eval->arena);
	return true;
}

bool ps_add_plain_part(struct evaluation *eval, const struct rule *rule, const struct rule_state *state,
                       struct hashed_key *latest)
{
	const struct penstock_request *request = &eval->job->request;
	const size_t count = rule->public.key_count;
	struct rule_input input = { .rule = rule, .cost = rule->fixed_cost ? rule->fixed_cost : rule->unit_cost };
	if (request->cost.units) {
		uint64_t cost;
		if (ps_rule_cost(rule, request, NULL, &cost))
			return false;
		input.cost = cost;
	}
	if (!(count == 1 ? build_plain_key(eval, rule, 1, &input.key) : build_plain_key(eval, rule, count, &input.key)))
		return false;
	struct rule_part *part = begin_part(eval, &input);
	if (state->keyed_limiter)
		add_local(eval, part, state->keyed_limiter, hash_of(eval, input.key, latest), 0);
	else if (rule->has_rate)
		add_shared(eval, part, input.key, 0);
	plan_guards_and_wait(eval, part, state, &input);
	return true;
}
