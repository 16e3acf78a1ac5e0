#include "server/frontend/page/page.h"

#include <time.h>

#include "http/html.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define PLACEHOLDER_BYTES_MAX 16    /* more than the longest name */
#define DATED_WAIT_NS PENSTOCK_HOUR /* a wait this long is also given as a date */

extern const char pages_page_html[], pages_style_css[], pages_dates_js[], pages_refresh_js[];

/* ---- Settings ---- */

/* Every new visitor of a flood gets the scripts, so their indentation and comments are left out. */
static bool strip_script(struct arena *arena, const char *source, struct penstock_text *script)
{
	struct penstock_text rest = penstock_text(source);
	char *start = ps_arena_take(arena, rest.length), *at = start;
	if (!start)
		return false;
	while (rest.length) {
		const struct penstock_text line = text_trim(text_cut(&rest, '\n'));
		const bool is_comment =
		        text_starts(line, "//") || (text_starts(line, "/*") && line.bytes[line.length - 1] == '/');
		if (line.length && !is_comment)
			at = put_text(put_text(at, line), TEXT("\n"));
	}
	*script = text_between(start, at);
	return true;
}

bool pages_read(struct pages *pages, const struct yaml_node *languages, struct penstock_error *error)
{
	pages->built_in = penstock_text(pages_page_html);
	if (!strip_script(&pages->arena, pages_dates_js, &pages->dates_script) ||
	    !strip_script(&pages->arena, pages_refresh_js, &pages->refresh_script))
		return ps_out_of_memory(error);
	return languages_read(&pages->languages, languages, &pages->arena, error);
}

void pages_free(struct pages *pages)
{
	ps_arena_free(&pages->arena);
}

const struct language *pages_language(const struct pages *pages, const struct http_head *request)
{
	return languages_choose(&pages->languages, http_head_get(request, TEXT("Accept-Language")));
}

/* ---- The values of placeholders ---- */

struct writer {
	struct buffer *out;
	const struct page *page;
	enum {
		WRITES_HTML,
		WRITES_TEXT,
		WRITES_TEXT_INTO_HTML,
	} mode;
	bool has_date;
};

static void fill(struct writer *writer, struct penstock_text template);

static uint64_t rounded_up(int64_t duration_ns, int64_t unit_ns)
{
	return divide_up((uint64_t)later(duration_ns, 0), (uint64_t)unit_ns);
}

static void say_count(const struct writer *writer, enum phrase_id unit, uint64_t count)
{
	const struct phrase *phrase = &writer->page->language->phrases[unit];
	buffer_append(writer->out, phrase->before);
	ps_buffer_append_decimal(writer->out, count);
	buffer_append(writer->out, phrase->after);
}

static void say_two_counts(const struct writer *writer, enum phrase_id large_unit, uint64_t large,
                           enum phrase_id small_unit, uint64_t small)
{
	if (large)
		say_count(writer, large_unit, large);
	if (large && small)
		buffer_append(writer->out, TEXT(" "));
	if (small)
		say_count(writer, small_unit, small);
}

/* In the two largest units, rounded up. */
static void write_wait(struct writer *writer)
{
	const int64_t wait_ns = writer->page->wait_ns;
	const uint64_t seconds = rounded_up(wait_ns, PENSTOCK_SECOND), minutes = rounded_up(wait_ns, PENSTOCK_MINUTE);
	const uint64_t hours = rounded_up(wait_ns, PENSTOCK_HOUR);
	if (seconds < 60)
		say_count(writer, SAY_SECONDS, seconds);
	else if (minutes / 60 < 24)
		say_two_counts(writer, SAY_HOURS, minutes / 60, SAY_MINUTES, minutes % 60);
	else
		say_two_counts(writer, hours / 24 == 1 ? SAY_DAY : SAY_DAYS, hours / 24, SAY_HOURS, hours % 24);
}

static void say(struct writer *writer, enum phrase_id id)
{
	const struct phrase *phrase = &writer->page->language->phrases[id];
	buffer_append(writer->out, phrase->before);
	if (!phrase->after.bytes)
		return;
	write_wait(writer);
	buffer_append(writer->out, phrase->after);
}

int64_t page_due_minute(int64_t wait_ns)
{
	return wait_ns < DATED_WAIT_NS ? 0 : (system_unix_ns() + wait_ns - PENSTOCK_SECOND) / PENSTOCK_MINUTE + 1;
}

static void write_wait_until(struct writer *writer)
{
	const time_t due = page_due_minute(writer->page->wait_ns) * 60;
	struct tm date;
	char day[sizeof("2027-06-18")], time[sizeof("10:00")];
	if (!due || !gmtime_r(&due, &date) || !strftime(day, sizeof(day), "%F", &date) ||
	    !strftime(time, sizeof(time), "%R", &date))
		return;
	if (writer->mode != WRITES_HTML) {
		ps_buffer_printf(writer->out, "%s %s UTC", day, time);
		return;
	}
	ps_buffer_printf(writer->out, "<time data-penstock lang=\"%s\" datetime=\"%sT%sZ\">%s %s UTC</time>",
	                 writer->page->language->tag.bytes, day, time, day, time);
	writer->has_date = true;
}

static void write_wait_seconds(struct writer *writer)
{
	ps_buffer_append_decimal(writer->out, rounded_up(writer->page->wait_ns, PENSTOCK_SECOND));
}

static void write_wait_minutes(struct writer *writer)
{
	ps_buffer_append_decimal(writer->out, rounded_up(writer->page->wait_ns, PENSTOCK_MINUTE));
}

static void write_retry_after(struct writer *writer)
{
	ps_buffer_append_decimal(writer->out, rounded_up(writer->page->retry_after_ns, PENSTOCK_SECOND));
}

static void write_retry_after_ms(struct writer *writer)
{
	ps_buffer_append_decimal(writer->out, rounded_up(writer->page->retry_after_ns, PENSTOCK_MILLISECOND));
}

static void write_place(struct writer *writer)
{
	if (writer->page->place)
		ps_buffer_append_decimal(writer->out, writer->page->place);
	else
		buffer_append(writer->out, writer->mode == WRITES_HTML ? TEXT("&ndash;") : TEXT("-"));
}

struct penstock_text page_state_name(enum page_state state)
{
	static const char *const names[PAGE_STATES] = { "waiting",    "early",   "full",        "paused", "delayed",
		                                        "turn",       "ready",   "no-cookies",  "closed", "sold-out",
		                                        "needs-pass", "refused", "unavailable", "never",  "used-up",
		                                        "invalid",    "failed",  "sorry" };
	return penstock_text(names[state]);
}

static void write_state(struct writer *writer)
{
	static const char *const forms[] = {
		[FORM_NONE] = "", [FORM_UNKNOWN] = " form", [FORM_UNSENT] = " unsent", [FORM_RESENT] = " resent"
	};
	buffer_append(writer->out, page_state_name(writer->page->state));
	buffer_append(writer->out, penstock_text(forms[writer->page->form]));
}

/* It is a placeholder so that its many braces need not be looked at for each page. */
static void write_style(struct writer *writer)
{
	buffer_append(writer->out, penstock_text(pages_style_css));
}

static void write_language(struct writer *writer)
{
	buffer_append(writer->out, writer->page->language->tag);
}

static void write_title(struct writer *writer)
{
	say(writer, SAY_TITLES + writer->page->state);
}

static void write_lead(struct writer *writer)
{
	say(writer, SAY_LEADS + writer->page->state);
}

static void write_message(struct writer *writer)
{
	html_append_text(writer->out, writer->page->message);
	if (writer->mode == WRITES_HTML)
		fill(&(struct writer){ writer->out, writer->page, .mode = WRITES_TEXT_INTO_HTML },
		     writer->page->own_text);
}

static void write_place_label(struct writer *writer)
{
	say(writer, SAY_PLACE);
}

static void write_wait_label(struct writer *writer)
{
	say(writer, writer->page->state == PAGE_EARLY ? SAY_OPENS_IN : SAY_EXPECTED_WAIT);
}

static bool is_in_line(enum page_state state)
{
	return state == PAGE_WAITING || state == PAGE_EARLY || state == PAGE_PAUSED || state == PAGE_DELAYED;
}

static void advise_on_form(struct writer *writer)
{
	const struct page *page = writer->page;
	say(writer, page->form == FORM_UNSENT ? SAY_FORM_UNSENT : SAY_FORM_RESENT);
	if (page->form != FORM_UNSENT || page->state >= PAGE_CLOSED || page->state == PAGE_FULL ||
	    page->state == PAGE_NO_COOKIES)
		return;
	buffer_append(writer->out, TEXT(" "));
	say(writer, is_in_line(page->state) ? SAY_FORM_KEEP_OPEN : SAY_FORM_SEND);
}

static void write_advice(struct writer *writer)
{
	const struct page *page = writer->page;
	if (page->form >= FORM_UNSENT)
		advise_on_form(writer);
	else if (is_in_line(page->state))
		say(writer, page->state == PAGE_EARLY ? SAY_KEEP_OPEN_EARLY : SAY_KEEP_OPEN);
	else if (page->state == PAGE_FULL || page->state == PAGE_NO_COOKIES)
		say(writer, SAY_KEEPS_TRYING);
	else if (page->reloads)
		say(writer, SAY_RELOADS_IN);
	else if (page->wait_ns && (page->state == PAGE_REFUSED || page->state == PAGE_UNAVAILABLE))
		say(writer, page->form ? SAY_FORM_SEND_IN : SAY_TRY_IN);
	else if (page->state == PAGE_UNAVAILABLE || (page->state == PAGE_FAILED && !page->form))
		say(writer, SAY_TRY_LATER);
}

static void write_cookies(struct writer *writer)
{
	if (writer->page->lacks_cookies && is_in_line(writer->page->state))
		say(writer, SAY_NEEDS_COOKIES);
}

static void write_action(struct writer *writer)
{
	const struct page *page = writer->page;
	if (page->door) {
		buffer_append(writer->out, TEXT("<a id=\"door\" href=\""));
		html_append_text(writer->out, penstock_text(page->door));
		buffer_append(writer->out, TEXT("\">"));
		say(writer, SAY_GO_TO_DOOR);
		buffer_append(writer->out, TEXT("</a>"));
	} else if (page->form >= FORM_UNSENT && page->state < PAGE_CLOSED) {
		const bool may_send = page->state == PAGE_TURN || page->state == PAGE_READY;
		buffer_append(writer->out,
		              TEXT("<button id=\"again\" "
		                   "onclick=\"disabled=true;setTimeout(()=>disabled=false,5000);location.reload()\">"));
		say(writer, page->form == FORM_RESENT ? SAY_SEND_AGAIN : may_send ? SAY_SEND : SAY_TRY_TO_SEND);
		buffer_append(writer->out, TEXT("</button>"));
	}
}

/* ---- Templates ---- */

#define PLACEHOLDER(name, write)                                                                                       \
	{                                                                                                              \
		{ name, sizeof(name) - 1 }, write                                                                      \
	}

static const struct placeholder {
	struct penstock_text name;
	void (*write)(struct writer *writer);
} placeholders[] = {
	PLACEHOLDER("text.title", write_title),
	PLACEHOLDER("text.lead", write_lead),
	PLACEHOLDER("text.message", write_message),
	PLACEHOLDER("text.advice", write_advice),
	PLACEHOLDER("text.action", write_action),
	PLACEHOLDER("text.cookies", write_cookies),
	PLACEHOLDER("text.language", write_language),
	PLACEHOLDER("text.place", write_place_label),
	PLACEHOLDER("text.wait", write_wait_label),
	PLACEHOLDER("state", write_state),
	PLACEHOLDER("place", write_place),
	PLACEHOLDER("wait", write_wait),
	PLACEHOLDER("wait_until", write_wait_until),
	PLACEHOLDER("wait_seconds", write_wait_seconds),
	PLACEHOLDER("wait_minutes", write_wait_minutes),
	PLACEHOLDER("retry_after", write_retry_after),
	PLACEHOLDER("retry_after_ms", write_retry_after_ms),
	PLACEHOLDER("page_style", write_style),
};

/* text: what follows a brace. Returns: NULL if it starts no placeholder, as a style sheet's does not. */
static const struct placeholder *placeholder_at(struct penstock_text text)
{
	const size_t length = text_find(text_head(text, least(text.length, PLACEHOLDER_BYTES_MAX)), '}');
	if (!length || length == text.length)
		return NULL;
	for (const struct placeholder *it = placeholders; it < placeholders + LENGTH_OF(placeholders); it++)
		if (it->name.length == length && it->name.bytes[length - 1] == text.bytes[length - 1] &&
		    text_equal(text_head(text, length), it->name))
			return it;
	return NULL;
}

static void write_literal(const struct writer *writer, struct penstock_text text)
{
	if (writer->mode == WRITES_TEXT_INTO_HTML)
		html_append_text(writer->out, text);
	else
		buffer_append(writer->out, text);
}

/* A script's ${state} is left as it is. */
static void fill(struct writer *writer, struct penstock_text template)
{
	size_t written = 0;
	for (size_t at = 0; (at += text_find(text_from(template, at), '{')) < template.length; at++) {
		const struct placeholder *placeholder = placeholder_at(text_from(template, at + 1));
		if (!placeholder || (at && template.bytes[at - 1] == '$'))
			continue;
		write_literal(writer, text_from(text_head(template, at), written));
		placeholder->write(writer);
		written = at + placeholder->name.length + strlen("{}");
	}
	write_literal(writer, text_from(template, written));
}

void page_write_text(struct buffer *out, struct penstock_text template, const struct page *page)
{
	fill(&(struct writer){ out, page, .mode = WRITES_TEXT }, template);
}

bool page_write(struct buffer *out, struct penstock_text template, const struct page *page)
{
	struct writer writer = { out, page, .mode = WRITES_HTML };
	fill(&writer, template);
	return writer.has_date;
}

void page_write_whole(struct buffer *out, const struct pages *pages, struct penstock_text template,
                      const struct page *page)
{
	if (!page_write(out, template, page))
		return;
	buffer_append(out, TEXT("<script>{"));
	buffer_append(out, pages->dates_script);
	buffer_append(out, TEXT("}</script>\n"));
}
