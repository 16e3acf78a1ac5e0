#include "rules/decision/idempotency.h"

#include <errno.h>

#include "rules/decision/stages.h"
#include "util/wire_buffer.h"

const struct attribute_value *ps_idempotency_values(struct match_state *match, const struct rule *rule)
{
	const struct attribute_value *values =
	        rule->public.idempotency ? match_values(match, rule->selector, rule->idempotency_attribute) : NULL;
	return values && values->exact.length ? values : NULL;
}

static void append_identity(struct buffer *name, const struct rule_part *part, const struct attribute_value *values)
{
	buffer_append_counted(name, penstock_text(part->rule->public.name));
	buffer_append_counted(name, part->key);
	for (; values; values = values->next) {
		buffer_append_counted(name, values->exact);
		buffer_append_varint(name, values->next != NULL);
	}
}

static bool key_names_client(const struct penstock_rule *rule)
{
	for (size_t i = 0; i < rule->key_count; i++)
		for (const char *const *start = NAMES("jwt.", "header.", "cookie.", "visitor.", "client_certificate");
		     *start; start++)
			if (text_starts(penstock_text(rule->key[i]), *start))
				return true;
	return false;
}

/* An upstream keeps each client's idempotency keys apart. So if two clients send the same one to a rule that they
 * share, such as an item's stock, both requests are carried out, and both must be charged. */
static void append_credentials(struct buffer *name, const struct penstock_request *request)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (text_is_one_of(request->attributes[i].name, NAMES("header.authorization", "header.cookie")))
			buffer_append_counted(name, request->attributes[i].value);
}

bool ps_request_idempotency(struct penstock_caller *caller, const struct penstock_request *request, struct buffer *name,
                            struct buffer *terms)
{
	struct penstock_job job = { .request = *request };
	job.request.rehearse = true;
	job.request.is_repeat = false;
	const struct evaluation *eval = ps_open_job(caller, &job, false);
	bool found = false, names_client = false;
	for (size_t i = 0; eval && i < eval->part_count; i++) {
		const struct rule_part *part = &eval->parts[i];
		const struct attribute_value *values =
		        part_is_enforced(part) ? ps_idempotency_values(caller->match, part->rule) : NULL;
		if (!values)
			continue;
		found = true;
		names_client |= key_names_client(&part->rule->public);
		append_identity(name, part, values);
		buffer_append_varint(terms, part->cost);
	}
	if (found && !names_client)
		append_credentials(name, request);
	name->failed |= job.answer.status == -ENOMEM || terms->failed;
	penstock_finish(&job);
	return found;
}

bool ps_job_was_refunded(const struct penstock_job *job)
{
	const struct evaluation *eval = evaluation_of(job);
	for (size_t i = 0; eval && i < eval->part_count; i++) {
		const struct rule_part *part = &eval->parts[i];
		if (part->rule->public.idempotency && part_is_enforced(part) && part->charge_state == CHARGE_REFUNDED)
			return true;
	}
	return false;
}
