#include "redis/fleet/lease_renewer.h"

#include <errno.h>
#include <stdlib.h>

#include "core/resilience/leases.h"
#include "redis/store/store.h"
#include "util/clock.h"

#define WAITER_BYTES (4 + 4 + STATE_FIELD_BYTES)
#define SPARE_REPORTS_MAX 256
#define SWEEP_MS 1000 /* for gates whose engine has gone */

/* Places in the script's reply. */
enum {
	REPLY_SAME_ERA = 4,
	REPLY_YIELDS,
	REPLY_MUST_TELL,
};

extern const char ps_redis_permits_lua[];

/* A gate is a holder of its own, so two engines in one process share a limit as two nodes do. */
struct loan {
	struct chain chain;
	struct penstock_gate *gate;
	struct key_secret holder;
	struct digest rule;
	enum penstock_store_failure on_failure;
	int64_t lease_ns;
	size_t reports_out;
	int64_t listens_until_ns; /* since some of its waiters are behind other holders */
};

struct report_call {
	struct chain chain;
	struct redis_call call;
	struct penstock_redis *node;
	struct loan *loan; /* NULL once the gate has had its answer */
	struct lease_report report;
	unsigned shard;
	uint64_t era; /* in which Redis may grant permits, or 0 if it must not */
};

static void fail(const struct penstock_redis *node, const struct loan *loan, const struct lease_report *report,
                 bool may_have_run)
{
	const uint32_t nodes = node->fleet.nodes;
	ps_lease_fail(loan->gate, report,
	              loan->on_failure == PENSTOCK_FAILURE_ALLOW            ? LEASE_ALLOW_ALL
	              : loan->on_failure == PENSTOCK_FAILURE_SHARE && nodes ? nodes
	                                                                    : LEASE_REFUSE_ALL,
	              may_have_run);
	if (report->listed)
		counter_add(&node->store->counters.failed, report->listed);
}

static bool read_answer(const redisReply *reply, struct lease_answer *answer)
{
	long long numbers[REPLY_MUST_TELL + 1];
	for (size_t i = 0; i <= REPLY_MUST_TELL; i++) {
		const redisReply *item = ps_reply_item(reply, i, REDIS_REPLY_INTEGER);
		if (!item || (numbers[i] = item->integer) < 0)
			return false;
	}
	*answer = (struct lease_answer){ (uint32_t)numbers[0], (uint32_t)numbers[1], (uint32_t)numbers[2], numbers[3],
		                         numbers[REPLY_YIELDS] };
	return true;
}

static struct release release_of(const struct loan *loan, struct key key)
{
	struct release release;
	memcpy(release.rule, &loan->rule, sizeof release.rule);
	memcpy(release.holder, &loan->holder, sizeof release.holder);
	put_fixed(put_fixed(release.key, key.low, 8), key.high, 4);
	return release;
}

static void on_release(struct penstock_redis *node, const struct release *release)
{
	const struct key key = { (uint64_t)get_fixed(release->key, 8), (uint64_t)get_fixed(release->key + 8, 4) };
	for (struct chain *item = node->lender.loans.first; item; item = item->next) {
		const struct loan *loan = CONTAINER_OF(item, struct loan, chain);
		if (!memcmp(release->rule, &loan->rule, sizeof release->rule) &&
		    memcmp(release->holder, &loan->holder, sizeof release->holder) != 0)
			ps_lease_note_release(loan->gate, key);
	}
}

static void on_exchanged(struct penstock_redis *node)
{
	if (node->lender.is_open && node->lender.releases.unsent_count)
		uv_async_send(&node->lender.bell);
}

static void note_others(struct report_call *sent, const struct lease_answer *answer, const redisReply *reply)
{
	if (answer->granted < sent->report.waiting && sent->report.queue &&
	    (answer->held_elsewhere || answer->waiting_elsewhere))
		sent->loan->listens_until_ns = system_monotonic_ns() + sent->loan->lease_ns;
	const redisReply *must_tell = ps_reply_item(reply, REPLY_MUST_TELL, REDIS_REPLY_INTEGER);
	if (!must_tell || !must_tell->integer)
		return;
	const struct release release = release_of(sent->loan, sent->report.key);
	ps_releases_add(&sent->node->lender.releases, &release);
}

static void on_timer(uv_timer_t *timer)
{
	ps_lender_deliver(timer->data);
}

/* Whether Redis knew of every permit that is held. */
static bool is_informed(const struct report_call *sent, const redisReply *reply)
{
	const redisReply *same_era = ps_reply_item(reply, REPLY_SAME_ERA, REDIS_REPLY_INTEGER);
	if (!same_era || !same_era->integer) {
		ps_watch_doubt(&sent->node->watch, sent->shard);
		return false;
	}
	return sent->era == ps_watch_trusted_era(sent->node, sent->shard, sent->loan->lease_ns);
}

static void tell_gate(struct report_call *sent, const redisReply *reply, bool may_have_run)
{
	struct lender *lender = &sent->node->lender;
	struct lease_answer answer;
	if (!sent->loan)
		return;
	const bool is_answered = read_answer(reply, &answer);
	if (is_answered)
		note_others(sent, &answer, reply);
	if (is_answered && (is_informed(sent, reply) || !sent->report.listed))
		ps_lease_answer(sent->loan->gate, &sent->report, &answer);
	else
		fail(sent->node, sent->loan, &sent->report, may_have_run);
	sent->loan->reports_out--;
	sent->loan = NULL;
	lender->reports_out--;
	if (lender->is_open)
		uv_async_send(&lender->bell);
}

static void on_overdue(struct redis_call *call)
{
	tell_gate(CONTAINER_OF(call, struct report_call, call), NULL, true);
}

static void free_call(struct report_call *sent)
{
	ps_buffer_free(&sent->call.strings);
	free(sent);
}

static bool run_report(struct report_call *sent, size_t key_count);

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct report_call *sent = CONTAINER_OF(call, struct report_call, call);
	struct chain_list *spares = &sent->node->lender.spare_reports;
	/* While a slot moves, only a call with one key gets through, so the mark is left out. */
	if (outcome == REDIS_SPLIT && sent->loan && call->key_count > 1 && run_report(sent, 1))
		return;
	tell_gate(sent, reply, outcome != REDIS_NOT_RUN);
	if (spares->count < SPARE_REPORTS_MAX)
		chain_append(spares, &sent->chain);
	else
		free_call(sent);
}

static void write_key(struct penstock_redis *node, struct report_call *sent)
{
	unsigned char bytes[12];
	put_fixed(put_fixed(bytes, sent->report.key.low, 8), sent->report.key.high, 4);
	const struct key_space *space = &node->section.keys;
	const struct subject subject = {
		sent->loan->rule, ps_digest_values(space, (struct penstock_text){ (const char *)bytes, sizeof bytes })
	};
	const struct key_secret secret = ps_fleet_secret(&node->fleet);
	char name[KEY_NAME_SIZE];
	sent->shard = subject_shard(&subject);
	ps_resp_string(&sent->call.strings, name,
	               ps_key_name(space, sent->shard, subject_key(&subject, &secret), name));
	sent->call.slot = space->slots[sent->shard];
}

static void write_arguments(struct report_call *sent)
{
	struct buffer *strings = &sent->call.strings;
	const struct loan *loan = sent->loan;
	const struct lease_report *report = &sent->report;
	unsigned char bytes[LEASE_WAITERS_MAX * WAITER_BYTES];
	ps_resp_string(strings, &loan->holder, sizeof loan->holder);
	unsigned char *end =
	        put_fixed(put_fixed(put_fixed(bytes, report->held, 4), report->waiting, 4), report->queue, 4);
	ps_resp_string(strings, bytes, (size_t)(put_field(put_time(end, loan->lease_ns), sent->era) - bytes));
	end = bytes;
	for (const struct lease_waiter *waiter = report->waiters; waiter < report->waiters + report->listed; waiter++)
		end = put_field(put_fixed(put_fixed(end, waiter->open, 4), waiter->reserve, 4),
		                (uint64_t)waiter->stamp_us);
	ps_resp_string(strings, bytes, (size_t)(end - bytes));
}

/* Returns: whether the call is on its way. */
static bool run_report(struct report_call *sent, size_t key_count)
{
	struct penstock_redis *node = sent->node;
	buffer_rewind(&sent->call.strings);
	sent->call = (struct redis_call){ .script = &node->lender.script,
		                          .strings = sent->call.strings,
		                          .key_count = key_count,
		                          .argument_count = 3,
		                          .overdue = on_overdue,
		                          .done = on_done };
	write_key(node, sent);
	if (key_count > 1)
		ps_watch_append_key(node, sent->shard, &sent->call.strings);
	sent->era = ps_watch_trusted_era(node, sent->shard, sent->loan->lease_ns);
	write_arguments(sent);
	if (!node->fleet.secret_version || !ps_client_run(node->store->client, &sent->call))
		return false;
	counter_add(&node->store->counters.calls, 1);
	return true;
}

static void send_report(struct penstock_redis *node, struct loan *loan, const struct lease_report *report)
{
	struct chain *spare = chain_shift(&node->lender.spare_reports);
	struct report_call *sent = spare ? CONTAINER_OF(spare, struct report_call, chain) : calloc(1, sizeof *sent);
	if (!sent) {
		fail(node, loan, report, false);
		return;
	}
	sent->node = node;
	sent->loan = loan;
	sent->report = *report;
	loan->reports_out++;
	node->lender.reports_out++;
	if (!run_report(sent, 2))
		on_done(&sent->call, REDIS_NOT_RUN, NULL);
}

static void end_loan(struct lender *lender, struct loan *loan)
{
	chain_remove(&lender->loans, &loan->chain);
	penstock_gate_free(loan->gate);
	free(loan);
}

/* Returns: how long until it is next needed. */
static int64_t serve(struct penstock_redis *node, struct loan *loan)
{
	const bool is_abandoned = loan->gate->references == 1;
	struct lease_report report;
	/* A bounded number, or a flood that is refused without Redis could keep the thread here. */
	for (size_t count = 0; count < SPARE_REPORTS_MAX && ps_lease_report(loan->gate, &report); count++)
		send_report(node, loan, &report);
	const int64_t due_in_ns = ps_lease_due_in(loan->gate);
	if (is_abandoned && due_in_ns == INT64_MAX && !loan->reports_out)
		end_loan(&node->lender, loan);
	return due_in_ns;
}

bool ps_lender_deliver(struct penstock_redis *node)
{
	struct lender *lender = &node->lender;
	int64_t pause_ns = SWEEP_MS * PENSTOCK_MILLISECOND;
	bool listens = false;
	for (struct chain *item = lender->loans.first, *next; item; item = next) {
		struct loan *loan = CONTAINER_OF(item, struct loan, chain);
		next = item->next;
		listens |= system_monotonic_ns() < loan->listens_until_ns && penstock_gate_status(loan->gate).waiting;
		pause_ns = earlier(pause_ns, serve(node, loan));
	}
	pause_ns = earlier(pause_ns, ps_releases_exchange(node, listens));
	ps_client_flush(node->store->client);
	if (!pause_ns)
		uv_async_send(&lender->bell);
	else if (lender->loans.count)
		uv_timer_start(&lender->timer, on_timer, divide_up((uint64_t)pause_ns, PENSTOCK_MILLISECOND), 0);
	return lender->reports_out || !pause_ns;
}

static void on_bell(uv_async_t *bell)
{
	ps_lender_deliver(bell->data);
}

static void ring(void *bell)
{
	uv_async_send(bell);
}

static int open_loan(struct lender *lender, struct penstock_gate *gate, struct loan **opened)
{
	for (struct chain *item = lender->loans.first; item; item = item->next)
		if ((*opened = CONTAINER_OF(item, struct loan, chain))->gate == gate)
			return 0;
	struct loan *loan = calloc(1, sizeof *loan);
	const int error = loan ? ps_key_secret_random(&loan->holder) : -ENOMEM;
	if (error) {
		free(loan);
		return error;
	}
	loan->gate = gate;
	gate->references++;
	chain_append(&lender->loans, &loan->chain);
	*opened = loan;
	return 0;
}

int ps_lender_lend(struct penstock_redis *node, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                   int64_t lease_ns)
{
	struct loan *loan = NULL;
	pthread_mutex_lock(&node->loop_lock);
	const int error = open_loan(&node->lender, gate, &loan);
	if (!error) {
		loan->rule = ps_digest_rule(rule);
		loan->on_failure = rule->on_failure;
		loan->lease_ns = lease_ns;
		node->watch.longest_lease_ns = later(node->watch.longest_lease_ns, lease_ns);
		ps_lease_begin(gate, lease_ns, ring, &node->lender.bell);
	}
	pthread_mutex_unlock(&node->loop_lock);
	return error;
}

int ps_lender_open(struct penstock_redis *node)
{
	struct lender *lender = &node->lender;
	const int error = uv_async_init(&node->loop, &lender->bell, on_bell);
	if (error)
		return error;
	ps_redis_script_init(&lender->script, ps_redis_permits_lua);
	lender->releases.heard = on_release;
	lender->releases.exchanged = on_exchanged;
	ps_releases_init(&lender->releases);
	uv_timer_init(&node->loop, &lender->timer);
	lender->bell.data = lender->timer.data = node;
	lender->is_open = true;
	return 0;
}

void ps_lender_close(struct lender *lender)
{
	if (!lender->is_open)
		return;
	lender->is_open = false;
	uv_close((uv_handle_t *)&lender->bell, NULL);
	uv_close((uv_handle_t *)&lender->timer, NULL);
}

void ps_lender_free(struct lender *lender)
{
	ps_chore_destroy(&lender->releases.exchange);
	for (struct chain *item = lender->loans.first, *next; item; item = next) {
		next = item->next;
		end_loan(lender, CONTAINER_OF(item, struct loan, chain));
	}
	for (struct chain *item; (item = chain_shift(&lender->spare_reports));)
		free_call(CONTAINER_OF(item, struct report_call, chain));
}
