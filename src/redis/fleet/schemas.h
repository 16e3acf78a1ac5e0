/* A rule's form is its algorithm and decimals. A key's name depends on it, so after a change the key's use must be
 * fetched from under the old name: see lua/crossing.lua. For that the fleet lists the forms of each rule in Redis, for
 * as long as keys of theirs can be live, and each node has a copy. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

#define FORMS_OF_A_RULE 64 /* four algorithms, with 0 to 15 decimals */
#define FORM_CHAINS 4096

/* A key that has moved to another form says so for a while, to the nodes that have not heard of that form yet: its
 * value has this tag, and the form for its terms. */
#define MOVED_TAG 0x10
#define MOVED_FORM_OFFSET 16

/* As Redis holds it. */
struct form {
	unsigned char name[8]; /* a hash of the rule's */
	unsigned char kind;    /* the algorithm less 1, times 16, plus the decimals */
	struct digest digest;  /* as in a subject */
};

static inline bool same_rule(const struct form *first, const struct form *second)
{
	return memcmp(first->name, second->name, sizeof first->name) == 0;
}

static inline bool is_moved(const char *value, size_t length)
{
	return value && length == MOVED_FORM_OFFSET + sizeof(struct form) && *value == MOVED_TAG;
}

/* The other forms of a rule. */
struct other_forms {
	struct form forms[FORMS_OF_A_RULE];
	size_t count;
	bool is_news; /* some nodes may not have heard of this node's form yet */
};

struct known_form;
struct penstock_redis;

struct forms {
	pthread_mutex_t lock; /* over the chains and next_due_ns */
	struct known_form *chains[FORM_CHAINS];
	atomic_bool is_contested[FORM_CHAINS]; /* a rule in that chain has several */
	int64_t next_due_ns;

	/* Under the node's loop_lock. */
	struct redis_script script;
	struct chore exchange;
	uint64_t edition;
	bool missed;
};

struct form ps_form_of(const struct penstock_shared_rule *rule);

/* `forms` must be zeroed. */
void ps_forms_init(struct forms *forms);
void ps_forms_destroy(struct forms *forms);

/* While this node has the rule, whose form that is. Any thread may call these. Returns: false if memory is short. */
bool ps_forms_hold(struct forms *forms, const struct form *form, const struct penstock_shared_rule *rule);
void ps_forms_release(struct forms *forms, const struct form *form);

/* Returns: whether the stored value says that a key of `form` has moved, and ps_forms_others now knows where. */
bool ps_forms_learn(struct forms *forms, const struct form *form, const char *value, size_t length);

/* Returns: whether there are any. If not, `others` may be left unset. */
bool ps_forms_others(struct forms *forms, const struct form *form, struct other_forms *others);

/* Announces the forms that are due, and brings the copy up to date; unless `insists`, only if any are due. */
void ps_forms_exchange(struct penstock_redis *node, bool insists);
