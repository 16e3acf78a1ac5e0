/* Builds the tree from libyaml's events. Those come before aliases are expanded, so the limits on size and depth are
 * checked before a small file can expand into a huge tree. */
#include "rules/yaml/document.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <yaml.h>

#include "util/arithmetic.h"
#include "util/error.h"
#include "util/map.h"

struct yaml_document {
	struct arena arena;
	const char *path;
	struct yaml_node root;
};

struct yaml_anchor {
	struct yaml_node yaml;
	size_t size; /* what an alias of it adds to yaml_reader.size */
	bool complete;
};

struct yaml_reader {
	struct yaml_document *document;
	struct penstock_error *error;
	struct penstock_text source, unread;
	yaml_parser_t parser;
	yaml_event_t event;
	size_t size; /* nodes so far, with aliases expanded; long text counts as several */
	bool has_tags;

	struct yaml_node *stack; /* the items of every list and map that is still open */
	size_t stack_count, stack_capacity;

	struct arena scratch;
	struct map anchor_names;
	struct yaml_anchor *anchors;
	size_t anchor_count;
};

enum {
	TEXT_BYTES_PER_NODE = 64
};

static struct yaml_node node_at(const struct yaml_reader *reader, yaml_mark_t mark)
{
	return (struct yaml_node){
		.document = reader->document,
		.line = (uint32_t)mark.line + 1,
		.column = (uint32_t)mark.column + 1,
	};
}

/* For bytes that it cannot decode, libyaml gives only an offset. */
static yaml_mark_t mark_of_offset(struct penstock_text source, size_t offset)
{
	yaml_mark_t mark = { 0 };
	for (size_t i = 0; i < offset && i < source.length; i++) {
		mark.line += source.bytes[i] == '\n';
		mark.column = source.bytes[i] == '\n' ? 0 : mark.column + 1;
	}
	return mark;
}

static const char *hint_for(const struct yaml_reader *reader)
{
	const yaml_parser_t *parser = &reader->parser;
	if (parser->error == YAML_READER_ERROR)
		return "; save the file as UTF-8";
	if (memmem(reader->source.bytes, reader->source.length, "\xc2\xa0", 2))
		return "; the file has a no-break space (U+00A0), which YAML does not take for a space";
	if (text_starts(text_trim(reader->source), "```"))
		return "; remove the Markdown fence around the text";
	if (text_starts(text_trim(reader->source), "//") ||
	    memmem(reader->source.bytes, reader->source.length, " // ", 4))
		return "; a comment starts with #, not //";
	if (strstr(parser->problem, "cannot start any token") || strstr(parser->problem, "tab character"))
		return "; indent with spaces, not tabs, and quote text that starts with @, % or `";
	if (parser->context && (strstr(parser->context, "flow") || strstr(parser->context, "alias")))
		return "; quote text that starts with * or holds { } [ ] or a comma";
	return "";
}

/* %TAG is refused because it can take quadratic time: libyaml compares each with all before it, and copies its prefix
 * to every use. Two directives are built in. */
static bool has_tag_directive(const yaml_parser_t *parser)
{
	return parser->tag_directives.top - parser->tag_directives.start > 2;
}

static int read_input(void *context, unsigned char *bytes, size_t room, size_t *length)
{
	struct yaml_reader *reader = context;
	*length = least(room, reader->unread.length);
	if (*length) {
		memcpy(bytes, reader->unread.bytes, *length);
		reader->unread = text_from(reader->unread, *length);
	}
	reader->has_tags = has_tag_directive(&reader->parser);
	return !reader->has_tags;
}

static bool next_event(struct yaml_reader *reader)
{
	yaml_event_delete(&reader->event);
	const yaml_parser_t *parser = &reader->parser;
	const struct yaml_node start = node_at(reader, parser->mark);
	const bool parsed = yaml_parser_parse(&reader->parser, &reader->event);
	if (reader->has_tags || has_tag_directive(parser))
		return ps_yaml_fail(&start, reader->error, "%%TAG directives are not supported");
	if (parsed)
		return true;
	if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
		return ps_out_of_memory(reader->error);
	const struct yaml_node place = node_at(reader, parser->error == YAML_READER_ERROR
	                                                       ? mark_of_offset(reader->source, parser->problem_offset)
	                                                       : parser->problem_mark);
	if (!parser->context)
		return ps_yaml_fail(&place, reader->error, "not valid YAML: %s%s", parser->problem, hint_for(reader));
	return ps_yaml_fail(&place, reader->error, "not valid YAML: %s %s from line %zu%s", parser->problem,
	                    parser->context, parser->context_mark.line + 1, hint_for(reader));
}

static bool add_size(struct yaml_reader *reader, const struct yaml_node *place, size_t size)
{
	reader->size += size;
	return reader->size <= DOCUMENT_NODES_MAX ||
	       ps_yaml_fail(place, reader->error, "the file holds more than %d values, with its aliases expanded",
	                    DOCUMENT_NODES_MAX);
}

struct env_reference {
	size_t length; /* of the whole ${...}; 0 if there is none */
	struct penstock_text name, fallback;
};

/* The ${NAME} or ${NAME:-FALLBACK} that the text starts with. */
static struct env_reference variable_at(const char *text)
{
	struct env_reference variable = { 0 };
	if (text[0] != '$' || text[1] != '{')
		return variable;
	const char *end = text + 2;
	while (is_letter(*end) || is_digit(*end) || *end == '_')
		end++;
	variable.name = text_between(text + 2, end);
	if (end[0] == ':' && end[1] == '-') {
		variable.fallback = (struct penstock_text){ end + 2, strcspn(end + 2, "{}") };
		end += 2 + variable.fallback.length;
	}
	variable.length = *end == '}' && variable.name.length ? (size_t)(end + 1 - text) : 0;
	return variable;
}

/* Write the text to `out` with its environment variables filled in, or only measure it if `out` is NULL. $${NAME}
 * stands for ${NAME}. If a variable is not set, the node becomes YAML_UNSET. Returns: the length. */
static size_t expand(struct yaml_reader *reader, const char *text, char *out, struct yaml_node *yaml)
{
	size_t length = 0;
	while (*text && length <= DOCUMENT_BYTES_MAX) {
		const struct env_reference variable = variable_at(text);
		struct penstock_text piece = { text, 1 };
		if (variable.length) {
			const char *name = ps_arena_copy(&reader->document->arena, variable.name);
			if (!name)
				return 0;
			const char *value = getenv(name);
			if (!value && !variable.fallback.bytes) {
				yaml->kind = YAML_UNSET;
				yaml->text = name;
				return 0;
			}
			piece = value && (*value || !variable.fallback.bytes) ? penstock_text(value)
			                                                      : variable.fallback;
			text += variable.length;
		} else {
			text += text[0] == '$' && variable_at(text + 1).length ? 2 : 1;
		}
		if (out)
			memcpy(out + length, piece.bytes, piece.length);
		length += piece.length;
	}
	return length;
}

static bool read_scalar(struct yaml_reader *reader, struct yaml_node *yaml, bool is_name)
{
	const struct penstock_text raw = { (const char *)reader->event.data.scalar.value,
		                           reader->event.data.scalar.length };
	if (text_has(raw, '\0'))
		return ps_yaml_fail(yaml, reader->error, "text cannot hold a NUL character");
	if (!is_name && reader->event.data.scalar.plain_implicit &&
	    (!raw.length || text_is(raw, "~") || text_is(raw, "null")))
		return true;
	yaml->kind = YAML_TEXT;
	const size_t length = expand(reader, raw.bytes, NULL, yaml);
	if (reader->document->arena.exhausted)
		return ps_out_of_memory(reader->error);
	if (yaml->kind == YAML_UNSET)
		return true;
	if (length > DOCUMENT_BYTES_MAX)
		return ps_yaml_fail(yaml, reader->error, "this text is too long, with its variables filled in");
	if (!add_size(reader, yaml, length / TEXT_BYTES_PER_NODE))
		return false;
	char *text = ps_arena_zeroed(&reader->document->arena, length + 1, 1);
	yaml->text = text;
	if (text)
		expand(reader, raw.bytes, text, yaml);
	return !reader->document->arena.exhausted || ps_out_of_memory(reader->error);
}

static bool read_alias(struct yaml_reader *reader, struct yaml_node *yaml)
{
	const char *name = (const char *)reader->event.data.alias.anchor;
	const uint32_t index = ps_map_get(&reader->anchor_names, penstock_text(name));
	if (index == MAP_NONE || !reader->anchors[index].complete)
		return ps_yaml_fail(yaml, reader->error,
		                    "no earlier value is marked &%.60s; quote text that starts with *", name);
	if (!add_size(reader, yaml, reader->anchors[index].size))
		return false;
	*yaml = reader->anchors[index].yaml;
	return true;
}

static bool push(struct yaml_reader *reader, struct yaml_node item)
{
	if (reader->stack_count == reader->stack_capacity) {
		const size_t room = reader->stack_capacity ? 2 * reader->stack_capacity : 64;
		struct yaml_node *stack = reallocarray(reader->stack, room, sizeof(*stack));
		if (!stack)
			return ps_out_of_memory(reader->error);
		reader->stack = stack;
		reader->stack_capacity = room;
	}
	reader->stack[reader->stack_count++] = item;
	return true;
}

static bool read_node(struct yaml_reader *reader, struct yaml_node *yaml, unsigned depth, bool is_name);

static bool read_entry(struct yaml_reader *reader, struct yaml_node *entry, unsigned depth)
{
	struct yaml_node name;
	if (!read_node(reader, &name, depth, true))
		return false;
	if (name.kind == YAML_LIST || name.kind == YAML_MAP)
		return ps_yaml_fail(&name, reader->error, "expected a name; quote text that starts with { or [");
	if (!ps_yaml_is_text(&name, reader->error) || !next_event(reader) || !read_node(reader, entry, depth, false))
		return false;
	entry->name = name.text;
	entry->name_line = name.line;
	entry->name_column = name.column;
	return true;
}

/* Add the entries of the maps under `<<` whose names are not there yet. */
static bool merge(struct yaml_reader *reader, const struct yaml_node *merged, struct map *names, struct arena *arena)
{
	size_t count;
	for (const struct yaml_node *map = ps_yaml_items(merged, &count); count--; map++) {
		if (!ps_yaml_map(map, reader->error))
			return false;
		for (uint32_t i = 0; i < map->count; i++) {
			const uint32_t next = (uint32_t)reader->stack_count;
			const uint32_t place = ps_map_add(names, arena, penstock_text(map->items[i].name), next);
			if (place == MAP_NONE)
				return ps_out_of_memory(reader->error);
			if (place == next && !push(reader, map->items[i]))
				return false;
		}
	}
	return true;
}

/* Refuse a repeated name among the entries from `first` on, and resolve `<<`. */
static bool resolve_names(struct yaml_reader *reader, size_t first, struct arena *arena)
{
	struct map names = { 0 };
	for (size_t i = first; i < reader->stack_count; i++) {
		const struct yaml_node *entry = &reader->stack[i];
		const uint32_t earlier = ps_map_add(&names, arena, penstock_text(entry->name), (uint32_t)i);
		if (earlier == MAP_NONE)
			return ps_out_of_memory(reader->error);
		if (earlier != i)
			return ps_yaml_fail_name(entry, reader->error,
			                         "`%.60s` is given twice; the first is on line %u", entry->name,
			                         reader->stack[earlier].name_line);
	}
	const uint32_t at = ps_map_get(&names, penstock_text("<<"));
	if (at == MAP_NONE)
		return true;
	const struct yaml_node merged = reader->stack[at];
	if (!merge(reader, &merged, &names, arena))
		return false;
	memmove(&reader->stack[at], &reader->stack[at + 1], (--reader->stack_count - at) * sizeof(merged));
	return true;
}

static bool close_collection(struct yaml_reader *reader, struct yaml_node *yaml, size_t first)
{
	struct arena arena = { 0 };
	const bool is_resolved = yaml->kind == YAML_LIST || resolve_names(reader, first, &arena);
	ps_arena_free(&arena);
	if (!is_resolved)
		return false;
	yaml->count = (uint32_t)(reader->stack_count - first);
	struct yaml_node *items = ps_arena_take(&reader->document->arena, yaml->count * sizeof(*items));
	if (!items)
		return ps_out_of_memory(reader->error);
	for (uint32_t i = 0; i < yaml->count; i++)
		items[i] = reader->stack[first + i];
	yaml->items = items;
	reader->stack_count = first;
	return true;
}

static bool read_collection(struct yaml_reader *reader, struct yaml_node *yaml, unsigned depth)
{
	if (depth >= DOCUMENT_DEPTH_MAX)
		return ps_yaml_fail(yaml, reader->error, "lists and maps nest more than %d deep", DOCUMENT_DEPTH_MAX);
	yaml->kind = reader->event.type == YAML_MAPPING_START_EVENT ? YAML_MAP : YAML_LIST;
	const size_t first = reader->stack_count;
	while (next_event(reader)) {
		if (reader->event.type == YAML_MAPPING_END_EVENT || reader->event.type == YAML_SEQUENCE_END_EVENT)
			return close_collection(reader, yaml, first);
		struct yaml_node item;
		const bool read = yaml->kind == YAML_MAP ? read_entry(reader, &item, depth + 1)
		                                         : read_node(reader, &item, depth + 1, false);
		if (!read || !push(reader, item))
			return false;
	}
	return false;
}

/* Returns: the anchor's index, or MAP_NONE if memory ran out. */
static uint32_t open_anchor(struct yaml_reader *reader, const yaml_char_t *name)
{
	const uint32_t index = ps_map_add(&reader->anchor_names, &reader->scratch, penstock_text((const char *)name),
	                                  (uint32_t)reader->anchor_count);
	if (index == reader->anchor_count && !ARENA_APPEND(&reader->scratch, reader->anchors, reader->anchor_count))
		return MAP_NONE;
	return index;
}

/* Read the node that starts with the current event. */
static bool read_node(struct yaml_reader *reader, struct yaml_node *yaml, unsigned depth, bool is_name)
{
	const yaml_event_t *event = &reader->event;
	*yaml = node_at(reader, event->start_mark);
	if (event->type == YAML_ALIAS_EVENT)
		return read_alias(reader, yaml);
	const bool scalar = event->type == YAML_SCALAR_EVENT;
	const yaml_char_t *anchor_name = scalar                                    ? event->data.scalar.anchor
	                                 : event->type == YAML_MAPPING_START_EVENT ? event->data.mapping_start.anchor
	                                                                           : event->data.sequence_start.anchor;
	const uint32_t anchor = anchor_name ? open_anchor(reader, anchor_name) : MAP_NONE;
	if (anchor_name && anchor == MAP_NONE)
		return ps_out_of_memory(reader->error);
	if (reader->anchor_count > DOCUMENT_ANCHORS_MAX)
		return ps_yaml_fail(yaml, reader->error, "the file has more than %d anchors", DOCUMENT_ANCHORS_MAX);
	const size_t size_before = reader->size;
	if (!add_size(reader, yaml, 1) ||
	    !(scalar ? read_scalar(reader, yaml, is_name) : read_collection(reader, yaml, depth)))
		return false;
	if (anchor != MAP_NONE)
		reader->anchors[anchor] = (struct yaml_anchor){ *yaml, reader->size - size_before, true };
	return true;
}

/* Empty documents, such as a stray --- leaves, are passed over. */
static bool read_stream(struct yaml_reader *reader)
{
	struct yaml_node *root = &reader->document->root;
	*root = node_at(reader, (yaml_mark_t){ 0 });
	while (next_event(reader)) {
		if (reader->event.type == YAML_STREAM_END_EVENT)
			return true;
		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		struct yaml_node yaml;
		if (!next_event(reader) || !read_node(reader, &yaml, 0, false))
			return false;
		if (yaml.kind == YAML_EMPTY)
			continue;
		if (root->kind != YAML_EMPTY)
			return ps_yaml_fail(&yaml, reader->error, "a second YAML document starts here; remove the ---");
		*root = yaml;
	}
	return false;
}

/* Returns: NULL if memory ran out. */
static struct yaml_document *document_new(const char *path)
{
	struct yaml_document *document = calloc(1, sizeof(*document));
	if (document && (document->path = ps_arena_copy(&document->arena, penstock_text(path))))
		return document;
	ps_document_free(document);
	return NULL;
}

/* Point a node that was copied from another document at copies of all that it holds. Check the arena afterwards. */
static void copy_contents(struct yaml_document *document, struct yaml_node *yaml)
{
	struct arena *arena = &document->arena;
	yaml->document = document;
	if (yaml->name)
		yaml->name = ps_arena_copy(arena, penstock_text(yaml->name));
	if (yaml->kind == YAML_TEXT || yaml->kind == YAML_UNSET) {
		yaml->text = ps_arena_copy(arena, penstock_text(yaml->text));
		return;
	}
	struct yaml_node *items = ps_arena_zeroed(arena, yaml->count, sizeof(*items));
	for (uint32_t i = 0; items && i < yaml->count; i++) {
		items[i] = yaml->items[i];
		copy_contents(document, &items[i]);
	}
	yaml->items = items;
}

struct yaml_document *ps_document_extract(const struct yaml_node *root, const char *section)
{
	struct yaml_document *document = document_new(root->document->path);
	if (!document)
		return NULL;
	document->root = *root;
	document->root.items = ps_yaml_get(root, section);
	document->root.count = document->root.items != NULL;
	document->root.kind = YAML_MAP;
	copy_contents(document, &document->root);
	if (!document->arena.exhausted)
		return document;
	ps_document_free(document);
	return NULL;
}

static int fail_file(const char *path, int code, struct penstock_error *error)
{
	char reason[128];
	if (code == EFBIG)
		fails(error, "%s: the file is larger than %d MiB", path, DOCUMENT_BYTES_MAX >> 20);
	else
		fails(error, "%s: %s", path, strerror_r(code, reason, sizeof(reason)));
	return code == EFBIG ? -EINVAL : -code;
}

int ps_document_parse(struct penstock_text source, const char *path, struct yaml_document **document,
                      struct penstock_error *error)
{
	*document = NULL;
	if (source.length > DOCUMENT_BYTES_MAX)
		return fail_file(path, EFBIG, error);
	struct yaml_reader reader = { .document = document_new(path), .error = error, .source = source };
	if (!reader.document || !yaml_parser_initialize(&reader.parser)) {
		ps_document_free(reader.document);
		return fail_file(path, ENOMEM, error);
	}
	reader.unread = source;
	yaml_parser_set_input(&reader.parser, read_input, &reader);
	const bool read = read_stream(&reader);
	yaml_event_delete(&reader.event);
	yaml_parser_delete(&reader.parser);
	ps_arena_free(&reader.scratch);
	free(reader.stack);
	if (!read) {
		ps_document_free(reader.document);
		return ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
	}
	*document = reader.document;
	return 0;
}

int ps_read_file(const char *path, size_t most, char **bytes, size_t *length)
{
	FILE *file = fopen(path, "rbe");
	if (!file)
		return -errno;
	/* Pages that the file does not reach are never touched, and pipes have no size to ask for. */
	*bytes = malloc(most + 1);
	*length = *bytes ? fread(*bytes, 1, most + 1, file) : 0;
	const int code = !*bytes ? ENOMEM : ferror(file) ? errno : *length > most ? EFBIG : 0;
	fclose(file);
	if (code) {
		free(*bytes);
		*bytes = NULL;
	}
	return -code;
}

int ps_document_read(const char *path, char **bytes, size_t *length, struct penstock_error *error)
{
	const int status = ps_read_file(path, DOCUMENT_BYTES_MAX, bytes, length);
	return status ? fail_file(path, -status, error) : 0;
}

int ps_document_load(const char *path, struct yaml_document **document, struct penstock_error *error)
{
	char *bytes = NULL;
	size_t length = 0;
	*document = NULL;
	int status = ps_document_read(path, &bytes, &length, error);
	if (!status)
		status = ps_document_parse((struct penstock_text){ bytes, length }, path, document, error);
	free(bytes);
	return status;
}

void ps_document_free(struct yaml_document *document)
{
	if (document)
		ps_arena_free(&document->arena);
	free(document);
}

const struct yaml_node *ps_document_root(const struct yaml_document *document)
{
	return &document->root;
}

const char *ps_document_path(const struct yaml_document *document)
{
	return document->path;
}
