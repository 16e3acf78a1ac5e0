/* Envoy's ShouldRateLimit method. Each descriptor becomes a call of its own. If one is refused, what the others were
 * charged is given back. */
#include <stdio.h>

#include "rate_limit.pb-c.h"
#include "server/frontend/limit_fields.h"
#include "server/service/envoy/rpc.h"
#include "util/log.h"

#define DESCRIPTORS_MAX 256
#define ENTRIES_MAX 64
#define ANSWER_MARGIN_NS (2 * PENSTOCK_MILLISECOND) /* for the answer to reach a caller before its deadline */

typedef Envoy__Service__Ratelimit__V3__RateLimitRequest Request;
typedef Envoy__Service__Ratelimit__V3__RateLimitDescriptor Descriptor;
typedef Envoy__Service__Ratelimit__V3__RateLimitResponse Response;
typedef Envoy__Service__Ratelimit__V3__RateLimitResponse__DescriptorStatus Status;
typedef Envoy__Service__Ratelimit__V3__RateLimit Limit;
typedef Envoy__Service__Ratelimit__V3__HeaderValue Header;
#define CODE(name) ENVOY__SERVICE__RATELIMIT__V3__RATE_LIMIT_RESPONSE__CODE__##name

/* The length of each of Envoy's units, by its number in the protocol. */
static const int64_t unit_ns[] = { 0,
	                           PENSTOCK_SECOND,
	                           PENSTOCK_MINUTE,
	                           PENSTOCK_HOUR,
	                           PENSTOCK_DAY,
	                           30 * PENSTOCK_DAY,
	                           365 * PENSTOCK_DAY,
	                           7 * PENSTOCK_DAY };

/* A status and what it points to. */
struct full_status {
	Status status;
	Limit limit;
	Google__Protobuf__Duration reset;
};

/* A response and what it points to. */
struct full_response {
	Response response;
	Header retry_after, *headers[1];
	char retry_after_digits[DECIMAL_BYTES_MAX + 1];
	struct full_status statuses[];
};

static const Request *request_of(const struct rpc *rpc)
{
	return (const Request *)rpc->request;
}

static uint64_t cost_of(const Request *request, const Descriptor *descriptor)
{
	return descriptor->hits_addend ? descriptor->hits_addend->value : greatest(request->hits_addend, 1);
}

/* The key of a limit override: a byte for the unit, then the domain and every entry, each followed by a NUL. */
static struct penstock_text key_of(struct arena *arena, const char *domain, const Descriptor *descriptor)
{
	size_t size = strlen(domain) + 2;
	for (size_t i = 0; i < descriptor->n_entries; i++)
		size += strlen(descriptor->entries[i]->key) + strlen(descriptor->entries[i]->value) + 2;
	char *key = ps_arena_take(arena, size), *end = key;
	if (!key)
		return (struct penstock_text){ 0 };
	*end++ = (char)descriptor->limit->unit;
	end = stpcpy(end, domain) + 1;
	for (size_t i = 0; i < descriptor->n_entries; i++)
		end = stpcpy(stpcpy(end, descriptor->entries[i]->key) + 1, descriptor->entries[i]->value) + 1;
	return (struct penstock_text){ key, size };
}

static struct penstock_text joined_keys(struct arena *arena, const Descriptor *descriptor)
{
	size_t size = 0;
	for (size_t i = 0; i < descriptor->n_entries; i++)
		size += strlen(descriptor->entries[i]->key) + 1;
	char *keys = ps_arena_take(arena, size), *end = keys;
	for (size_t i = 0; keys && i < descriptor->n_entries; i++) {
		end = stpcpy(end, descriptor->entries[i]->key);
		*end++ = ',';
	}
	return (struct penstock_text){ keys, keys ? size - 1 : 0 };
}

/* A key that a descriptor repeats is named KEY.2, KEY.3 and so on. */
static struct penstock_text attribute_name(struct arena *arena, const Descriptor *descriptor, size_t index)
{
	const char *key = descriptor->entries[index]->key;
	unsigned uses = 1;
	for (size_t i = 0; i < index; i++)
		uses += !strcasecmp(descriptor->entries[i]->key, key);
	const size_t size = strlen(key) + sizeof(".64");
	char *name = uses > 1 ? ps_arena_take(arena, size) : NULL;
	if (name)
		snprintf(name, size, "%s.%u", key, uses);
	return penstock_text(name ? name : key);
}

static void set_attributes(struct call *call, const char *domain, const Descriptor *descriptor)
{
	struct penstock_attribute *first = ps_call_attributes(call, descriptor->n_entries + 3), *next = first;
	if (!first)
		return;
	*next++ = (struct penstock_attribute){ penstock_text("envoy.domain"), penstock_text(domain) };
	*next++ = (struct penstock_attribute){ penstock_text("envoy.keys"), joined_keys(&call->arena, descriptor) };
	for (size_t i = 0; i < descriptor->n_entries; i++) {
		const struct penstock_attribute entry = { attribute_name(&call->arena, descriptor, i),
			                                  penstock_text(descriptor->entries[i]->value) };
		*next++ = entry;
		if (text_is(entry.name, "remote_address") && next - first == (ptrdiff_t)i + 3) /* only once */
			*next++ = (struct penstock_attribute){ penstock_text("ip"), entry.value };
	}
	call->job.request.attribute_count = (size_t)(next - first);
}

static void fill_call(struct call *call, const Request *request, const Descriptor *descriptor)
{
	struct penstock_request *engine_request = &call->job.request;
	const uint64_t cost = cost_of(request, descriptor);
	engine_request->cost.units = cost;
	engine_request->look_only = !cost;
	if (descriptor->limit)
		call->inline_limit = (struct inline_request){ .key = key_of(&call->arena, request->domain, descriptor),
			                                      .count = descriptor->limit->requests_per_unit,
			                                      .period_ns = unit_ns[descriptor->limit->unit],
			                                      .refund = descriptor->is_negative_hits ? cost : 0 };
	else
		set_attributes(call, request->domain, descriptor);
	if (call->arena.exhausted)
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
	else if (descriptor->is_negative_hits && cost && !descriptor->limit &&
	         penstock_give_back(call->worker->caller, engine_request))
		ps_call_reject(call, REPLY_INVALID, "A rule cannot give back that cost.");
	engine_request->look_only |= descriptor->is_negative_hits;
}

static uint32_t whole_units(uint64_t units, unsigned decimals)
{
	return (uint32_t)least(units == PENSTOCK_UNLIMITED ? units : units / ps_power_of_ten(decimals), UINT32_MAX);
}

/* A period that is not one of Envoy's units is reported in the next longer one: 7/3s as 140 a minute. */
static void set_limit(struct full_status *full, uint64_t count, int64_t period_ns, unsigned decimals, int64_t reset_ns)
{
	size_t unit = ENVOY__SERVICE__RATELIMIT__V3__UNIT__YEAR;
	for (size_t i = 1; i < LENGTH_OF(unit_ns); i++)
		if (unit_ns[i] >= period_ns && unit_ns[i] < unit_ns[unit])
			unit = i;
	const uint128 per_unit = (uint128)count * (uint64_t)unit_ns[unit] / (uint64_t)period_ns;
	full->limit.requests_per_unit = whole_units((uint64_t)wide_least(per_unit, UINT64_MAX), decimals);
	full->limit.unit = (unsigned)unit;
	/* Envoy shows only the seconds, and a client must not come back early. */
	full->reset.seconds = (int64_t)seconds_rounded_up(reset_ns);
	full->status.current_limit = &full->limit;
	full->status.duration_until_reset = &full->reset;
}

static void describe(struct full_status *full, const struct call *call)
{
	*full = (struct full_status){ ENVOY__SERVICE__RATELIMIT__V3__RATE_LIMIT_RESPONSE__DESCRIPTOR_STATUS__INIT,
		                      ENVOY__SERVICE__RATELIMIT__V3__RATE_LIMIT__INIT,
		                      GOOGLE__PROTOBUF__DURATION__INIT };
	const struct call_reply *reply = &call->reply;
	full->status.code = reply->verdict == PENSTOCK_ALLOW ? CODE(OK) : CODE(OVER_LIMIT);
	if (call_has_inline_limit(call)) {
		full->status.limit_remaining = whole_units(reply->remaining.units, 0);
		set_limit(full, call->inline_limit.count, call->inline_limit.period_ns, 0, call_refill_ns(call));
		return;
	}
	if (reply->status) {
		LOG_WARNING("a descriptor from Envoy is refused: %s", reply->problem);
		return;
	}
	const struct penstock_answer *answer = &call->job.answer;
	for (size_t i = 0; i < answer->outcome_count; i++)
		full->status.shadow_over_limit |=
		        answer->verdict == PENSTOCK_ALLOW && answer->outcomes[i].decision.verdict != PENSTOCK_ALLOW;
	/* If only shadow rules cover the request, the answer names no rule, and the first of them is reported. */
	const struct penstock_outcome *outcome = answer->rule            ? deciding_outcome(answer)
	                                         : answer->outcome_count ? answer->outcomes
	                                                                 : NULL;
	if (!outcome)
		return;
	full->status.limit_remaining = whole_units(outcome->decision.remaining, outcome->rule->decimals);
	full->limit.name = (char *)outcome->rule->name;
	if (outcome->limit->count != PENSTOCK_UNLIMITED && outcome->limit->period_ns)
		set_limit(full, outcome->limit->count, outcome->limit->period_ns, outcome->rule->decimals,
		          reply->retry_after_ns ? reply->retry_after_ns : outcome->refill_ns);
}

/* Envoy lets traffic pass when its call times out, so a wait that would outlast the deadline is a refusal. */
static void refuse_if_late(const struct rpc *rpc, struct call *call)
{
	if (call->reply.verdict != PENSTOCK_ALLOW || !call->reply.wait_ns ||
	    call->job.answer.due_ns <= rpc->deadline_ns - ANSWER_MARGIN_NS)
		return;
	call->reply.verdict = PENSTOCK_DENY;
	call->reply.retry_after_ns = call->reply.wait_ns;
}

static void add_retry_after(struct full_response *full, int64_t retry_after_ns)
{
	*put_decimal(full->retry_after_digits, seconds_rounded_up(retry_after_ns)) = '\0';
	full->retry_after = (Header)ENVOY__SERVICE__RATELIMIT__V3__HEADER_VALUE__INIT;
	full->retry_after.key = "retry-after";
	full->retry_after.value = full->retry_after_digits;
	full->headers[0] = &full->retry_after;
	full->response.n_response_headers_to_add = 1;
	full->response.response_headers_to_add = full->headers;
}

static void on_due(struct timer *timer)
{
	struct rpc *rpc = CONTAINER_OF(timer, struct rpc, timer);
	rpc_answer(rpc, rpc->response);
}

static void on_overdrawn(struct call *call)
{
	struct rpc *rpc = call->owner;
	ps_call_overdraw(call, call->job.request.cost.units);
	if (!--rpc->unanswered)
		rpc_answer(rpc, rpc->response);
}

static bool is_spent_already(const struct rpc *rpc, const Descriptor *descriptor)
{
	return rpc_listener(rpc)->context->settings->charges_refused && descriptor->hits_addend &&
	       !descriptor->is_negative_hits;
}

static uint64_t charged_units(const struct call *call)
{
	if (call_has_inline_limit(call))
		return call->job.request.look_only ? 0 : call->job.request.cost.units;
	const struct penstock_outcome *outcome = deciding_outcome(&call->job.answer);
	return outcome ? whole_units(outcome->cost, outcome->rule->decimals) : 0;
}

/* Answers a request that is over its limit, and gives back what its descriptors were charged. With `charge_refused`, a
 * cost that is already spent is charged instead, even if it did not fit: a second call only looks at that descriptor,
 * and is then settled at the full cost. */
static void give_back_and_refuse(struct rpc *rpc)
{
	const Request *request = request_of(rpc);
	struct link *last = rpc->calls.previous, *link = last;
	for (size_t i = request->n_descriptors; i--; link = link->previous) {
		struct call *call = call_of(link), *look;
		if (!is_spent_already(rpc, request->descriptors[i])) {
			Status *status = ((const Response *)rpc->response)->statuses[i];
			if (status->code == CODE(OK) && status->current_limit)
				status->limit_remaining = whole_units(status->limit_remaining + charged_units(call), 0);
			ps_call_withdraw(call);
		} else if (call->reply.verdict != PENSTOCK_ALLOW && !call->reply.wait_ns &&
		           (look = service_add_call(rpc_listener(rpc), &rpc->calls, on_overdrawn, rpc))) {
			fill_call(look, request, request->descriptors[i]);
			look->job.request.look_only = true;
		}
	}
	ps_calls_submit(&rpc->calls, last->next);
	rpc->unanswered = 1;
	for (link = last->next; link != &rpc->calls; link = link->next)
		if (call_of(link)->stage == CALL_ANSWERED)
			ps_call_overdraw(call_of(link), call_of(link)->job.request.cost.units);
		else
			rpc->unanswered++;
	if (!--rpc->unanswered)
		rpc_answer(rpc, rpc->response);
}

/* Returns: NULL if memory is short. */
static Response *compose(struct rpc *rpc, int64_t *due_ns)
{
	const Request *request = request_of(rpc);
	struct full_response *full =
	        ps_arena_take(&rpc->arena, sizeof(*full) + request->n_descriptors * sizeof(*full->statuses));
	Status **pointers = ps_arena_take(&rpc->arena, request->n_descriptors * sizeof(void *));
	if (!full || !pointers)
		return NULL;
	Response *response = &full->response;
	*response = (Response)ENVOY__SERVICE__RATELIMIT__V3__RATE_LIMIT_RESPONSE__INIT;
	response->overall_code = CODE(OK);
	response->statuses = pointers;
	int64_t retry_after_ns = 0;
	LIST_FOR_EACH (struct call, call, &rpc->calls, link) {
		const size_t index = response->n_statuses++;
		refuse_if_late(rpc, call);
		if (request->descriptors[index]->is_negative_hits &&
		    !call->reply.status) /* a refund is never refused */
			call->reply = (struct call_reply){ .remaining = call->reply.remaining };
		describe(&full->statuses[index], call);
		pointers[index] = &full->statuses[index].status;
		if (call->reply.verdict != PENSTOCK_ALLOW)
			response->overall_code = CODE(OVER_LIMIT);
		retry_after_ns = later(retry_after_ns, call->reply.retry_after_ns);
		*due_ns = later(*due_ns,
		                call->reply.wait_ns && !call->job.request.look_only ? call->job.answer.due_ns : 0);
	}
	if (retry_after_ns)
		add_retry_after(full, retry_after_ns);
	return response;
}

/* Under Envoy's defaults an error would let the request pass. So a descriptor that the rules reject as invalid, or that
 * is `unavailable`, is reported as over its limit. */
static void answer_request(struct rpc *rpc)
{
	int64_t due_ns = 0;
	Response *response = compose(rpc, &due_ns);
	if (!response) {
		ps_calls_withdraw(&rpc->calls);
		rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "memory ran out");
		return;
	}
	rpc->response = &response->base;
	rpc->timer.expired = on_due;
	if (response->overall_code == CODE(OVER_LIMIT))
		give_back_and_refuse(rpc);
	else if (!due_ns)
		rpc_answer(rpc, rpc->response);
	else
		ps_timer_set(rpc_listener(rpc)->worker->timers, &rpc->timer, due_ns);
}

static void on_answered(struct call *call)
{
	struct rpc *rpc = call->owner;
	if (!--rpc->unanswered)
		answer_request(rpc);
}

static const char *find_problem(const Request *request)
{
	if (!*request->domain)
		return "the domain is empty";
	if (!request->n_descriptors || request->n_descriptors > DESCRIPTORS_MAX)
		return "a request needs 1 to 256 descriptors";
	for (size_t i = 0; i < request->n_descriptors; i++) {
		const Descriptor *descriptor = request->descriptors[i];
		if (!descriptor->n_entries || descriptor->n_entries > ENTRIES_MAX)
			return "a descriptor needs 1 to 64 entries";
		if (descriptor->limit &&
		    (!descriptor->limit->unit || (size_t)descriptor->limit->unit >= LENGTH_OF(unit_ns)))
			return "a limit override has an unknown unit";
	}
	return NULL;
}

static void should_rate_limit(struct rpc *rpc)
{
	const Request *request = request_of(rpc);
	const char *problem = find_problem(request);
	if (problem) {
		rpc_fail(rpc, GRPC_INVALID_ARGUMENT, problem);
		return;
	}
	for (size_t i = 0; i < request->n_descriptors; i++) {
		struct call *call = service_add_call(rpc_listener(rpc), &rpc->calls, on_answered, rpc);
		if (!call) {
			rpc_fail(rpc, GRPC_RESOURCE_EXHAUSTED, "memory ran out");
			return;
		}
		fill_call(call, request, request->descriptors[i]);
	}
	ps_calls_submit(&rpc->calls, rpc->calls.next);
	LIST_FOR_EACH (struct call, call, &rpc->calls, link)
		rpc->unanswered += call->stage != CALL_ANSWERED;
	if (!rpc->unanswered)
		answer_request(rpc);
}

const struct rpc_method should_rate_limit_method = { "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
	                                             &envoy__service__ratelimit__v3__rate_limit_request__descriptor,
	                                             true, should_rate_limit };
