#include "fixture.h"

#include <stdio.h>

#include "http/h1/writer.h"

const struct penstock_rules *rules_of(const char *yaml)
{
	static struct penstock_rules *rules;
	struct penstock_error error;
	penstock_rules_free(rules);
	rules = NULL;
	if (penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error))
		fail_msg("%s", error.message);
	return rules;
}

const struct yaml_node *root_of(const char *yaml)
{
	static struct yaml_document *document;
	struct penstock_error error;
	ps_document_free(document);
	document = NULL;
	if (ps_document_parse(penstock_text(yaml), "rules.yaml", &document, &error))
		fail_msg("%s", error.message);
	return ps_document_root(document);
}

const struct http_head *request_of(const char *method, const char *fields)
{
	static struct http_head head;
	http_head_clear(&head);
	head.method = penstock_text(method);
	for (struct penstock_text rest = penstock_text(fields); rest.length;) {
		struct penstock_text line = text_cut(&rest, '\n');
		const struct penstock_text name = text_cut(&line, ':');
		assert_true(http_head_add(&head, name, text_trim_blanks(line)));
	}
	return &head;
}

const char *take_text(struct buffer *buffer)
{
	static char text[1024];
	snprintf(text, sizeof(text), "%.*s", (int)buffer->length, buffer_text(buffer).bytes);
	ps_buffer_free(buffer);
	*buffer = (struct buffer){ 0 };
	return text;
}

const char *take_fields(struct http_fields *fields)
{
	struct buffer text = { 0 };
	h1_write_fields(&text, fields);
	http_fields_free(fields);
	return take_text(&text);
}

void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("\"%s\" lacks \"%s\"", text, part);
}
