/* Turns a request's head into the attributes that something reads, and no others. */
#pragma once

#include "http/exchange.h"
#include "penstock/rules.h"

/* A zeroed plan is empty. */
struct attribute_plan {
	struct buffer steps;
	bool reads_method, reads_path, reads_host;
};

/* Whether a head gives the attribute, or one that it is worked out from. The name ends in a NUL. */
bool attribute_is_in_head(struct penstock_text name);

static inline bool attribute_is_claim_or_body_field(struct penstock_text name)
{
	return text_starts_any_case(name, TEXT("jwt.")) || text_starts_any_case(name, TEXT("body."));
}

/* Names that do not come straight from a head are passed over. Returns: false if memory is short. */
bool attribute_plan_add(struct attribute_plan *plan, const struct penstock_text *names, size_t count);
/* What the rules read, and `ip` if they have keys, since new ones may be rationed by it. */
bool attribute_plan_add_rules(struct attribute_plan *plan, const struct penstock_rules *rules);
void attribute_plan_free(struct attribute_plan *plan);
/* Whether a header of that name would give an attribute. */
bool attribute_plan_reads_field(const struct attribute_plan *plan, struct penstock_text name);

/* `attributes` is a buffer of struct penstock_attribute; these two point `request` at it. */
void attributes_gather(struct buffer *attributes, const struct attribute_plan *plan, const struct exchange *exchange,
                       struct penstock_request *request);
/* Many servers let a header or _method in the query replace the method, so the rules get each as a further `method`.
 * Routes must not: they would send a POST where only a GET may go. */
void attributes_add_other_methods(struct buffer *attributes, const struct attribute_plan *plan,
                                  const struct http_head *head, struct penstock_request *request);
/* methods: a set, as in method_scan.h. */
void attributes_add_methods(struct buffer *attributes, uint64_t methods, struct penstock_request *request);
void attributes_append(struct buffer *attributes, const struct penstock_attribute *more, size_t count,
                       struct penstock_request *request);
