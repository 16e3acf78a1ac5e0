#include "server/frontend/limit_fields.h"

#include "util/arithmetic.h"

#define FIELD_INTEGER_MAX UINT64_C(999999999999999) /* RFC 9651 */
#define ITEM_BYTES_MAX 96                           /* without the rule's name */

static bool is_total(const struct penstock_outcome *outcome)
{
	return outcome->limit->algorithm == PENSTOCK_TOTAL;
}

static bool is_shown(const struct penstock_outcome *outcome, unsigned headers)
{
	return !outcome->rule->shadow && outcome->limit->count != PENSTOCK_UNLIMITED &&
	       (!is_total(outcome) || headers & HEADERS_TOTALS);
}

/* The fields hold whole numbers only. */
static inline uint64_t whole(uint64_t units, unsigned decimals)
{
	while (decimals--)
		units /= 10;
	return least(units, FIELD_INTEGER_MAX);
}

static inline char *put_state(char *at, const struct penstock_outcome *outcome)
{
	at = put_decimal(put_text(at, TEXT("\";r=")), whole(outcome->decision.remaining, outcome->rule->decimals));
	return outcome->refill_ns > 0 ? put_decimal(put_text(at, TEXT(";t=")), seconds_rounded_up(outcome->refill_ns))
	                              : at;
}

/* A window is whole seconds, so 20/250ms is reported as 80 in 1 s. */
static inline char *put_policy(char *at, const struct penstock_outcome *outcome)
{
	const struct penstock_limit *limit = outcome->limit;
	if (is_total(outcome))
		return put_decimal(put_text(at, TEXT("\";q=")), whole(limit->count, outcome->rule->decimals));
	const uint64_t window_s = seconds_rounded_up(limit->period_ns);
	uint64_t quota = limit->count;
	if (window_s * PENSTOCK_SECOND != (uint64_t)limit->period_ns)
		quota = scale_down(quota, window_s * PENSTOCK_SECOND, (uint64_t)limit->period_ns);
	at = put_decimal(put_text(at, TEXT("\";q=")), whole(quota, outcome->rule->decimals));
	return window_s ? put_decimal(put_text(at, TEXT(";w=")), window_s)
	                : put_text(at, TEXT(";qu=\"concurrent-requests\""));
}

__attribute__((always_inline)) static inline void
write_field(struct http_fields *fields, struct penstock_text field_name, const struct penstock_answer *answer,
            unsigned headers, char *(*put_parameters)(char *, const struct penstock_outcome *))
{
	struct buffer *out = http_fields_open_value(fields);
	bool has_items = false;
	for (size_t i = 0; i < answer->outcome_count; i++) {
		const struct penstock_outcome *outcome = &answer->outcomes[i];
		if (!is_shown(outcome, headers))
			continue;
		const struct penstock_text name = penstock_text(outcome->rule->name);
		char *at = buffer_open(out, name.length + ITEM_BYTES_MAX);
		if (!at)
			return;
		at = has_items ? put_text(at, TEXT(", \"")) : put_text(at, TEXT("\""));
		buffer_close(out, put_parameters(put_text(at, name), outcome));
		has_items = true;
	}
	if (has_items)
		http_fields_close_value(fields, field_name);
}

const struct penstock_outcome *deciding_outcome(const struct penstock_answer *answer)
{
	for (size_t i = 0; i < answer->outcome_count; i++)
		if (answer->outcomes[i].rule == answer->rule)
			return &answer->outcomes[i];
	return NULL;
}

static void write_number(struct http_fields *fields, struct penstock_text name, uint64_t units, unsigned decimals)
{
	http_fields_add_number(fields, name, whole(units, decimals));
}

static void write_older_fields(struct http_fields *fields, const struct penstock_outcome *outcome, unsigned headers)
{
	const struct penstock_limit *limit = outcome->limit;
	const unsigned decimals = outcome->rule->decimals;
	const uint64_t capacity = limit->capacity && limit->count ? limit->capacity : limit->count;
	const int64_t retry_after_ns = outcome->decision.retry_after_ns;
	write_number(fields, TEXT("X-RateLimit-Remaining"), outcome->decision.remaining, decimals);
	if (headers & HEADERS_X_RATELIMIT) {
		write_number(fields, TEXT("X-RateLimit-Limit"), capacity, decimals);
		write_number(fields, TEXT("X-RateLimit-Reset"),
		             seconds_rounded_up(retry_after_ns ? retry_after_ns : outcome->refill_ns), 0);
	}
	if (headers & HEADERS_SPRING && limit->period_ns && !is_total(outcome)) {
		write_number(fields, TEXT("X-RateLimit-Replenish-Rate"),
		             scale_down(limit->count, PENSTOCK_SECOND, (uint64_t)limit->period_ns), decimals);
		write_number(fields, TEXT("X-RateLimit-Burst-Capacity"), capacity, decimals);
		write_number(fields, TEXT("X-RateLimit-Requested-Tokens"), outcome->cost, decimals);
	}
}

/* If a total that is not shown has the least left, an admitted request is told of the first rule that is shown. */
static const struct penstock_outcome *outcome_for_older_fields(const struct penstock_answer *answer, unsigned headers)
{
	const struct penstock_outcome *deciding = deciding_outcome(answer);
	if (!deciding || is_shown(deciding, headers))
		return deciding;
	for (size_t i = 0; answer->verdict == PENSTOCK_ALLOW && i < answer->outcome_count; i++)
		if (is_shown(&answer->outcomes[i], headers))
			return &answer->outcomes[i];
	return NULL;
}

void limit_fields_write(struct http_fields *fields, const struct penstock_answer *answer, unsigned headers)
{
	if (headers & HEADERS_RATELIMIT) {
		write_field(fields, TEXT("RateLimit"), answer, headers, put_state);
		write_field(fields, TEXT("RateLimit-Policy"), answer, headers, put_policy);
	}
	const struct penstock_outcome *outcome =
	        headers & (HEADERS_X_RATELIMIT | HEADERS_SPRING) ? outcome_for_older_fields(answer, headers) : NULL;
	if (outcome)
		write_older_fields(fields, outcome, headers);
}

bool limit_headers_read(const struct yaml_node *node, unsigned *headers, struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(node, &count);
	*headers = node ? 0 : HEADERS_RATELIMIT;
	for (size_t i = 0; i < count; i++) {
		int index = 0;
		if (!ps_yaml_choice(&items[i], NAMES("ratelimit", "x-ratelimit", "spring", "totals"), &index, error))
			return false;
		*headers |= 1U << index;
	}
	if (*headers == HEADERS_TOTALS)
		*headers |= HEADERS_RATELIMIT;
	return true;
}
