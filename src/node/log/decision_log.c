#include "node/log/decision_log.h"

#include <errno.h>
#include <inttypes.h>

#include "rules/config/key_format.h"
#include "rules/engine.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/json_writer.h"
#include "util/percent.h"

#define FORMAT_VERSION 1
#define QUEUE_BYTES (16 << 20)
/* Anybody can cause refusals, so they leave half of the queue for the lines that account for money. */
#define REFUSAL_BYTES_MAX (QUEUE_BYTES / 2)
#define VALUE_BYTES_MAX 1024

/* ---- Lines ---- */

static void write_time(struct json_writer *json, int64_t unix_ns)
{
	struct tm parts;
	char seconds[32];
	strftime(seconds, sizeof(seconds), "%FT%T", gmtime_r(&(time_t){ unix_ns / PENSTOCK_SECOND }, &parts));
	ps_buffer_printf(json_write_raw(json, "time"), "\"%s.%09" PRId64 "Z\"", seconds, unix_ns % PENSTOCK_SECOND);
}

static struct json_writer begin_line(struct buffer *out, int64_t unix_ns, const char *event)
{
	struct json_writer json = { .out = out };
	json_write_open(&json, NULL, '{');
	write_time(&json, unix_ns);
	json_write_string(&json, "event", event);
	return json;
}

static void end_line(struct json_writer *json)
{
	json_write_unsigned(json, "decision_log", FORMAT_VERSION);
	json_write_close(json, '}');
	buffer_append(json->out, TEXT("\n"));
}

static void write_amount(struct json_writer *json, const char *name, struct penstock_amount amount)
{
	char text[PENSTOCK_AMOUNT_SIZE];
	if (amount.units == PENSTOCK_UNLIMITED)
		json_write_null(json, name);
	else
		buffer_append(json_write_raw(json, name), penstock_text(penstock_amount_format(amount, text)));
}

static void send_line(struct log_file *log, struct json_writer *json, size_t most)
{
	end_line(json);
	if (json->out->failed) /* a line that has no room is counted as lost */
		ps_log_file_write(log, TEXT("\n"), 0);
	else
		ps_log_file_write(log, buffer_text(json->out), most);
}

static void describe_loss(struct buffer *out, uint64_t lines)
{
	struct json_writer json = begin_line(out, system_unix_ns(), "lost");
	if (lines == LINES_UNKNOWN)
		json_write_null(&json, "lines");
	else
		json_write_unsigned(&json, "lines", lines);
	end_line(&json);
}

bool ps_decision_log_open(const char *path, struct logger *logger, struct log_file **log, struct penstock_error *error)
{
	const struct log_file_options options = { "the decision log", logger, QUEUE_BYTES, true, describe_loss };
	const int code = ps_log_file_open(path, &options, log);
	if (code == -EBUSY)
		return fails(error, "another process is writing the decision log %.800s: give each node its own", path);
	return succeeds(error, code, "open the decision log", path);
}

void ps_decision_log_action(struct log_file *log, const struct logged_action *action)
{
	if (!log)
		return;
	struct buffer line = { 0 };
	struct json_writer json = begin_line(&line, system_unix_ns(), action->name);
	json_write_optional(&json, "operator", action->who);
	json_write_optional(&json, "rule", action->rule);
	json_write_optional(&json, "key", action->key);
	if (action->amount)
		write_amount(&json, "amount", *action->amount);
	if (action->remaining)
		write_amount(&json, "remaining", *action->remaining);
	json_write_optional(&json, "detail", action->detail);
	send_line(log, &json, QUEUE_BYTES);
	ps_buffer_free(&line);
}

/* ---- Keys and attributes ---- */

static void write_key(const struct decision_writer *writer, struct json_writer *json,
                      const struct observation *observation)
{
	char text[VALUE_BYTES_MAX], shown[SHOWN_KEY_SIZE];
	const struct penstock_text key = { text, ps_key_format(rule_of(observation->rule), observation->key, text,
		                                               sizeof(text)) };
	const bool is_hidden = ps_key_may_be_secret(writer->policy, observation->rule, key);
	if (is_hidden)
		ps_key_show(writer->policy, writer->engine, observation->rule, key, shown);
	json_write_text(json, "key", is_hidden ? penstock_text(shown) : key);
}

static bool may_be_secret(const struct decision_writer *writer, struct penstock_text name, struct penstock_text value)
{
	return ps_key_may_be_secret(writer->policy, &(struct penstock_rule){ .key = &name.bytes, .key_count = 1 },
	                            value);
}

/* It is longer than a key's mask, because a replay takes equal masks for equal values. */
static void append_mask(const struct decision_writer *writer, struct buffer *out, struct penstock_text text)
{
	buffer_append(out, TEXT(KEY_MASK));
	const uint64_t label = key_label(&writer->policy->secret, text);
	ps_buffer_append_hex(out, ps_key_mask_hash(writer->policy, writer->engine, label).high);
}

/* Whether a text from the path, of up to VALUE_BYTES_MAX, holds a value that is masked as part of a key. */
static bool holds_secret_param(const struct decision_writer *writer, const struct observed_request *request,
                               struct penstock_text text)
{
	char decoded[VALUE_BYTES_MAX];
	const size_t length = request->param_count ? percent_decode(text, false, decoded) : 0;
	for (const struct observed_attribute *param = request->params; param < request->params + request->param_count;
	     param++)
		if (memmem(decoded, length, param->value.bytes, param->value.length) &&
		    may_be_secret(writer, param->name, param->value))
			return true;
	return false;
}

static bool needs_mask(const struct decision_writer *writer, const struct observed_request *request,
                       struct penstock_text name, struct penstock_text text)
{
	return may_be_secret(writer, name, text) ||
	       (text_is(name, "path") && holds_secret_param(writer, request, text));
}

/* Of a path, only the segments that may be secrets are masked, so that it still matches its patterns. */
static void write_value(const struct decision_writer *writer, struct json_writer *json,
                        const struct observed_request *request, const struct observed_attribute *attribute)
{
	const bool is_long = attribute->value.length > VALUE_BYTES_MAX;
	if (!is_long && (attribute->is_amount || !needs_mask(writer, request, attribute->name, attribute->value))) {
		json_write_text(json, NULL, attribute->value);
		return;
	}
	struct buffer masked = { 0 };
	if (is_long || !text_is(attribute->name, "path"))
		append_mask(writer, &masked, attribute->key_form);
	else
		for (struct penstock_text rest = attribute->value; rest.length;) {
			const struct penstock_text segment = text_cut(&rest, '/');
			if (needs_mask(writer, request, attribute->name, segment))
				append_mask(writer, &masked, segment);
			else
				buffer_append(&masked, segment);
			if (rest.bytes > segment.bytes + segment.length)
				buffer_append(&masked, TEXT("/"));
		}
	json_write_text(json, NULL, buffer_text(&masked));
	json->out->failed |= masked.failed;
	ps_buffer_free(&masked);
}

static void write_request(const struct decision_writer *writer, struct json_writer *json,
                          const struct observed_request *request)
{
	if (request->cost.units)
		write_amount(json, "cost", request->cost);
	json_write_open(json, "request", '{');
	const struct observed_attribute *end = request->attributes + request->attribute_count;
	for (const struct observed_attribute *first = request->attributes, *next; first < end; first = next) {
		for (next = first + 1; next < end && next->name.bytes == first->name.bytes;)
			next++;
		json_write_text(json, NULL, first->name);
		buffer_append(json->out, TEXT(":"));
		json->needs_comma = false;
		if (next - first > 1)
			json_write_open(json, NULL, '[');
		for (const struct observed_attribute *attribute = first; attribute < next; attribute++)
			write_value(writer, json, request, attribute);
		if (next - first > 1)
			json_write_close(json, ']');
	}
	json_write_close(json, '}');
}

/* ---- Decisions ---- */

static const char *event_of(const struct observation *observation)
{
	static const char *const names[] = {
		[OBSERVED_REFUSAL] = "refusal", [OBSERVED_CHARGE] = "charge", [OBSERVED_SETTLEMENT] = "refund",
		[OBSERVED_REFUND] = "refund",   [OBSERVED_RESET] = "reset",
	};
	const bool costs_more =
	        observation->kind == OBSERVED_SETTLEMENT && observation->true_cost > observation->amount;
	return names[costs_more ? OBSERVED_CHARGE : observation->kind];
}

/* A settlement's amount is the difference that it makes to the charge. */
static void write_rule(const struct decision_writer *writer, struct json_writer *json,
                       const struct observation *observation)
{
	const unsigned decimals = observation->rule->decimals;
	const uint64_t true_cost = observation->kind == OBSERVED_SETTLEMENT ? observation->true_cost : 0;
	const uint64_t amount = greatest(observation->amount, true_cost) - least(observation->amount, true_cost);
	json_write_string(json, "rule", observation->rule->name);
	write_key(writer, json, observation);
	if (observation->kind != OBSERVED_RESET)
		write_amount(json, "amount", (struct penstock_amount){ amount, decimals });
	write_amount(json, "remaining",
	             (struct penstock_amount){
	                     observation->knows_remaining ? observation->remaining : PENSTOCK_UNLIMITED, decimals });
	if (observation->kind == OBSERVED_SETTLEMENT)
		write_amount(json, "true_cost", (struct penstock_amount){ true_cost, decimals });
}

static void observe(struct decision_observer *observer, const struct observation *observation)
{
	struct decision_writer *writer = CONTAINER_OF(observer, struct decision_writer, observer);
	const bool is_refusal = observation->kind == OBSERVED_REFUSAL;
	buffer_clear(&writer->line);
	struct json_writer json = begin_line(&writer->line, observation->unix_ns, event_of(observation));
	if (observation->id)
		ps_buffer_printf(json_write_raw(&json, "id"), "\"%016" PRIx64 "\"", observation->id);
	if (is_refusal)
		json_write_string(&json, "verdict", penstock_verdict_name(observation->verdict));
	if (observation->rule)
		write_rule(writer, &json, observation);
	if (observation->status)
		json_write_unsigned(&json, "status", observation->status);
	if (observation->request)
		write_request(writer, &json, observation->request);
	send_line(writer->log, &json, is_refusal ? REFUSAL_BYTES_MAX : QUEUE_BYTES);
}

void ps_decision_writer_attach(struct decision_writer *writer, struct log_file *log, const struct key_policy *policy,
                               struct penstock_caller *caller)
{
	*writer = (struct decision_writer){ { observe }, log, policy, .engine = ps_caller_engine(caller) };
	ps_caller_set_observer(caller, &writer->observer);
}

void ps_decision_writer_free(struct decision_writer *writer)
{
	ps_buffer_free(&writer->line);
}
