#include "redis/store/record_log.h"

#include "redis/store/store.h"

struct log_call {
	struct redis_call call;
	struct record_log *log;
};

static void end(struct record_log *log, enum log_outcome outcome, const struct log_record *read, size_t count)
{
	log->is_busy = false;
	log->done(log, outcome, read, count);
}

static bool deliver(struct record_log *log, const redisReply *reply)
{
	const redisReply *status = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *head = ps_reply_item(reply, 1, REDIS_REPLY_INTEGER);
	const redisReply *items = ps_reply_item(reply, 2, REDIS_REPLY_ARRAY);
	if (status && status->integer < 0) {
		log->head = 0;
		end(log, LOG_LOST, NULL, 0);
		return true;
	}
	if (!status || !head || head->integer < 0 || !items || items->elements / 2 > RECORD_LOG_BATCH)
		return false;
	struct log_record read[RECORD_LOG_BATCH];
	for (size_t i = 0; i < items->elements / 2; i++) {
		const redisReply *bytes = ps_reply_item(items, 2 * i, REDIS_REPLY_STRING);
		const redisReply *position = ps_reply_item(items, 2 * i + 1, REDIS_REPLY_INTEGER);
		if (!bytes || !position || position->integer <= 0)
			return false;
		read[i] = (struct log_record){ { bytes->str, bytes->len }, (uint64_t)position->integer };
	}
	log->head = (uint64_t)head->integer;
	end(log, status->integer ? LOG_FULL : LOG_WRITTEN, read, items->elements / 2);
	return true;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct record_log *log = CONTAINER_OF(call, struct log_call, call)->log;
	if (!call->late && (outcome != REDIS_ANSWERED || !deliver(log, reply)))
		end(log, LOG_FAILED, NULL, 0);
}

/* On a connection that has gone silent the call may never end, and it must not hold up the next. */
static void on_overdue(struct redis_call *call)
{
	end(CONTAINER_OF(call, struct log_call, call)->log, LOG_FAILED, NULL, 0);
}

bool ps_record_log_call(struct record_log *log, struct penstock_store *store, const struct log_request *request)
{
	assert(!log->is_busy && request->append_count <= RECORD_LOG_BATCH);
	struct log_call *made = ps_redis_call_new(sizeof *made, SCRIPT_RECORD_LOG, on_overdue, on_done);
	if (!made)
		return false;
	struct redis_call *call = &made->call;
	made->log = log;
	fleet_add_key(&store_of(store)->redis->fleet, call, log->name);
	ps_resp_number(call_argument(call), log->head);
	ps_resp_number(call_argument(call), request->read_after);
	ps_resp_number(call_argument(call), RECORD_LOG_BATCH);
	ps_resp_number(call_argument(call), request->removal_count);
	for (size_t i = 0; i < request->removal_count; i++)
		ps_resp_number(call_argument(call), request->removals[i]);
	for (size_t i = 0; i < request->append_count; i++)
		ps_resp_string(call_argument(call), request->appends[i].bytes, request->appends[i].length);
	return log->is_busy = ps_client_run(store_of(store)->client, call);
}
