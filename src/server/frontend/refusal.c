#include "server/frontend/refusal.h"

#include "http/problem.h"
#include "rules/config/refusal.h"
#include "server/frontend/limit_fields.h"

static bool sets_header(const struct refusal *refusal, const char *name)
{
	for (size_t i = 0; i < refusal->header_count; i++)
		if (!strcasecmp(refusal->headers[i].name, name))
			return true;
	return false;
}

static void append_filled(struct buffer *out, struct penstock_text template, int64_t retry_after_ns)
{
	if (template.length && buffer_reserve(out, template.length))
		out->length += ps_refusal_fill(template, retry_after_ns, out->bytes + out->length);
}

static void write_refusal_fields(struct http_fields *fields, const struct refusal *refusal, int64_t retry_after_ns,
                                 bool redirects)
{
	if (retry_after_ns && !redirects && !sets_header(refusal, "Retry-After"))
		http_fields_add_number(fields, TEXT("Retry-After"), seconds_rounded_up(retry_after_ns));
	if (!sets_header(refusal, "Cache-Control"))
		http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	for (size_t i = 0; i < refusal->header_count; i++) {
		append_filled(http_fields_open_value(fields), refusal->headers[i].value, retry_after_ns);
		http_fields_close_value(fields, penstock_text(refusal->headers[i].name));
	}
}

/* Returns: 0 if trying again is no use. */
static int64_t retry_after_of(const struct penstock_answer *answer)
{
	if (answer->verdict == PENSTOCK_NEVER)
		return 0;
	return answer->retry_after_ns > 0 ? answer->retry_after_ns : PENSTOCK_SECOND;
}

static struct problem problem_of(const struct penstock_answer *answer)
{
	return (struct problem){
		.detail = answer->verdict == PENSTOCK_NEVER ? "This request is more than its limit ever allows." : NULL,
		.type = answer->verdict == PENSTOCK_UNAVAILABLE ? "temporary-reduced-capacity" : "quota-exceeded",
		.policy = answer->rule ? answer->rule->name : NULL,
		.retry_after_s = seconds_rounded_up(retry_after_of(answer)),
	};
}

/* A rule's own text, such as "Sold out", is sent only if the rule is known to refuse, and not when its store is
 * merely out of reach. */
static const struct refusal *refusal_of(const struct penstock_answer *answer)
{
	static const struct refusal standard;
	const struct refusal *own =
	        answer->rule && !answer->place && !answer->is_unchecked ? ps_rule_refusal(answer->rule) : NULL;
	return own ? own : &standard;
}

unsigned refusal_status(const struct penstock_answer *answer)
{
	const unsigned own = refusal_of(answer)->status;
	return own ? own : answer->verdict == PENSTOCK_UNAVAILABLE ? 503 : 429;
}

void refusal_write(struct http_fields *fields, struct buffer *body, const struct penstock_answer *answer, bool is_page)
{
	const struct refusal *refusal = refusal_of(answer);
	const unsigned status = refusal_status(answer);
	/* With a redirect, Retry-After would tell the client to wait before following it. */
	const bool redirects = status / 100 == 3;
	write_refusal_fields(fields, refusal, retry_after_of(answer), redirects);

	if (refusal->content_type) {
		http_fields_add(fields, TEXT("Content-Type"), penstock_text(refusal->content_type));
		append_filled(body, refusal->body, retry_after_of(answer));
	} else if (status >= 400) {
		const struct problem problem = problem_of(answer);
		problem_write(fields, body, status, &problem, is_page);
	}
}

void refusal_send(struct exchange *exchange, const struct penstock_answer *answer)
{
	struct buffer *body = exchange_scratch(exchange);
	refusal_write(exchange_fields(exchange), body, answer, http_wants_page(&exchange->request));
	exchange_send_buffer(exchange, TEXT(""), body);
}
