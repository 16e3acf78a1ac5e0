/* The pages that a browser gets in place of the upstream's: a waiting room's, a refusal or an error. A page is a
 * template, either the built-in one or a rule's own, whose placeholders docs/room-pages.md lists. */
#pragma once

#include "http/message.h"
#include "server/frontend/page/language.h"

#define HTML_TYPE TEXT("text/html; charset=utf-8")

/* It never changes, so all workers share it. */
struct pages {
	struct languages languages;
	struct penstock_text built_in, dates_script, refresh_script;
	struct arena arena;
};

/* languages: the setting of that name, or NULL. Start zeroed, and free also after a failure. */
bool pages_read(struct pages *pages, const struct yaml_node *languages, struct penstock_error *error);
void pages_free(struct pages *pages);

const struct language *pages_language(const struct pages *pages, const struct http_head *request);

/* What is known of the form that a request carries. */
enum page_form {
	FORM_NONE,    /* the request's method is safe */
	FORM_UNKNOWN, /* this copy was not sent on, and nobody has looked for an earlier one */
	FORM_UNSENT,
	FORM_RESENT, /* an earlier copy may have been sent on, as after a double click */
};

struct page {
	enum page_state state;
	enum page_form form;
	const struct language *language;
	uint64_t place;         /* 0 if there is none */
	int64_t wait_ns;        /* until the visitor's turn, or until a refused request would pass */
	int64_t retry_after_ns; /* until the page is next refreshed */
	bool reloads;           /* a refusal that will reload itself */
	bool lacks_cookies;
	struct penstock_text message; /* the operator's, or an error's detail */
	struct penstock_text
	        own_text; /* a rule's plain `body`, shown as the message after its placeholders are filled */
	const char *door; /* where to go for a pass, or NULL */
};

/* Returns: such as "sold-out". */
struct penstock_text page_state_name(enum page_state state);

/* Returns: the minute, since 1970, that the page gives as the end of its wait, or 0 if it gives none. */
int64_t page_due_minute(int64_t wait_ns);

/* Appends a template that is not HTML. */
void page_write_text(struct buffer *out, struct penstock_text template, const struct page *page);
/* Appends a page. Returns: whether it has a date, which dates_script puts in the visitor's time zone. */
bool page_write(struct buffer *out, struct penstock_text template, const struct page *page);
/* The same for a page that needs no script but that one. */
void page_write_whole(struct buffer *out, const struct pages *pages, struct penstock_text template,
                      const struct page *page);
