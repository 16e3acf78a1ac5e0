#include "server/frontend/room_page.h"

#include "rules/config/room.h"
#include "util/arithmetic.h"

#define PLACEHOLDER_MAX sizeof("retry_after_ms}")

extern const char room_page_html[], room_refresh_html[];

struct page_values {
	const struct penstock_answer *answer;
	bool may_reload;
};

static uint64_t rounded_up(int64_t duration_ns, int64_t unit_ns)
{
	return divide_up((uint64_t)duration_ns, (uint64_t)unit_ns);
}

static void append_duration(struct buffer *out, int64_t duration_ns)
{
	const uint64_t seconds = rounded_up(duration_ns, PENSTOCK_SECOND);
	const uint64_t minutes = rounded_up(duration_ns, PENSTOCK_MINUTE);
	if (seconds < 60) {
		ps_buffer_append_decimal(out, seconds);
		buffer_append(out, TEXT(" s"));
		return;
	}
	if (minutes >= 60) {
		ps_buffer_append_decimal(out, minutes / 60);
		buffer_append(out, minutes % 60 ? TEXT(" h ") : TEXT(" h"));
	}
	if (minutes % 60) {
		ps_buffer_append_decimal(out, minutes % 60);
		buffer_append(out, TEXT(" min"));
	}
}

static void append_state(struct buffer *out, const struct page_values *values)
{
	const struct penstock_place *place = values->answer->place;
	buffer_append(out, !place->ticket[0] ? TEXT("full") : place->opens_in_ns ? TEXT("early") : TEXT("waiting"));
	if (!values->may_reload)
		buffer_append(out, TEXT(" unsent"));
}

/* Returns: whether the name is a placeholder's. */
static bool append_value(struct buffer *out, struct penstock_text name, const struct page_values *values)
{
	const struct penstock_place *place = values->answer->place;
	if (text_equal(name, TEXT("state")))
		append_state(out, values);
	else if (text_equal(name, TEXT("place")) && !place->number)
		buffer_append(out, TEXT("&ndash;"));
	else if (text_equal(name, TEXT("place")))
		ps_buffer_append_decimal(out, place->number);
	else if (text_equal(name, TEXT("wait")))
		append_duration(out, place->wait_ns);
	else if (text_equal(name, TEXT("wait_seconds")))
		ps_buffer_append_decimal(out, rounded_up(place->wait_ns, PENSTOCK_SECOND));
	else if (text_equal(name, TEXT("wait_minutes")))
		ps_buffer_append_decimal(out, rounded_up(place->wait_ns, PENSTOCK_MINUTE));
	else if (text_equal(name, TEXT("retry_after")))
		ps_buffer_append_decimal(out, rounded_up(values->answer->retry_after_ns, PENSTOCK_SECOND));
	else if (text_equal(name, TEXT("retry_after_ms")))
		ps_buffer_append_decimal(out, rounded_up(values->answer->retry_after_ns, PENSTOCK_MILLISECOND));
	else
		return false;
	return true;
}

/* Any other braces, such as a style sheet's, stay as they are. */
static void fill(struct buffer *out, struct penstock_text template, const struct page_values *values)
{
	for (const char *open; (open = memchr(template.bytes, '{', template.length));) {
		buffer_append(out, text_between(template.bytes, open));
		template = text_from(template, (size_t)(open + 1 - template.bytes));
		const char *close = memchr(template.bytes, '}', least(template.length, PLACEHOLDER_MAX));
		if (close && append_value(out, text_between(template.bytes, close), values))
			template = text_from(template, (size_t)(close + 1 - template.bytes));
		else
			buffer_append(out, TEXT("{"));
	}
	buffer_append(out, template);
}

void room_page_write(struct buffer *out, const struct penstock_answer *answer, bool may_reload)
{
	const struct penstock_text own = ps_rule_room(answer->rule)->page;
	const struct page_values values = { answer, may_reload };
	fill(out, own.bytes ? own : penstock_text(room_page_html), &values);
	if (may_reload)
		fill(out, penstock_text(room_refresh_html), &values);
}
