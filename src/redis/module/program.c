#include "redis/module/program.h"

#include "redis/format/decoder.h"
#include "redis/module/value_writer.h"

/* ---- Reading ---- */

static bool is_take(const struct unpacked_ask *ask)
{
	return ask->action == ACTION_TAKE || ask->action == ACTION_SHADOW_TAKE;
}

/* A request's parts are all judged before any is charged, which is sound only if their keys differ. */
static const char *check_steps(const struct program *program, size_t key_count, size_t ask_count)
{
	uint128 keys_of_request = 0;
	_Static_assert(PROGRAM_KEYS_MAX <= 128, "each key has a bit");
	for (const struct step *step = program->steps; step < program->steps + program->step_count; step++) {
		if (step->key >= key_count || step->ask >= ask_count)
			return "a step names a key or an ask that is not there";
		if (keys_of_request >> step->key & 1)
			return "a request names a key twice";
		if (keys_of_request && step->times > 1)
			return "a request of several steps is repeated";
		if (!is_take(&program->asks[step->ask]) && (keys_of_request || step->times != 1))
			return "an adjustment is repeated, or joined to another step";
		keys_of_request = step->times ? 0 : keys_of_request | (uint128)1 << step->key;
	}
	return keys_of_request ? "the last step is joined to nothing" : NULL;
}

const char *ps_program_read(struct program *program, const void *bytes, size_t length, size_t key_count)
{
	const unsigned char *start = bytes;
	if (key_count > PROGRAM_KEYS_MAX)
		return "there are too many keys";
	if (!length || *start * sizeof(struct step) >= length)
		return "the steps are cut short";
	program->step_count = *start;
	program->steps = (const struct step *)(start + 1);

	struct decoder reader = { (const unsigned char *)(program->steps + program->step_count), start + length,
		                  false };
	size_t ask_count = 0;
	for (; reader_has_more(&reader); ask_count++) {
		const struct decoder ask = take_block(&reader);
		if (ask_count == PROGRAM_ASKS_MAX)
			return "there are too many asks";
		if (!ps_ask_unpack(&program->asks[ask_count], ask.next, (size_t)(ask.end - ask.next)))
			return "an ask is damaged, or its limit is not valid";
	}
	return check_steps(program, key_count, ask_count);
}

/* ---- Keys ---- */

/* All the charges of one instant share a record. */
#define NEW_RECORDS 1

size_t ps_program_state_bytes(size_t length)
{
	return ps_stored_bytes(length > VALUE_BYTES_MAX ? 0 : length, NEW_RECORDS);
}

void ps_program_key_init(struct program_key *key, const void *value, size_t length, void *state)
{
	key->value = value;
	key->length = length;
	key->changed = key->stored.exists = false;
	key->stored.state = state;
	key->reading = length > VALUE_BYTES_MAX ? KEY_FOREIGN : KEY_UNREAD;
}

/* A value is read by the first ask that comes to it. Returns: whether it is new, or of this algorithm. */
static bool read_as(struct program_key *key, enum penstock_algorithm algorithm)
{
	if (key->reading == KEY_UNREAD) {
		const bool readable = ps_stored_read(&key->stored, algorithm, key->value, key->length, NEW_RECORDS);
		key->reading = readable ? KEY_READ : KEY_FOREIGN;
	}
	return key->reading == KEY_READ && (!key->stored.exists || key->stored.limit.algorithm == algorithm);
}

/* Returns: whether the ask can be applied to the key, which then has its limit. */
static bool adopt(struct program_key *key, const struct terms *terms, struct moment now)
{
	if (!terms_cover(terms, now.unix_ns) || !read_as(key, terms->limit.algorithm))
		return false;
	const struct limit limit = terms_limit(terms);
	key->changed |= ps_stored_adopt(&key->stored, &limit, now);
	return true;
}

/* ---- Steps ---- */

struct part {
	struct program_key *key;
	struct limit_request ask;
	struct penstock_decision decision;
};

static bool judge(struct part *part)
{
	struct stored *stored = &part->key->stored;
	part->decision = algorithm_check(&stored->limit, stored->state, &part->ask);
	if (part->decision.verdict == PENSTOCK_DENY && stored->exists && stored->limit.warmup_ns && part->ask.cost) {
		algorithm_note_refusal(&stored->limit, stored->state, &part->ask, part->decision);
		part->key->changed = true;
	}
	return part->decision.verdict == PENSTOCK_ALLOW;
}

static void charge(const struct part *part)
{
	struct stored *stored = &part->key->stored;
	if (!algorithm_stores(&stored->limit, &part->ask))
		return;
	algorithm_charge(&stored->limit, stored->state, &part->ask, part->decision);
	stored->exists = part->key->changed = true;
}

static bool begin_part(struct part *part, struct program_key *key, const struct unpacked_ask *ask, struct moment now)
{
	part->key = key;
	part->ask = (struct limit_request){ ask->cost, ask->headroom, ask->terms.limit.rate.max_wait_ns, now };
	return adopt(key, &ask->terms, now);
}

/* Returns: how many of the equal requests are admitted. */
static size_t take_alone(struct program_key *key, const struct unpacked_ask *ask, size_t times, struct moment now)
{
	struct part part;
	size_t admitted = 0;
	if (!begin_part(&part, key, ask, now))
		return 0;
	for (; admitted < times && judge(&part); admitted++)
		charge(&part);
	return admitted;
}

/* Charges all the parts of one request, or none. Returns: whether it is admitted. */
static bool take_together(const struct program *program, const struct step *steps, size_t count,
                          struct program_key *keys, struct moment now)
{
	struct part allowed[PROGRAM_KEYS_MAX];
	size_t allowed_count = 0;
	bool admitted = true;
	for (const struct step *step = steps; step < steps + count; step++) {
		const struct unpacked_ask *ask = &program->asks[step->ask];
		struct part *part = &allowed[allowed_count];
		if (begin_part(part, &keys[step->key], ask, now) && judge(part))
			allowed_count++;
		else if (ask->action == ACTION_TAKE)
			admitted = false;
	}
	for (size_t i = 0; admitted && i < allowed_count; i++)
		charge(&allowed[i]);
	return admitted;
}

static void adjust(struct program_key *key, const struct unpacked_ask *ask, struct moment now)
{
	struct stored *stored = &key->stored;
	if (ask->action == ACTION_RESET) {
		ps_program_key_init(key, NULL, 0, stored->state);
		key->changed = true;
	} else if (ask->action == ACTION_OVERDRAW && adopt(key, &ask->terms, now) && ask->cost) {
		ps_algorithm_overdraw(&stored->limit, stored->state, ask->cost, now);
		stored->exists = key->changed = true;
	} else if (ask->action == ACTION_REFUND && read_as(key, ask->terms.limit.algorithm) && stored->exists) {
		ps_stored_refund(stored, ask->has_mark ? &ask->mark : NULL, ask->cost, now);
		key->changed = true;
	}
}

size_t ps_program_run(const struct program *program, struct program_key *keys, int64_t now_ns)
{
	const struct moment now = { now_ns, now_ns };
	size_t admitted = 0;
	for (const struct step *step = program->steps, *last; step < program->steps + program->step_count;
	     step = last + 1) {
		const struct unpacked_ask *ask = &program->asks[step->ask];
		for (last = step; !last->times;)
			last++;
		if (last > step)
			admitted += take_together(program, step, (size_t)(last - step) + 1, keys, now);
		else if (is_take(ask))
			admitted += take_alone(&keys[step->key], ask, step->times, now);
		else
			adjust(&keys[step->key], ask, now);
	}
	return admitted;
}
