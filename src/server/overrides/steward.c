#include "server/overrides/steward.h"

#include <glib.h>
#include <sodium.h>
#include <unistd.h>

#include "rules/state/override.h"
#include "server/base/failure.h"
#include "util/arithmetic.h"
#include "util/clock.h"

#define FIRST_NEWS_MS 1000
#define DURATION_MAX_NS (31 * PENSTOCK_DAY)

json_t *steward_describe_node(const struct steward *steward)
{
	const struct regime *regime = steward->regime;
	return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:b}", "id",
	                 steward->peers.store ? ps_fleet_node_name(steward->peers.store) : "local", "host",
	                 steward->host, "address", steward->address, "program", PENSTOCK_VERSION, "version",
	                 regime->edition->version, "started", (json_int_t)(steward->started_ns / PENSTOCK_SECOND),
	                 "loaded", (json_int_t)(regime->edition->read_ns / PENSTOCK_SECOND), "reload_failed",
	                 *regime->refusal.message != '\0');
}

json_t *steward_list_nodes(const struct steward *steward)
{
	json_t *nodes = json_array(), *self = steward_describe_node(steward), *node;
	const char *id;
	json_array_append(nodes, self);
	json_object_foreach (steward->peers.nodes, id, node)
		if (!json_equal(json_object_get(node, "id"), json_object_get(self, "id")))
			json_array_append(nodes, node);
	json_decref(self);
	return nodes;
}

static void visit_peers(struct steward *steward)
{
	if (!steward->peers.store)
		return;
	peers_share_overrides(&steward->peers);
	json_t *self = *steward->address ? steward_describe_node(steward) : NULL;
	if (self)
		peers_call_roll(&steward->peers, self);
	json_decref(self);
}

static void on_timer(uv_timer_t *timer);

static void follow_book(struct steward *steward)
{
	struct regime *regime = steward->regime;
	const int64_t next_end_ms = book_expire(&regime->book, regime_now_ms(regime));
	if (regime->book.has_changed)
		regime_refresh(regime);
	const uint64_t wait_ms = (uint64_t)later(earlier(next_end_ms - regime_now_ms(regime), FLEET_VISIT_MS), 1);
	uv_update_time(steward->timer.loop);
	if (!uv_is_active((uv_handle_t *)&steward->timer) || wait_ms < uv_timer_get_due_in(&steward->timer))
		uv_timer_start(&steward->timer, on_timer, wait_ms, 0);
}

static void on_timer(uv_timer_t *timer)
{
	struct steward *steward = CONTAINER_OF(timer, struct steward, timer);
	visit_peers(steward);
	follow_book(steward);
}

/* Not here and now: a new engine must not be made inside a call of the store's. */
static void on_heard(struct peers *peers)
{
	struct steward *steward = CONTAINER_OF(peers, struct steward, peers);
	if (peers->book->has_changed && !uv_is_closing((uv_handle_t *)&steward->timer))
		loop_defer(steward->regime->roster.loop, &steward->task);
}

static void on_task(struct task *task)
{
	follow_book(CONTAINER_OF(task, struct steward, task));
}

static void await_first_news(struct steward *steward, uv_loop_t *loop)
{
	struct peers *peers = &steward->peers;
	uv_update_time(loop);
	const uint64_t deadline_ms = uv_now(loop) + FIRST_NEWS_MS;
	while (!ps_fleet_is_settled(peers->store) && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
	peers_share_overrides(peers);
	while (peers->override_board.is_visiting && uv_now(loop) < deadline_ms)
		uv_run(loop, UV_RUN_ONCE);
}

void steward_start(struct steward *steward, struct regime *regime)
{
	*steward = (struct steward){ .regime = regime,
		                     .peers = { regime->roster.store, &regime->book, .heard = on_heard },
		                     .task.run = on_task,
		                     .started_ns = system_unix_ns() };
	gethostname(steward->host, sizeof(steward->host) - 1);
	peers_init(&steward->peers);
	uv_timer_init(&regime->roster.loop->uv, &steward->timer);
	follow_book(steward);
	if (steward->peers.store && penstock_redis_stats(regime->crew->redis).healthy)
		await_first_news(steward, steward->timer.loop);
	follow_book(steward);
}

void steward_announce(struct steward *steward, const union address *address)
{
	ps_address_format(address, steward->address);
	visit_peers(steward);
}

/* It is made later than the one it replaces, whatever the clocks say. Returns: false if there is no room for it. */
static bool enter(struct steward *steward, struct override_terms terms)
{
	struct book *book = &steward->regime->book;
	const struct override *known = book_find(book, terms.id);
	terms.made_us = later(regime_now_ms(steward->regime) * 1000, known ? known->terms.made_us + 1 : 0);
	terms.keep_ms = later(terms.until_ms, known ? known->terms.keep_ms : 0);
	struct override *override = override_new(&terms);
	if (!override || !book_enter(book, override))
		return false;
	visit_peers(steward);
	follow_book(steward);
	return true;
}

static bool check(const struct regime *regime, const struct override_terms *terms, struct penstock_error *error)
{
	size_t others = 0;
	FOR_EACH_OVERRIDE (override, &regime->book)
		others += override->is_in_force && strcmp(override->terms.id, terms->id) != 0;
	if (others >= OVERRIDES_MAX)
		return fails(error, "%d overrides are in force already: put some in the rule file", OVERRIDES_MAX);
	struct penstock_rules *trial = ps_rules_derive(regime->edition->rules);
	const bool applies = trial ? override_apply(terms, trial, error) : ps_out_of_memory(error);
	penstock_rules_free(trial);
	return applies;
}

/* An id is shown and logged, so that of a secret must tell nothing of it. */
static void hide_key(const struct regime *regime, struct override_terms *terms, char id[OVERRIDE_ID_SIZE],
                     char hidden_key[HIDDEN_KEY_SIZE])
{
	const bool may_be_secret = override_hide_key(regime->edition->rules, terms, hidden_key);
	const struct override *known = book_find_hidden(&regime->book, terms->rule, hidden_key);
	if (may_be_secret)
		terms->hidden_key = hidden_key;
	if (known) {
		g_strlcpy(id, known->terms.id, OVERRIDE_ID_SIZE);
	} else if (may_be_secret) {
		unsigned char bytes[OVERRIDE_ID_SIZE / 2];
		randombytes_buf(bytes, sizeof(bytes));
		sodium_bin2hex(id, OVERRIDE_ID_SIZE, bytes, sizeof(bytes));
	}
}

const struct override *steward_set(struct steward *steward, struct override_terms terms, int64_t duration_ns,
                                   struct penstock_error *error)
{
	struct regime *regime = steward->regime;
	char id[OVERRIDE_ID_SIZE], hidden_key[HIDDEN_KEY_SIZE];
	terms.id = id;
	terms.until_ms = regime_now_ms(regime) + duration_ns / PENSTOCK_MILLISECOND;
	if (duration_ns < PENSTOCK_SECOND || duration_ns > DURATION_MAX_NS) {
		fails(error, "an override lasts from 1s to 31 days; for longer, change the rule file");
		return NULL;
	}
	if (!override_name(regime->edition->rules, &terms, id, error))
		return NULL;
	hide_key(regime, &terms, id, hidden_key);
	if (!check(regime, &terms, error))
		return NULL;
	const struct override *override = enter(steward, terms) ? book_find(&regime->book, id) : NULL;
	if (!override)
		fails(error, "the override is too long, or too many are on record");
	return override;
}

bool steward_end(struct steward *steward, const char *id)
{
	const struct override *known = book_find(&steward->regime->book, id);
	return known && override_is_running(known, regime_now_ms(steward->regime)) &&
	       enter(steward, (struct override_terms){ .id = id, .rule = known->terms.rule });
}

void steward_close(struct steward *steward)
{
	if (!steward->regime)
		return;
	task_cancel(&steward->task);
	uv_close((uv_handle_t *)&steward->timer, NULL);
	if (steward->peers.store && *steward->address)
		peers_call_roll(&steward->peers, NULL);
}

void steward_free(struct steward *steward)
{
	peers_free(&steward->peers);
}
