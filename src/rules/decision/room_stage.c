/* The stage of a waiting room before the rules are asked: the room either holds the request back, or sets what it must
 * leave for those ahead of it. */
#include "rules/config/line_control.h"
#include "rules/decision/room_request.h"

#define CATCH_UPS_MAX 256 /* enough reads for the updates of several million visitors */

/* ---- The stage ---- */

static bool is_closed(const struct room_request *request)
{
	return request->place.state == PENSTOCK_PLACE_CLOSED || request->place.state == PENSTOCK_PLACE_SOLD_OUT;
}

/* An address that has no tickets left gets no pass without one either. */
static bool has_pass_for(struct room_request *request)
{
	const struct room_settings *settings = request->call.settings;
	const struct moment now = request->eval->now;
	const bool is_strict = settings->max_visitors != PENSTOCK_UNLIMITED && !may_exceed_cap(request);
	request->supply =
	        ps_pass_supply(request->call.room->passes, settings, request->part->key, is_strict, now.unix_ns);
	if (request->supply.left <= (request->has_priority ? 0 : request->visitor.ahead.count))
		return false;
	if (request->visitor
	            .has_ticket) /* if this copy of the room was too old to check the ticket by, it tries again */
		return !request->visit || request->visit->is_by_ticket;
	return !request->client.low ||
	       ps_keyed_limiter_take(request->call.room->per_ip, request->client, 0, now).remaining;
}

/* Returns: whether the rules may be asked. */
static bool is_near_front(struct room_request *request)
{
	const struct penstock_limit *limit = part_limit(request->part);
	uint64_t headroom = request->reserve;
	/* A reload does not send back those who were let in before it, and have been waiting for something else. */
	const bool was_let_in = request->eval->slow->was_let_in;
	if (request->place.state == PENSTOCK_PLACE_PAUSED || room_opens_in(request))
		return false;
	if (!was_let_in && request->call.settings->pass_ns && !has_pass_for(request))
		return false;
	if (!was_let_in && !request->has_priority)
		headroom += ps_estimate_headroom(limit, request->part->cost, request->visitor.ahead);
	if (request->part->cost > excess(limit_capacity(limit), headroom))
		return false;
	if (part_headroom(request->part))
		*part_headroom(request->part) = headroom;
	return true;
}

/* A poll with no ticket has no place to renew. */
static enum stage answer_idle_poll(struct evaluation *eval)
{
	eval->part_count = 0;
	eval->admitted = true;
	ps_answer(eval, 0);
	return STAGE_ANSWERED;
}

static enum stage check_line(struct room_request *request, enum stock_state stock)
{
	struct evaluation *eval = request->eval;
	const int64_t closes_ns = request->call.settings->closes_ns;
	request->visitor = ps_room_find(request->call.room, request->part->key, &request->credentials, eval->now);
	if (closes_ns && request->visitor.now_ns >= closes_ns)
		request->place.state = PENSTOCK_PLACE_CLOSED;
	else if (stock == STOCK_GONE)
		request->place.state = PENSTOCK_PLACE_SOLD_OUT;
	if (is_closed(request)) {
		ps_room_hold_back(request, PENSTOCK_NEVER);
		return ps_room_tell_place(request, 0);
	}
	/* In a Cluster the rule's own key may be within reach although the room's is not. */
	if (!request->visitor.knows_line && request->part->rule->shared.on_failure == PENSTOCK_FAILURE_REFUSE) {
		ps_room_hold_back(request, PENSTOCK_UNAVAILABLE);
		return STAGE_ANSWERED;
	}
	if (eval->job->request.polls && !request->visitor.has_ticket)
		return answer_idle_poll(eval);
	if (is_near_front(request))
		return stage_after_room(eval);
	ps_room_hold_back(request, PENSTOCK_DENY);
	return STAGE_TICKET;
}

enum stage ps_stage_room(struct evaluation *eval)
{
	struct room_request *request = eval->slow->room;
	if (room_reaches_store(request) && request->catch_ups < CATCH_UPS_MAX &&
	    ps_room_call_catch_up(&request->call, eval_now(eval))) {
		request->catch_ups++;
		return room_send_call(request, STAGE_ROOM);
	}
	const enum stock_state stock =
	        request->stock_key && !is_closed(request) ? ps_room_stock_look(request) : STOCK_LEFT;
	return stock == STOCK_UNKNOWN ? ps_ask_store(eval, &request->stock, 1, true, STAGE_STOCK_REPLY)
	                              : check_line(request, stock);
}

enum stage ps_stage_stock_reply(struct evaluation *eval)
{
	return check_line(eval->slow->room, ps_room_stock_from_store(eval->slow->room));
}

/* ---- Planning ---- */

/* A private address is most often a load balancer's, with all the visitors behind it. */
static bool is_private(const struct ip *ip)
{
#define V4(first, second, bits)                                                                                        \
	{                                                                                                              \
		{ { [10] = 0xff, 0xff, first, second } }, IP_V4_BITS + (bits)                                          \
	}
	static const struct ip_range ranges[] = {
		V4(10, 0, 8),
		V4(100, 64, 10),
		V4(127, 0, 8),
		V4(169, 254, 16),
		V4(172, 16, 12),
		V4(192, 168, 16),
		{ { { 0xfc } }, 7 },
		{ { { 0xfe, 0x80 } }, 10 },
		{ { { [15] = 1 } }, 128 },
	};
#undef V4
	for (size_t i = 0; i < LENGTH_OF(ranges); i++)
		if (ps_ip_in_range(ip, &ranges[i]))
			return true;
	return false;
}

static struct key client_key(const struct penstock_engine *engine, const struct room_settings *settings,
                             struct penstock_text text)
{
	struct ip ip = { 0 };
	const bool is_known = ps_parse_ip(text, &ip);
	if (settings->per_ip_is_default && (!is_known || is_private(&ip)))
		return (struct key){ 0 };
	if (is_known)
		ip = ip_client(ip);
	return ps_key_hash(&engine->secret, &ip, sizeof(ip));
}

/* A limit of 0 from `overrides`, `tiers` or `limit_from` shuts some keys out for good. Any other is a pause. */
static bool is_paused_by_limit(const struct rule_part *part)
{
	const struct rule *rule = part->rule;
	const bool is_rules_own = !part->limit_index && !(part->own_limit && rule->own_limit);
	return !part_limit(part)->count && (is_rules_own || part->limit_index >= rule->file_limit_count);
}

static struct penstock_place place_in(const struct evaluation *eval, const struct rule_part *part)
{
	const struct rule *rule = part->rule;
	const struct line_control control = ps_line_control(rule, part->key);
	const int64_t closes_ns = rule->room->closes_ns;
	struct penstock_place place = { .rule = &rule->public, .message = control.message, .door = rule->room->door };
	if (control.state == LINE_CLOSED ||
	    (closes_ns && engine_now(eval->caller->engine, &eval->job->request).unix_ns >= closes_ns))
		place.state = PENSTOCK_PLACE_CLOSED;
	else if (control.state == LINE_PAUSED || is_paused_by_limit(part))
		place.state = PENSTOCK_PLACE_PAUSED;
	return place;
}

/* Of several rooms, a request waits in the first that has the highest rank. */
static int rank_of(const struct penstock_place *place)
{
	return place->state == PENSTOCK_PLACE_CLOSED   ? 3
	       : place->state == PENSTOCK_PLACE_PAUSED ? 2
	                                               : rule_of(place->rule)->room->pass_ns != 0;
}

static void read_credentials(struct room_request *request)
{
	const struct evaluation *eval = request->eval;
	const struct room_settings *settings = request->call.settings;
	struct visit *visit = ps_visit_of(eval, request->part->rule);
	request->visit = visit && visit->new_id ? visit : NULL;
	ps_credentials_read(&request->credentials, &eval->job->request, request->place.rule, request->part->key);
	request->may_queue = !request->credentials.is_subresource;
	if (!request->may_queue || (visit && visit->drops_ticket))
		request->credentials.ticket_count = 0;
	if (request->may_queue && settings->per_ip.count)
		request->client = client_key(eval->caller->engine, settings, request->credentials.ip);
}

void ps_room_plan(struct evaluation *eval, struct rule_part *part, bool has_priority)
{
	const struct rule *rule = part->rule;
	const struct penstock_place place = place_in(eval, part);
	const uint64_t reserve = part_headroom(part) ? *part_headroom(part) : 0;
	if (!rank_of(&place) && (has_priority || !part->cost))
		return;
	if (place.state == PENSTOCK_PLACE_WAITING && part->cost > excess(limit_capacity(part_limit(part)), reserve))
		return; /* waiting would change nothing */
	struct slow_path *slow = ps_slow_path(eval);
	if (!slow || (slow->room && rank_of(&slow->room->place) >= rank_of(&place)))
		return;
	struct room_request *request = slow->room = ps_arena_take(&eval->arena, sizeof(*request));
	if (!request)
		return;
	*request = (struct room_request){
		.call = { .public.rule = &rule->public,
		          .room = part_state(eval, part)->room,
		          .settings = rule->room,
		          .arena = &eval->arena },
		.eval = eval,
		.part = part,
		.reserve = reserve,
		.has_priority = has_priority,
		.place = place,
	};
	if (rule->room->stock_index != NO_STOCK)
		ps_room_stock_plan(request);
	if (eval->job->request.queues)
		read_credentials(request);
}

/* Drop every part but the room's own rate, if it has a room. */
static void ask_only_room(struct evaluation *eval)
{
	struct slow_path *slow = eval->slow;
	eval->part_count = eval->local_count = eval->shadow_count = eval->shared_count = 0;
	eval->is_refused = slow->has_open_charges = false;
	slow->guards = NULL;
	slow->waits = NULL;
	slow->key_quotas = NULL;
	if (!slow->room)
		return;
	struct rule_part *own = slow->room->part = memmove(eval->parts, slow->room->part, sizeof(*own));
	own->guard = NULL;
	own->wait = NULL;
	eval->part_count = 1;
	eval->locals = own->local;
	eval->local_count = own->local != NULL;
	eval->shareds = own->shared;
	eval->shared_count = own->shared != NULL;
}

void ps_rooms_end_plan(struct evaluation *eval)
{
	if (eval->job->request.polls && ps_slow_path(eval)) {
		ask_only_room(eval);
		eval->is_dry_run = eval->is_read_only = true;
		return;
	}
	if (!eval->slow)
		return;
	ps_visits_add_parts(eval);
	struct room_request *request = eval->slow->room;
	for (const struct visit *visit = eval->slow->visits; request && request->visit && visit; visit = visit->next)
		request->has_next_room |= visit != request->visit && !visit->held_count &&
		                          visit->kind != VISIT_ELSEWHERE && !visit->decides;
	if (request && request->has_next_room)
		ask_only_room(eval);
}

size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	struct room *room = engine->states[rule->index].room;
	return room ? ps_room_waiting(room, clock_now(&engine->clock).unix_ns) : 0;
}
