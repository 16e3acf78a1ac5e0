/* Traffic, through `penstock replay`. Saved with a BOM and CRLF, or gzipped, it must give the same decisions. */
#include <zlib.h>

#include "cli/command.h"
#include "fuzz.h"
#include "rules/yaml/document.h"

static const char *rules_path;

void fuzz_start(void)
{
	const char *yaml = "memory: 4MiB\n"
	                   "rules:\n"
	                   "- {name: ip, key: ip, algorithm: leaky-bucket, rate: 2/s}\n"
	                   "- {name: agent, match: {path: '/buy/{item}', header.user-agent: '*'},\n"
	                   "   algorithm: fixed-window, rate: 3/day, timezone: Asia/Shanghai, decimals: 2}\n"
	                   "- {name: permits, match: {method: POST}, concurrency: 1, max_wait: 1s}\n"
	                   "- {name: breaker, match: {query.a: b}, breaker: {failure_count: 1}}\n";
	penstock_rules_free(fuzz_rules(yaml));
	rules_path = fuzz_file(1, penstock_text(yaml));
}

static struct penstock_text gzipped(struct penstock_text text, struct buffer *out)
{
	z_stream stream = { .next_in = (Bytef *)text.bytes, .avail_in = (uInt)text.length };
	REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, 9 + 16, 1, Z_DEFAULT_STRATEGY) == Z_OK);
	REQUIRE(buffer_reserve(out, deflateBound(&stream, text.length)));
	stream.next_out = (Bytef *)out->bytes;
	stream.avail_out = (uInt)out->capacity;
	REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
	return (struct penstock_text){ out->bytes, stream.total_out };
}

static int decide(struct penstock_text traffic, struct buffer *output)
{
	return fuzz_command(replay_command, NAMES("replay", rules_path, fuzz_file(0, traffic), "--decisions"), output);
}

void fuzz(struct penstock_text input)
{
	static struct buffer output, again, variant;
	const int status = decide(input, &output);
	REQUIRE(status == EXIT_OK || status == EXIT_BAD_INPUT);
	if (status != EXIT_OK)
		return;
	buffer_clear(&variant);
	if (fuzz_is_plain(input) && fuzz_random(2)) {
		REQUIRE(decide((fuzz_random(2) ? fuzz_as_windows_saves : gzipped)(input, &variant), &again) == EXIT_OK);
		REQUIRE_SAME(buffer_text(&output), buffer_text(&again));
	} else {
		const char *path = fuzz_file(0, input);
		REQUIRE(fuzz_command(replay_command,
		                     NAMES("replay", rules_path, path, "--compare=ip", "--html=/dev/null"),
		                     &again) == EXIT_OK);
	}
}
