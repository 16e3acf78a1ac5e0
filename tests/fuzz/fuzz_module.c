/* What the server module is sent, and what it finds in its keys. The input is two stored values and then programs for
 * those two keys. Each program sees what the last one wrote, a little later. */
#include "fuzz.h"
#include "redis/module/program.h"

#define KEYS 2
#define PROGRAMS_MAX 8

static struct program program;

void fuzz_start(void)
{
}

/* The buffers are of just the sizes that the module gives, so that ASan sees any use of more. */
static void write_back(const struct program_key *key, struct penstock_text *value, int64_t now_ns)
{
	unsigned char *written = malloc(program_value_bytes(&program, key->length));
	const size_t length = ps_value_write(&key->stored, written);
	REQUIRE(ps_value_expiry_ms(&key->stored, now_ns) > 0 && !length == !key->stored.exists);
	free((char *)value->bytes);
	*value = (struct penstock_text){ fuzz_copy((struct penstock_text){ (char *)written, length }), length };
	free(written);
}

static void run(struct penstock_text values[KEYS], int64_t now_ns)
{
	struct program_key keys[KEYS];
	size_t requests = 0;
	for (size_t i = 0; i < KEYS; i++)
		ps_program_key_init(&program, &keys[i], values[i].bytes, values[i].length,
		                    malloc(ps_program_state_bytes(&program, values[i].length)));
	for (size_t i = 0; i < program.step_count; i++)
		requests += program.steps[i].times;
	REQUIRE(ps_program_run(&program, keys, now_ns) <= requests);
	for (size_t i = 0; i < KEYS; i++) {
		if (keys[i].changed)
			write_back(&keys[i], &values[i], now_ns);
		free(keys[i].stored.state);
	}
}

void fuzz(struct penstock_text input)
{
	struct penstock_text values[KEYS];
	for (size_t i = 0; i < KEYS; i++) {
		values[i] = fuzz_cut(&input, FUZZ_SEPARATOR);
		values[i].bytes = fuzz_copy(values[i]);
	}
	int64_t now_ns = FUZZ_START_NS;
	for (int count = 0; input.length && count < PROGRAMS_MAX; count++) {
		const struct penstock_text part = fuzz_cut(&input, FUZZ_SEPARATOR);
		char *bytes = fuzz_copy(part);
		if (!ps_program_read(&program, bytes, part.length, KEYS))
			run(values, now_ns);
		free(bytes);
		now_ns += (int64_t)NS_PER_US << fuzz_random(40);
	}
	for (size_t i = 0; i < KEYS; i++)
		free((char *)values[i].bytes);
}
