#include "node/standing/record.h"

#include "rules/value/quantity.h"

#define RECORD_FORMAT 1
#define RULE_BYTES_MAX 255
#define LABEL_BYTES 8

enum record_kind {
	KIND_ENDED,
	KIND_NAMED,
	KIND_MASKED,
};

static enum record_kind kind_of(const struct standing_record *record)
{
	return !record->value.is_set ? KIND_ENDED : record->is_masked ? KIND_MASKED : KIND_NAMED;
}

void ps_standing_record_write(const struct standing_record *record, struct buffer *out)
{
	char *at =
	        buffer_open(out, record->rule.length + record->name.length + KEY_BYTES + 8 * (size_t)VARINT_BYTES_MAX);
	if (!at)
		return;
	at = put_text(wire_put_varint(wire_put(at, RECORD_FORMAT, 1), record->rule.length), record->rule);
	at = wire_put(wire_put_key(wire_put(at, record->scheme, 4), record->hash), (uint64_t)record->made_us, 8);
	at = wire_put(at, kind_of(record), 1);
	if (record->value.is_set) {
		at = wire_put_varint(wire_put_varint(at, record->value.count.units), record->value.count.decimals);
		at = wire_put_varint(at, (uint64_t)record->value.period_ns);
		at = put_text(wire_put_varint(at, record->name.length), record->name);
	}
	buffer_close(out, at);
}

static bool take_limit(struct wire_reader *wire, struct standing_record *record)
{
	const uint64_t units = wire_take_varint(wire), decimals = wire_take_varint(wire);
	const uint64_t period_ns = wire_take_varint(wire);
	const struct penstock_text name = record->name = wire_bytes(wire, wire_take_varint(wire));
	record->value = (struct standing_value){ true, { units, (unsigned)decimals }, (int64_t)period_ns };
	return (units <= PENSTOCK_COUNT_MAX || units == PENSTOCK_UNLIMITED) && decimals <= DECIMALS_MAX &&
	       period_ns <= PENSTOCK_PERIOD_MAX && name.length && name.length <= STANDING_NAME_BYTES_MAX &&
	       (record->is_masked ? name.length == LABEL_BYTES : !name.bytes[name.length - 1]);
}

bool ps_standing_record_take(struct penstock_text *bytes, struct standing_record *record)
{
	struct wire_reader wire = { .rest = *bytes };
	if (wire_take(&wire, 1) != RECORD_FORMAT)
		return false;
	*record = (struct standing_record){ .rule = wire_bytes(&wire, wire_take_varint(&wire)), .name = TEXT("") };
	record->scheme = (uint32_t)wire_take(&wire, 4);
	record->hash = wire_take_key(&wire);
	record->made_us = (int64_t)wire_take(&wire, 8);
	const uint64_t kind = wire_take(&wire, 1);
	record->is_masked = kind == KIND_MASKED;
	const bool is_valid = kind <= KIND_MASKED && (kind == KIND_ENDED || take_limit(&wire, record));
	*bytes = wire.rest;
	return is_valid && !wire.failed && record->made_us > 0 && record->made_us < PENSTOCK_TIME_MAX &&
	       record->rule.length <= RULE_BYTES_MAX && !memchr(record->rule.bytes, '\0', record->rule.length);
}

int ps_standing_record_compare(const struct standing_record *first, const struct standing_record *second)
{
	const uint64_t pairs[][2] = {
		{ (uint64_t)first->made_us, (uint64_t)second->made_us },
		{ kind_of(first), kind_of(second) },
		{ first->value.count.units, second->value.count.units },
		{ first->value.count.decimals, second->value.count.decimals },
		{ (uint64_t)first->value.period_ns, (uint64_t)second->value.period_ns },
		{ first->name.length, second->name.length },
	};
	for (size_t i = 0; i < LENGTH_OF(pairs); i++)
		if (pairs[i][0] != pairs[i][1])
			return pairs[i][0] > pairs[i][1] ? 1 : -1;
	return memcmp(first->name.bytes, second->name.bytes, first->name.length);
}
