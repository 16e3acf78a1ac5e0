#include "server/gateway/access_log.h"

#include <errno.h>
#include <stdlib.h>

#include "server/frontend/attributes.h"
#include "server/frontend/settings.h"
#include "util/clock.h"
#include "util/log.h"

#define QUEUE_BYTES (64 << 20)
#define FLUSH_BYTES 65536
#define FLUSH_MS 100
#define STATUS_CLIENT_LEFT 499 /* as in nginx's logs */

static bool can_be_logged(struct penstock_text name, const struct penstock_rules *rules)
{
	if (text_starts_any_case(name, TEXT("header.")))
		return is_http_token(name);
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++)
		if (text_equal_any_case(inputs[i], name))
			return is_http_token(name) && attribute_is_claim_or_body_field(name);
	return false;
}

static bool read_attributes(struct access_log_settings *settings, const struct yaml_node *list,
                            const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *items = ps_yaml_items(list, &settings->attribute_count);
	settings->attributes = calloc(settings->attribute_count + 1, sizeof(*settings->attributes));
	if (!settings->attributes)
		return ps_out_of_memory(error);
	for (size_t i = 0; i < settings->attribute_count; i++) {
		const char *name;
		if (!ps_yaml_text(&items[i], &name, error))
			return false;
		if (!can_be_logged(penstock_text(name), rules))
			return ps_yaml_fail(&items[i], error,
			                    "\"%s\" cannot be added to the log: name a header.NAME, "
			                    "or a jwt.CLAIM or body.FIELD that a rule reads",
			                    name);
		settings->attributes[i] = penstock_text(name);
	}
	return true;
}

bool access_log_settings_read(struct access_log_settings *settings, const struct yaml_node *section,
                              const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(section, "access_log");
	const struct yaml_node *attributes = ps_yaml_get(section, "access_log_attributes");
	if (!node)
		return !attributes || ps_yaml_fail_name(attributes, error, "access_log_attributes needs an access_log");
	return ps_log_path_read(node, &settings->path, error) && read_attributes(settings, attributes, rules, error);
}

void access_log_settings_free(struct access_log_settings *settings)
{
	free(settings->path);
	free(settings->attributes);
}

int access_log_open(struct access_log *log, const struct access_log_settings *settings)
{
	static const struct log_file_options options = { "the access log", &ps_process_logger,
		                                         .queue_bytes = QUEUE_BYTES };
	*log = (struct access_log){ .settings = settings };
	return ps_log_file_open(settings->path, &options, &log->file);
}

static void flush(uv_timer_t *timer)
{
	struct access_writer *writer = CONTAINER_OF(timer, struct access_writer, timer);
	if (writer->lines.failed)
		LOG_ERROR("lines of the access log are lost: %s", strerror(ENOMEM));
	else if (writer->lines.length)
		ps_log_file_write(writer->log->file, buffer_text(&writer->lines), QUEUE_BYTES);
	buffer_rewind(&writer->lines);
}

void access_writer_init(struct access_writer *writer, struct access_log *log, struct loop *loop)
{
	*writer = (struct access_writer){ .log = log };
	uv_timer_init(&loop->uv, &writer->timer);
}

void access_writer_close(struct access_writer *writer)
{
	flush(&writer->timer);
	ps_buffer_free(&writer->lines);
	uv_close((uv_handle_t *)&writer->timer, NULL);
}

static void append_field(struct buffer *out, struct penstock_text name, struct penstock_text value)
{
	buffer_append(out, TEXT(" "));
	buffer_append(out, name);
	buffer_append(out, TEXT("=\""));
	ps_buffer_append_escaped(out, value);
	buffer_append(out, TEXT("\""));
}

void access_record_begin(struct access_record *record)
{
	buffer_clear(&record->attributes);
	*record = (struct access_record){ .arrived_ns = system_unix_ns(), .attributes = record->attributes };
}

void access_record_decision(struct access_record *record, const struct access_log_settings *settings,
                            const struct penstock_request *request)
{
	buffer_clear(&record->attributes);
	if (!record->decided_ns)
		record->decided_ns = system_unix_ns();
	for (size_t wanted = 0; wanted < settings->attribute_count; wanted++) {
		const struct penstock_text name = settings->attributes[wanted];
		for (size_t i = 0; i < request->attribute_count; i++)
			if (text_equal_any_case(request->attributes[i].name, name))
				append_field(&record->attributes, name, request->attributes[i].value);
	}
}

static struct penstock_text stamp_of(struct access_writer *writer, int64_t unix_ns)
{
	const time_t unix_s = unix_ns / PENSTOCK_SECOND;
	struct tm parts;
	if (unix_s != writer->stamp_s)
		strftime(writer->stamp, sizeof(writer->stamp), " - - [%d/%b/%Y:%T +0000] \"",
		         gmtime_r(&unix_s, &parts));
	writer->stamp_s = unix_s;
	return penstock_text(writer->stamp);
}

static void append_header(struct buffer *out, const struct http_head *request, struct penstock_text name)
{
	const struct http_field *field = http_head_find(request, name, NULL);
	buffer_append(out, TEXT(" \""));
	ps_buffer_append_escaped(out, field ? field->value : TEXT("-"));
	buffer_append(out, TEXT("\""));
}

static void append_combined(struct buffer *out, const struct exchange *exchange, struct penstock_text stamp)
{
	const struct http_head *request = &exchange->request;
	buffer_append(out, client_address(&exchange->client));
	buffer_append(out, stamp);
	buffer_append(out, request->method);
	buffer_append(out, TEXT(" "));
	ps_buffer_append_escaped(out, request->target);
	buffer_append(out, request->is_http_1_0 ? TEXT(" HTTP/1.0\" ") : TEXT(" HTTP/1.1\" "));
	ps_buffer_append_decimal(out, exchange->progress.status ? exchange->progress.status : STATUS_CLIENT_LEFT);
	buffer_append(out, TEXT(" "));
	ps_buffer_append_decimal(out, exchange->progress.body_written);
	append_header(out, request, TEXT("Referer"));
	append_header(out, request, TEXT("User-Agent"));
}

void access_writer_add(struct access_writer *writer, const struct exchange *exchange,
                       const struct access_record *record, const struct penstock_answer *answer)
{
	struct buffer *out = &writer->lines;
	if (!out->length)
		uv_timer_start(&writer->timer, flush, FLUSH_MS, 0);
	append_combined(out, exchange, stamp_of(writer, record->arrived_ns));
	buffer_append(out, TEXT(" time="));
	ps_buffer_append_seconds(out, record->decided_ns ? record->decided_ns : record->arrived_ns);
	if (record->started_ns) {
		buffer_append(out, TEXT(" duration="));
		ps_buffer_append_seconds(out, system_unix_ns() - record->started_ns);
	}
	append_field(out, TEXT("host"), exchange->request.host);
	if (answer) {
		buffer_append(out, TEXT(" verdict="));
		buffer_append(out, penstock_text(penstock_verdict_name(answer->verdict)));
	}
	if (answer && answer->rule)
		append_field(out, TEXT("rule"), penstock_text(answer->rule->name));
	for (size_t i = 0; answer && i < answer->outcome_count; i++)
		if (answer->outcomes[i].rule->shadow && answer->outcomes[i].decision.verdict != PENSTOCK_ALLOW)
			append_field(out, TEXT("would_refuse"), penstock_text(answer->outcomes[i].rule->name));
	buffer_append(out, buffer_text(&record->attributes));
	buffer_append(out, TEXT("\n"));
	if (out->length >= FLUSH_BYTES)
		flush(&writer->timer);
}
