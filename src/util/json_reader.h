/* Reads a JSON object as a flat list of names and values. Unlike a JSON library's tree, it keeps every digit of a
 * number and allocates nothing. */
#pragma once

#include "util/text.h"

#define JSON_DEPTH_MAX 64
#define JSON_NAME_MAX 1024

/* name:  "a.b" for {"a": {"b": 1}}; the items of an array share its name. It lasts only for the call.
 * value: a string without its escapes, a number as it was written, true or false. For null, its bytes are NULL. */
typedef void json_visitor(void *context, struct penstock_text name, struct penstock_text value);

/* Visit every value whose name is at most JSON_NAME_MAX bytes, in order, repeated names too. Strings are unescaped in
 * place, so the values point into `text`.
 * Returns: NULL, or a static phrase that says what is wrong at *offset. What came before it has been visited. */
const char *ps_json_flatten(char *text, size_t length, json_visitor *visit, void *context, size_t *offset);

/* The same for the first of some objects that are separated by commas, as inside an array. On success, *offset is at
 * the comma after it, or at the end of the text. */
const char *ps_json_flatten_item(char *text, size_t length, json_visitor *visit, void *context, size_t *offset);

/* Returns: whether the value of that name, or anything inside it, may be of use. */
typedef bool json_filter(void *context, struct penstock_text name);

/* The same, but members that are not wanted are only checked, which is several times as fast. */
const char *ps_json_pick(char *text, size_t length, json_filter *wants, json_visitor *visit, void *context,
                         size_t *offset);
