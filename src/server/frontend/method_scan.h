/* Finds the methods that a POST asks for in place of its own, by a field called _method. Rack, Symfony, Laravel and
 * Spring each read that field in their own way, so this takes every spelling that any of them does. It holds none of
 * the body, which may come in pieces of any size. */
#pragma once

#include "http/message.h"

/* A set of methods has a bit for each that a request may have. */
#define METHOD_COUNT 34
#define METHODS_ALL ((UINT64_C(1) << METHOD_COUNT) - 1)

/* Returns: the set of that one method, in any letter case; empty if there is no such method. */
uint64_t method_named(struct penstock_text name);
struct penstock_text method_name(unsigned bit);

struct method_word {
	char letters[12];
	size_t length; /* above the room, once it can be no name and no method */
};

struct method_scan {
	unsigned formats; /* that some server takes the body for; 0 if none does */
	uint64_t found;
	struct form_scan {
		struct method_word word;
		unsigned escape_left, escaped;
		bool in_value, is_named, is_cut;
	} form;
	struct parts_scan {
		struct method_word word;
		unsigned __int128 recent; /* the latest characters, the last in the lowest byte */
		uint32_t line_ends;       /* the same, with nothing left out */
		bool in_header, is_named, in_value;
	} parts;
	struct json_scan {
		struct method_word word;
		size_t depth;
		unsigned escape_left, escaped;
		bool in_string, after_backslash, is_named;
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
