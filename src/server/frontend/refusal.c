#include "server/frontend/refusal.h"

#include "http/problem.h"
#include "rules/config/refusal.h"
#include "server/frontend/limit_fields.h"

#define UNMATCHED "No rule covers this request."

static bool is_unmatched(const struct penstock_answer *answer)
{
	return answer->verdict == PENSTOCK_NEVER && !answer->rule;
}

/* Returns: the outcome of the rule that refused, if that is a total. */
static const struct penstock_outcome *refusing_total(const struct penstock_answer *answer)
{
	const struct penstock_outcome *outcome = deciding_outcome(answer);
	return outcome && outcome->limit->algorithm == PENSTOCK_TOTAL ? outcome : NULL;
}

/* A total may also refuse a cost that is more than what it has left. */
static bool is_used_up(const struct penstock_answer *answer)
{
	return refusing_total(answer) && !refusing_total(answer)->decision.remaining;
}

/* Returns: 0 if trying again is no use. */
static int64_t retry_after_of(const struct penstock_answer *answer)
{
	if (answer->verdict == PENSTOCK_NEVER)
		return 0;
	return answer->retry_after_ns > 0 ? answer->retry_after_ns : PENSTOCK_SECOND;
}

bool refusal_is_certain(const struct penstock_answer *answer)
{
	return answer->rule && !answer->is_unchecked && (answer->verdict == PENSTOCK_NEVER || !refusing_total(answer));
}

static const struct refusal *refusal_of(const struct penstock_answer *answer)
{
	static const struct refusal standard;
	const struct refusal *own = ps_rule_refusal(answer->rule);
	return own && refusal_is_certain(answer) ? own : &standard;
}

unsigned refusal_status(const struct penstock_answer *answer)
{
	const unsigned own = refusal_of(answer)->status;
	return own ? own : answer->verdict == PENSTOCK_UNAVAILABLE ? 503 : is_unmatched(answer) ? 403 : 429;
}

/* ---- Fields ---- */

static bool sets_header(const struct refusal *refusal, const char *name)
{
	for (size_t i = 0; i < refusal->header_count; i++)
		if (!strcasecmp(refusal->headers[i].name, name))
			return true;
	return false;
}

static void write_fields(struct http_fields *fields, const struct refusal *refusal, const struct page *page,
                         bool redirects)
{
	const uint64_t retry_after_s = seconds_rounded_up(page->retry_after_ns);
	/* With a redirect, Retry-After would tell the client to wait before following it. */
	if (retry_after_s && !redirects && !sets_header(refusal, "Retry-After"))
		http_fields_add_number(fields, TEXT("Retry-After"), retry_after_s);
	if (page->reloads)
		http_fields_add_number(fields, TEXT("Refresh"), retry_after_s);
	if (sets_header(refusal, "Cache-Control"))
		http_fields_add(fields, TEXT("Vary"), TEXT("Accept, Accept-Language"));
	else
		http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	for (size_t i = 0; i < refusal->header_count; i++) {
		page_write_text(http_fields_open_value(fields), refusal->headers[i].value, page);
		http_fields_close_value(fields, penstock_text(refusal->headers[i].name));
	}
}

/* ---- Bodies ---- */

static enum page_state state_of(const struct penstock_answer *answer)
{
	if (answer->verdict != PENSTOCK_NEVER)
		return answer->verdict == PENSTOCK_UNAVAILABLE ? PAGE_UNAVAILABLE : PAGE_REFUSED;
	if (is_unmatched(answer))
		return PAGE_INVALID;
	if (is_used_up(answer))
		return PAGE_USED_UP;
	const struct penstock_outcome *outcome = deciding_outcome(answer);
	return outcome && !outcome->limit->count ? PAGE_UNAVAILABLE : PAGE_NEVER; /* an operator has shut it */
}

static void write_problem(struct http_fields *fields, struct buffer *body, const struct penstock_answer *answer,
                          const struct page *page)
{
	char try_again[sizeof("Please try again in  seconds.") + DECIMAL_BYTES_MAX];
	const uint64_t seconds = seconds_rounded_up(page->retry_after_ns);
	*put_text(put_decimal(put_text(try_again, TEXT("Please try again in ")), seconds),
	          seconds == 1 ? TEXT(" second.") : TEXT(" seconds.")) = '\0';
	struct problem problem = { .detail = try_again,
		                   .type = answer->verdict == PENSTOCK_UNAVAILABLE ? "temporary-reduced-capacity"
		                                                                   : "quota-exceeded",
		                   .policy = answer->rule ? answer->rule->name : NULL };
	if (page->state == PAGE_INVALID)
		problem = (struct problem){ .detail = UNMATCHED };
	else if (page->state == PAGE_USED_UP)
		problem.detail = "Nothing is left of this limit, and it does not refill.";
	else if (answer->verdict == PENSTOCK_NEVER)
		problem.detail = "This request is more than its limit ever allows.";
	problem_write(fields, body, refusal_status(answer), &problem, false);
}

static void write_built_in(struct http_fields *fields, struct buffer *body, const struct pages *pages,
                           const struct page *page)
{
	http_fields_add(fields, TEXT("Content-Type"), HTML_TYPE);
	page_write_whole(body, pages, pages->built_in, page);
}

static void write_own_body(struct http_fields *fields, struct buffer *body, const struct refusal *refusal,
                           const struct pages *pages, const struct page *page)
{
	http_fields_add(fields, TEXT("Content-Type"), penstock_text(refusal->content_type));
	if (text_starts(penstock_text(refusal->content_type), "text/html"))
		page_write_whole(body, pages, refusal->body, page);
	else
		page_write_text(body, refusal->body, page);
}

static struct page page_for(const struct pages *pages, const struct http_head *request)
{
	return (struct page){ .language = pages_language(pages, request),
		              .form = http_method_is_safe(request->method) ? FORM_NONE : FORM_UNKNOWN };
}

void refusal_write(struct http_fields *fields, struct buffer *body, const struct penstock_answer *answer,
                   const struct pages *pages, const struct http_head *request)
{
	const struct refusal *refusal = refusal_of(answer);
	const unsigned status = refusal_status(answer);
	const bool is_page = http_wants_page(request);
	struct page page = page_for(pages, request);
	page.state = state_of(answer);
	page.wait_ns = page.retry_after_ns = retry_after_of(answer);
	/* A browser would repeat a form as a GET, and with no retry time it would reload without a pause. */
	page.reloads = refusal->reloads && !page.form && page.retry_after_ns;
	page.message = is_unmatched(answer) ? TEXT(UNMATCHED) : TEXT("");
	write_fields(fields, refusal, &page, status / 100 == 3);

	if (refusal->is_plain_text && is_page) { /* on a phone, plain text is too small to read */
		page.state = PAGE_SORRY;
		page.own_text = refusal->body;
		write_built_in(fields, body, pages, &page);
	} else if (refusal->content_type) {
		write_own_body(fields, body, refusal, pages, &page);
	} else if (status >= 400 && is_page) {
		write_built_in(fields, body, pages, &page);
	} else if (status >= 400) {
		write_problem(fields, body, answer, &page);
	}
}

void refusal_send(struct exchange *exchange, const struct penstock_answer *answer, const struct pages *pages,
                  const struct http_head *request)
{
	struct buffer *body = exchange_scratch(exchange);
	refusal_write(exchange_fields(exchange), body, answer, pages, request);
	exchange_send_buffer(exchange, TEXT(""), body);
}

void refusal_send_error(struct exchange *exchange, const char *detail, const struct pages *pages,
                        const struct http_head *request)
{
	if (!http_wants_page(request)) {
		exchange_send_problem(exchange, &(struct problem){ .detail = detail });
		return;
	}
	struct page page = page_for(pages, request);
	page.state = exchange->progress.status < 500 ? PAGE_INVALID : PAGE_FAILED;
	page.message = penstock_text(detail);
	struct buffer *body = exchange_scratch(exchange);
	write_built_in(exchange_fields(exchange), body, pages, &page);
	exchange_send_buffer(exchange, TEXT(""), body);
}
