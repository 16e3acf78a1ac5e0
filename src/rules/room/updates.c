#include "rules/room/updates.h"

#define SPECIAL (~LINE_ID_MASK)
#define RECORD_BYTES ((size_t)5)

enum special {
	SPECIAL_LINE,
	SPECIAL_SPENT,
};

static void add_record(struct room_outbox *outbox, uint8_t byte, uint32_t word)
{
	wire_put(wire_put(outbox->bytes + outbox->length, byte, 1), word, 4);
	outbox->length += RECORD_BYTES;
}

void ps_outbox_add(struct room_outbox *outbox, struct room_update update, int64_t now_s)
{
	if (outbox->length + 2 * RECORD_BYTES > OUTBOX_BYTES)
		return;
	if (!outbox->length)
		outbox->since_s = now_s;
	if (!outbox->length || outbox->line != update.line)
		add_record(outbox, SPECIAL_LINE, SPECIAL | update.line);
	outbox->line = update.line;
	add_record(outbox, update.spent ? SPECIAL_SPENT : update.stamp, (update.spent ? SPECIAL : 0) | update.serial);
}

bool ps_update_read(struct wire_reader *records, struct room_update *update)
{
	while (records->rest.length >= RECORD_BYTES) {
		const uint8_t byte = (uint8_t)wire_take(records, 1);
		const uint32_t word = (uint32_t)wire_take(records, 4);
		if (word & SPECIAL && byte == SPECIAL_LINE) {
			update->line = word & ~SPECIAL;
			continue;
		}
		*update = (struct room_update){ update->line, word & ~SPECIAL, word & SPECIAL, byte };
		return true;
	}
	return false;
}
