/* Limits that differ from key to key without being in the rule's list: a count from `limit_from` or a standing
 * override, and months that start on the `billing_date`. */
#pragma once

#include "rules/config/rule.h"

struct own_limit_settings {
	uint32_t count_attribute, date_attribute; /* either may be NO_ATTRIBUTE */
	const char *count_name, *date_name;       /* their names, or NULL */
};

struct rule_reader;

/* Sets rule->own_limit if the rule has either setting. Its limits must have been read. */
bool ps_own_limit_read(const struct rule_reader *reader);

/* Whether a key of the rule can have this count in place of that of rule->limits[0]. It is in the rule's smallest unit,
 * and may be 0 or PENSTOCK_UNLIMITED. Returns: NULL, or a static sentence that says what is wrong. */
const char *ps_own_count_problem(const struct rule *rule, uint64_t count);

/* These two parse an attribute's value. They report problems as the parsers of quantity.h do. */

const char *ps_parse_own_count(const struct rule *rule, struct penstock_text text, uint64_t *count);

/* A date, an ISO 8601 time, Unix seconds or a day of the month. Sets *day to its date in the rule's zone, counted from
 * 1970. */
const char *ps_parse_billing_date(const struct rule *rule, struct penstock_text text, int64_t *day);
