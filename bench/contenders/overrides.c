/* A benchmark of keys that each have their own limit, which takes a rule with overrides. The rule's own limit would
 * refuse nearly everything. */
#include <stdio.h>
#include <stdlib.h>

#include "contenders/calls.h"
#include "penstock/rules.h"
#include "support/keys.h"

static struct penstock_caller *caller;

static void write_rules(FILE *file, const struct setup *setup)
{
	fprintf(file, "rules: [{name: users, key: user, algorithm: %s, rate: 1/day, overrides: {", setup->algorithm);
	for (uint64_t id = 0; id < setup->keys; id++) {
		char key[LONG_KEY_BYTES];
		write_key(id, key, setup->key_bytes);
		fprintf(file, "%.*s: %llu/%lldms, ", (int)setup->key_bytes, key,
		        (unsigned long long)setup->count >> id % 4,
		        (long long)(setup->period_ns / PENSTOCK_MILLISECOND));
	}
	fputs("}}]", file);
}

static void open_rules(const struct setup *setup)
{
	char *text = NULL;
	size_t length = 0;
	struct penstock_rules *rules = NULL;
	struct penstock_engine *engine;
	struct penstock_error error;
	FILE *file = open_memstream(&text, &length);
	require(file, "out of memory");
	write_rules(file, setup);
	require(!fclose(file), "out of memory");
	require(!penstock_rules_parse((struct penstock_text){ text, length }, "overrides", &rules, &error),
	        error.message);
	require(!penstock_engine_new(rules, NULL, &engine) && !penstock_caller_new(engine, NULL, &caller),
	        "cannot make the engine");
	penstock_rules_free(rules);
	free(text);
}

static bool decide(const char *key, size_t length)
{
	const struct penstock_attribute user = { penstock_text("user"), { key, length } };
	const struct penstock_answer answer =
	        penstock_decide(caller, &(struct penstock_request){ .attributes = &user, .attribute_count = 1 });
	return answer.verdict == PENSTOCK_ALLOW && answer.rule;
}

REPEAT(decide, 1)

const struct call override_calls[] = { { "override", open_rules, repeat_decide, 1 }, { 0 } };
