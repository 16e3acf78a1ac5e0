/* Another program's configuration as a tree that remembers what has been read, so that the rest can be listed.
 * Names match as in Spring, without regard to letter case, - and _. Every function takes NULL for an absent setting. */
#pragma once

#include "cli/import/draft.h"

struct imported_setting {
	struct draft *draft;
	const struct imported_setting *parent;
	const char *name;  /* a list's items are named by their indexes */
	const char *value; /* or NULL */
	struct file_position position;
	GPtrArray *children; /* in file order; NULL if there are none */
	GTree *by_name;
	bool is_list, was_read;
	bool has_placeholders; /* on a root: values may hold Spring's ${name:default} */
};

/* The tree lives as long as the draft. */
struct imported_setting *setting_root(struct draft *draft, const char *file);

/* Finds or adds a child. */
struct imported_setting *setting_add(struct imported_setting *parent, const char *name, struct file_position position);
/* The same for a path such as a.b[0].c. A list is emptied first if it comes from another file. */
struct imported_setting *setting_add_path(struct imported_setting *parent, const char *path,
                                          struct file_position position);
/* Adds one YAML or JSON document. With `dotted`, its names are paths. */
void setting_add_yaml(struct imported_setting *root, const char *text, bool dotted);

/* `path` is names joined by dots. Getting a setting counts as reading it. */
struct imported_setting *setting_get(const struct imported_setting *parent, const char *path);
struct imported_setting *setting_child(const struct imported_setting *parent, const char *name);
size_t setting_count(const struct imported_setting *setting);
struct imported_setting *setting_at(const struct imported_setting *parent, size_t index);
bool setting_names_match(const char *first, const char *second);

/* A value of the wrong form is the draft's error, and gives `otherwise`. */
const char *setting_text(const struct imported_setting *setting, const char *otherwise);
double setting_number(const struct imported_setting *setting, double otherwise);
bool setting_bool(const struct imported_setting *setting, bool otherwise);
/* 500ms, PT1.5S, or bare milliseconds. */
int64_t setting_duration(const struct imported_setting *setting, int64_t otherwise_ns);

/* Marks everything under the setting as read. */
void setting_skip(struct imported_setting *setting);
/* Lists each setting under this one that was not read as an omission. */
void setting_list_unread(const struct imported_setting *setting);
