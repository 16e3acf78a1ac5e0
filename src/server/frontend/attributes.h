/* Turns a request's head into attributes. A plan, made when the file is read, lists those that a rule, a route or the
 * access log reads, so that no others are gathered. */
#pragma once

#include "http/exchange.h"
#include "penstock/rules.h"

/* A zeroed plan is empty. */
struct attribute_plan {
	struct buffer inputs;
	bool reads_method, reads_path, reads_host;
	bool has_rooms;
};

/* Whether a head gives the attribute, or one that it is worked out from. */
bool attribute_is_in_head(struct penstock_text name);

static inline bool attribute_is_claim_or_body_field(struct penstock_text name)
{
	return text_starts_any_case(name, TEXT("jwt.")) || text_starts_any_case(name, TEXT("body."));
}

/* Skips the names that do not come straight from a head. Each ends in a NUL.
 * Returns: false if memory is short. */
bool attribute_plan_add(struct attribute_plan *plan, const struct penstock_text *names, size_t count);
/* Adds what the rules read. If any rule has a key it adds `ip` too, since new keys may be rationed by address.
 * If any has `idempotency` it adds the headers that tell clients apart. */
bool attribute_plan_add_rules(struct attribute_plan *plan, const struct penstock_rules *rules);
void attribute_plan_free(struct attribute_plan *plan);
/* Whether a header of that name would give an attribute. */
bool attribute_plan_reads_field(const struct attribute_plan *plan, struct penstock_text name);

/* `attributes` is a buffer of struct penstock_attribute. Each function below points `request` at it, and this first
 * one empties it and resets `request` beforehand. */
void attributes_gather(struct buffer *attributes, const struct attribute_plan *plan, const struct exchange *exchange,
                       struct penstock_request *request);
/* Many servers let a header or _method in the query replace the method, so the rules get each as another `method`.
 * Routes must not see these, or they would send a POST where only a GET may go. */
void attributes_add_other_methods(struct buffer *attributes, const struct attribute_plan *plan,
                                  const struct http_head *head, struct penstock_request *request);
/* methods: a set, as in method_scan.h. */
void attributes_add_methods(struct buffer *attributes, uint64_t methods, struct penstock_request *request);
void attributes_append(struct buffer *attributes, const struct penstock_attribute *more, size_t count,
                       struct penstock_request *request);
