/* A YAML file as a tree, with aliases, merges (<<) and ${NAME} resolved, and no name twice in a map.
 *
 * Readers return true, or false with *error set to "FILE:LINE:COLUMN: cause". Given a NULL node they succeed and leave
 * the result alone, so set the default first:
 *
 *     int64_t timeout_ns = PENSTOCK_SECOND;
 *     if (!ps_yaml_names(section, NAMES("url", "timeout"), error) || !ps_yaml_require(section, "url", error) ||
 *         !ps_yaml_duration(ps_yaml_get(section, "timeout"), &timeout_ns, error))
 */
#pragma once

#include "rules/value/date.h"
#include "rules/value/ip.h"
#include "rules/value/quantity.h"
#include "util/text.h"

#define DOCUMENT_BYTES_MAX (16 << 20)
#define DOCUMENT_NODES_MAX 1000000 /* with aliases expanded */
#define DOCUMENT_DEPTH_MAX 32
#define DOCUMENT_ANCHORS_MAX 50000

struct arena;
struct yaml_document;

enum yaml_kind {
	YAML_EMPTY, /* nothing, ~ or null. It is accepted as an empty list or map */
	YAML_TEXT,
	YAML_LIST,
	YAML_MAP,
	YAML_UNSET, /* text that needs the environment variable `text`, which is not set: an error once it is read */
};

struct yaml_node {
	const struct yaml_document *document; /* NULL for a node that is from no file */
	const char *name;                     /* in its map, else NULL */
	union {
		const char *text;              /* holds no NUL */
		const struct yaml_node *items; /* of a list or a map, in file order */
	};
	uint32_t count; /* of items; 0 for the other kinds */
	enum yaml_kind kind;
	uint32_t line, column;
	uint32_t name_line, name_column;
};

/* Returns: 0, or with *error set: -EINVAL, -ENOMEM, or the -errno of reading the file. */
int ps_document_load(const char *path, struct yaml_document **document, struct penstock_error *error);
int ps_document_parse(struct penstock_text source, const char *path, struct yaml_document **document,
                      struct penstock_error *error);
/* Read the file's bytes without parsing them. The caller frees them. */
int ps_document_read(const char *path, char **bytes, size_t *length, struct penstock_error *error);
void ps_document_free(struct yaml_document *document);
const struct yaml_node *ps_document_root(const struct yaml_document *document);
const char *ps_document_path(const struct yaml_document *document);

static inline const struct yaml_node *ps_yaml_root(const struct yaml_node *yaml)
{
	return ps_document_root(yaml->document);
}

/* Copy one top-level section, with its path and line numbers, into a document of its own. If `root` has no such
 * section, the copy has none. Returns: NULL if memory ran out. */
struct yaml_document *ps_document_extract(const struct yaml_node *root, const char *section);

/* Read a whole file into memory that the caller frees. Returns: 0, -EFBIG if it is longer than `most`, or -errno. */
int ps_read_file(const char *path, size_t most, char **bytes, size_t *length);

/* Set an error at a node's value, or at its name. Returns: false. */
__attribute__((format(printf, 3, 4))) bool ps_yaml_fail(const struct yaml_node *yaml, struct penstock_error *error,
                                                        const char *format, ...);
__attribute__((format(printf, 3, 4))) bool ps_yaml_fail_name(const struct yaml_node *yaml, struct penstock_error *error,
                                                             const char *format, ...);

/* If `problem` is not NULL, set an error that quotes the node's text before it: see rules/value/quantity.h.
 * Returns: whether it is NULL. */
bool ps_yaml_check(const struct yaml_node *yaml, const char *problem, struct penstock_error *error);

/* Set the error that ps_is_out_of_memory recognises. Returns: false. */
bool ps_out_of_memory(struct penstock_error *error);
bool ps_is_out_of_memory(const struct penstock_error *error);

/* Returns: the name in a NULL-ended list that takes the fewest edits to reach, and their number in *edits. */
const char *ps_nearest_name(const char *word, const char *const *names, size_t *edits);

/* Returns: NULL if `map` is NULL, is not a map or lacks the name. */
const struct yaml_node *ps_yaml_get(const struct yaml_node *map, const char *name);

/* Check that the node is a map. */
bool ps_yaml_map(const struct yaml_node *yaml, struct penstock_error *error);
/* Check that it is a map with only these names. The error suggests the nearest one. */
bool ps_yaml_names(const struct yaml_node *map, const char *const *names, struct penstock_error *error);
bool ps_yaml_require(const struct yaml_node *map, const char *name, struct penstock_error *error);

/* For a setting that takes one value or a list. Returns: a list's items, or else the node itself as the only item.
 * NULL and an empty node have none. */
const struct yaml_node *ps_yaml_items(const struct yaml_node *yaml, size_t *count);

/* Check that the node is one value, so that yaml->text may be read. */
bool ps_yaml_is_text(const struct yaml_node *yaml, struct penstock_error *error);

/* Read one value with a parser like those of rules/value/quantity.h. */
#define YAML_READ_WITH(parse, yaml, result, error)                                                                     \
	(!(yaml) ||                                                                                                    \
	 (ps_yaml_is_text(yaml, error) && ps_yaml_check(yaml, parse(penstock_text((yaml)->text), result), error)))

bool ps_yaml_text(const struct yaml_node *yaml, const char **text, struct penstock_error *error);
/* The same, for text that must outlive the document. */
bool ps_yaml_copy_text(const struct yaml_node *yaml, struct arena *arena, const char **text,
                       struct penstock_error *error);
bool ps_yaml_choice(const struct yaml_node *yaml, const char *const *choices, int *index, struct penstock_error *error);
bool ps_yaml_bool(const struct yaml_node *yaml, bool *value, struct penstock_error *error);
bool ps_yaml_integer(const struct yaml_node *yaml, uint64_t min, uint64_t max, uint64_t *value,
                     struct penstock_error *error);
bool ps_yaml_amount(const struct yaml_node *yaml, struct penstock_amount *amount, struct penstock_error *error);
bool ps_yaml_duration(const struct yaml_node *yaml, int64_t *ns, struct penstock_error *error);
/* A duration from 1 ms to a year. It refuses 0, which the options structs would take for "use the default". */
bool ps_yaml_period(const struct yaml_node *yaml, int64_t *ns, struct penstock_error *error);
/* Above 0 and at most 1, written as 0.5 or 50%. */
bool ps_yaml_ratio(const struct yaml_node *yaml, double *ratio, struct penstock_error *error);
bool ps_yaml_size(const struct yaml_node *yaml, size_t *bytes, struct penstock_error *error);
bool ps_yaml_rate(const struct yaml_node *yaml, struct rate *rate, struct penstock_error *error);
bool ps_yaml_ip_range(const struct yaml_node *yaml, struct ip_range *range, struct penstock_error *error);

/* A file's name; a relative one is taken from the document's folder. */
bool ps_yaml_path(const struct yaml_node *yaml, char *path, size_t size, struct penstock_error *error);
