/* The words of the pages, in the built-in languages and those under `languages`. web/pages/en.yaml shows them all. */
#pragma once

#include "rules/yaml/document.h"
#include "util/arena.h"

/* What a page tells its visitor. Each state has a title and a lead. */
enum page_state {
	PAGE_WAITING,
	PAGE_EARLY, /* before the opening */
	PAGE_FULL,  /* no ticket can be given */
	PAGE_PAUSED,
	PAGE_DELAYED, /* its turn has come, but another rule refuses it for now */
	PAGE_TURN,
	PAGE_READY, /* the visitor is in no line, and may just try again */
	PAGE_NO_COOKIES,
	PAGE_CLOSED,
	PAGE_SOLD_OUT,
	PAGE_NEEDS_PASS,

	PAGE_REFUSED, /* from here on, no waiting room has a part in it */
	PAGE_UNAVAILABLE,
	PAGE_NEVER,
	PAGE_USED_UP, /* a total */
	PAGE_INVALID,
	PAGE_FAILED,
	PAGE_SORRY, /* the rule's own text says the rest */
	PAGE_STATES,
};

enum phrase_id {
	SAY_KEEP_OPEN,
	SAY_KEEP_OPEN_EARLY,
	SAY_KEEPS_TRYING,
	SAY_NEEDS_COOKIES,
	SAY_RELOADS_IN,
	SAY_TRY_IN,
	SAY_TRY_LATER,
	SAY_FORM_UNSENT,
	SAY_FORM_RESENT,
	SAY_FORM_KEEP_OPEN,
	SAY_FORM_SEND,
	SAY_FORM_SEND_IN,
	SAY_PLACE,
	SAY_EXPECTED_WAIT,
	SAY_OPENS_IN,
	SAY_TRY_TO_SEND,
	SAY_SEND,
	SAY_SEND_AGAIN,
	SAY_GO_TO_DOOR,
	SAY_SECONDS,
	SAY_MINUTES,
	SAY_HOURS,
	SAY_DAY,
	SAY_DAYS,
	SAY_TITLES, /* one for each state, and then the leads */
	SAY_LEADS = SAY_TITLES + PAGE_STATES,
	PHRASE_COUNT = SAY_LEADS + PAGE_STATES,
};

/* HTML text, split at its {wait} or {count}. If it has neither, after.bytes is NULL. */
struct phrase {
	struct penstock_text before, after;
};

struct language {
	struct penstock_text tag;
	struct phrase phrases[PHRASE_COUNT];
};

struct languages {
	struct language *items; /* English comes first */
	size_t count;
};

/* files: the `languages` setting, or NULL. The result lives in the arena. */
bool languages_read(struct languages *languages, const struct yaml_node *files, struct arena *arena,
                    struct penstock_error *error);

/* Returns: the language that the value of an Accept-Language header likes best, or else English. */
const struct language *languages_choose(const struct languages *languages, struct penstock_text accepted);
