/* Rule files and requests, written as text. Each result lasts until the next call of its function. */
#ifndef PENSTOCK_TESTS_FRONTEND_FIXTURE_H
#define PENSTOCK_TESTS_FRONTEND_FIXTURE_H

#include "test.h"

#include "http/message.h"
#include "rules/yaml/document.h"
#include "util/text.h"

const struct penstock_rules *rules_of(const char *yaml);
const struct yaml_node *root_of(const char *yaml);
/* `fields` are "Name: value" lines, parted by \n. */
const struct http_head *request_of(const char *method, const char *fields);
/* Empties the buffer. */
const char *take_text(struct buffer *buffer);
/* The same for a list of fields, as HTTP/1.1 writes it. */
const char *take_fields(struct http_fields *fields);

void assert_contains(const char *text, const char *part);

#endif
