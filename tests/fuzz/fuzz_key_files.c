/* An operator's file of keys, and after a separator the records of standing overrides as they are stored. Each row that
 * is read must be a JSON object, and neither a byte order mark nor CRLF may change it. A record must read back as it is
 * written. */
#include "cli/admin/key_file.h"
#include "cli/common/errors.h"
#include "fuzz.h"
#include "node/standing/record.h"

static struct key_file_form forms[3];

void fuzz_start(void)
{
	forms[0] = (struct key_file_form){ json_pack("{s:[s]}", "key", "header.x-user"), "limit", false };
	forms[1] = (struct key_file_form){ json_pack("{s:[s, s], s:b}", "key", "ip", "query.item", "tiered", true),
		                           "amount", true };
	forms[2] = (struct key_file_form){ forms[0].rule, NULL, false };
}

static void read_file(struct penstock_text text, const struct key_file_form *form)
{
	static struct buffer variant;
	struct key_file file, again;
	const int status = key_file_read(fuzz_file(0, text), form, &file);
	REQUIRE(status == EXIT_OK || status == EXIT_BAD_INPUT);
	size_t count = 0;
	for (struct penstock_text rest = { file.rows->str, file.rows->len }; rest.length; count++) {
		const struct penstock_text row = text_cut(&rest, '\n');
		json_t *value = json_loadb(row.bytes, row.length, JSON_REJECT_DUPLICATES, NULL);
		REQUIRE(json_is_object(value));
		json_decref(value);
	}
	REQUIRE(count == file.numbers->len);
	if (!status && fuzz_is_plain(text) && !strstr(file.rows->str, "\\")) {
		buffer_clear(&variant);
		REQUIRE(key_file_read(fuzz_file(0, fuzz_as_windows_saves(text, &variant)), form, &again) == EXIT_OK);
		REQUIRE_SAME(penstock_text(file.rows->str), penstock_text(again.rows->str));
		key_file_free(&again);
	}
	key_file_free(&file);
}

static void read_records(struct penstock_text bytes)
{
	static struct buffer written;
	for (struct standing_record record, again; ps_standing_record_take(&bytes, &record);) {
		buffer_clear(&written);
		ps_standing_record_write(&record, &written);
		struct penstock_text rest = buffer_text(&written);
		REQUIRE(ps_standing_record_take(&rest, &again) && !rest.length);
		REQUIRE(!ps_standing_record_compare(&record, &again) && key_equals(record.hash, again.hash));
	}
}

void fuzz(struct penstock_text input)
{
	const struct penstock_text text = fuzz_cut(&input, FUZZ_SEPARATOR);
	for (size_t i = 0; i < LENGTH_OF(forms); i++)
		read_file(text, &forms[i]);
	read_records(input);
}
