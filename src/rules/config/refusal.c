#include "rules/config/refusal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "rules/config/read.h"
#include "util/text.h"

enum {
	BODY_BYTES_MAX = 1 << 20
};

static const char PLACEHOLDER[] = "{retry_after}";
static const char PLAIN_TEXT[] = "text/plain; charset=utf-8";

struct refusal_reader {
	struct arena *arena;
	struct penstock_error *error;
	struct refusal *refusal;
	struct refusal_header *headers;
	const char *content_type;
};

static bool is_token(const char *name)
{
	const char *end = name;
	while (is_letter(*end) || is_digit(*end) || (*end && strchr("!#$%&'*+-.^_`|~", *end)))
		end++;
	return end > name && !*end;
}

static bool frames_the_message(const char *name)
{
	const char *const *framing =
	        NAMES("content-length", "transfer-encoding", "connection", "keep-alive", "upgrade", "trailer");
	while (*framing && !text_is(penstock_text(name), *framing))
		framing++;
	return *framing;
}

static bool add_header(struct refusal_reader *reader, const char *name, const struct yaml_node *yaml)
{
	const char *value = "";
	if (!ps_yaml_copy_text(yaml, reader->arena, &value, reader->error))
		return false;
	for (const char *c = value; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			return ps_yaml_fail(yaml, reader->error,
			                    "a header cannot hold a line break or another control character");
	if (text_is(penstock_text(name), "content-type")) {
		reader->content_type = value;
		return true;
	}
	struct refusal_header *header = ARENA_APPEND(reader->arena, reader->headers, reader->refusal->header_count);
	if (!header || !(name = ps_arena_copy(reader->arena, penstock_text(name))))
		return ps_out_of_memory(reader->error);
	*header = (struct refusal_header){ name, text_trim(penstock_text(value)) };
	reader->refusal->headers = reader->headers;
	return true;
}

static bool read_headers(struct refusal_reader *reader, const struct yaml_node *map)
{
	if (!ps_yaml_map(map, reader->error))
		return false;
	for (uint32_t i = 0; map && i < map->count; i++) {
		const struct yaml_node *entry = &map->items[i];
		if (!is_token(entry->name))
			return ps_yaml_fail_name(entry, reader->error, "`%.60s` is not a header's name", entry->name);
		if (frames_the_message(entry->name))
			return ps_yaml_fail_name(entry, reader->error, "`%s` is the gateway's to set", entry->name);
		if (!add_header(reader, entry->name, entry))
			return false;
	}
	return true;
}

static const char *content_type_of(const char *path)
{
	static const char *const types[][2] = {
		{ ".html", "text/html; charset=utf-8" },
		{ ".htm", "text/html; charset=utf-8" },
		{ ".json", "application/json" },
		{ ".xml", "application/xml" },
		{ ".txt", PLAIN_TEXT },
	};
	const char *extension = strrchr(path, '.');
	for (size_t i = 0; extension && i < LENGTH_OF(types); i++)
		if (text_is(penstock_text(extension), types[i][0]))
			return types[i][1];
	return NULL;
}

bool ps_refusal_read_file(const struct yaml_node *yaml, struct arena *arena, struct penstock_text *text,
                          struct penstock_error *error)
{
	char path[PATH_MAX], reason[128], *bytes = NULL;
	size_t length = 0;
	if (!ps_yaml_path(yaml, path, sizeof(path), error))
		return false;
	const int status = ps_read_file(path, BODY_BYTES_MAX, &bytes, &length);
	if (status == -ENOMEM)
		return ps_out_of_memory(error);
	if (status)
		return ps_yaml_fail(yaml, error, "cannot read %.300s: %s", path,
		                    status == -EFBIG ? "it is larger than 1 MiB"
		                                     : strerror_r(-status, reason, sizeof(reason)));
	*text = (struct penstock_text){ ps_arena_copy(arena, (struct penstock_text){ bytes, length }), length };
	free(bytes);
	return text->bytes || ps_out_of_memory(error);
}

static bool read_file(struct refusal_reader *reader, const struct yaml_node *yaml)
{
	struct refusal *refusal = reader->refusal;
	if (!ps_refusal_read_file(yaml, reader->arena, &refusal->body, reader->error))
		return false;
	refusal->content_type = reader->content_type ? reader->content_type : content_type_of(yaml->text);
	return refusal->content_type ||
	       ps_yaml_check(yaml, "is not .html, .json, .xml or .txt, so give its Content-Type under `headers`",
	                     reader->error);
}

static bool read_body(struct refusal_reader *reader, const struct yaml_node *map)
{
	const struct yaml_node *body = ps_yaml_get(map, "body"), *file = ps_yaml_get(map, "file");
	const char *text = "";
	if (body && file)
		return ps_yaml_fail_name(file, reader->error, "give `body` or `file`, not both");
	if (file)
		return read_file(reader, file);
	if (!body)
		return !reader->content_type ||
		       ps_yaml_fail(map, reader->error, "a Content-Type needs a `body` or a `file`");
	if (!ps_yaml_copy_text(body, reader->arena, &text, reader->error))
		return false;
	reader->refusal->body = penstock_text(text);
	reader->refusal->content_type = reader->content_type ? reader->content_type : PLAIN_TEXT;
	return true;
}

static bool read_status(struct refusal_reader *reader, const struct yaml_node *yaml, const struct yaml_node *redirect)
{
	uint64_t status = redirect ? 302 : 0;
	if (!ps_yaml_integer(yaml, 200, 599, &status, reader->error))
		return false;
	reader->refusal->status = (unsigned)status;
	if (status == 204 || status == 205 || status == 304)
		return ps_yaml_check(yaml, "allows no body, which a refusal has", reader->error);
	if (redirect && status / 100 != 3)
		return ps_yaml_check(yaml, "is not a redirect's status, such as 302, 303 or 307", reader->error);
	return !redirect || add_header(reader, "Location", redirect);
}

bool ps_refusal_read(const struct yaml_node *yaml, struct arena *arena, const struct refusal **refusal,
                     struct penstock_error *error)
{
	if (!ps_yaml_names(yaml, NAMES("status", "headers", "body", "file", "redirect", "upstream", "waiting_room"),
	                   error))
		return false;
	if (!yaml || yaml->count == (ps_yaml_get(yaml, "waiting_room") ? 1 : 0))
		return true;
	struct refusal_reader reader = { arena, error, .refusal = ps_arena_zeroed(arena, 1, sizeof(struct refusal)) };
	if (!(*refusal = reader.refusal))
		return ps_out_of_memory(error);
	const struct yaml_node *upstream = ps_yaml_get(yaml, "upstream");
	reader.refusal->has_upstream = upstream;
	if (upstream && yaml->count > 1)
		return ps_yaml_fail_name(
		        upstream, error,
		        "a fallback `upstream` gives the whole answer, so it stands alone in `on_refuse`");
	return read_status(&reader, ps_yaml_get(yaml, "status"), ps_yaml_get(yaml, "redirect")) &&
	       read_headers(&reader, ps_yaml_get(yaml, "headers")) && read_body(&reader, yaml);
}

const struct refusal *ps_rule_refusal(const struct penstock_rule *rule)
{
	return rule ? rule_of(rule)->refusal : NULL;
}

size_t ps_refusal_fill(struct penstock_text template, int64_t retry_after_ns, char *buffer)
{
	const uint64_t ns = retry_after_ns > 0 ? (uint64_t)retry_after_ns : 0;
	const struct penstock_amount seconds = { (ns + PENSTOCK_SECOND - 1) / PENSTOCK_SECOND, 0 };
	char digits[PENSTOCK_AMOUNT_SIZE], *end = buffer;
	while (template.length) {
		const char *found = memmem(template.bytes, template.length, PLACEHOLDER, strlen(PLACEHOLDER));
		const size_t plain = found ? (size_t)(found - template.bytes) : template.length;
		end = mempcpy(end, template.bytes, plain);
		if (!found)
			break;
		penstock_amount_format(seconds, digits);
		end = mempcpy(end, digits, strlen(digits));
		template = text_from(template, plain + strlen(PLACEHOLDER));
	}
	return (size_t)(end - buffer);
}
