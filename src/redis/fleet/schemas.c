#include "redis/fleet/schemas.h"

#include <stdlib.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"
#include "util/clock.h"

#define RENEWAL_NS (5 * PENSTOCK_MINUTE)
#define NEWS_NS (5 * PENSTOCK_SECOND)
#define ANNOUNCEMENTS_MAX 1024 /* in one call: a millisecond or two of Redis's time */
#define NEVER_NS INT64_MAX

extern const char ps_redis_forms_lua[];

_Static_assert(sizeof(struct form) == 25, "the scripts read a form as bytes");

struct known_form {
	struct known_form *next;
	struct form form;
	size_t holders;
	int64_t held_ns;     /* when this node began to use it */
	int64_t lifetime_ns; /* of its keys */
	int64_t due_ns;      /* when to announce it */
	bool is_being_announced, is_listed;
};

/* Callers' own limits go by one name that begins with '#', and each algorithm there is a limit by itself. */
struct form ps_form_of(const struct penstock_shared_rule *rule)
{
	const char *name = rule->rule->name;
	struct form form = { .kind = (unsigned char)((rule->limits->algorithm - 1) << 4 | rule->rule->decimals),
		             .digest = ps_digest_rule(rule) };
	memcpy(form.name, (*name == '#' ? form.digest : ps_digest_name(name)).bytes, sizeof form.name);
	return form;
}

/* ---- The copy. Static functions are called under the lock. ---- */

static size_t chain_of(const struct form *form)
{
	return (size_t)get_fixed(form->name, 2) % FORM_CHAINS;
}

static void note_contest(struct forms *forms, size_t chain)
{
	bool is_contested = false;
	for (const struct known_form *known = forms->chains[chain]; known; known = known->next)
		for (const struct known_form *other = known->next; other && !is_contested; other = other->next)
			is_contested = same_rule(&known->form, &other->form);
	forms->is_contested[chain] = is_contested;
}

/* Returns: NULL if it is new and memory is short, or if it is no form. */
static struct known_form *find_or_add(struct forms *forms, const struct form *form)
{
	struct known_form **first = &forms->chains[chain_of(form)], *known = *first;
	while (known && !(same_rule(&known->form, form) && known->form.kind == form->kind))
		known = known->next;
	if (known || form->kind >= FORMS_OF_A_RULE || !(known = malloc(sizeof *known)))
		return known;
	*known = (struct known_form){ .next = *first, .form = *form, .due_ns = NEVER_NS };
	*first = known;
	note_contest(forms, chain_of(form));
	return known;
}

static void set_due(struct forms *forms, struct known_form *known, int64_t due_ns)
{
	known->due_ns = due_ns;
	forms->next_due_ns = earlier(forms->next_due_ns, due_ns);
}

static int64_t longest_lifetime(const struct penstock_shared_rule *rule)
{
	int64_t longest_ns = 0;
	for (const struct penstock_limit *limit = rule->limits; limit < rule->limits + rule->limit_count; limit++) {
		struct terms terms;
		ps_terms_prepare(&terms, limit);
		const bool is_fixed = limit->algorithm == PENSTOCK_FIXED_WINDOW;
		/* A calendar's windows differ in length, and a ramp drains slowly at first. */
		longest_ns = later(longest_ns, is_fixed ? terms.limit.period_ns + terms.limit.period_ns / 8
		                                        : ps_terms_lifetime(&terms, 0) + limit->ramp.over_ns);
	}
	return longest_ns;
}

bool ps_forms_hold(struct forms *forms, const struct form *form, const struct penstock_shared_rule *rule)
{
	const int64_t lifetime_ns = longest_lifetime(rule);
	pthread_mutex_lock(&forms->lock);
	struct known_form *known = find_or_add(forms, form);
	if (known) {
		if (lifetime_ns > known->lifetime_ns || known->due_ns == NEVER_NS)
			set_due(forms, known, 0);
		known->lifetime_ns = known->holders ? later(known->lifetime_ns, lifetime_ns) : lifetime_ns;
		known->held_ns = known->holders++ ? known->held_ns : system_monotonic_ns();
	}
	pthread_mutex_unlock(&forms->lock);
	return known;
}

void ps_forms_release(struct forms *forms, const struct form *form)
{
	pthread_mutex_lock(&forms->lock);
	find_or_add(forms, form)->holders--;
	pthread_mutex_unlock(&forms->lock);
}

bool ps_forms_learn(struct forms *forms, const struct form *form, const char *value, size_t length)
{
	struct form other;
	if (!is_moved(value, length))
		return false;
	memcpy(&other, value + MOVED_FORM_OFFSET, sizeof other);
	pthread_mutex_lock(&forms->lock);
	const bool is_known = same_rule(form, &other) && other.kind != form->kind && find_or_add(forms, form) &&
	                      find_or_add(forms, &other);
	pthread_mutex_unlock(&forms->lock);
	return is_known;
}

bool ps_forms_others(struct forms *forms, const struct form *form, struct other_forms *others)
{
	if (!atomic_load_explicit(&forms->is_contested[chain_of(form)], memory_order_relaxed))
		return false;
	others->count = 0;
	others->is_news = false;
	pthread_mutex_lock(&forms->lock);
	for (const struct known_form *known = forms->chains[chain_of(form)]; known; known = known->next) {
		if (same_rule(&known->form, form) && known->form.kind != form->kind)
			others->forms[others->count++] = known->form;
		else if (same_rule(&known->form, form))
			others->is_news = known->holders && system_monotonic_ns() - known->held_ns < NEWS_NS;
	}
	pthread_mutex_unlock(&forms->lock);
	return others->count;
}

/* ---- The list in Redis ---- */

/* A form that this node uses and that Redis does not list is announced again. */
static void drop_unlisted(struct forms *forms, size_t chain)
{
	for (struct known_form **place = &forms->chains[chain], *known; (known = *place);) {
		if (!known->is_listed && known->holders)
			set_due(forms, known, 0);
		if (known->is_listed || !known->due_ns) {
			known->is_listed = false;
			place = &known->next;
		} else {
			*place = known->next;
			free(known);
		}
	}
	note_contest(forms, chain);
}

/* Returns: false if memory was short. */
static bool adopt_list(struct forms *forms, const char *list, size_t length)
{
	bool is_whole = true;
	for (size_t at = 0; at + sizeof(struct form) <= length; at += sizeof(struct form)) {
		struct form form;
		memcpy(&form, list + at, sizeof form);
		struct known_form *known = find_or_add(forms, &form);
		if (known)
			known->is_listed = true;
		is_whole &= known || form.kind >= FORMS_OF_A_RULE;
	}
	for (size_t chain = 0; chain < FORM_CHAINS; chain++)
		if (forms->chains[chain])
			drop_unlisted(forms, chain);
	return is_whole;
}

static void end_announcements(struct forms *forms, bool arrived)
{
	for (size_t chain = 0; chain < FORM_CHAINS; chain++) {
		for (struct known_form *known = forms->chains[chain]; known; known = known->next) {
			if (known->is_being_announced && !arrived)
				set_due(forms, known, 0);
			known->is_being_announced = false;
		}
	}
}

static void on_exchanged(struct chore *exchange, const redisReply *reply, bool is_late)
{
	struct forms *forms = CONTAINER_OF(exchange, struct forms, exchange);
	const redisReply *edition = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *list = ps_reply_item(reply, 1, REDIS_REPLY_STRING);
	(void)is_late;
	forms->missed = !edition;
	pthread_mutex_lock(&forms->lock);
	end_announcements(forms, !forms->missed);
	if (edition && list && adopt_list(forms, list->str, list->len))
		forms->edition = (uint64_t)edition->integer;
	pthread_mutex_unlock(&forms->lock);
}

/* Each is kept for two renewals longer than its keys, so that one may be late. Returns: the end of what it wrote. */
static unsigned char *put_announcements(struct forms *forms, unsigned char *out, int64_t now_ns)
{
	size_t count = 0;
	forms->next_due_ns = NEVER_NS;
	for (size_t chain = 0; chain < FORM_CHAINS; chain++) {
		for (struct known_form *known = forms->chains[chain]; known; known = known->next) {
			if (known->due_ns <= now_ns && count++ < ANNOUNCEMENTS_MAX) {
				out = mempcpy(out, &known->form, sizeof known->form);
				out = put_field(
				        out, (uint64_t)((known->lifetime_ns + 2 * RENEWAL_NS) / PENSTOCK_MILLISECOND));
				known->is_being_announced = true;
				known->due_ns = known->holders ? now_ns + RENEWAL_NS : NEVER_NS;
			}
			set_due(forms, known, known->due_ns);
		}
	}
	return out;
}

void ps_forms_exchange(struct penstock_redis *node, bool insists)
{
	struct forms *forms = &node->forms;
	unsigned char announcements[ANNOUNCEMENTS_MAX * (sizeof(struct form) + STATE_FIELD_BYTES)],
	        *end = announcements;
	struct buffer *strings = ps_chore_prepare(&forms->exchange);
	if (!strings || ps_chore_is_awaited(&forms->exchange))
		return;
	const int64_t now_ns = system_monotonic_ns();
	pthread_mutex_lock(&forms->lock);
	if (forms->exchange.out)
		end_announcements(forms, false);
	if (forms->next_due_ns <= now_ns)
		end = put_announcements(forms, announcements, now_ns);
	pthread_mutex_unlock(&forms->lock);
	if (end == announcements && !insists && !forms->missed)
		return;

	ps_fleet_append_key(node, "forms", strings);
	ps_fleet_append_key(node, "edition", strings);
	ps_resp_number(strings, forms->edition);
	ps_resp_string(strings, announcements, (size_t)(end - announcements));
	if (!ps_chore_run(&forms->exchange, node->store->client, strings))
		on_exchanged(&forms->exchange, NULL, false);
}

/* ---- Life ---- */

void ps_forms_init(struct forms *forms)
{
	pthread_mutex_init(&forms->lock, NULL);
	ps_redis_script_init(&forms->script, ps_redis_forms_lua);
	forms->exchange = (struct chore){ .script = &forms->script,
		                          .key_count = 2,
		                          .argument_count = 2,
		                          .slot = ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)),
		                          .ended = on_exchanged };
}

void ps_forms_destroy(struct forms *forms)
{
	for (size_t chain = 0; chain < FORM_CHAINS; chain++) {
		for (struct known_form *known = forms->chains[chain], *next; known; known = next) {
			next = known->next;
			free(known);
		}
	}
	ps_chore_destroy(&forms->exchange);
	pthread_mutex_destroy(&forms->lock);
}
