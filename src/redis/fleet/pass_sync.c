#include "redis/fleet/pass_sync.h"

#include <errno.h>
#include <stdlib.h>

#include "redis/fleet/fleet.h"
#include "rules/room/pass_call.h"

#define ROOM_KEY_SIZE (PREFIX_MAX + 128)

struct synced_passes {
	struct synced_passes *next;
	struct fleet *fleet;
	struct penstock_passes *passes;
	struct periodic_call exchange;
	uint64_t losses; /* of data in Redis, that the table has been told of */
	char rule_name[];
};

void ps_room_keys_add(const struct fleet *fleet, const char *rule_name, struct redis_call *call)
{
	const char *const *suffixes = call->script == SCRIPT_PASSES ? NAMES("passes", "expiries", "changes")
	                                                            : NAMES("era", "notes", "returns");
	char name[ROOM_KEY_SIZE];
	char *suffix = stpcpy(stpcpy(stpcpy(stpcpy(name, fleet->keys.prefix), "{room:"), rule_name), "}");
	for (; *suffixes; suffixes++)
		ps_redis_call_add_key(call, name, (size_t)(stpcpy(suffix, *suffixes) - name));
}

static void send_sync(struct synced_passes *table);

static void on_sync_reply(struct periodic_call *exchange, const redisReply *reply, bool is_late)
{
	(void)is_late;
	struct synced_passes *table = CONTAINER_OF(exchange, struct synced_passes, exchange);
	const bool is_string = reply && reply->type == REDIS_REPLY_STRING;
	if (ps_pass_sync_end(table->passes, is_string ? (struct penstock_text){ reply->str, reply->len } : TEXT("")))
		send_sync(table);
}

static void send_sync(struct synced_passes *table)
{
	if (periodic_is_awaited(&table->exchange))
		return;
	if (table->exchange.out) { /* it is overdue, and its reply must not be taken for that of the next message */
		table->exchange.out = NULL;
		ps_pass_sync_end(table->passes, TEXT(""));
	}
	const uint64_t losses = table->fleet->recovery.losses;
	if (table->losses != losses)
		ps_pass_sync_note_loss(table->passes);
	table->losses = losses;
	struct redis_call *call = ps_periodic_prepare(&table->exchange, SCRIPT_PASSES);
	if (!call)
		return;
	char message[PASS_SYNC_BYTES_MAX];
	ps_room_keys_add(table->fleet, table->rule_name, call);
	ps_resp_string(call_argument(call), message, ps_pass_sync_begin(table->passes, message));
	if (!ps_periodic_run(&table->exchange, table->fleet->client, call, on_sync_reply))
		ps_pass_sync_end(table->passes, TEXT(""));
}

int ps_pass_sync_add(struct fleet *fleet, const char *rule_name, struct penstock_passes *passes)
{
	struct synced_passes *table = fleet->pass_sync.tables;
	while (table && table->passes != passes)
		table = table->next;
	if (table)
		return 0;
	const size_t name_size = strlen(rule_name) + 1;
	if (!(table = calloc(1, sizeof(*table) + name_size)))
		return -ENOMEM;
	table->next = fleet->pass_sync.tables;
	table->fleet = fleet;
	table->passes = passes;
	memcpy(table->rule_name, rule_name, name_size);
	passes->references++;
	fleet->pass_sync.tables = table;
	send_sync(table);
	return 0;
}

static void remove_table(struct synced_passes **link)
{
	struct synced_passes *table = *link;
	*link = table->next;
	ps_periodic_destroy(&table->exchange);
	ps_passes_release(table->passes);
	free(table);
}

void ps_pass_sync_tick(struct fleet *fleet)
{
	for (struct synced_passes **link = &fleet->pass_sync.tables, *table; (table = *link);) {
		const struct periodic_attempt *attempts = table->exchange.attempts;
		const bool is_needed = table->passes->references > 1 || ps_pass_sync_has_unsent(table->passes);
		if (is_needed)
			send_sync(table);
		if (is_needed || attempts[0].periodic || attempts[1].periodic)
			link = &table->next;
		else
			remove_table(link);
	}
}

bool ps_pass_sync_deliver(struct fleet *fleet)
{
	bool is_busy = false;
	for (struct synced_passes *table = fleet->pass_sync.tables; table; table = table->next) {
		if (ps_pass_sync_has_unsent(table->passes))
			send_sync(table);
		is_busy |= periodic_is_awaited(&table->exchange);
	}
	return is_busy;
}

void ps_pass_sync_free(struct pass_sync *sync)
{
	while (sync->tables)
		remove_table(&sync->tables);
}
