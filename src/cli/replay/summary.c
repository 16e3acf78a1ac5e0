#include "cli/replay/summary.h"

#include <inttypes.h>

#include "rules/config/rule.h"

#define SHADOW_MARK " (shadow)"

bool summary_init(struct replay_summary *summary, const struct penstock_rules *rules, struct arena *arena)
{
	*summary = (struct replay_summary){
		.rules = rules,
		.by_rule = ps_arena_zeroed(arena, penstock_rules_count(rules) + 1, sizeof *summary->by_rule),
	};
	return summary->by_rule && forecast_init(&summary->forecast, rules, arena);
}

void verdict_counts_add(struct verdict_counts *counts, enum penstock_verdict verdict, int64_t wait_ns)
{
	counts->verdicts[verdict]++;
	if (verdict != PENSTOCK_ALLOW || !wait_ns)
		return;
	counts->delayed++;
	counts->longest_wait_ns = later(counts->longest_wait_ns, wait_ns);
}

void summary_add(struct replay_summary *summary, int64_t time_ns, const struct penstock_answer *answer)
{
	if (!summary->all.requests++)
		summary->first_ns = time_ns;
	summary->last_ns = time_ns;
	forecast_add(&summary->forecast, time_ns, answer);
	const bool is_allowed = answer->verdict == PENSTOCK_ALLOW;
	summary->uncovered += is_allowed && !answer->outcome_count;
	summary->unmatched += !is_allowed && !answer->rule;
	verdict_counts_add(&summary->all, answer->verdict, answer->wait_ns);
	for (size_t i = 0; i < answer->outcome_count; i++) {
		const struct penstock_decision *own = &answer->outcomes[i].decision;
		struct verdict_counts *counts = &summary->by_rule[answer->outcomes[i].rule->index];
		counts->requests++;
		if (own->verdict != PENSTOCK_ALLOW || answer->verdict == PENSTOCK_ALLOW)
			verdict_counts_add(counts, own->verdict, outcome_wait_ns(&answer->outcomes[i], answer));
	}
}

static uint64_t refused(const struct verdict_counts *counts)
{
	return counts->verdicts[PENSTOCK_DENY] + counts->verdicts[PENSTOCK_NEVER] +
	       counts->verdicts[PENSTOCK_UNAVAILABLE];
}

static struct short_text utc(int64_t unix_ns)
{
	return utc_text(unix_ns / PENSTOCK_SECOND, "%FT%TZ");
}

struct short_text wait_text(int64_t wait_ns)
{
	struct short_text result = { "-" };
	const int64_t ms = (wait_ns + PENSTOCK_MILLISECOND - 1) / PENSTOCK_MILLISECOND;
	if (ms)
		snprintf(result.text, sizeof result.text, "%" PRId64 ".%03" PRId64 "s", ms / 1000, ms % 1000);
	return result;
}

/* Only none shows as 0.0%, and only all as 100.0%. */
static struct short_text share_text(uint64_t part, uint64_t whole)
{
	struct short_text result;
	const double percent = part ? 100 * (double)part / (double)whole : 0;
	if (part && part < whole && (percent < 0.1 || percent > 99.9))
		snprintf(result.text, sizeof result.text, "%s", percent < 0.1 ? "<0.1%" : ">99.9%");
	else
		snprintf(result.text, sizeof result.text, "%.1f%%", percent);
	return result;
}

static void print_total(FILE *out, const char *label, uint64_t count, uint64_t whole, const char *remark)
{
	fprintf(out, "  %-8s %10" PRIu64 " %7s%s%s\n", label, count, share_text(count, whole).text, *remark ? "  " : "",
	        remark);
}

static void print_totals(FILE *out, const struct replay_summary *summary, uint64_t damaged_lines)
{
	const struct verdict_counts *all = &summary->all;
	fprintf(out, "%" PRIu64 " request%s from %s to %s\n", all->requests, plural(all->requests),
	        utc(summary->first_ns).text, utc(summary->last_ns).text);
	char remark[128] = "";
	if (summary->uncovered)
		snprintf(remark, sizeof remark, "%" PRIu64 " covered by no rule", summary->uncovered);
	print_total(out, "allowed", all->verdicts[PENSTOCK_ALLOW], all->requests, remark);
	if (all->delayed) {
		snprintf(remark, sizeof remark, "allowed after a wait of up to %s",
		         wait_text(all->longest_wait_ns).text);
		print_total(out, "delayed", all->delayed, all->requests, remark);
	}
	snprintf(remark, sizeof remark, "deny %" PRIu64 ", never %" PRIu64 ", unavailable %" PRIu64,
	         all->verdicts[PENSTOCK_DENY], all->verdicts[PENSTOCK_NEVER], all->verdicts[PENSTOCK_UNAVAILABLE]);
	print_total(out, "refused", refused(all), all->requests,
	            refused(all) > all->verdicts[PENSTOCK_DENY] ? remark : "");
	if (summary->unmatched)
		fprintf(out, "%" PRIu64 " refused because no rule covers %s\n", summary->unmatched,
		        summary->unmatched == 1 ? "it" : "them");
	if (damaged_lines)
		fprintf(out, "%" PRIu64 " damaged line%s skipped\n", damaged_lines, plural(damaged_lines));
}

static void print_rules(FILE *out, const struct replay_summary *summary)
{
	const size_t count = penstock_rules_count(summary->rules);
	int width = (int)strlen("rule");
	bool any_shadow = false;
	for (size_t i = 0; i < count; i++) {
		const struct penstock_rule *rule = penstock_rules_at(summary->rules, i);
		const int length = (int)(strlen(rule->name) + (rule->shadow ? strlen(SHADOW_MARK) : 0));
		width = length > width ? length : width;
		any_shadow |= rule->shadow;
	}
	fprintf(out, "\n%-*s %10s %10s %10s %7s %10s %13s\n", width, "rule", "covered", "allowed", "refused", "share",
	        "delayed", "longest wait");
	for (size_t i = 0; i < count; i++) {
		const struct penstock_rule *rule = penstock_rules_at(summary->rules, i);
		const struct verdict_counts *counts = &summary->by_rule[i];
		fprintf(out, "%s%-*s %10" PRIu64 " %10" PRIu64 " %10" PRIu64 " %7s %10" PRIu64 " %13s\n", rule->name,
		        width - (int)strlen(rule->name), rule->shadow ? SHADOW_MARK : "", counts->requests,
		        counts->verdicts[PENSTOCK_ALLOW], refused(counts),
		        share_text(refused(counts), counts->requests).text, counts->delayed,
		        wait_text(counts->longest_wait_ns).text);
	}
	if (any_shadow)
		fputs("A shadow rule's row shows what it would have done. It refused and delayed nothing.\n", out);
}

static void print_keys(FILE *out, struct penstock_engine *engine, const struct penstock_rule *rule, size_t most,
                       const struct key_policy *masks)
{
	struct penstock_hot_key keys[SUMMARY_KEYS_MAX];
	const size_t count = penstock_hot_keys(engine, rule, PENSTOCK_MOST_REFUSED, keys, most);
	if (count)
		fprintf(out, rule->shadow ? "\nKeys that %s would refuse most:\n" : "\nKeys that %s refused most:\n",
		        rule->name);
	for (const struct penstock_hot_key *key = keys; key < keys + count; key++) {
		const struct penstock_text text = { key->text, key->length };
		/* Unlike on the dashboard, no hash follows the mask: a replay's secret is public, so a short key could
		 * be guessed from one. */
		fprintf(out, "  %10" PRIu64 "  %s", key->count,
		        masks && ps_key_may_be_secret(masks, rule, text) ? KEY_MASK : printable(text).text);
		if (key->length == sizeof key->text - 1)
			fputs("...", out);
		if (key->doubt)
			fprintf(out, "  (and up to %" PRIu64 " more)", key->doubt);
		fputc('\n', out);
	}
}

static void print_room(FILE *out, const struct penstock_rule *rule, const struct room_forecast *room)
{
	if (!room->queued)
		return;
	fprintf(out, "\nThe waiting room of %s, roughly, if each request were a visitor who stays:\n", rule->name);
	fprintf(out, "  %10" PRIu64 "  would wait\n", room->queued);
	fprintf(out, "  %10" PRIu64 "  in the longest line\n", room->longest_line);
	fprintf(out, "  %10s  at most, until %s\n", wait_text(room->longest_wait_ns).text, utc(room->clears_ns).text);
}

static void print_unavailable(FILE *out, const struct penstock_rule *rule, uint64_t count)
{
	const struct guard_settings *guard = rule_of(rule)->guard;
	if (count && guard && (guard->has_gate || guard->has_breaker))
		fprintf(out, "\n%s turned %" PRIu64 " request%s away because %s%s%s.\n", rule->name, count,
		        plural(count), guard->has_gate ? "no permit was free" : "",
		        guard->has_gate && guard->has_breaker ? " or " : "",
		        guard->has_breaker ? "its breaker was open" : "");
	else if (count)
		fprintf(out, "\n%s had no room for the key of %" PRIu64 " request%s: raise `memory`.\n", rule->name,
		        count, plural(count));
}

void summary_print(FILE *out, const struct replay_summary *summary, uint64_t damaged_lines,
                   struct penstock_engine *engine, size_t key_count, const struct key_policy *masks)
{
	print_totals(out, summary, damaged_lines);
	if (penstock_rules_count(summary->rules))
		print_rules(out, summary);
	for (size_t i = 0; i < penstock_rules_count(summary->rules); i++) {
		const struct penstock_rule *rule = penstock_rules_at(summary->rules, i);
		if (rule->key_count)
			print_keys(out, engine, rule, key_count, masks);
		print_room(out, rule, &summary->forecast.rooms[i]);
		print_unavailable(out, rule, summary->by_rule[i].verdicts[PENSTOCK_UNAVAILABLE]);
	}
}
