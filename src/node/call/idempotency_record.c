#include "node/call/idempotency_record.h"

#include "util/wire.h"

#define RECORD_VERSION 2
#define HEAD_BYTES 36

void ps_idempotency_record_write(const struct idempotency_record *record, struct buffer *out)
{
	char head[HEAD_BYTES];
	char *at = wire_put(wire_put(head, RECORD_VERSION, 1), (uint64_t)record->answered_unix_us, 7);
	at = wire_put(wire_put(at, record->nonce, 8), record->request_hash, 8);
	wire_put(wire_put(at, record->receipt.issuer, 8), record->receipt.serial, 4);
	buffer_append_bytes(out, head, sizeof(head));
	buffer_append(out, record->answer);
}

bool ps_idempotency_record_read(struct penstock_text bytes, struct idempotency_record *record)
{
	struct wire_reader wire = { bytes, false };
	const uint64_t version = wire_take(&wire, 1);
	if (version == FIRST_RECORD_VERSION && bytes.length == FIRST_RECORD_BYTES) {
		*record = (struct idempotency_record){ .answered_unix_us = bytes.bytes[1] != 0,
			                               .request_hash = (uint64_t)wire_get(bytes.bytes + 8, 8),
			                               .answer = bytes };
		return true;
	}
	record->answered_unix_us = (int64_t)wire_take(&wire, 7);
	record->nonce = wire_take(&wire, 8);
	record->request_hash = wire_take(&wire, 8);
	record->receipt.issuer = wire_take(&wire, 8);
	record->receipt.serial = (uint32_t)wire_take(&wire, 4);
	record->answer = wire.rest;
	return version == RECORD_VERSION && !wire.failed;
}

void ps_idempotency_record_from_words(const uint64_t words[FIRST_RECORD_WORDS], char bytes[FIRST_RECORD_BYTES])
{
	static const uint8_t word_bytes[FIRST_RECORD_WORDS] = { 1, 1, 1, 4, 8, 8, 8, 8, 8, 8, 8, 8, 4, 4 };
	char *at = wire_put(bytes, FIRST_RECORD_VERSION, 1);
	for (size_t i = 0; i < FIRST_RECORD_WORDS; i++)
		at = wire_put(at, words[i], word_bytes[i]);
}
