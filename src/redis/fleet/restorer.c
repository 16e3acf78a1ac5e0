#include <stdlib.h>

#include "redis/fleet/fleet.h"
#include "redis/format/operation.h"

/* A call should not hold Redis for more than a millisecond or so, and other rules' calls wait behind all of them. */
#define COPIES_PER_CALL 48
#define BYTES_PER_CALL (64 << 10)
#define CALLS_OUT_MAX 4
#define MARKER_SUFFIX "+"

struct restore_call {
	struct redis_call call;
	struct fleet *fleet;
	unsigned shard;
	uint64_t next_place;
	bool has_more;
	size_t count;
	struct copy_name {
		struct key_schema schema;
		struct digest values;
	} names[]; /* of a late node's copies */
};

/* A call that is being put together. */
struct gathering {
	struct fleet *fleet;
	const struct restoration *restoration;
	struct key_secret secret;
	struct moment now;
	struct buffer keys, copies, names, copy;
	size_t count;
};

/* ---- Gathering copies ---- */

static void append_field(struct buffer *buffer, uint64_t value, size_t size)
{
	unsigned char bytes[sizeof value];
	wire_put(bytes, value, size);
	buffer_append_bytes(buffer, bytes, size);
}

static void append_version(struct buffer *buffer, struct version version)
{
	append_field(buffer, version.epoch, FIELD_BYTES);
	append_field(buffer, version.writes, FIELD_BYTES);
}

/* Makes an op that adds use to the key under the limit that its copy has, at the time of that copy.
 * Returns: the most that may be added, which for a bucket is what has not drained. */
static uint64_t pack_overdraft(struct packed_op *op, const struct stored_value *stored, struct moment now)
{
	struct limit_spec spec = { .limit = stored->limit };
	struct penstock_mark mark = { 0 };
	spec.limit.records_max = PENSTOCK_SLOTS_MAX + 1;
	if (spec.limit.algorithm == PENSTOCK_SLIDING_WINDOW || spec.limit.algorithm == PENSTOCK_FIXED_WINDOW)
		mark = algorithm_mark(&stored->limit, stored->state, &(struct limit_request){ .now = now }, 0);
	ps_op_pack(op, OP_OVERDRAW, &spec, 1, 0, &mark);
	return limit_is_bucket(&spec.limit) ? ps_algorithm_used(&stored->limit, stored->state, now)
	                                    : PENSTOCK_COUNT_MAX;
}

static void append_changes(struct gathering *gathering, const struct copy *copy)
{
	struct buffer *out = &gathering->copy;
	const struct penstock_text value = copy_value(copy);
	const struct moment now = { gathering->now.unix_ns, gathering->now.unix_ns };
	struct stored_value stored = { .state = malloc(ps_stored_bytes(value.length, 0)) };
	struct packed_op op = { 0 };
	out->failed |= !stored.state;
	const bool is_readable = stored.state && stored_read_any(&stored, value);
	append_field(out, is_readable ? pack_overdraft(&op, &stored, now) : 0, FIELD_BYTES);
	buffer_append_bytes(out, &op, 1 + (size_t)op.length);
	free(stored.state);
	for (const struct copy_change *change = copy->changes; change < copy->changes + copy->change_count; change++) {
		if (!version_is_after(change->version, gathering->restoration->floor) ||
		    change->expires_s <= now.unix_ns / PENSTOCK_SECOND)
			continue;
		append_version(out, change->version);
		append_field(out, (uint64_t)change->amount, sizeof change->amount);
		append_field(out, change->found, sizeof change->found);
		append_field(out, change->is_top_up, 1);
	}
}

static bool gather_copy(void *context, struct copy *copy)
{
	struct gathering *gathering = context;
	if (!version_is_after(copy->version, gathering->restoration->floor) ||
	    copy->expires_ms <= gathering->now.unix_ns / PENSTOCK_MILLISECOND)
		return true;
	char name[KEY_NAME_SIZE];
	const struct subject subject = copy_subject(copy);
	const size_t length = ps_key_name(&gathering->fleet->keys, subject_shard(&subject),
	                                  subject_key(&subject, &gathering->secret), name);
	ps_resp_string(&gathering->keys, name, length);
	ps_resp_string(&gathering->keys, name, (size_t)(stpcpy(name + length, MARKER_SUFFIX) - name));

	/* The rule may have another schema by now, and Redis may have lost the list that says where its old keys are.
	 */
	const int64_t lifetime_ms = copy->expires_ms - gathering->now.unix_ns / PENSTOCK_MILLISECOND;
	gathering->copies.failed |=
	        copy->length &&
	        !ps_schemas_recall(&gathering->fleet->schemas, &copy->schema,
	                           earlier(lifetime_ms, DRAIN_MAX_NS / PENSTOCK_MILLISECOND) * PENSTOCK_MILLISECOND);

	struct buffer *out = &gathering->copy;
	buffer_rewind(out);
	append_version(out, copy->version);
	append_field(out, (uint64_t)copy->expires_ms, FIELD_BYTES);
	append_field(out, copy->length, sizeof copy->length);
	buffer_append(out, copy_value(copy));
	if (gathering->restoration->needs == FENCE_MERGING) {
		append_changes(gathering, copy);
		buffer_append_bytes(&gathering->names, &(struct copy_name){ copy->schema, copy->values },
		                    sizeof(struct copy_name));
	}
	ps_resp_string(&gathering->copies, out->bytes, out->length);
	gathering->copies.failed |= out->failed;
	return ++gathering->count < COPIES_PER_CALL && gathering->copies.length < BYTES_PER_CALL;
}

/* ---- Calls ---- */

static void abandon(struct restorer *restorer, unsigned shard)
{
	restorer->calls_out -= restorer->shards[shard].out != NULL;
	restorer->shards[shard].out = NULL;
}

/* On a connection that has gone silent the call may never end, so it is sent again. */
static void on_overdue(struct redis_call *call)
{
	struct restore_call *sent = CONTAINER_OF(call, struct restore_call, call);
	if (sent->fleet->restorer.shards[sent->shard].out == sent)
		abandon(&sent->fleet->restorer, sent->shard);
}

/* Adding to a key is a write like any other, so the node keeps what it has left. Returns: false if it cannot. */
static bool keep_merged(const struct restore_call *sent, size_t index, struct version version, const redisReply *item)
{
	struct fleet *fleet = sent->fleet;
	const struct penstock_text value = { item->str, item->len };
	struct stored_value stored = { .state = malloc(ps_stored_bytes(value.length, 0)) };
	const int64_t now_ns = fleet_now(fleet).unix_ns;
	struct copy_update update = { sent->names[index].schema,
		                      sent->names[index].values,
		                      .terms = COPY_ANYWAY,
		                      .version = version,
		                      .value = value,
		                      .now_ms = now_ns / PENSTOCK_MILLISECOND };
	if (stored.state && stored_read_any(&stored, value))
		update.expires_ms = ps_value_expiry_ms(&stored, now_ns);
	free(stored.state);
	return stored.state &&
	       (!copy_can_hold(value) ||
	        ps_copies_keep(&fleet->copies, &update, &ps_recovery_of(fleet, sent->shard)->epoch) == COPY_KEPT);
}

static bool read_reply(const struct restore_call *sent, const redisReply *reply)
{
	struct version version;
	if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements != sent->count + 1 ||
	    !ps_recovery_read_version(sent->fleet, &sent->call.fence, reply, &version))
		return false;
	for (size_t i = 0; i < sent->count; i++) {
		const redisReply *item = reply->element[i], *value = ps_reply_item(item, 1, REDIS_REPLY_STRING);
		const redisReply *changed = value ? item->element[0] : item;
		if (value && sent->call.fence.state == FENCE_MERGING && !keep_merged(sent, i, version, value))
			return false;
		sent->fleet->recovery.restored += changed->type == REDIS_REPLY_INTEGER && changed->integer;
	}
	return true;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct restore_call *sent = CONTAINER_OF(call, struct restore_call, call);
	struct restorer *restorer = &sent->fleet->restorer;
	(void)outcome;
	if (restorer->shards[sent->shard].out != sent)
		return;
	abandon(restorer, sent->shard);
	if (!read_reply(sent, reply))
		return;
	restorer->shards[sent->shard] = (struct restorer_shard){ sent->next_place, .has_more = sent->has_more };
	ps_recovery_advance(sent->fleet);
}

static struct restore_call *new_call(const struct gathering *gathering, unsigned shard)
{
	const struct restoration *restoration = gathering->restoration;
	struct restore_call *made = gathering->keys.failed || gathering->copies.failed || gathering->names.failed
	                                    ? NULL
	                                    : ps_redis_call_new(sizeof *made + gathering->names.length, SCRIPT_RESTORE,
	                                                        on_overdue, on_done);
	if (!made)
		return NULL;
	made->fleet = gathering->fleet;
	made->shard = shard;
	made->count = gathering->count;
	if (gathering->names.length)
		memcpy(made->names, gathering->names.bytes, gathering->names.length);

	struct redis_call *call = &made->call;
	call->slot = gathering->fleet->keys.slots[shard];
	call->fence = (struct fence){ ps_recovery_of(gathering->fleet, shard)->key,
		                      shard,
		                      { restoration->epoch, 0 },
		                      restoration->needs,
		                      .only_reads = restoration->needs == FENCE_RESTORING };
	call->key_count = 2 * made->count;
	buffer_append(&call->strings, buffer_text(&gathering->keys));
	if (restoration->needs == FENCE_MERGING)
		ps_resp_number(call_argument(call), restoration->from);
	else
		ps_resp_text(call_argument(call), "");
	call->argument_count += made->count;
	buffer_append(&call->strings, buffer_text(&gathering->copies));
	return made;
}

static void send_next(struct fleet *fleet, unsigned shard)
{
	struct restorer_shard *progress = &fleet->restorer.shards[shard];
	struct gathering gathering = { fleet, &ps_recovery_of(fleet, shard)->restoration,
		                       ps_membership_secret(&fleet->membership), .now = fleet_now(fleet) };
	uint64_t place = progress->place;
	bool has_more = true;
	while (has_more && !gathering.count)
		has_more = ps_copies_walk(&fleet->copies, shard, &place, gather_copy, &gathering);
	struct restore_call *made = gathering.count ? new_call(&gathering, shard) : NULL;
	progress->has_more = gathering.count;
	if (made) {
		made->next_place = place;
		made->has_more = has_more;
		progress->out = ps_client_run(fleet->client, &made->call) ? made : NULL;
		fleet->restorer.calls_out += progress->out != NULL;
	}
	ps_buffer_free(&gathering.keys);
	ps_buffer_free(&gathering.copies);
	ps_buffer_free(&gathering.names);
	ps_buffer_free(&gathering.copy);
}

void ps_restorer_begin(struct fleet *fleet, unsigned fence_shard)
{
	const struct version floor = fleet->recovery.shards[fence_shard].restoration.floor;
	for (unsigned shard = fence_shard; shard < SHARDS; shard += shard_groups(fleet->client)) {
		abandon(&fleet->restorer, shard);
		fleet->restorer.shards[shard] =
		        (struct restorer_shard){ .has_more = version_is_after(ps_copies_newest(&fleet->copies, shard),
			                                                      floor) };
	}
}

bool ps_restorer_advance(struct fleet *fleet, unsigned fence_shard, bool may_send)
{
	struct restorer *restorer = &fleet->restorer;
	bool is_done = true;
	for (unsigned shard = fence_shard; shard < SHARDS; shard += shard_groups(fleet->client)) {
		if (may_send && restorer->shards[shard].has_more && !restorer->shards[shard].out &&
		    restorer->calls_out < CALLS_OUT_MAX &&
		    ps_client_available(fleet->client, fleet->keys.slots[shard], false))
			send_next(fleet, shard);
		is_done &= !restorer->shards[shard].has_more;
	}
	return is_done;
}
