#include "redis/fleet/fleet.h"

#include <stdlib.h>

#include "redis/format/operation.h"

#define RENEWAL_NS (5 * PENSTOCK_MINUTE)
#define RECENT_NS (5 * PENSTOCK_SECOND)
#define ANNOUNCEMENTS_MAX 1024 /* in one call: a millisecond or two of Redis's time */
#define NEVER_NS INT64_MAX

_Static_assert(sizeof(struct key_schema) == 25, "the scripts read a schema as bytes");

struct known_schema {
	struct known_schema *next;
	struct key_schema schema;
	size_t holders;
	int64_t held_ns;     /* when this node began to use it */
	int64_t lifetime_ns; /* of its keys */
	int64_t due_ns;      /* when to announce it */
	bool is_being_announced, is_listed;
};

/* Callers' own limits go by one name that begins with '#', and each algorithm there is a limit by itself. */
struct key_schema ps_schema_of(const struct penstock_shared_rule *rule)
{
	const char *name = rule->rule->name;
	struct key_schema schema = { .kind = (unsigned char)((rule->limits->algorithm - 1) << 4 | rule->rule->decimals),
		                     .digest = ps_digest_rule(rule) };
	memcpy(schema.name, (*name == '#' ? schema.digest : ps_digest_name(name)).bytes, sizeof schema.name);
	return schema;
}

/* ---- This node's copy. Static functions are called under the lock. ---- */

static size_t bucket_of(const struct key_schema *schema)
{
	return (size_t)wire_get(schema->name, 2) % SCHEMA_BUCKETS;
}

static void update_has_several(struct schema_table *schemas, size_t bucket)
{
	bool has_several = false;
	for (const struct known_schema *known = schemas->buckets[bucket]; known; known = known->next)
		for (const struct known_schema *other = known->next; other && !has_several; other = other->next)
			has_several = same_rule(&known->schema, &other->schema);
	schemas->has_several[bucket] = has_several;
}

/* Returns: NULL if the schema is not valid, or if it is new and memory is short. */
static struct known_schema *find_or_add(struct schema_table *schemas, const struct key_schema *schema)
{
	struct known_schema **first = &schemas->buckets[bucket_of(schema)], *known = *first;
	while (known && !(same_rule(&known->schema, schema) && known->schema.kind == schema->kind))
		known = known->next;
	if (known || schema->kind >= SCHEMAS_PER_RULE || !(known = malloc(sizeof *known)))
		return known;
	*known = (struct known_schema){ .next = *first, .schema = *schema, .due_ns = NEVER_NS };
	*first = known;
	update_has_several(schemas, bucket_of(schema));
	return known;
}

static void set_due(struct schema_table *schemas, struct known_schema *known, int64_t due_ns)
{
	known->due_ns = due_ns;
	schemas->next_due_ns = earlier(schemas->next_due_ns, due_ns);
}

static int64_t longest_lifetime(const struct penstock_shared_rule *rule)
{
	int64_t longest_ns = 0;
	for (const struct penstock_limit *limit = rule->limits; limit < rule->limits + rule->limit_count; limit++) {
		struct limit_spec spec;
		ps_spec_prepare(&spec, limit);
		const bool is_fixed = limit->algorithm == PENSTOCK_FIXED_WINDOW;
		/* A calendar's windows differ in length, and a ramp drains slowly at first. */
		longest_ns = later(longest_ns, is_fixed ? spec.limit.period_ns + spec.limit.period_ns / 8
		                                        : ps_spec_lifetime(&spec, 0) + limit->ramp.over_ns);
	}
	return longest_ns;
}

bool ps_schemas_hold(struct schema_table *schemas, const struct key_schema *schema,
                     const struct penstock_shared_rule *rule)
{
	const int64_t lifetime_ns = longest_lifetime(rule);
	pthread_mutex_lock(&schemas->lock);
	struct known_schema *known = find_or_add(schemas, schema);
	if (known) {
		if (lifetime_ns > known->lifetime_ns || known->due_ns == NEVER_NS)
			set_due(schemas, known, 0);
		known->lifetime_ns = known->holders ? later(known->lifetime_ns, lifetime_ns) : lifetime_ns;
		known->held_ns = known->holders++ ? known->held_ns : system_monotonic_ns();
	}
	pthread_mutex_unlock(&schemas->lock);
	return known;
}

void ps_schemas_release(struct schema_table *schemas, const struct key_schema *schema)
{
	pthread_mutex_lock(&schemas->lock);
	struct known_schema *known = find_or_add(schemas, schema);
	assert(known && known->holders);
	known->holders--;
	pthread_mutex_unlock(&schemas->lock);
}

bool ps_schemas_recall(struct schema_table *schemas, const struct key_schema *schema, int64_t lifetime_ns)
{
	pthread_mutex_lock(&schemas->lock);
	struct known_schema *known = find_or_add(schemas, schema);
	if (known && !known->holders) {
		known->lifetime_ns = later(known->lifetime_ns, lifetime_ns);
		set_due(schemas, known, 0);
	}
	pthread_mutex_unlock(&schemas->lock);
	return known || schema->kind >= SCHEMAS_PER_RULE;
}

bool ps_schemas_learn(struct schema_table *schemas, const struct key_schema *schema, const char *value, size_t length)
{
	struct key_schema other;
	if (!is_moved(value, length))
		return false;
	memcpy(&other, value + MOVED_SCHEMA_OFFSET, sizeof other);
	pthread_mutex_lock(&schemas->lock);
	const bool is_known = same_rule(schema, &other) && other.kind != schema->kind && find_or_add(schemas, schema) &&
	                      find_or_add(schemas, &other);
	pthread_mutex_unlock(&schemas->lock);
	return is_known;
}

bool ps_schemas_others(struct schema_table *schemas, const struct key_schema *schema, struct other_schemas *others)
{
	if (!atomic_load_explicit(&schemas->has_several[bucket_of(schema)], memory_order_relaxed))
		return false;
	others->count = 0;
	others->is_recent = false;
	pthread_mutex_lock(&schemas->lock);
	for (const struct known_schema *known = schemas->buckets[bucket_of(schema)]; known; known = known->next) {
		if (same_rule(&known->schema, schema) && known->schema.kind != schema->kind)
			others->schemas[others->count++] = known->schema;
		else if (same_rule(&known->schema, schema))
			others->is_recent = known->holders && system_monotonic_ns() - known->held_ns < RECENT_NS;
	}
	pthread_mutex_unlock(&schemas->lock);
	return others->count;
}

/* ---- The list in Redis ---- */

/* Forgets the schemas that Redis no longer lists. One that this node still uses is announced again. */
static void drop_unlisted(struct schema_table *schemas, size_t bucket)
{
	for (struct known_schema **place = &schemas->buckets[bucket], *known; (known = *place);) {
		if (!known->is_listed && known->holders)
			set_due(schemas, known, 0);
		if (known->is_listed || !known->due_ns) {
			known->is_listed = false;
			place = &known->next;
		} else {
			*place = known->next;
			free(known);
		}
	}
	update_has_several(schemas, bucket);
}

/* Returns: false if memory was short. */
static bool adopt_list(struct schema_table *schemas, const char *list, size_t length)
{
	bool is_whole = true;
	for (size_t at = 0; at + sizeof(struct key_schema) <= length; at += sizeof(struct key_schema)) {
		struct key_schema schema;
		memcpy(&schema, list + at, sizeof schema);
		struct known_schema *known = find_or_add(schemas, &schema);
		if (known)
			known->is_listed = true;
		is_whole &= known || schema.kind >= SCHEMAS_PER_RULE;
	}
	for (size_t bucket = 0; bucket < SCHEMA_BUCKETS; bucket++)
		if (schemas->buckets[bucket])
			drop_unlisted(schemas, bucket);
	return is_whole;
}

static void end_announcements(struct schema_table *schemas, bool arrived)
{
	for (size_t bucket = 0; bucket < SCHEMA_BUCKETS; bucket++) {
		for (struct known_schema *known = schemas->buckets[bucket]; known; known = known->next) {
			if (known->is_being_announced && !arrived)
				set_due(schemas, known, 0);
			known->is_being_announced = false;
		}
	}
}

static void on_exchanged(struct periodic_call *exchange, const redisReply *reply, bool is_late)
{
	struct schema_table *schemas = CONTAINER_OF(exchange, struct schema_table, exchange);
	const redisReply *list_version = ps_reply_item(reply, 0, REDIS_REPLY_INTEGER);
	const redisReply *list = ps_reply_item(reply, 1, REDIS_REPLY_STRING);
	(void)is_late;
	schemas->missed = !list_version;
	pthread_mutex_lock(&schemas->lock);
	end_announcements(schemas, !schemas->missed);
	if (list_version && list && adopt_list(schemas, list->str, list->len))
		schemas->list_version = (uint64_t)list_version->integer;
	pthread_mutex_unlock(&schemas->lock);
}

/* Redis keeps a schema for two renewal periods longer than its keys, so that one renewal may be late. Returns: the end
 * of what it wrote. */
static unsigned char *put_announcements(struct schema_table *schemas, unsigned char *out, int64_t now_ns)
{
	size_t count = 0;
	schemas->next_due_ns = NEVER_NS;
	for (size_t bucket = 0; bucket < SCHEMA_BUCKETS; bucket++) {
		for (struct known_schema *known = schemas->buckets[bucket]; known; known = known->next) {
			if (known->due_ns <= now_ns && count++ < ANNOUNCEMENTS_MAX) {
				out = mempcpy(out, &known->schema, sizeof known->schema);
				out = put_field(
				        out, (uint64_t)((known->lifetime_ns + 2 * RENEWAL_NS) / PENSTOCK_MILLISECOND));
				known->is_being_announced = true;
				known->due_ns = known->holders ? now_ns + RENEWAL_NS : NEVER_NS;
			}
			set_due(schemas, known, known->due_ns);
		}
	}
	return out;
}

void ps_schemas_exchange(struct fleet *fleet, bool force)
{
	struct schema_table *schemas = &fleet->schemas;
	unsigned char announcements[ANNOUNCEMENTS_MAX * (sizeof(struct key_schema) + FIELD_BYTES)],
	        *end = announcements;
	struct redis_call *call = ps_periodic_prepare(&schemas->exchange, SCRIPT_SCHEMAS);
	if (!call || periodic_is_awaited(&schemas->exchange))
		return;
	const int64_t now_ns = system_monotonic_ns();
	pthread_mutex_lock(&schemas->lock);
	if (schemas->exchange.out)
		end_announcements(schemas, false);
	if (schemas->next_due_ns <= now_ns)
		end = put_announcements(schemas, announcements, now_ns);
	pthread_mutex_unlock(&schemas->lock);
	if (end == announcements && !force && !schemas->missed)
		return;

	fleet_add_key(fleet, call, "forms");
	fleet_add_key(fleet, call, "edition");
	ps_resp_number(call_argument(call), schemas->list_version);
	ps_resp_string(call_argument(call), announcements, (size_t)(end - announcements));
	if (!ps_periodic_run(&schemas->exchange, fleet->client, call, on_exchanged))
		on_exchanged(&schemas->exchange, NULL, false);
}

void ps_schemas_destroy(struct schema_table *schemas)
{
	for (size_t bucket = 0; bucket < SCHEMA_BUCKETS; bucket++) {
		for (struct known_schema *known = schemas->buckets[bucket], *next; known; known = next) {
			next = known->next;
			free(known);
		}
	}
	ps_periodic_destroy(&schemas->exchange);
	pthread_mutex_destroy(&schemas->lock);
}
