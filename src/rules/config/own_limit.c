#include "rules/config/own_limit.h"

#include "core/algorithm/limit.h"
#include "rules/config/read.h"
#include "rules/value/date.h"

#define LONGEST_MONTH_DAYS 31
#define UNIX_SECONDS_MIN 100000000 /* 1973. A smaller number is more likely a date without its dashes */

/* A gateway's client could otherwise give itself any limit, or a new month every day. */
static bool read_trusted_attribute(const struct rule_reader *reader, const char *name, uint32_t *attribute,
                                   const char **attribute_name)
{
	const struct yaml_node *yaml = setting(reader, name);
	*attribute = NO_ATTRIBUTE;
	if (!yaml)
		return true;
	if (!ps_yaml_is_text(yaml, reader->error))
		return false;
	const struct penstock_text text = penstock_text(yaml->text);
	if (ps_attribute_kind(text) != ATTRIBUTE_JWT && ps_attribute_is_http(text))
		return ps_yaml_check(yaml,
		                     "is set by the client; name a verified claim such as jwt.plan_limit, or an "
		                     "attribute that only a trusted caller passes",
		                     reader->error);
	if (is_digit(yaml->text[0]))
		return ps_yaml_check(yaml, "is not the name of an attribute", reader->error);
	return ps_rule_read_attribute(reader, yaml, attribute) &&
	       ps_yaml_copy_text(yaml, &reader->rules->arena, attribute_name, reader->error);
}

bool ps_own_limit_read(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	const struct yaml_node *count = setting(reader, "limit_from"), *date = setting(reader, "billing_date");
	if (!count && !date)
		return true;
	if (count && ps_own_count_problem(rule, 0))
		return ps_yaml_fail_name(count, reader->error, "`limit_from` does not apply: %s",
		                         ps_own_count_problem(rule, 0));
	if (date && !ps_calendar_months(rule->limits->calendar))
		return ps_yaml_fail_name(date, reader->error,
		                         "`billing_date` is for a fixed window by the month, quarter or year that is "
		                         "aligned to the clock");
	if (!rule->public.key_count)
		return ps_rule_forbid(reader, NAMES("limit_from", "billing_date"), "needs a `key`");
	struct own_limit_settings *settings = ps_arena_zeroed(&reader->rules->arena, 1, sizeof(*settings));
	if (!settings)
		return ps_out_of_memory(reader->error);
	rule->own_limit = settings;
	reader->rules->has_operator_limits |=
	        count != NULL; /* an unlimited key has a hidden part, as under an override */
	return read_trusted_attribute(reader, "limit_from", &settings->count_attribute, &settings->count_name) &&
	       read_trusted_attribute(reader, "billing_date", &settings->date_attribute, &settings->date_name);
}

const char *ps_own_count_problem(const struct rule *rule, uint64_t count)
{
	if (!rule->has_rate)
		return "the rule has no rate or total";
	if (rule->limits->count == PENSTOCK_UNLIMITED && rule->limits->algorithm != PENSTOCK_TOTAL)
		return "the rule's rate is unlimited, so it has no period";
	const struct penstock_limit limit = ps_limit_with_count(rule->limits, count);
	return penstock_limit_problem(&limit);
}

const char *ps_parse_own_count(const struct rule *rule, struct penstock_text text, uint64_t *count)
{
	struct penstock_amount amount;
	*count = PENSTOCK_UNLIMITED;
	if (text_is(text_trim(text), "unlimited"))
		return NULL;
	const char *problem = ps_parse_amount(text, &amount);
	return problem ? problem : ps_amount_scale(amount, rule->public.decimals, count);
}

const char *ps_parse_billing_date(const struct rule *rule, struct penstock_text text, int64_t *day)
{
	const int64_t day_of_month = text_number(text_trim(text), LONGEST_MONTH_DAYS);
	if (day_of_month > 0) {
		*day = day_of_month - 1;
		return NULL;
	}
	int64_t ns;
	bool is_instant = true;
	if (ps_parse_time(text, &ns, &is_instant) &&
	    (ps_parse_seconds(text, &ns) || ns < UNIX_SECONDS_MIN * PENSTOCK_SECOND))
		return "is not a date such as 2027-01-31, a Unix time in seconds, or a day of the month";
	*day = later(is_instant ? ps_zone_local_ns(rule->zone, ns) : ns, 0) / PENSTOCK_DAY;
	return NULL;
}
