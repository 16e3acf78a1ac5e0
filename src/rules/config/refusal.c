#include "rules/config/refusal.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "rules/config/read.h"

enum {
	BODY_BYTES_MAX = 1 << 20
};

static const char PLAIN_TEXT[] = "text/plain; charset=utf-8";

static const char *const framing_headers[] = { "content-length", "transfer-encoding", "connection", "keep-alive",
	                                       "upgrade",        "trailer",           NULL };

static bool add_header(const struct rule_reader *reader, struct refusal *refusal, const char *name,
                       const struct yaml_node *yaml)
{
	const char *value = "";
	if (!ps_yaml_copy_text(yaml, &reader->rules->arena, &value, reader->error))
		return false;
	for (const char *c = value; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			return ps_yaml_fail(yaml, reader->error,
			                    "a header cannot hold a line break or another control character");
	if (text_is(penstock_text(name), "content-type")) {
		refusal->content_type = value;
		return true;
	}
	if (text_is(penstock_text(name), "refresh") && text_is(text_trim(penstock_text(value)), "{retry_after}")) {
		refusal->reloads = true;
		return true;
	}
	struct refusal_header *header = ARENA_APPEND(&reader->rules->arena, refusal->headers, refusal->header_count);
	if (!header || !(name = ps_arena_copy(&reader->rules->arena, penstock_text(name))))
		return ps_out_of_memory(reader->error);
	*header = (struct refusal_header){ name, text_trim(penstock_text(value)) };
	return true;
}

static bool read_headers(const struct rule_reader *reader, struct refusal *refusal, const struct yaml_node *map)
{
	if (!ps_yaml_map(map, reader->error))
		return false;
	for (uint32_t i = 0; map && i < map->count; i++) {
		const struct yaml_node *entry = &map->items[i];
		if (!is_plain_word(penstock_text(entry->name), "!#$%&'*+-.^_`|~"))
			return ps_yaml_fail_name(entry, reader->error, "`%.60s` is not a header's name", entry->name);
		if (text_is_one_of(penstock_text(entry->name), framing_headers))
			return ps_yaml_fail_name(entry, reader->error, "`%s` is the gateway's to set", entry->name);
		if (!add_header(reader, refusal, entry->name, entry))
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

bool ps_refusal_read_file(const struct rule_reader *reader, const struct yaml_node *yaml, struct penstock_text *text)
{
	char path[PATH_MAX], reason[128], *bytes = NULL;
	if (!ps_yaml_path(yaml, path, sizeof(path), reader->error))
		return false;
	const int status = ps_read_file(path, BODY_BYTES_MAX, &bytes, &text->length);
	if (status == -ENOMEM)
		return ps_out_of_memory(reader->error);
	if (status)
		return ps_yaml_fail(yaml, reader->error, "cannot read %.300s: %s", path,
		                    status == -EFBIG ? "it is larger than 1 MiB"
		                                     : strerror_r(-status, reason, sizeof(reason)));
	text->bytes = ps_arena_copy(&reader->rules->arena, (struct penstock_text){ bytes, text->length });
	free(bytes);
	return text->bytes || ps_out_of_memory(reader->error);
}

/* A Content-Type under `headers` has been read already, and wins. */
static bool read_body(const struct rule_reader *reader, struct refusal *refusal, const struct yaml_node *map)
{
	const struct yaml_node *body = ps_yaml_get(map, "body"), *file = ps_yaml_get(map, "file");
	const char *text = "";
	if (body && file)
		return ps_yaml_fail_name(file, reader->error, "give `body` or `file`, not both");
	if (!body && !file)
		return !refusal->content_type ||
		       ps_yaml_fail(map, reader->error, "a Content-Type needs a `body` or a `file`");
	if (!ps_yaml_copy_text(body, &reader->rules->arena, &text, reader->error))
		return false;
	refusal->body = penstock_text(text);
	if (file && !ps_refusal_read_file(reader, file, &refusal->body))
		return false;
	if (!refusal->content_type)
		refusal->content_type = file ? content_type_of(file->text) : PLAIN_TEXT;
	refusal->is_plain_text = refusal->content_type == PLAIN_TEXT;
	return refusal->content_type ||
	       ps_yaml_check(file, "is not .html, .json, .xml or .txt, so give its Content-Type under `headers`",
	                     reader->error);
}

static bool read_status(const struct rule_reader *reader, struct refusal *refusal, const struct yaml_node *map)
{
	const struct yaml_node *yaml = ps_yaml_get(map, "status"), *redirect = ps_yaml_get(map, "redirect");
	uint64_t status = redirect ? 302 : 0;
	if (!ps_yaml_integer(yaml, 200, 599, &status, reader->error))
		return false;
	refusal->status = (unsigned)status;
	if (status == 204 || status == 205 || status == 304)
		return ps_yaml_check(yaml, "allows no body, which a refusal has", reader->error);
	if (redirect && status / 100 != 3)
		return ps_yaml_check(yaml, "is not a redirect's status, such as 302, 303 or 307", reader->error);
	return !redirect || add_header(reader, refusal, "Location", redirect);
}

bool ps_refusal_read(const struct rule_reader *reader)
{
	const struct yaml_node *yaml = setting(reader, "on_refuse"), *upstream = ps_yaml_get(yaml, "upstream");
	if (!ps_yaml_names(yaml,
	                   NAMES("status", "headers", "body", "file", "redirect", "reload", "upstream", "waiting_room"),
	                   reader->error))
		return false;
	if (!yaml || yaml->count == (ps_yaml_get(yaml, "waiting_room") ? 1 : 0))
		return true;
	if (upstream && yaml->count > 1)
		return ps_yaml_fail_name(
		        upstream, reader->error,
		        "a fallback `upstream` gives the whole answer, so it stands alone in `on_refuse`");
	struct refusal *refusal = ps_arena_zeroed(&reader->rules->arena, 1, sizeof(*refusal));
	if (!refusal)
		return ps_out_of_memory(reader->error);
	reader->rule->refusal = refusal;
	refusal->has_upstream = upstream;
	return read_status(reader, refusal, yaml) && read_headers(reader, refusal, ps_yaml_get(yaml, "headers")) &&
	       ps_yaml_bool(ps_yaml_get(yaml, "reload"), &refusal->reloads, reader->error) &&
	       read_body(reader, refusal, yaml);
}

const struct refusal *ps_rule_refusal(const struct penstock_rule *rule)
{
	return rule ? rule_of(rule)->refusal : NULL;
}
