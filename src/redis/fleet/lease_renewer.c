#include "redis/fleet/fleet.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "core/resilience/leases.h"

#define WAITER_BYTES (4 + 4 + FIELD_BYTES)
#define SPARE_REPORTS_MAX 256
#define SWEEP_MS 1000                      /* how often to look for gates whose engine has been freed */
#define READ_NS (4 * PENSTOCK_MILLISECOND) /* how soon a waiter learns of another node's release */
#define SEAL_BYTES (crypto_secretbox_NONCEBYTES + crypto_secretbox_MACBYTES)

/* The items of the script's reply. */
enum {
	REPLY_GRANTED,
	REPLY_HELD_ELSEWHERE,
	REPLY_WAITING_ELSEWHERE,
	REPLY_TIME,
	REPLY_SAME_EPOCH,
	REPLY_YIELDS,
	REPLY_MUST_NOTIFY,
	REPLY_ITEMS,
};

/* Each gate holds its leases under an id of its own, so two engines in one process share a limit as two nodes do. */
struct lease_holder {
	struct link link;
	struct penstock_gate *gate;
	struct key_secret id;
	struct digest rule;
	enum penstock_store_failure on_failure;
	int64_t lease_ns;
	size_t reports_out;
	int64_t listens_until_ns; /* some of its waiters are behind other holders, so it needs their releases */
};

struct report_call {
	struct link link; /* among the spares */
	struct redis_call call;
	struct fleet *fleet;
	struct lease_holder *holder; /* NULL once the gate has had its answer */
	struct lease_report report;
	unsigned shard;
	uint64_t epoch; /* in which Redis may grant permits, or 0 if it must not: see restart_detector.h */
};

/* ---- Releases ---- */

static void on_release(struct fleet *fleet, const struct permit_release *release)
{
	const struct key key = wire_take_key(&(struct wire_reader){ .rest = BYTES_OF(release->key) });
	LIST_FOR_EACH (struct lease_holder, holder, &fleet->renewer.holders, link)
		if (!memcmp(release->rule, &holder->rule, sizeof release->rule) &&
		    memcmp(release->holder, &holder->id, sizeof release->holder) != 0)
			ps_lease_note_release(holder->gate, key);
}

/* A permit's key is a hash that anyone could test guesses against, so messages are encrypted. */
static void derive_key(struct fleet *fleet, unsigned char key[crypto_secretbox_KEYBYTES])
{
	const struct key_secret secret = ps_membership_secret(&fleet->membership);
	const struct digest *salt = &fleet->keys.salt;
	crypto_generichash(key, crypto_secretbox_KEYBYTES, salt->bytes, sizeof(salt->bytes), secret.bytes,
	                   sizeof(secret.bytes));
}

static void read_message(struct fleet *fleet, const unsigned char *key, const redisReply *message)
{
	struct permit_release releases[RELEASES_PER_MESSAGE];
	if (!message || message->len < SEAL_BYTES || message->len - SEAL_BYTES > sizeof(releases))
		return;
	const unsigned char *nonce = (const unsigned char *)message->str, *box = nonce + crypto_secretbox_NONCEBYTES;
	if (crypto_secretbox_open_easy((unsigned char *)releases, box, message->len - crypto_secretbox_NONCEBYTES,
	                               nonce, key))
		return;
	for (size_t i = 0; i < (message->len - SEAL_BYTES) / sizeof(*releases); i++)
		on_release(fleet, &releases[i]);
}

static void on_exchanged(struct periodic_call *exchange, const redisReply *reply, bool is_late)
{
	(void)is_late;
	struct fleet *fleet = CONTAINER_OF(exchange, struct fleet, renewer.releases.exchange);
	struct release_feed *feed = &fleet->renewer.releases;
	const redisReply *latest = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *messages = ps_reply_item(reply, 1, REDIS_REPLY_ARRAY);
	if (latest && feed->is_listening)
		feed->read_up_to = latest->integer;
	unsigned char key[crypto_secretbox_KEYBYTES];
	if (messages && messages->elements)
		derive_key(fleet, key);
	for (size_t i = 0; messages && i < messages->elements; i++)
		read_message(fleet, key, ps_reply_item(messages, i, REDIS_REPLY_STRING));
	if (fleet->renewer.is_open && feed->unsent_count)
		uv_async_send(&fleet->renewer.wakeup);
}

static void add_message(struct fleet *fleet, struct redis_call *call)
{
	struct release_feed *feed = &fleet->renewer.releases;
	unsigned char key[crypto_secretbox_KEYBYTES], message[SEAL_BYTES + sizeof(feed->unsent)];
	const size_t length = feed->unsent_count * sizeof(*feed->unsent);
	if (length) {
		derive_key(fleet, key);
		randombytes_buf(message, crypto_secretbox_NONCEBYTES);
		crypto_secretbox_easy(message + crypto_secretbox_NONCEBYTES, (const unsigned char *)feed->unsent,
		                      length, message, key);
	}
	ps_resp_string(call_argument(call), message, length ? SEAL_BYTES + length : 0);
	feed->unsent_count = 0;
}

/* Sends the queued releases. If `listens`, it also fetches those of other nodes when that is due.
 * Returns: how long until it should be called again, or INT64_MAX. */
static int64_t exchange_releases(struct fleet *fleet, bool listens)
{
	struct release_feed *feed = &fleet->renewer.releases;
	const int64_t now_ns = system_monotonic_ns();
	const int64_t pause_ns = listens ? feed->read_ns + READ_NS - now_ns : INT64_MAX;
	if (!feed->unsent_count && pause_ns > 0)
		return pause_ns;
	struct redis_call *call =
	        periodic_is_awaited(&feed->exchange) ? NULL : ps_periodic_prepare(&feed->exchange, SCRIPT_RELEASES);
	if (!call)
		return READ_NS;
	char read_up_to[24];
	snprintf(read_up_to, sizeof(read_up_to), "%lld", (long long)feed->read_up_to);
	fleet_add_key(fleet, call, "releases");
	ps_resp_text(call_argument(call), listens ? read_up_to : "");
	add_message(fleet, call);
	feed->is_listening = listens;
	feed->read_ns = now_ns;
	ps_periodic_run(&feed->exchange, fleet->client, call, on_exchanged);
	return listens ? READ_NS : INT64_MAX;
}

/* ---- Reports ---- */

static void fail(struct fleet *fleet, const struct lease_holder *holder, const struct lease_report *report,
                 bool may_have_run)
{
	const uint32_t nodes = fleet->membership.nodes;
	ps_lease_fail(holder->gate, report,
	              holder->on_failure == PENSTOCK_FAILURE_ALLOW            ? LEASE_ALLOW_ALL
	              : holder->on_failure == PENSTOCK_FAILURE_SHARE && nodes ? nodes
	                                                                      : LEASE_REFUSE_ALL,
	              may_have_run);
	counter_add(&fleet->renewer.counters.failed, report->listed);
}

static bool read_answer(const redisReply *reply, struct lease_answer *answer)
{
	long long numbers[REPLY_ITEMS];
	for (size_t i = 0; i < REPLY_ITEMS; i++) {
		const redisReply *item = ps_reply_item(reply, i, REDIS_REPLY_INTEGER);
		if (!item || (numbers[i] = item->integer) < 0)
			return false;
	}
	*answer = (struct lease_answer){ .granted = (uint32_t)numbers[REPLY_GRANTED],
		                         .held_elsewhere = (uint32_t)numbers[REPLY_HELD_ELSEWHERE],
		                         .waiting_elsewhere = (uint32_t)numbers[REPLY_WAITING_ELSEWHERE],
		                         .stamp_us = numbers[REPLY_TIME],
		                         .same_epoch = numbers[REPLY_SAME_EPOCH],
		                         .yields = numbers[REPLY_YIELDS],
		                         .must_notify = numbers[REPLY_MUST_NOTIFY] };
	return true;
}

/* Listens for other holders' releases if our waiters are behind them, and announces ours if they wait for it. */
static void coordinate_releases(struct report_call *sent, const struct lease_answer *answer)
{
	struct lease_holder *holder = sent->holder;
	if (answer->granted < sent->report.waiting && sent->report.queue &&
	    (answer->held_elsewhere || answer->waiting_elsewhere))
		holder->listens_until_ns = system_monotonic_ns() + holder->lease_ns;
	struct release_feed *feed = &sent->fleet->renewer.releases;
	if (!answer->must_notify || feed->unsent_count == RELEASES_PER_MESSAGE)
		return;
	struct permit_release *release = &feed->unsent[feed->unsent_count++];
	memcpy(release->rule, &holder->rule, sizeof release->rule);
	memcpy(release->holder, &holder->id, sizeof release->holder);
	wire_put_key(release->key, sent->report.key);
}

/* Whether Redis knew of every permit that is held. */
static bool epoch_is_trusted(const struct report_call *sent, const struct lease_answer *answer)
{
	if (!answer->same_epoch) {
		detector_status(&sent->fleet->detector, sent->shard)->is_due = true;
		return false;
	}
	return sent->epoch == ps_detector_trusted_epoch(sent->fleet, sent->shard, sent->holder->lease_ns);
}

static void answer_gate(struct report_call *sent, const redisReply *reply, bool may_have_run)
{
	struct lease_renewer *renewer = &sent->fleet->renewer;
	struct lease_answer answer;
	if (!sent->holder)
		return;
	const bool is_answered = read_answer(reply, &answer);
	if (is_answered)
		coordinate_releases(sent, &answer);
	if (is_answered && (epoch_is_trusted(sent, &answer) || !sent->report.listed))
		ps_lease_answer(sent->holder->gate, &sent->report, &answer);
	else
		fail(sent->fleet, sent->holder, &sent->report, may_have_run);
	assert(sent->holder->reports_out && renewer->reports_out);
	sent->holder->reports_out--;
	sent->holder = NULL;
	renewer->reports_out--;
	if (renewer->is_open)
		uv_async_send(&renewer->wakeup);
}

static void on_overdue(struct redis_call *call)
{
	answer_gate(CONTAINER_OF(call, struct report_call, call), NULL, true);
}

static void free_call(struct report_call *sent)
{
	ps_buffer_free(&sent->call.strings);
	free(sent);
}

static bool run_report(struct report_call *sent, bool checks_epoch);

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct report_call *sent = CONTAINER_OF(call, struct report_call, call);
	struct lease_renewer *renewer = &sent->fleet->renewer;
	/* While a slot moves, only a call with one key gets through, so the epoch record is left out. */
	if (outcome == REDIS_SPLIT && sent->holder && call->key_count > 1 && run_report(sent, false))
		return;
	answer_gate(sent, reply, outcome != REDIS_NOT_RUN);
	if (renewer->spare_count < SPARE_REPORTS_MAX) {
		list_append(&renewer->spare_reports, &sent->link);
		renewer->spare_count++;
	} else {
		free_call(sent);
	}
}

static void add_key(struct report_call *sent)
{
	struct fleet *fleet = sent->fleet;
	unsigned char bytes[KEY_BYTES];
	wire_put_key(bytes, sent->report.key);
	const struct subject subject = { sent->holder->rule, ps_digest_values(&fleet->keys, BYTES_OF(bytes)) };
	const struct key_secret secret = ps_membership_secret(&fleet->membership);
	char name[KEY_NAME_SIZE];
	sent->shard = subject_shard(&subject);
	ps_redis_call_add_key(&sent->call, name,
	                      ps_key_name(&fleet->keys, sent->shard, subject_key(&subject, &secret), name));
}

static void add_arguments(struct report_call *sent)
{
	const struct lease_holder *holder = sent->holder;
	const struct lease_report *report = &sent->report;
	unsigned char bytes[LEASE_WAITERS_MAX * WAITER_BYTES];
	ps_resp_string(call_argument(&sent->call), &holder->id, sizeof holder->id);
	unsigned char *end = wire_put(wire_put(wire_put(bytes, report->held, 4), report->waiting, 4), report->queue, 4);
	end = put_field(put_time(end, holder->lease_ns), sent->epoch);
	ps_resp_string(call_argument(&sent->call), bytes, (size_t)(end - bytes));
	end = bytes;
	for (const struct lease_waiter *waiter = report->waiters; waiter < report->waiters + report->listed; waiter++)
		end = put_field(wire_put(wire_put(end, waiter->open, 4), waiter->reserve, 4),
		                (uint64_t)waiter->stamp_us);
	ps_resp_string(call_argument(&sent->call), bytes, (size_t)(end - bytes));
}

/* Returns: whether the call is on its way. */
static bool run_report(struct report_call *sent, bool checks_epoch)
{
	struct fleet *fleet = sent->fleet;
	ps_redis_call_init(&sent->call, SCRIPT_PERMITS, on_overdue, on_done);
	add_key(sent);
	if (checks_epoch)
		ps_detector_add_key(fleet, sent->shard, &sent->call);
	sent->epoch = ps_detector_trusted_epoch(fleet, sent->shard, sent->holder->lease_ns);
	add_arguments(sent);
	if (!fleet->membership.secret_version || !ps_client_run(fleet->client, &sent->call))
		return false;
	counter_add(&fleet->renewer.counters.calls, 1);
	return true;
}

static void send_report(struct fleet *fleet, struct lease_holder *holder, const struct lease_report *report)
{
	struct report_call *sent = LIST_POP(struct report_call, &fleet->renewer.spare_reports, link);
	if (sent) {
		fleet->renewer.spare_count--;
	} else if (!(sent = calloc(1, sizeof *sent))) {
		fail(fleet, holder, report, false);
		return;
	}
	sent->fleet = fleet;
	sent->holder = holder;
	sent->report = *report;
	holder->reports_out++;
	fleet->renewer.reports_out++;
	if (!run_report(sent, true))
		on_done(&sent->call, REDIS_NOT_RUN, NULL);
}

/* ---- Holders ---- */

static void remove_holder(struct lease_holder *holder)
{
	link_remove(&holder->link);
	penstock_gate_free(holder->gate);
	free(holder);
}

/* Returns: how long until the holder's next report is due. */
static int64_t send_due_reports(struct fleet *fleet, struct lease_holder *holder)
{
	const bool is_abandoned = holder->gate->references == 1;
	struct lease_report report;
	/* The number is bounded, or a flood that is refused without Redis could keep the thread here. */
	for (size_t count = 0; count < SPARE_REPORTS_MAX && ps_lease_report(holder->gate, &report); count++)
		send_report(fleet, holder, &report);
	const int64_t due_in_ns = ps_lease_due_in(holder->gate);
	if (is_abandoned && due_in_ns == INT64_MAX && !holder->reports_out)
		remove_holder(holder);
	return due_in_ns;
}

static void on_timer(uv_timer_t *timer)
{
	ps_renewer_deliver(timer->data);
}

bool ps_renewer_deliver(struct fleet *fleet)
{
	struct lease_renewer *renewer = &fleet->renewer;
	int64_t pause_ns = SWEEP_MS * PENSTOCK_MILLISECOND;
	bool listens = false;
	LIST_FOR_EACH (struct lease_holder, holder, &renewer->holders, link) {
		listens |=
		        system_monotonic_ns() < holder->listens_until_ns && penstock_gate_status(holder->gate).waiting;
		pause_ns = earlier(pause_ns, send_due_reports(fleet, holder));
	}
	pause_ns = earlier(pause_ns, exchange_releases(fleet, listens));
	ps_client_flush(fleet->client);
	if (!pause_ns)
		uv_async_send(&renewer->wakeup);
	else if (!list_is_empty(&renewer->holders))
		uv_timer_start(&renewer->timer, on_timer, divide_up((uint64_t)pause_ns, PENSTOCK_MILLISECOND), 0);
	return renewer->reports_out || !pause_ns;
}

static void on_wakeup(uv_async_t *wakeup)
{
	ps_renewer_deliver(wakeup->data);
}

static void wake(void *wakeup)
{
	uv_async_send(wakeup);
}

static int find_or_add_holder(struct lease_renewer *renewer, struct penstock_gate *gate, struct lease_holder **found)
{
	LIST_FOR_EACH (struct lease_holder, known, &renewer->holders, link)
		if ((*found = known)->gate == gate)
			return 0;
	struct lease_holder *holder = calloc(1, sizeof *holder);
	const int error = holder ? ps_key_secret_random(&holder->id) : -ENOMEM;
	if (error) {
		free(holder);
		return error;
	}
	holder->gate = gate;
	gate->references++;
	list_append(&renewer->holders, &holder->link);
	*found = holder;
	return 0;
}

int ps_renewer_add_gate(struct fleet *fleet, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                        int64_t lease_ns)
{
	struct lease_holder *holder = NULL;
	const int error = find_or_add_holder(&fleet->renewer, gate, &holder);
	if (error)
		return error;
	holder->rule = ps_digest_rule(rule);
	holder->on_failure = rule->on_failure;
	holder->lease_ns = lease_ns;
	fleet->detector.longest_lease_ns = later(fleet->detector.longest_lease_ns, lease_ns);
	ps_lease_begin(gate, lease_ns, wake, &fleet->renewer.wakeup);
	return 0;
}

int ps_renewer_open(struct fleet *fleet, uv_loop_t *loop)
{
	struct lease_renewer *renewer = &fleet->renewer;
	list_init(&renewer->holders);
	list_init(&renewer->spare_reports);
	const int error = uv_async_init(loop, &renewer->wakeup, on_wakeup);
	if (error)
		return error;
	ps_health_add_counters(&fleet->health, &renewer->counters);
	uv_timer_init(loop, &renewer->timer);
	renewer->wakeup.data = renewer->timer.data = fleet;
	renewer->is_open = true;
	return 0;
}

void ps_renewer_close(struct lease_renewer *renewer)
{
	if (!renewer->is_open)
		return;
	renewer->is_open = false;
	uv_close((uv_handle_t *)&renewer->wakeup, NULL);
	uv_close((uv_handle_t *)&renewer->timer, NULL);
}

void ps_renewer_free(struct lease_renewer *renewer)
{
	ps_periodic_destroy(&renewer->releases.exchange);
	LIST_FOR_EACH (struct lease_holder, holder, &renewer->holders, link)
		remove_holder(holder);
	LIST_FOR_EACH (struct report_call, spare, &renewer->spare_reports, link)
		free_call(spare);
}
