#include "node/adjustment.h"

#include <errno.h>

#include "node/call/idempotency.h"
#include "rules/config/own_limit.h"
#include "rules/time/zone.h"
#include "rules/value/quantity.h"
#include "util/error.h"

#define IDEMPOTENCY_KEY_BYTES_MAX 255
#define CLOCK_SLACK_NS PENSTOCK_MINUTE /* how far ahead the other limiter's clock may be */

static const char *const kind_names[] = { "restock", "top_up", "load" };

struct row_job {
	struct penstock_job job;
	struct key_request asked;
	struct penstock_amount amount;
	int64_t used_unix_ns;
	struct adjustment_run *adjustment;
};

struct adjustment_run {
	struct link link;
	struct node *node;
	struct adjustment_run **handle; /* NULL once it is detached */
	struct adjustment_request request;
	struct adjustment_result result;
	struct adjusted_row *rows;
	struct row_job *jobs;
	size_t pending;
	uint64_t hash; /* of what was asked */
	struct idempotency_claim *result_claim, *start_claim;
	struct arena arena;
};

static void free_adjustment(struct adjustment_run *adjustment)
{
	ps_idempotency_drop(&adjustment->result_claim);
	ps_idempotency_drop(&adjustment->start_claim);
	for (size_t i = 0; i < adjustment->result.count; i++)
		penstock_finish(&adjustment->jobs[i].job);
	link_remove(&adjustment->link);
	ps_arena_free(&adjustment->arena);
	free(adjustment);
}

static void end(struct adjustment_run *adjustment, enum adjustment_outcome outcome, const char *problem)
{
	adjustment->result.outcome = outcome;
	adjustment->result.problem = problem;
	if (adjustment->handle) {
		*adjustment->handle = NULL;
		adjustment->request.done(adjustment->request.context, &adjustment->result);
	}
	free_adjustment(adjustment);
}

static size_t count_done(const struct adjustment_run *adjustment)
{
	size_t count = 0;
	for (size_t i = 0; i < adjustment->result.count; i++)
		count += adjustment->rows[i].is_done;
	return count;
}

static void end_by_rows(struct adjustment_run *adjustment, const char *problem)
{
	const bool is_whole = count_done(adjustment) == adjustment->result.count;
	end(adjustment, is_whole ? ADJUSTMENT_DONE : ADJUSTMENT_PARTIAL, is_whole ? NULL : problem);
}

/* ---- Running the jobs ---- */

/* Returns: false if there was no room for it. */
static bool record_answer(const struct adjustment_run *adjustment, struct idempotency_claim **claim,
                          struct penstock_text bytes)
{
	return !*claim || ps_idempotency_record(
	                          claim, &(struct idempotency_answer){ .bytes = bytes,
	                                                               .ttl_ns = IDEMPOTENCY_TTL_DEFAULT,
	                                                               .outlasts_loss = adjustment->result.is_shared });
}

static void leave_job(struct adjustment_run *adjustment)
{
	if (--adjustment->pending)
		return;
	const struct adjustment_result *result = &adjustment->result;
	char done_bits[(ADJUSTMENT_ROWS_MAX + 7) / 8] = { 0 };
	for (size_t i = 0; i < result->count; i++)
		done_bits[i / 8] = (char)(done_bits[i / 8] | result->rows[i].is_done << i % 8);
	record_answer(adjustment, &adjustment->result_claim,
	              (struct penstock_text){ done_bits, (result->count + 7) / 8 });
	LOG_EVENT_TO(adjustment->node->logger, "keys_adjusted", result->rule, "%s from %s: done for %zu of %zu keys",
	             kind_names[adjustment->request.kind], adjustment->request.who, count_done(adjustment),
	             result->count);
	end_by_rows(adjustment, result->problem);
}

static void record_row(struct adjustment_run *adjustment, const struct row_job *job, const struct adjusted_row *row)
{
	ps_node_record_action(adjustment->node,
	                      &(struct logged_action){ kind_names[adjustment->request.kind], adjustment->request.who,
	                                               adjustment->result.rule, *row->key ? row->key : NULL,
	                                               &job->amount, row->has_remaining ? &row->remaining : NULL,
	                                               row->is_done ? NULL : "not confirmed" });
}

static void on_job_done(struct penstock_job *done)
{
	struct row_job *job = done->context;
	struct adjustment_run *adjustment = job->adjustment;
	struct adjusted_row *row = &adjustment->rows[job - adjustment->jobs];
	const struct penstock_answer *answer = &done->answer;
	const struct penstock_outcome *outcome = !answer->status && answer->outcome_count ? answer->outcomes : NULL;
	row->is_done = row->has_remaining = outcome && outcome->decision.verdict == PENSTOCK_ALLOW;
	if (row->is_done)
		row->remaining = (struct penstock_amount){ outcome->decision.remaining, outcome->rule->decimals };
	else if (answer->status)
		adjustment->result.problem = ps_arena_copy(&adjustment->arena, penstock_text(answer->problem));
	else if (answer->verdict == PENSTOCK_UNAVAILABLE)
		adjustment->result.problem =
		        adjustment->result.is_shared ? "Redis did not answer" : "there is no room in `memory`";
	else
		adjustment->result.problem = "the rule keeps no count for the key";
	if (row->is_done && adjustment->request.kind != ADJUST_LOAD)
		ps_stock_restocked(&adjustment->node->stock, outcome, &job->asked.key);
	record_row(adjustment, job, row);
	penstock_finish(done);
	leave_job(adjustment);
}

/* The rules may have been reloaded while the idempotency key was claimed. */
static bool build_requests(struct adjustment_run *adjustment)
{
	const struct penstock_rule *rule = ps_rules_find(node_rules(adjustment->node), adjustment->result.rule);
	struct penstock_error unused;
	for (struct row_job *job = adjustment->jobs; rule && job < adjustment->jobs + adjustment->result.count; job++) {
		if (!ps_node_build_key_request(adjustment->node, rule, &job->asked, &unused))
			return false;
		job->job = (struct penstock_job){ .request = job->asked.request, .done = on_job_done, .context = job };
		struct penstock_request *request = &job->job.request;
		request->look_only = false;
		request->operation = adjustment->request.kind == ADJUST_LOAD ? PENSTOCK_ADD_USE : PENSTOCK_TOP_UP;
		request->cost = job->amount;
		request->used_unix_ns = job->used_unix_ns;
	}
	return rule;
}

static void run(struct adjustment_run *adjustment)
{
	if (!build_requests(adjustment)) {
		end(adjustment, ADJUSTMENT_NOT_DONE, "the rule has just changed");
		return;
	}
	if (!record_answer(adjustment, &adjustment->start_claim, TEXT(""))) {
		end(adjustment, ADJUSTMENT_NOT_DONE, "there is no room for the idempotency key");
		return;
	}
	adjustment->pending = adjustment->result.count + 1;
	for (size_t i = 0; i < adjustment->result.count; i++) {
		struct penstock_job *job = &adjustment->jobs[i].job;
		if (job->request.cost.units) {
			if (!penstock_submit(node_caller(adjustment->node), &job, 1))
				on_job_done(job);
		} else { /* an export from another limiter may well list keys that have used nothing */
			adjustment->rows[i].is_done = true;
			adjustment->pending--;
		}
	}
	leave_job(adjustment);
}

/* ---- The idempotency key ----
 * It has two records. One holds the result, and its claim lapses if the node dies. So the other is written before the
 * first job, and tells a retry that an earlier call may have done part of the work. */

static void end_unclaimed(struct adjustment_run *adjustment, enum idempotency_result result)
{
	if (result == IDEMPOTENCY_MISMATCH)
		end(adjustment, ADJUSTMENT_KEY_REUSED, "this idempotency key was used for other keys or amounts");
	else if (result == IDEMPOTENCY_BUSY)
		end(adjustment, ADJUSTMENT_BUSY, "an earlier call with this idempotency key has not ended");
	else
		end(adjustment, ADJUSTMENT_NOT_DONE,
		    adjustment->node->redis ? "Redis cannot keep the idempotency key just now"
		                            : "there is no room for the idempotency key");
}

/* A rule that is not shared is adjusted on each node in turn, so there each node has records of its own. */
static void claim(struct adjustment_run *adjustment, const char *part, struct idempotency_claim **made,
                  void (*done)(void *context, enum idempotency_result result, struct penstock_text answer))
{
	const struct node *node = adjustment->node;
	const bool is_own = node->redis && !adjustment->result.is_shared;
	char key[sizeof(node->sync.host) + sizeof(node->sync.address) + IDEMPOTENCY_KEY_BYTES_MAX + 32];
	snprintf(key, sizeof(key), "admin %s %s %s %s", part, is_own ? node->sync.host : "",
	         is_own ? node->sync.address : "", adjustment->request.idempotency_key);
	ps_idempotency_claim(adjustment->request.worker,
	                     &(struct idempotency_request){ .key = penstock_text(key),
	                                                    .request_hash = adjustment->hash,
	                                                    .done = done,
	                                                    .context = adjustment },
	                     made);
}

static void on_start_claimed(void *context, enum idempotency_result result, struct penstock_text answer)
{
	struct adjustment_run *adjustment = context;
	(void)answer;
	adjustment->result.is_repeat = result == IDEMPOTENCY_REPEAT;
	if (result == IDEMPOTENCY_FIRST)
		run(adjustment);
	else if (result == IDEMPOTENCY_REPEAT)
		end_by_rows(adjustment, "an earlier call with this idempotency key was cut short");
	else
		end_unclaimed(adjustment, result);
}

static void on_result_claimed(void *context, enum idempotency_result result, struct penstock_text done_bits)
{
	struct adjustment_run *adjustment = context;
	if (result == IDEMPOTENCY_FIRST) {
		claim(adjustment, "start", &adjustment->start_claim, on_start_claimed);
	} else if (result == IDEMPOTENCY_REPEAT) {
		for (size_t i = 0; i < least(adjustment->result.count, 8 * done_bits.length); i++)
			adjustment->rows[i].is_done = (unsigned char)done_bits.bytes[i / 8] >> i % 8 & 1;
		adjustment->result.is_repeat = true;
		end_by_rows(adjustment, "an earlier call with this idempotency key could not confirm it");
	} else {
		end_unclaimed(adjustment, result);
	}
}

/* ---- Reading the rows ---- */

static bool read_time(const struct penstock_rule *rule, const char *text, int64_t now_ns, int64_t *unix_ns,
                      struct penstock_error *error)
{
	const struct yaml_node yaml = { .name = "at", .text = text, .kind = YAML_TEXT };
	if (ps_parse_seconds(penstock_text(text), unix_ns) && !ps_yaml_time(&yaml, rule_of(rule)->zone, unix_ns, error))
		return false;
	if (*unix_ns < 1000000000 * PENSTOCK_SECOND || *unix_ns > now_ns + CLOCK_SLACK_NS)
		return fails(error, "the time \"%.80s\" is in the future, or before 2002", text);
	*unix_ns = earlier(*unix_ns, now_ns);
	return true;
}

static void hash_in(struct adjustment_run *adjustment, const char *text)
{
	adjustment->hash = ps_fingerprint(adjustment->hash, penstock_text(text ? text : ""));
}

/* Also hashes the text. It may be NULL. */
static const char *keep(struct adjustment_run *adjustment, const char *text)
{
	hash_in(adjustment, text);
	return text ? ps_arena_copy(&adjustment->arena, penstock_text(text)) : NULL;
}

static bool read_row(struct adjustment_run *adjustment, const struct penstock_rule *rule, const struct key_row *row,
                     struct row_job *job, struct penstock_error *error)
{
	const struct node *node = adjustment->node;
	const bool is_load = adjustment->request.kind == ADJUST_LOAD;
	const struct own_limit_settings *own = rule_of(rule)->own_limit;
	job->asked.key = row->key;
	for (size_t i = 0; i < KEY_DETAILS; i++)
		job->asked.details[i] = keep(adjustment, row->details[i]);
	if (!ps_key_values_check_filled(rule, &row->key, error) ||
	    !ps_node_build_key_request(node, rule, &job->asked, error) ||
	    !ps_node_check_key_details(node, &job->asked, error))
		return false;
	if (own && own->date_attribute != NO_ATTRIBUTE && !row->details[DETAIL_BILLING_DATE])
		return fails(error, "the key needs its `billing_date`, which says when its month ends");
	const char *problem = ps_parse_amount(penstock_text(row->value), &job->amount);
	if (problem || (problem = ps_amount_scale(job->amount, rule->decimals, &job->amount.units)))
		return fails(error, "the amount \"%.80s\" %s", row->value, problem);
	job->amount.decimals = rule->decimals;
	if (!is_load && (row->at || !job->amount.units))
		return fails(error, row->at ? "only past use has a time" : "the amount must be above 0");
	if (row->at &&
	    !read_time(rule, row->at, ps_node_now_ms(node) * PENSTOCK_MILLISECOND, &job->used_unix_ns, error))
		return false;
	job->adjustment = adjustment;
	for (size_t i = 0; i < row->key.count; i++)
		job->asked.key.values[i] = keep(adjustment, row->key.values[i]);
	hash_in(adjustment, row->value);
	hash_in(adjustment, row->at);
	ps_node_show_key(node, rule, &row->key, adjustment->rows[job - adjustment->jobs].key);
	return true;
}

static bool check_request(const struct adjustment_request *request, const struct key_rows *rows,
                          struct penstock_error *error)
{
	const struct rule *rule = rule_of(rows->rule);
	const char *key = request->idempotency_key;
	if (!rule->has_rate)
		return fails(error, "`%s` has no rate or total", rule->public.name);
	if (request->kind == ADJUST_RESTOCK && rule->limits->algorithm != PENSTOCK_TOTAL)
		return fails(error, "`%s` has no `total` to restock; a key of a rate can be topped up",
		             rule->public.name);
	if (key && (!*key || strlen(key) > IDEMPOTENCY_KEY_BYTES_MAX))
		return fails(error, "an idempotency key has 1 to %d bytes", IDEMPOTENCY_KEY_BYTES_MAX);
	return rows->count <= ADJUSTMENT_ROWS_MAX ||
	       fails(error, "one call takes at most %d keys", ADJUSTMENT_ROWS_MAX);
}

static bool read_rows(struct adjustment_run *adjustment, struct key_rows *rows, struct penstock_error *error)
{
	struct arena *arena = &adjustment->arena;
	struct adjustment_request *request = &adjustment->request;
	request->who = ps_arena_copy(arena, penstock_text(request->who));
	if (request->idempotency_key)
		request->idempotency_key = ps_arena_copy(arena, penstock_text(request->idempotency_key));
	adjustment->hash = request->kind == ADJUST_LOAD;
	adjustment->result.rule = keep(adjustment, rows->rule->name);
	adjustment->result.rows = adjustment->rows = ps_arena_zeroed(arena, rows->count + 1, sizeof(*adjustment->rows));
	adjustment->jobs = ps_arena_zeroed(arena, rows->count + 1, sizeof(*adjustment->jobs));
	for (rows->bad_index = 0; rows->bad_index < rows->count && !arena->exhausted; rows->bad_index++)
		if (!read_row(adjustment, rows->rule, &rows->rows[rows->bad_index], &adjustment->jobs[rows->bad_index],
		              error))
			return false;
	rows->bad_index = rows->count;
	if (arena->exhausted)
		return ps_out_of_memory(error);
	adjustment->result.count = rows->count;
	return true;
}

/* ---- Life cycle ---- */

static void begin(struct adjustment_run *adjustment)
{
	const struct node *node = adjustment->node;
	if (adjustment->result.is_shared && !ps_fleet_reaches_all(node->generations.store))
		end(adjustment, ADJUSTMENT_NOT_DONE, "Redis is down");
	else if (adjustment->result.is_shared && penstock_redis_stats(node->redis).recovering)
		end(adjustment, ADJUSTMENT_NOT_DONE, "Redis is recovering from a loss");
	else if (adjustment->request.idempotency_key)
		claim(adjustment, "result", &adjustment->result_claim, on_result_claimed);
	else
		run(adjustment);
}

int ps_adjustment_start(struct node *node, const struct adjustment_request *request, struct key_rows *rows,
                        struct adjustment_run **handle, struct penstock_error *error)
{
	rows->bad_index = rows->count;
	if (!check_request(request, rows, error))
		return -EINVAL;
	struct adjustment_run *adjustment = malloc(sizeof(*adjustment));
	if (!adjustment)
		return fail_with_enomem(error);
	*adjustment = (struct adjustment_run){ .node = node,
		                               .handle = handle,
		                               .request = *request,
		                               .result.is_shared = node->redis && rule_of(rows->rule)->is_shared };
	const bool is_valid = read_rows(adjustment, rows, error);
	if (!is_valid || rows->is_dry_run) {
		free_adjustment(adjustment);
		return is_valid ? 0 : ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
	}
	list_append(&node->adjustments, &adjustment->link);
	*handle = adjustment;
	begin(adjustment);
	return 0;
}

void ps_adjustment_detach(struct adjustment_run **adjustment)
{
	if (*adjustment)
		(*adjustment)->handle = NULL;
	*adjustment = NULL;
}

void ps_adjustments_close(struct node *node)
{
	LIST_FOR_EACH (struct adjustment_run, adjustment, &node->adjustments, link) {
		if (adjustment->handle)
			*adjustment->handle = NULL;
		free_adjustment(adjustment);
	}
}
