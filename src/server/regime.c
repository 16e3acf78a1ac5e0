#include "server/regime.h"

#include <errno.h>

#include "redis/bulletin/bulletin.h"
#include "rules/engine.h"
#include "rules/state/file.h"
#include "server/base/failure.h"
#include "server/base/log.h"
#include "server/base/notify.h"
#include "util/clock.h"

#define SWEEP_MS 250
#define BUSY_SWEEP_MS 10

static void free_editions(struct regime *regime, const struct edition *kept)
{
	for (struct link *link = regime->editions.next, *next; link != &regime->editions; link = next) {
		struct edition *edition = CONTAINER_OF(link, struct edition, link);
		next = link->next;
		if (edition != kept && !edition->shifts)
			edition_free(edition);
	}
}

static void sweep(uv_timer_t *timer)
{
	struct regime *regime = CONTAINER_OF(timer, struct regime, sweeper);
	free_editions(regime, regime->edition);
	uv_timer_start(timer, sweep, penstock_engine_tidy(regime->engine) ? BUSY_SWEEP_MS : SWEEP_MS, 0);
}

void regime_init(struct regime *regime, struct loop *loop, struct edition *edition)
{
	regime->edition = edition;
	regime->roster.loop = loop;
	roster_init(&regime->roster);
	book_init(&regime->book);
	list_init(&regime->editions);
	list_append(&regime->editions, &edition->link);
	uv_timer_init(&loop->uv, &regime->sweeper);
}

/* With the workers parked. Whatever can fail comes before the first change. Returns: 0 or -errno. */
static int switch_shifts(struct regime *regime, struct edition *edition, struct penstock_engine *engine)
{
	struct crew *crew = regime->crew;
	int code = roster_prepare(&regime->roster, edition, engine);
	for (size_t i = 0; !code && i < crew->count; i++)
		code = roster_prepare(&crew->workers[i].roster, edition, engine);
	if (!code)
		code = penstock_engine_take_over(engine);
	roster_switch(&regime->roster, !code);
	for (size_t i = 0; i < crew->count; i++)
		worker_switch(&crew->workers[i], !code);
	return code;
}

int64_t regime_now_ms(const struct regime *regime)
{
	return (regime->roster.store ? ps_fleet_now_ns(regime->roster.store) : system_unix_ns()) / PENSTOCK_MILLISECOND;
}

/* Returns: 0 or -errno. */
static int make_engine(struct regime *regime, const struct edition *edition, int64_t now_ms,
                       struct penstock_engine **engine)
{
	const struct penstock_engine_options options = { .shared = regime->crew->redis, .follows = regime->engine };
	struct penstock_rules *rules = book_derive(&regime->book, edition->rules, now_ms);
	const int code = rules ? penstock_engine_new(rules, &options, engine) : -ENOMEM;
	if (!code && !regime->engine)
		ps_state_prepare(*engine);
	penstock_rules_free(rules);
	return code;
}

/* Takes over the engine. Returns: 0 or -errno. */
static int hand_over(struct regime *regime, struct edition *edition, struct penstock_engine *engine, int64_t now_ms)
{
	const int code = crew_park(regime->crew) ? switch_shifts(regime, edition, engine) : -ETIMEDOUT;
	crew_release(regime->crew);
	penstock_engine_free(code ? engine : regime->engine);
	if (code)
		return code;
	regime->edition = edition;
	regime->engine = engine;
	book_note_in_force(&regime->book, engine, now_ms);
	regime->changed(regime);
	return 0;
}

/* Returns: 0 or -errno. */
static int put_in_force(struct regime *regime, struct edition *edition)
{
	if (regime->is_final)
		return -ESHUTDOWN;
	struct penstock_engine *engine;
	keeper_pause(&regime->keeper);
	const int64_t now_ms = regime_now_ms(regime);
	int code = make_engine(regime, edition, now_ms, &engine);
	if (!code)
		code = hand_over(regime, edition, engine, now_ms);
	keeper_resume(&regime->keeper, regime->engine, book_write(&regime->book));
	if (code) /* so that each override's `problem` is of the rules in force again */
		penstock_rules_free(book_derive(&regime->book, regime->edition->rules, now_ms));
	return code;
}

static bool takes_effect(int code, struct penstock_error *error)
{
	if (code == -ENOSPC)
		return fails(error, "the live keys need more room under these limits: raise `memory`");
	return succeeds(error, code, "change", "the rules");
}

void regime_refresh(struct regime *regime)
{
	struct penstock_error error;
	int code = put_in_force(regime, regime->edition);
	if (code == -ENOSPC && book_set_aside_unfit(&regime->book))
		code = put_in_force(regime, regime->edition);
	if (!regime->is_final && !takes_effect(code, &error))
		LOG_ERROR("cannot follow the overrides: %s", error.message);
}

/* Returns: as keeper_load. */
static int load_engine(struct regime *regime, int64_t now_ms, struct penstock_engine **engine,
                       struct penstock_error *error)
{
	if (!succeeds(error, make_engine(regime, regime->edition, now_ms, engine), "set up", "the rules"))
		return -EIO;
	penstock_engine_watch_breakers(*engine, log_breaker_change, NULL);
	const int code = keeper_load(&regime->keeper, *engine, office_guest(&regime->crew->office), error);
	if (code)
		penstock_engine_free(*engine);
	return code;
}

static int resume_saved_state(struct regime *regime, struct penstock_error *error)
{
	struct keeper *keeper = &regime->keeper;
	int code = keeper_open(keeper, regime->edition->rules, regime->edition->version, error);
	if (code)
		return code;
	if (!book_read(&regime->book, keeper->saved.notes))
		return keeper_refuse(keeper, "has an override that this version of Penstock cannot read", error);
	const int64_t now_ms = regime_now_ms(regime);
	struct penstock_engine *engine;
	code = load_engine(regime, now_ms, &engine, error);
	if (code == -ENOSPC && book_set_aside_unfit(&regime->book))
		code = load_engine(regime, now_ms, &engine, error);
	if (code)
		return code == -ENOSPC ? -EINVAL : code;
	regime->crew->office.key_secret = engine->secret;
	if (!succeeds(error, hand_over(regime, regime->edition, engine, now_ms), "set up", "the rules"))
		return -EIO;
	keeper_pause(keeper);
	keeper_resume(keeper, engine, book_write(&regime->book));
	uv_timer_start(&regime->sweeper, sweep, SWEEP_MS, 0);
	return keeper_start(keeper, error) ? 0 : -EIO;
}

int regime_begin(struct regime *regime, struct penstock_error *error)
{
	struct penstock_redis *redis = regime->crew->redis;
	const int code =
	        redis ? penstock_redis_store_on_loop(redis, &regime->roster.loop->uv, &regime->roster.store) : 0;
	if (!succeeds(error, code, "start", "a Redis client") || !edition_start(regime->edition, NULL, error))
		return -EIO;
	return resume_saved_state(regime, error);
}

/* A file that is cut short before its rules is still valid, and would let everything pass. */
static bool has_its_rules(const struct edition *edition, const struct edition *old, struct penstock_error *error)
{
	const struct node *root = ps_rules_root(edition->rules), *list = ps_node_get(root, "rules");
	return !penstock_rules_count(old->rules) || (list && list->kind == NODE_LIST) ||
	       ps_node_fail(root, error,
	                    "the file has no `rules`, and may be cut short; to have none, write `rules: []`");
}

static bool reload(struct regime *regime, bool is_unasked, struct penstock_error *error)
{
	struct edition *edition;
	if (edition_read(regime->path, &edition, error))
		return false;
	list_append(&regime->editions, &edition->link);
	return edition_can_follow(edition, regime->edition, error) &&
	       (!is_unasked || has_its_rules(edition, regime->edition, error)) &&
	       edition_start(edition, regime->edition, error) && takes_effect(put_in_force(regime, edition), error);
}

bool regime_reload(struct regime *regime, const char *cause, bool is_unasked)
{
	if (!regime->is_final)
		notify_reloading();
	const bool reloaded = reload(regime, is_unasked, &regime->refusal);
	if (!regime->is_final)
		notify_ready();
	if (!reloaded) {
		regime->refused_reloads++;
		LOG_AT("error", "reload_refused", 1000, NULL, "%s: the rules stay as they were: %s", cause,
		       regime->refusal.message);
		return false;
	}
	regime->reloads++;
	keeper_note_version(&regime->keeper, regime->edition->rules, regime->edition->version);
	*regime->refusal.message = '\0';
	LOG_EVENT("reloaded", NULL, "%s: reloaded %s, version %s", cause, regime->path, regime->edition->version);
	return true;
}

void regime_reopen_logs(struct regime *regime)
{
	for (struct link *link = regime->editions.next; link != &regime->editions; link = link->next) {
		struct access_log *log = CONTAINER_OF(link, struct edition, link)->gateway.access_log;
		if (log && log->spool)
			access_log_reopen(log);
	}
}

void regime_close(struct regime *regime)
{
	roster_close(&regime->roster);
	penstock_redis_store_free(regime->roster.store);
	uv_close((uv_handle_t *)&regime->sweeper, NULL);
}

bool regime_free(struct regime *regime, struct penstock_error *error)
{
	const bool is_saved = keeper_close(&regime->keeper, error);
	roster_free(&regime->roster);
	penstock_engine_free(regime->engine);
	free_editions(regime, NULL);
	book_free(&regime->book);
	return is_saved;
}
