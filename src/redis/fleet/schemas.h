/* A rule's key schema is its algorithm and decimals. Key names depend on it, so after it changes, what a key has used
 * must be migrated from under the old name (lua/migration.lua). To know the old names, the fleet lists each rule's
 * schemas in Redis for as long as their keys can be live (lua/schemas.lua), and each node keeps a copy. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

#define SCHEMAS_PER_RULE 80 /* five algorithms, with 0 to 15 decimals */
#define SCHEMA_BUCKETS 4096

/* For a few seconds a migrated key leaves a value with this tag, and the new schema in place of its parameters. That
 * redirects the nodes which have not heard of the new schema yet. */
#define MOVED_TAG 0x10
#define MOVED_SCHEMA_OFFSET 16

/* Laid out as Redis holds it. */
struct key_schema {
	unsigned char name[8]; /* a hash of the rule's name */
	unsigned char kind;    /* the algorithm less 1, times 16, plus the decimals */
	struct digest digest;  /* from ps_digest_rule() */
};

static inline bool same_rule(const struct key_schema *first, const struct key_schema *second)
{
	return memcmp(first->name, second->name, sizeof first->name) == 0;
}

static inline bool is_moved(const char *value, size_t length)
{
	return value && length == MOVED_SCHEMA_OFFSET + sizeof(struct key_schema) && *value == MOVED_TAG;
}

/* The schemas of a rule other than the one that this node uses. */
struct other_schemas {
	struct key_schema schemas[SCHEMAS_PER_RULE];
	size_t count;
	bool is_recent; /* some nodes may not have heard of this node's schema yet */
};

struct known_schema;
struct fleet;

struct schema_table {
	pthread_mutex_t lock; /* over the buckets and next_due_ns */
	struct known_schema *buckets[SCHEMA_BUCKETS];
	atomic_bool has_several[SCHEMA_BUCKETS]; /* some rule in that bucket has several schemas */
	int64_t next_due_ns;

	/* Under the loop's lock. */
	struct periodic_call exchange;
	uint64_t list_version;
	bool missed;
};

struct key_schema ps_schema_of(const struct penstock_shared_rule *rule);

void ps_schemas_destroy(struct schema_table *schemas);

/* Hold a rule's schema for as long as this node has the rule. Any thread may call these two and the next three.
 * Returns: false if memory is short. */
bool ps_schemas_hold(struct schema_table *schemas, const struct key_schema *schema,
                     const struct penstock_shared_rule *rule);
void ps_schemas_release(struct schema_table *schemas, const struct key_schema *schema);

/* Has the fleet list a schema again, of which a key is being restored. Returns: false if memory is short. */
bool ps_schemas_recall(struct schema_table *schemas, const struct key_schema *schema, int64_t lifetime_ns);

/* Returns: whether `value` says that a key of `schema` has been migrated. If so, ps_schemas_others() lists where to. */
bool ps_schemas_learn(struct schema_table *schemas, const struct key_schema *schema, const char *value, size_t length);

/* Returns: whether the rule has other schemas. If not, `others` may be left unset. */
bool ps_schemas_others(struct schema_table *schemas, const struct key_schema *schema, struct other_schemas *others);

/* Announces the schemas that are due, and brings the copy up to date. Unless `force`, it does so only if any are
 * due. */
void ps_schemas_exchange(struct fleet *fleet, bool force);
