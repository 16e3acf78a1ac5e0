#include "redis/module/program.h"

#include "redis/format/decoder.h"

/* ---- Reading ---- */

static bool is_charge(const struct unpacked_op *op)
{
	return op->opcode == OP_CHARGE || op->opcode == OP_SHADOW_CHARGE;
}

/* All the steps of a request are checked before any is charged, which is correct only if their keys differ. A key that
 * is only read, at a cost of 0, may come again. */
static const char *check_steps(const struct program *program, size_t key_count, size_t op_count)
{
	uint128 keys_of_request = 0, charged_keys = 0;
	_Static_assert(PROGRAM_KEYS_MAX <= 128, "each key has a bit");
	for (const struct program_step *step = program->steps; step < program->steps + program->step_count; step++) {
		if (step->key >= key_count || step->op >= op_count)
			return "a step names a key or an ask that is not there";
		const bool has_cost = program->ops[step->op].cost;
		if ((has_cost ? keys_of_request : charged_keys) >> step->key & 1)
			return "a request names a key twice";
		if (keys_of_request && step->times > 1)
			return "a request of several steps is repeated";
		if (!is_charge(&program->ops[step->op]) && (keys_of_request || step->times != 1))
			return "an adjustment is repeated, or joined to another step";
		keys_of_request = step->times ? 0 : keys_of_request | (uint128)1 << step->key;
		charged_keys = step->times ? 0 : charged_keys | (uint128)has_cost << step->key;
	}
	return keys_of_request ? "the last step is joined to nothing" : NULL;
}

/* All the charges of one instant share a record. Use that is dated back may need one of its own. */
static size_t count_new_records(const struct program *program)
{
	size_t count = 1;
	for (const struct program_step *step = program->steps; step < program->steps + program->step_count; step++)
		count += program->ops[step->op].opcode == OP_OVERDRAW && program->ops[step->op].has_mark;
	return count;
}

const char *ps_program_read(struct program *program, const void *bytes, size_t length, size_t key_count)
{
	const unsigned char *start = bytes;
	if (key_count > PROGRAM_KEYS_MAX)
		return "there are too many keys";
	if (!length || *start * sizeof(struct program_step) >= length)
		return "the steps are cut short";
	program->step_count = *start;
	program->steps = (const struct program_step *)(start + 1);

	struct decoder decoder = { (const unsigned char *)(program->steps + program->step_count), start + length,
		                   false };
	size_t op_count = 0;
	for (; decoder_has_more(&decoder); op_count++) {
		const struct decoder op = decode_block(&decoder);
		if (op_count == PROGRAM_OPS_MAX)
			return "there are too many asks";
		if (!ps_op_unpack(&program->ops[op_count], op.next, (size_t)(op.end - op.next)))
			return "an ask is damaged, or its limit is not valid";
	}
	const char *problem = check_steps(program, key_count, op_count);
	program->new_records = problem ? 0 : count_new_records(program);
	return problem;
}

/* ---- Keys ---- */

size_t ps_program_state_bytes(const struct program *program, size_t length)
{
	return ps_stored_bytes(length > VALUE_BYTES_MAX ? 0 : length, program->new_records);
}

void ps_program_key_init(const struct program *program, struct program_key *key, const void *value, size_t length,
                         void *state)
{
	key->value = value;
	key->length = length;
	key->new_records = program->new_records;
	key->changed = key->stored.exists = false;
	key->stored.state = state;
	key->reading = length > VALUE_BYTES_MAX ? KEY_FOREIGN : KEY_UNREAD;
}

/* A value is decoded by the first operation on its key. Returns: whether it is new, or of this algorithm. */
static bool read_as(struct program_key *key, enum penstock_algorithm algorithm)
{
	if (key->reading == KEY_UNREAD) {
		const bool readable =
		        ps_stored_read(&key->stored, algorithm, key->value, key->length, key->new_records);
		key->reading = readable ? KEY_READ : KEY_FOREIGN;
	}
	return key->reading == KEY_READ && (!key->stored.exists || key->stored.limit.algorithm == algorithm);
}

/* Returns: whether the limit can be applied to the key, whose state is then converted to it. */
static bool set_limit(struct program_key *key, const struct limit_spec *spec, struct moment now)
{
	if (!spec_covers(spec, now.unix_ns) || !read_as(key, spec->limit.algorithm))
		return false;
	const struct limit limit = spec_limit(spec);
	key->changed |= ps_stored_set_limit(&key->stored, &limit, now);
	return true;
}

/* ---- Steps ---- */

struct step_state {
	struct program_key *key;
	struct limit_request request;
	int64_t open_ns;
	struct penstock_decision decision;
};

static bool check(struct step_state *step)
{
	struct stored_value *stored = &step->key->stored;
	step->decision = algorithm_check(&stored->limit, stored->state, &step->request);
	if (step->decision.verdict == PENSTOCK_DENY && stored->exists && stored->limit.warmup_ns &&
	    step->request.cost) {
		algorithm_note_refusal(&stored->limit, stored->state, &step->request, step->decision);
		step->key->changed = true;
	}
	return step->decision.verdict == PENSTOCK_ALLOW;
}

static void charge(const struct step_state *step)
{
	struct stored_value *stored = &step->key->stored;
	if (!algorithm_stores(&stored->limit, &step->request))
		return;
	algorithm_charge(&stored->limit, stored->state, &step->request, step->decision);
	algorithm_open(&stored->limit, stored->state, &step->request, step->open_ns, &(struct penstock_mark){ 0 });
	stored->exists = step->key->changed = true;
}

static bool begin_step(struct step_state *step, struct program_key *key, const struct unpacked_op *op,
                       struct moment now)
{
	step->key = key;
	step->open_ns = op->spec.open_ns;
	step->request = (struct limit_request){ op->cost, op->headroom, op->spec.limit.rate.max_wait_ns, now };
	return set_limit(key, &op->spec, now);
}

/* Returns: how many of the equal requests are admitted. */
static size_t charge_alone(struct program_key *key, const struct unpacked_op *op, size_t times, struct moment now)
{
	struct step_state step;
	size_t admitted = 0;
	if (!begin_step(&step, key, op, now))
		return 0;
	for (; admitted < times && check(&step); admitted++)
		charge(&step);
	return admitted;
}

/* Charges all the steps of one request, or none. Returns: whether it is admitted. */
static bool charge_together(const struct program *program, const struct program_step *steps, size_t count,
                            struct program_key *keys, struct moment now)
{
	struct step_state allowed[PROGRAM_KEYS_MAX];
	size_t allowed_count = 0;
	bool admitted = true;
	for (const struct program_step *step = steps; step < steps + count; step++) {
		const struct unpacked_op *op = &program->ops[step->op];
		struct step_state state;
		if (!begin_step(&state, &keys[step->key], op, now) || !check(&state))
			admitted &= op->opcode != OP_CHARGE;
		else if (op->cost)
			allowed[allowed_count++] = state;
	}
	for (size_t i = 0; admitted && i < allowed_count; i++)
		charge(&allowed[i]);
	return admitted;
}

static void adjust(const struct program *program, struct program_key *key, const struct unpacked_op *op,
                   struct moment now)
{
	struct stored_value *stored = &key->stored;
	if (op->opcode == OP_RESET) {
		const bool is_known = read_as(key, op->spec.limit.algorithm) && stored->exists;
		stored->limit.from_first_request = op->spec.limit.from_first_request;
		if (!is_known || !ps_window_reset(&stored->limit, stored->state))
			ps_program_key_init(program, key, NULL, 0, stored->state);
		key->changed = true;
	} else if (op->opcode != OP_REFUND && set_limit(key, &op->spec, now)) {
		key->changed |= ps_stored_adjust(stored, op->opcode == OP_TOP_UP ? PENSTOCK_TOP_UP : PENSTOCK_ADD_USE,
		                                 op->cost, op->has_mark ? &op->mark : NULL, now);
	} else if (op->opcode == OP_REFUND && read_as(key, op->spec.limit.algorithm) && stored->exists) {
		ps_stored_refund(stored, op->has_mark ? &op->mark : NULL, op->cost, now);
		key->changed = true;
	}
}

size_t ps_program_run(const struct program *program, struct program_key *keys, int64_t now_ns)
{
	const struct moment now = { now_ns, now_ns };
	size_t admitted = 0;
	for (const struct program_step *step = program->steps, *last; step < program->steps + program->step_count;
	     step = last + 1) {
		const struct unpacked_op *op = &program->ops[step->op];
		for (last = step; !last->times;)
			last++;
		if (last > step)
			admitted += charge_together(program, step, (size_t)(last - step) + 1, keys, now);
		else if (is_charge(op))
			admitted += charge_alone(&keys[step->key], op, step->times, now);
		else
			adjust(program, &keys[step->key], op, now);
	}
	return admitted;
}
