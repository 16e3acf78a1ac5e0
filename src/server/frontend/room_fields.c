#include "server/frontend/room_fields.h"

#include "http/problem.h"
#include "server/frontend/limit_fields.h"
#include "util/arithmetic.h"

#define PASS_FIELD TEXT("Penstock-Pass")
#define TICKET_FIELD TEXT("Penstock-Ticket")
#define CACHE_CONTROL TEXT("Cache-Control")

bool came_by_https(const struct client *client, const struct http_head *request)
{
	return client->via_trusted_proxy && text_is(http_head_get(request, TEXT("X-Forwarded-Proto")), "https");
}

static void set_cookie(struct http_fields *fields, const char *name, const char *value, int64_t lasts_ns,
                       bool is_secure)
{
	struct buffer *out = http_fields_open_value(fields);
	buffer_append(out, penstock_text(name));
	buffer_append(out, TEXT("="));
	buffer_append(out, penstock_text(value));
	buffer_append(out, TEXT("; Path=/; HttpOnly; SameSite=Lax; Max-Age="));
	ps_buffer_append_decimal(out, seconds_rounded_up(lasts_ns));
	buffer_append(out, is_secure ? TEXT("; Secure") : TEXT(""));
	http_fields_close_value(fields, TEXT("Set-Cookie"));
}

void room_fields_give(struct http_fields *fields, const struct penstock_answer *answer, bool is_secure)
{
	const struct penstock_place *place = answer->place;
	const bool has_ticket = place && place->ticket[0];
	if (has_ticket) {
		http_fields_add(fields, TICKET_FIELD, penstock_text(place->ticket));
		set_cookie(fields, place->cookie_name, place->ticket, place->expires_in_ns, is_secure);
	}
	for (const struct penstock_visit *visit = answer->visit; visit; visit = visit->next) {
		if (visit->ticket[0] && has_ticket) /* the place's is the newer */
			continue;
		if (visit->ticket[0])
			http_fields_add(fields, TICKET_FIELD, penstock_text(visit->ticket));
		if (visit->pass[0])
			http_fields_add(fields, PASS_FIELD, penstock_text(visit->pass));
		if (visit->cookie[0])
			set_cookie(fields, visit->cookie_name, visit->cookie, visit->cookie_lasts_ns, is_secure);
	}
}

void room_fields_ask_back(struct http_fields *fields, const struct penstock_answer *answer,
                          const struct http_head *request, const struct http_head *response)
{
	if (!answer->place || answer->place->state != PENSTOCK_PLACE_FAILED)
		return;
	const uint64_t seconds = greatest(seconds_rounded_up(answer->retry_after_ns), 1);
	if (!response || !http_head_find(response, TEXT("Retry-After"), NULL))
		http_fields_add_number(fields, TEXT("Retry-After"), seconds);
	if (http_method_is_safe(request->method) && http_wants_page(request))
		http_fields_add_number(fields, TEXT("Refresh"), seconds);
}

void room_fields_name_visitor(struct http_fields *fields, const struct penstock_visit *visits)
{
	struct buffer *out = http_fields_open_value(fields);
	const size_t start = out->length;
	for (const struct penstock_visit *visit = visits; visit; visit = visit->next) {
		if (!visit->id[0])
			continue;
		buffer_append(out, out->length > start ? TEXT(", ") : TEXT(""));
		buffer_append(out, penstock_text(visit->rule->name));
		buffer_append(out, TEXT("="));
		buffer_append(out, penstock_text(visit->id));
	}
	if (out->length > start)
		http_fields_close_value(fields, VISITOR_FIELD);
}

static bool was_asked(const struct penstock_answer *answer, const struct penstock_rule *rule)
{
	for (size_t i = 0; i < answer->outcome_count; i++)
		if (answer->outcomes[i].rule == rule)
			return true;
	return false;
}

/* A visitor brings its pass to every path, such as those of images, which a CDN should still be able to cache. */
bool room_answer_is_private(const struct penstock_answer *answer)
{
	for (const struct penstock_visit *visit = answer->visit; visit; visit = visit->next)
		if (visit->cookie[0] || (visit->id[0] && was_asked(answer, visit->rule)))
			return true;
	return answer->place;
}

/* These speak to a CDN or a proxy alone, which obeys them in place of Cache-Control. */
static bool directs_shared_caches(struct penstock_text name)
{
	return text_is_one_of(name, NAMES("Surrogate-Control", "Edge-Control", "X-Accel-Expires")) ||
	       text_drop_suffix(&name, "-Cache-Control");
}

static void keep_directives_for_browsers(struct buffer *out, struct penstock_text list)
{
	while (list.length) {
		const struct penstock_text directive = text_trim_blanks(text_cut(&list, ','));
		if (!directive.length || text_is_one_of(directive, NAMES("public", "private")) ||
		    text_starts(directive, "s-maxage"))
			continue;
		buffer_append(out, TEXT(", "));
		buffer_append(out, directive);
	}
}

void room_fields_copy_as_private(struct http_fields *fields, const struct http_head *response)
{
	buffer_append(http_fields_open_value(fields), TEXT("private"));
	for (const struct http_field *field = response->fields; field < response->fields + response->field_count;
	     field++)
		if (text_equal_any_case(field->name, CACHE_CONTROL))
			keep_directives_for_browsers(http_fields_open_value(fields), field->value);
		else if (!http_field_is_hop_by_hop(field) && !directs_shared_caches(field->name))
			http_fields_add(fields, field->name, field->value);
	http_fields_close_value(fields, CACHE_CONTROL);
}

bool room_response_ends_passes(const struct http_head *response)
{
	return text_is(http_head_get(response, PASS_FIELD), "end");
}
