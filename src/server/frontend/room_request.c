#include "server/frontend/room_request.h"

#include "http/problem.h"

struct penstock_text room_poll_name(enum page_form form)
{
	return form == FORM_NONE ? TEXT("page") : form == FORM_UNSENT ? TEXT("unsent") : TEXT("resent");
}

/* The page puts the parameter last. */
bool room_read_poll(const struct http_head *request, enum page_form *form)
{
	static const enum page_form forms[] = { FORM_NONE, FORM_UNSENT, FORM_RESENT };
	for (size_t i = 0; i < LENGTH_OF(forms); i++) {
		struct penstock_text rest = request->target;
		if (text_drop_suffix(&rest, room_poll_name(forms[i]).bytes) &&
		    text_drop_suffix(&rest, POLL_PARAMETER) && text_has(rest, '?') &&
		    (text_drop_suffix(&rest, "?") || text_drop_suffix(&rest, "&"))) {
			*form = forms[i];
			return true;
		}
	}
	return false;
}

bool room_is_form(const struct http_head *request)
{
	return !http_method_is_safe(request->method) && http_wants_page(request);
}
