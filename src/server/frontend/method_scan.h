/* Finds the methods that a POST asks for in place of its own, by a field called _method. Rack, Symfony, Laravel and
 * Spring each read that field in their own way, so this takes every spelling that any of them does.
 *
 * The body may be of any length and come in pieces of any size. So this only finds where fields end, holds the first
 * bytes of the current one, and has rules/body and the JSON reader decode those. */
#pragma once

#include "http/message.h"

/* A set of methods has a bit for each that a request may have. */
#define METHOD_COUNT 34
#define METHODS_ALL ((UINT64_C(1) << METHOD_COUNT) - 1)

/* Returns: the set of that one method, in any letter case; empty if there is no such method. */
uint64_t method_named(struct penstock_text name);
struct penstock_text method_name(unsigned bit);

/* The start of a name or a value. It has room for "_method" and the longest method in JSON, all of it escaped. */
struct field_start {
	size_t length; /* of the whole, which may be more than is held */
	char bytes[120];
};

struct method_scan {
	unsigned formats; /* that some server takes the body for; 0 if none does */
	uint64_t found;
	struct form_scan {
		struct field_start held; /* the name, and then the value */
		bool in_value, is_named;
	} form;
	struct parts_scan {
		struct field_start line;  /* one that may be the value */
		unsigned __int128 recent; /* the latest characters, the last in the lowest byte */
		uint32_t line_ends;       /* the same, with nothing left out */
		bool in_header, is_named, in_value;
	} parts;
	struct json_scan {
		struct field_start member; /* without the spaces between its tokens */
		size_t depth;
		bool in_string, after_backslash;
	} json;
};

/* Returns: the formats to scan the request's body in. */
unsigned method_scan_formats(const struct http_head *request);
/* A body that cannot be read, because it is compressed or in another character set, is taken to name every method. */
void method_scan_start(struct method_scan *scan, unsigned formats);
void method_scan_feed(struct method_scan *scan, struct penstock_text data);
/* Returns: the methods that the body names if it ends here. */
uint64_t method_scan_result(const struct method_scan *scan);

uint64_t methods_in_query(struct penstock_text query);
