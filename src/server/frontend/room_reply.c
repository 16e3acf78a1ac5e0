#include "server/frontend/room_reply.h"

#include "http/html.h"
#include "http/problem.h"
#include "rules/config/room.h"
#include "server/frontend/limit_fields.h"
#include "server/frontend/room_request.h"
#include "util/arithmetic.h"

#define CLOSED_POLL_NS (30 * PENSTOCK_SECOND) /* a line may open again, or be restocked */
#define NO_COOKIES_RETRY_NS (10 * PENSTOCK_SECOND)

static enum page_state state_of(const struct penstock_place *place)
{
	static const enum page_state states[] = {
		[PENSTOCK_PLACE_WAITING] = PAGE_WAITING,   [PENSTOCK_PLACE_EARLY] = PAGE_EARLY,
		[PENSTOCK_PLACE_FULL] = PAGE_FULL,         [PENSTOCK_PLACE_PAUSED] = PAGE_PAUSED,
		[PENSTOCK_PLACE_TURN] = PAGE_TURN,         [PENSTOCK_PLACE_OTHER_RULE] = PAGE_DELAYED,
		[PENSTOCK_PLACE_FAILED] = PAGE_DELAYED,    [PENSTOCK_PLACE_CLOSED] = PAGE_CLOSED,
		[PENSTOCK_PLACE_SOLD_OUT] = PAGE_SOLD_OUT, [PENSTOCK_PLACE_NEEDS_PASS] = PAGE_NEEDS_PASS,
	};
	return place ? states[place->state] : PAGE_READY;
}

bool room_replies(const struct penstock_job *job, const struct http_head *request)
{
	const struct penstock_place *place = job->answer.place;
	return job->request.polls || (place && (state_of(place) != PAGE_DELAYED || http_wants_page(request)));
}

unsigned room_reply_status(const struct penstock_answer *answer)
{
	const enum page_state state = state_of(answer->place);
	return state == PAGE_NEEDS_PASS ? 403 : state >= PAGE_CLOSED ? 410 : 429;
}

static struct page page_of(const struct penstock_job *job, const struct http_head *request)
{
	const struct penstock_place *place = job->answer.place;
	struct page page = { .state = state_of(place), .lacks_cookies = !http_head_has(request, FIELD_COOKIE) };
	if (!place && page.lacks_cookies) {
		page.state = PAGE_NO_COOKIES;
		page.retry_after_ns = NO_COOKIES_RETRY_NS;
	}
	if (!place)
		return page;
	page.place = place->number;
	page.wait_ns = page.state == PAGE_DELAYED  ? job->answer.retry_after_ns
	               : page.state == PAGE_PAUSED ? 0
	                                           : place->wait_ns;
	page.retry_after_ns = page.state < PAGE_CLOSED ? job->answer.retry_after_ns : 0;
	page.message = penstock_text(place->message ? place->message : "");
	page.door = page.state != PAGE_NEEDS_PASS ? NULL : place->door ? place->door : "/";
	return page;
}

/* ---- For browsers ---- */

/* A page without {text.title} has words of its own, which are taken to fit only the ordinary states. */
static struct penstock_text template_of(const struct penstock_place *place, const struct page *page,
                                        const struct pages *pages)
{
	const struct penstock_text own = place ? ps_rule_room(place->rule)->page : (struct penstock_text){ 0 };
	const bool is_ordinary = page->state <= PAGE_FULL && page->form != FORM_RESENT;
	const struct penstock_text title = TEXT("{text.title}");
	return own.bytes && (is_ordinary || memmem(own.bytes, own.length, title.bytes, title.length)) ? own
	                                                                                              : pages->built_in;
}

/* The URL resolves to the page's own. Without one, Chromium does not reload a page that has a #fragment. */
static void write_meta_refresh(struct buffer *out, const struct page *page)
{
	page_write(out,
	           TEXT("<noscript><meta http-equiv=\"refresh\" content=\"{retry_after}; url=&#1;\"></noscript>\n"),
	           page);
}

/* Reloading would send the form. So without JavaScript, a frame that covers the page does the polling. */
static void write_polling_frame(struct buffer *out, const struct page *page, struct penstock_text target)
{
	text_cut(&target, '?');
	buffer_append(
	        out,
	        TEXT("<noscript><iframe "
	             "style=\"position:fixed;inset:0;width:100%;height:100%;border:0;background:Canvas\" src=\"?"));
	html_append_text(out, target);
	buffer_append(out, target.length ? TEXT("&amp;" POLL_PARAMETER) : TEXT(POLL_PARAMETER));
	buffer_append(out, room_poll_name(page->form));
	buffer_append(out, TEXT("\"></iframe></noscript>\n"));
}

static void write_script(struct buffer *out, const struct page *page, const struct pages *pages)
{
	page_write(out, TEXT("<script data-state=\"{state}\" data-ms=\"{retry_after_ms}\" data-poll=\""), page);
	buffer_append(out, room_poll_name(page->form));
	buffer_append(out, TEXT("\">(() => {\n"));
	buffer_append(out, pages->dates_script);
	buffer_append(out, pages->refresh_script);
	buffer_append(out, TEXT("})()</script>\n"));
}

static void write_page(struct buffer *out, const struct penstock_job *job, const struct page *page,
                       const struct pages *pages, const struct http_head *request)
{
	const bool polls = job->request.polls;
	page_write(out, template_of(job->answer.place, page, pages), page);
	if (!page->retry_after_ns || (page->form && page->state == PAGE_FULL)) /* it has no place to keep */
		return;
	if (page->form && !polls)
		write_polling_frame(out, page, request->target);
	else
		write_meta_refresh(out, page);
	if (!polls)
		write_script(out, page, pages);
}

/* ---- For other clients ---- */

static const char *detail_of(enum page_state state)
{
	switch (state) {
	case PAGE_FULL:
		return "No ticket can be given just now. Keep any that you have, and send this request again after "
		       "retry_after seconds.";
	case PAGE_TURN:
	case PAGE_READY:
	case PAGE_NO_COOKIES:
		return "This request was not carried out. Send it again now, and not as a poll.";
	case PAGE_CLOSED:
		return "The line has closed.";
	case PAGE_SOLD_OUT:
		return "There is nothing left, so the line has closed.";
	case PAGE_NEEDS_PASS:
		return "This request needs a pass. Get one at the door, and send it in a Penstock-Pass header.";
	default:
		return "This request was not carried out. Send it again after retry_after seconds, with the ticket in "
		       "a Penstock-Ticket header.";
	}
}

static void write_place(struct json_writer *json, const struct penstock_place *place, const struct page *page)
{
	problem_json_add_policy(json, place->rule->name);
	if (place->opens_in_ns)
		json_write_unsigned(json, "opens_in", seconds_rounded_up(place->opens_in_ns));
	if (place->number)
		json_write_unsigned(json, "place", place->number);
	if (place->ticket[0]) {
		json_write_unsigned(json, "wait", seconds_rounded_up(place->wait_ns));
		json_write_string(json, "ticket", place->ticket);
	}
	json_write_optional(json, "message", place->message);
	json_write_optional(json, "door", page->door);
}

static void write_json(struct buffer *out, const struct penstock_answer *answer, const struct page *page)
{
	struct json_writer json = { .out = out };
	problem_json_open(&json, "quota-exceeded", TEXT("Waiting room"), room_reply_status(answer));
	json_write_text(&json, "state", page_state_name(page->state));
	if (page->retry_after_ns)
		ps_buffer_append_seconds(json_write_raw(&json, "retry_after"), page->retry_after_ns);
	if (answer->place)
		write_place(&json, answer->place, page);
	json_write_string(&json, "detail", detail_of(page->state));
	json_write_close(&json, '}');
	buffer_append(out, TEXT("\n"));
}

/* Penstock-Room tells the page's script the state, and when to poll next. */
static void write_fields(struct http_fields *fields, const struct page *page)
{
	http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	struct buffer *out = http_fields_open_value(fields);
	buffer_append(out, page_state_name(page->state));
	if (page->retry_after_ns) {
		buffer_append(out, TEXT(";ms="));
		ps_buffer_append_decimal(out, divide_up((uint64_t)page->retry_after_ns, PENSTOCK_MILLISECOND));
	}
	http_fields_close_value(fields, TEXT("Penstock-Room"));
	if (page->retry_after_ns && page->state < PAGE_CLOSED)
		http_fields_add_number(fields, TEXT("Retry-After"), seconds_rounded_up(page->retry_after_ns));
}

void room_reply(struct exchange *exchange, const struct penstock_job *job, const struct pages *pages,
                const struct http_head *request, bool was_sent)
{
	struct page page = page_of(job, request);
	struct buffer *body = exchange_scratch(exchange);
	if (!http_wants_page(request)) {
		write_fields(exchange_fields(exchange), &page);
		write_json(body, &job->answer, &page);
		exchange_send_buffer(exchange, TEXT("application/problem+json"), body);
		return;
	}
	page.language = pages_language(pages, request);
	if (job->request.polls)
		room_read_poll(request, &page.form);
	else if (room_is_form(request))
		page.form = was_sent ? FORM_RESENT : FORM_UNSENT;
	if (!page.form && (page.state == PAGE_CLOSED || page.state == PAGE_SOLD_OUT))
		page.retry_after_ns = CLOSED_POLL_NS;
	write_fields(exchange_fields(exchange), &page);
	write_page(body, job, &page, pages, request);
	exchange_send_buffer(exchange, HTML_TYPE, body);
}
