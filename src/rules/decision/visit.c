#include "rules/decision/visit.h"

#include <sodium/utils.h>

#include "rules/room/room.h"

#define COOKIE_PASSES_MAX 16 /* about a kilobyte */

/* The cookie does not change while its pass is renewed, so it must outlast any visit. */
#define COOKIE_LASTS_NS (2 * PENSTOCK_DAY)

struct visit *ps_visit_of(const struct evaluation *eval, const struct rule *rule)
{
	struct visit *visit = eval->slow ? eval->slow->visits : NULL;
	while (visit && visit->rule != rule)
		visit = visit->next;
	return visit;
}

static const struct rule_state *visit_state(const struct evaluation *eval, const struct visit *visit)
{
	return &eval->caller->engine->states[visit->rule->public.index];
}

static void journal_pass(const struct evaluation *eval, const struct visit *visit, const struct pass *pass)
{
	if (!eval->caller->engine->common->journal)
		return;
	const uint64_t words[] = { pass->line, pass->id, (uint64_t)pass->until_ms, pass->is_ended };
	const struct journal_record record = { JOURNAL_PASS,
		                               .name = visit_state(eval, visit)->journal_names[LIMITER_MAIN],
		                               .saved = { ps_passes_name(visit->passes), 0, LENGTH_OF(words), words } };
	ps_journal_add(eval->caller, &record, visit->rule->room->pass_ns);
}

/* ---- Giving and ending ---- */

static char *put_token(char *out, const struct pass_token *token)
{
	sodium_bin2hex(out, PENSTOCK_PASS_SIZE, (const unsigned char *)token->bytes, sizeof(token->bytes));
	return out + PENSTOCK_PASS_SIZE - 1;
}

static size_t cookie_size(const struct visit *visit)
{
	return least(visit->token_count + 1, COOKIE_PASSES_MAX) * PENSTOCK_PASS_SIZE;
}

/* The cookie keeps the visitor's latest passes for other keys, oldest first. */
static void write_cookie(struct visit *visit, const struct pass_token *token, struct moment now)
{
	size_t kept = 0;
	struct pass other;
	for (size_t i = 0; i < visit->token_count; i++)
		if (ps_pass_check(visit->passes, &visit->tokens[i], NULL, now.unix_ns, &other))
			visit->tokens[kept++] = visit->tokens[i];
	char *out = visit->cookie;
	for (size_t i = excess(kept + 1, COOKIE_PASSES_MAX); i < kept; i++) {
		out = put_token(out, &visit->tokens[i]);
		*out++ = PASS_SEPARATOR;
	}
	put_token(out, token);
	visit->public.cookie = visit->cookie;
	visit->public.cookie_lasts_ns = COOKIE_LASTS_NS;
}

void ps_visit_give(const struct evaluation *eval, struct visit *visit, const struct pass *pass, struct moment now)
{
	const struct pass_token token = ps_pass_sign(visit->passes, pass);
	visit->held[0] = *pass;
	visit->held_count = 1;
	put_token(visit->public.pass, &token);
	write_cookie(visit, &token, now);
	journal_pass(eval, visit, pass);
}

void ps_visit_end(const struct evaluation *eval, struct visit *visit)
{
	for (struct pass *pass = visit->held; pass < visit->held + visit->held_count; pass++) {
		ps_pass_end(visit->passes, pass);
		journal_pass(eval, visit, pass);
	}
	visit->public.pass[0] = '\0';
	visit->public.cookie = "";
}

void penstock_end_passes(struct penstock_job *job)
{
	const struct evaluation *eval = evaluation_of(job);
	if (!eval || !eval->slow || !eval->admitted || job->answer.status || eval->is_read_only)
		return;
	for (struct visit *visit = eval->slow->visits; visit; visit = visit->next)
		ps_visit_end(eval, visit);
}

/* ---- Planning ---- */

/* The rules read the id as they would any attribute. */
static void set_id(struct match_state *match, struct visit *visit, uint64_t id)
{
	const struct penstock_text text = { visit->public.id, PENSTOCK_VISITOR_ID_SIZE - 1 };
	for (size_t i = 0; i < text.length; i++, id <<= 4)
		visit->public.id[i] = "0123456789abcdef"[id >> 60];
	if (visit->rule->room->visitor_attribute == NO_ATTRIBUTE)
		return;
	struct attribute_view *view = &match->views[visit->rule->room->visitor_attribute];
	struct attribute_value *value = ps_value_new(&match->scratch, view->kind, text);
	if (value)
		ps_match_value(match, view, value);
	if (view->index)
		ps_match_selectors(match);
}

static void decide(struct visit *visit, struct penstock_decision decision)
{
	visit->decides = true;
	visit->decision = decision;
	const struct rate *rate = &visit->rule->room->pass_rate;
	visit->limit.limit =
	        (struct penstock_limit){ PENSTOCK_TOKEN_BUCKET,
		                         decision.verdict == PENSTOCK_DENY ? rate->count.units : PENSTOCK_UNLIMITED,
		                         .period_ns = later(rate->period_ns, PENSTOCK_MILLISECOND) };
}

/* A request for a protected page may serve any of the visitor's passes, so it renews them all. */
static void use_passes(const struct evaluation *eval, struct visit *visit, struct moment now)
{
	decide(visit, ps_allow_unlimited);
	for (size_t i = 0; !eval->is_read_only && !eval->job->request.polls && i < visit->held_count; i++) {
		const int64_t until_ms = visit->held[i].until_ms;
		const int64_t wait_ns = ps_pass_use(visit->passes, visit->rule->room, &visit->held[i], now);
		if (wait_ns)
			decide(visit, (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = wait_ns });
		if (visit->held[i].until_ms != until_ms)
			journal_pass(eval, visit, &visit->held[i]);
	}
}

static uint64_t id_of_ticket(const struct visitor *visitor)
{
	char bytes[] = "pass....";
	wire_put(bytes + strlen("pass"), visitor->serial, 4);
	return ps_key_hash(&visitor->secret, bytes, sizeof(bytes)).low;
}

/* A ticket that has earned a pass fetches that pass again, since the answer that gave it may have been lost. */
static void plan_newcomer(struct evaluation *eval, struct visit *visit, struct penstock_text key, struct moment now)
{
	struct room *room = visit_state(eval, visit)->room;
	struct credentials credentials;
	ps_credentials_read(&credentials, &eval->job->request, &visit->rule->public, key);
	if (credentials.is_subresource) {
		decide(visit, ps_never);
		return;
	}
	if (!(visit->cookie = ps_arena_take(&eval->arena, cookie_size(visit))))
		return;
	struct visitor visitor =
	        credentials.ticket_count ? ps_room_find(room, key, &credentials, now) : (struct visitor){ 0 };
	struct pass pass;
	const enum pass_state state = visitor.has_ticket
	                                      ? ps_pass_find(visit->passes, id_of_ticket(&visitor), now.unix_ns, &pass)
	                                      : PASS_UNKNOWN;
	visit->drops_ticket = state != PASS_UNKNOWN;
	visit->is_by_ticket = visitor.has_ticket && !visit->drops_ticket;
	if (state == PASS_ALIVE && !eval->job->request.polls && ps_room_spend(room, &visitor, 0))
		ps_visit_give(eval, visit, &pass, now);
	else
		visit->new_id = visit->is_by_ticket ? id_of_ticket(&visitor) : ps_pass_new_id(visit->passes);
}

static struct visit *add_visit(struct evaluation *eval, const struct rule *rule, enum visit_kind kind,
                               const struct pass_token *tokens, size_t count)
{
	struct slow_path *slow = ps_slow_path(eval);
	struct visit *visit = slow ? ps_arena_take(&eval->arena, sizeof(*visit) + (count + 1) * sizeof(struct pass) +
	                                                                 count * sizeof(*tokens))
	                           : NULL;
	if (!visit)
		return NULL;
	*visit = (struct visit){
		.public = { .rule = &rule->public, .cookie_name = rule->room->pass_cookie.bytes, .cookie = "" },
		.next = slow->visits,
		.rule = rule,
		.passes = eval->caller->engine->states[rule->public.index].room->passes,
		.kind = kind,
		.token_count = count,
		.held = (void *)(visit + 1),
	};
	visit->tokens = memcpy(visit->held + count + 1, tokens, count * sizeof(*tokens));
	return slow->visits = visit;
}

/* A request that the rule exempts gets no pass, so it must not need one. */
static bool is_protected(struct match_state *match, const struct rule *rule)
{
	return rule->room->protected_selector != MAP_NONE && ps_match_covers(match, rule->room->protected_selector) &&
	       !ps_match_exempts(match, rule->selector);
}

void ps_visit_plan(struct evaluation *eval, const struct rule *rule, const struct penstock_text *key)
{
	const struct penstock_request *request = &eval->job->request;
	struct match_state *match = eval->caller->match;
	const bool is_replayed = request->has_time && !request->queues; /* recorded traffic has no valid passes */
	const enum visit_kind kind = key                                         ? VISIT_AT_DOOR
	                             : !is_replayed && is_protected(match, rule) ? VISIT_PROTECTED
	                                                                         : VISIT_ELSEWHERE;
	struct pass_token tokens[PASS_TOKENS_MAX];
	const size_t count = ps_pass_tokens_read(request, rule->room->pass_cookie, tokens);
	struct visit *visit = count || kind != VISIT_ELSEWHERE ? add_visit(eval, rule, kind, tokens, count) : NULL;
	if (!visit)
		return;
	const struct moment now = engine_now(eval->caller->engine, request);
	for (size_t i = 0; i < count && !(key && visit->held_count); i++) {
		struct pass *pass = &visit->held[visit->held_count];
		bool is_another = ps_pass_check(visit->passes, &tokens[i], key, now.unix_ns, pass);
		for (const struct pass *held = visit->held; is_another && held < pass; held++)
			is_another = held->id != pass->id;
		visit->held_count += is_another;
	}
	if (count && !visit->held_count && kind != VISIT_ELSEWHERE && visit->passes->is_shared &&
	    !visit->passes->has_synced) {
		decide(visit, ps_unavailable);
		return;
	}
	if (!visit->held_count && key && request->queues && !eval->is_read_only)
		plan_newcomer(eval, visit, *key, now);
	if (visit->held_count && kind != VISIT_ELSEWHERE)
		use_passes(eval, visit, now);
	else if (kind == VISIT_PROTECTED)
		decide(visit, ps_never);
	if (visit->held_count || visit->new_id)
		set_id(match, visit, visit->held_count ? visit->held->id : visit->new_id);
}

bool ps_visits_drop_forged(struct evaluation *eval)
{
	const struct penstock_rules *rules = eval->caller->engine->rules;
	struct penstock_request request = eval->job->request;
	bool is_forged = false;
	for (size_t i = 0; (request.from_client || request.queues) && i < rules->pass_room_count; i++) {
		const uint32_t attribute = rules->rules[rules->pass_rooms[i]].room->visitor_attribute;
		is_forged |= attribute != NO_ATTRIBUTE && sent_values(eval->caller->match, attribute);
	}
	if (!is_forged)
		return true;
	struct penstock_attribute *kept = ps_arena_take(&eval->arena, request.attribute_count * sizeof(*kept));
	size_t count = 0;
	for (size_t i = 0; kept && i < request.attribute_count; i++)
		if (!text_starts(request.attributes[i].name, VISITOR_PREFIX))
			kept[count++] = request.attributes[i];
	request.attributes = kept;
	request.attribute_count = count;
	return kept && ps_match_request(eval->caller->match, &request);
}

const struct penstock_decision *ps_visit_decision(const struct evaluation *eval, const struct rule *rule)
{
	const struct visit *visit = ps_visit_of(eval, rule);
	return visit && visit->decides ? &visit->decision : NULL;
}

void ps_visits_add_parts(struct evaluation *eval)
{
	for (struct visit *visit = eval->slow->visits; visit; visit = visit->next) {
		if (visit->kind == VISIT_PROTECTED)
			eval->parts[eval->part_count++] =
			        (struct rule_part){ visit->rule, TEXT(""), .decision = &visit->decision };
		for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
			if (part->decision == &visit->decision)
				part->own_limit = &visit->limit;
		eval->is_refused |= visit->decides && visit->decision.verdict != PENSTOCK_ALLOW;
	}
}

/* ---- The answer ---- */

void ps_visits_answer(const struct evaluation *eval)
{
	struct penstock_answer *answer = &eval->job->answer;
	answer->visit = NULL;
	for (struct visit *visit = eval->slow->visits; visit; visit = visit->next) {
		if (visit->held_count) {
			visit->public.next = answer->visit;
			answer->visit = &visit->public;
		} else if (visit->decision.verdict == PENSTOCK_NEVER && answer->verdict == PENSTOCK_NEVER) {
			visit->place = (struct penstock_place){ .state = PENSTOCK_PLACE_NEEDS_PASS,
				                                .is_new = true,
				                                .rule = &visit->rule->public,
				                                .door = visit->rule->room->door };
			answer->rule = &visit->rule->public;
			answer->place = &visit->place;
		}
	}
	answer->holds |= answer->visit && eval->admitted && !eval->is_read_only && eval->job->request.queues;
}

size_t penstock_room_passes(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	struct room *room = engine->states[rule->index].room;
	return room ? ps_passes_alive(room->passes, clock_now(&engine->clock).unix_ns) : 0;
}
