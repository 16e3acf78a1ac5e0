/* A rule file, through `penstock check`. One that passes must decide requests, also after a reload. */
#include <stdio.h>

#include "cli/command.h"
#include "fuzz.h"
#include "rules/yaml/document.h"

bool __wrap_ps_yaml_path(const struct yaml_node *node, char *path, size_t size, struct penstock_error *error);
bool __real_ps_yaml_path(const struct yaml_node *node, char *path, size_t size, struct penstock_error *error);

bool __wrap_ps_yaml_path(const struct yaml_node *node, char *path, size_t size, struct penstock_error *error)
{
	return __real_ps_yaml_path(node, path, size, error) && (!node || snprintf(path, size, "/dev/null"));
}

void fuzz_start(void)
{
	REQUIRE(!clearenv() && !setenv("PORT", "8080", 1) && !setenv("EMPTY", "", 1));
}

static struct yaml_document *document;

/* The values are the file's own words, so that some match. */
static struct penstock_text any_word(const struct yaml_node *node)
{
	while (node->count)
		node = &node->items[fuzz_random(node->count)];
	return penstock_text(node->kind == YAML_TEXT ? node->text : "1");
}

static void decide_some(const struct penstock_rules *rules, struct penstock_caller *caller)
{
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	struct penstock_attribute attributes[8];
	count = count < 8 ? count : 8;
	for (int round = 0; round < 8; round++) {
		for (size_t i = 0; i < count && round % 2 == 0; i++)
			attributes[i] = (struct penstock_attribute){ inputs[i], any_word(ps_document_root(document)) };
		struct penstock_job job = { .request = { attributes, count, .queues = true } };
		penstock_request_needs(caller, &job.request);
		penstock_submit(caller, (struct penstock_job *[]){ &job }, 1);
		REQUIRE(job.answer.wait_ns >= 0 && job.answer.retry_after_ns >= 0);
		REQUIRE(!job.answer.status || job.answer.verdict != PENSTOCK_ALLOW);
		(round % 3 ? penstock_finish : penstock_cancel)(&job);
		fuzz_now_ns += (int64_t)fuzz_random(4) << fuzz_random(48);
	}
}

static void use(struct penstock_rules *rules)
{
	const struct decider old = decider_open(rules);
	decide_some(rules, old.caller);
	struct decider new;
	if (!penstock_engine_new(rules, &(struct penstock_engine_options){ .follows = old.engine }, &new.engine)) {
		REQUIRE(!penstock_caller_new(new.engine, NULL, &new.caller) && !penstock_engine_take_over(new.engine));
		decide_some(rules, new.caller);
		decider_close(new);
	}
	decider_close(old);
}

void fuzz(struct penstock_text input)
{
	static struct buffer output;
	struct penstock_rules *rules;
	struct penstock_error error;
	if (penstock_rules_parse(fuzz_text(input), "rules.yaml", &rules, &error)) {
		REQUIRE(!strncmp(error.message, "rules.yaml:", strlen("rules.yaml:")));
		return;
	}
	const int status = fuzz_command(check_command, NAMES("check", fuzz_file(0, input)), &output);
	REQUIRE(status == EXIT_OK ? output.length : status == EXIT_BAD_INPUT && !output.length);
	REQUIRE(!ps_document_parse(fuzz_text(input), "rules.yaml", &document, &error));
	use(rules);
	ps_document_free(document);
	penstock_rules_free(rules);
}
