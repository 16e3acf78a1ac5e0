/* Writes compact JSON into a buffer, with no tree in between. The buffer's `failed` tells if memory ran out.
 *
 * Each call takes the member's name, which is written as it is, or NULL for an item of an array and for the outermost
 * value. So a name must be one that needs no escaping. */
#pragma once

#include "util/buffer.h"

struct json_writer {
	struct buffer *out;
	bool needs_comma;
};

/* Starts a value that the caller appends to the returned buffer itself, such as an exact decimal. */
static inline struct buffer *json_write_raw(struct json_writer *json, const char *name)
{
	char *at = buffer_open(json->out, (name ? strlen(name) : 0) + sizeof(",\"\":"));
	if (at) {
		at = json->needs_comma ? put_text(at, TEXT(",")) : at;
		at = name ? put_text(put_text(put_text(at, TEXT("\"")), penstock_text(name)), TEXT("\":")) : at;
		buffer_close(json->out, at);
	}
	json->needs_comma = true;
	return json->out;
}

/* bracket: '{' or '[' to open, '}' or ']' to close. */
static inline void json_write_open(struct json_writer *json, const char *name, char bracket)
{
	buffer_append_bytes(json_write_raw(json, name), &bracket, 1);
	json->needs_comma = false;
}

static inline void json_write_close(struct json_writer *json, char bracket)
{
	buffer_append_bytes(json->out, &bracket, 1);
	json->needs_comma = true;
}

static inline void json_write_null(struct json_writer *json, const char *name)
{
	buffer_append(json_write_raw(json, name), TEXT("null"));
}

static inline void json_write_bool(struct json_writer *json, const char *name, bool value)
{
	buffer_append(json_write_raw(json, name), value ? TEXT("true") : TEXT("false"));
}

static inline void json_write_unsigned(struct json_writer *json, const char *name, uint64_t number)
{
	ps_buffer_append_decimal(json_write_raw(json, name), number);
}

/* Appends a string in quotes. Any bytes will do: those that are not UTF-8 become U+FFFD. */
void ps_json_append_string(struct buffer *out, struct penstock_text text);

static inline void json_write_text(struct json_writer *json, const char *name, struct penstock_text text)
{
	ps_json_append_string(json_write_raw(json, name), text);
}

/* A NULL string is written as null. */
static inline void json_write_string(struct json_writer *json, const char *name, const char *string)
{
	if (string)
		json_write_text(json, name, penstock_text(string));
	else
		json_write_null(json, name);
}

/* A faster json_write_string, for one of the program's own names or tokens, which needs no escaping. */
static inline void json_write_token(struct json_writer *json, const char *name, const char *token)
{
	if (!token) {
		json_write_null(json, name);
		return;
	}
	struct buffer *out = json_write_raw(json, name);
	buffer_append(out, TEXT("\""));
	buffer_append(out, penstock_text(token));
	buffer_append(out, TEXT("\""));
}

/* Leaves the member out if the string is NULL. */
static inline void json_write_optional(struct json_writer *json, const char *name, const char *string)
{
	if (string)
		json_write_string(json, name, string);
}

/* Writes 15 significant digits, and a whole number with ".0". What is not finite is written as null. */
void ps_json_write_double(struct json_writer *json, const char *name, double number);
