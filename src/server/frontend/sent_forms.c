#include "server/frontend/sent_forms.h"

#include "rules/config/room.h"
#include "server/frontend/digest.h"
#include "server/frontend/room_request.h"

#define REMEMBERED_NS (5 * PENSTOCK_MINUTE)

/* The room's own cookies are left out, since they change with each answer. */
static struct text_digest name_of(const struct exchange *exchange)
{
	const struct http_head *head = &exchange->request;
	struct digester digester;
	digester_start(&digester, TEXT("form"));
	digester_add(&digester, client_address(&exchange->client));
	digester_add(&digester, http_head_get(head, TEXT("User-Agent")));
	digester_add(&digester, head->target);
	for (struct penstock_text cookies = http_head_value(head, FIELD_COOKIE); cookies.length;) {
		const struct penstock_text cookie = text_trim_blanks(text_cut(&cookies, ';'));
		if (!text_starts(cookie, "penstock-"))
			digester_add(&digester, cookie);
	}
	return digester_finish(&digester);
}

void sent_forms_note(struct call_worker *worker, const struct exchange *exchange)
{
	if (!room_is_form(&exchange->request))
		return;
	const struct text_digest name = name_of(exchange);
	ps_idempotency_put(worker, BYTES_OF(name), REMEMBERED_NS);
}

/* A second copy from the holder of a pass gets in as well, so no page speaks of it. */
static bool came_through_a_door(const struct penstock_answer *answer)
{
	for (const struct penstock_visit *visit = answer->visit; visit; visit = visit->next)
		if (visit->cookie[0])
			return true;
	for (size_t i = 0; !answer->visit && i < answer->outcome_count; i++)
		if (ps_rule_room(answer->outcomes[i].rule))
			return true;
	return false;
}

void sent_forms_note_admission(struct call_worker *worker, const struct exchange *exchange,
                               const struct penstock_answer *answer)
{
	if (came_through_a_door(answer))
		sent_forms_note(worker, exchange);
}

bool sent_forms_matter(const struct penstock_job *job, const struct http_head *request)
{
	return !job->request.polls && room_is_form(request);
}

void sent_forms_look_up(struct call_worker *worker, const struct exchange *exchange, idempotency_done *done,
                        void *context, struct idempotency_claim **claim)
{
	const struct text_digest name = name_of(exchange);
	const struct idempotency_request request = {
		.key = BYTES_OF(name), .only_looks = true, .done = done, .context = context
	};
	ps_idempotency_claim(worker, &request, claim);
}
