/* PENSTOCK.CHECK, the commands that end a receipt, and redis-cell's CL.THROTTLE. */
#include <stdio.h>

#include "rules/value/quantity.h"
#include "server/service/common/numbers.h"
#include "server/service/resp/session.h"
#include "util/arithmetic.h"

#define PROBLEM_SIZE 160

enum command_kind command_kind_of(struct penstock_text name)
{
	if (text_equal(name, TEXT("PENSTOCK.CHECK")) || text_is(name, "penstock.check")) /* the first test is faster */
		return COMMAND_CHECK;
	if (text_is(name, "cl.throttle"))
		return COMMAND_THROTTLE;
	const bool is_completion = text_is(name, "penstock.refund") || text_is(name, "penstock.settle") ||
	                           text_is(name, "penstock.release") || text_is(name, "penstock.report");
	return is_completion ? COMMAND_COMPLETION : COMMAND_CONNECTION;
}

/* Rejects the call if there is a `phrase`, which says what is wrong with `what`. Returns: whether there is none. */
static bool accept_value(struct call *call, const char *what, const char *phrase)
{
	char *problem = phrase ? ps_arena_take(&call->arena, PROBLEM_SIZE) : NULL;
	if (problem)
		snprintf(problem, PROBLEM_SIZE, "%s %s", what, phrase);
	if (phrase)
		ps_call_reject(call, REPLY_INVALID, problem ? problem : phrase);
	return !phrase;
}

/* Returns: the first word after the options, or `end` if one of them is invalid. */
static const struct penstock_text *read_options(struct call *call, const struct penstock_text *word,
                                                const struct penstock_text *end)
{
	for (; word < end && word->length && is_letter(*word->bytes); word++) {
		if (text_is(*word, "hold"))
			call->holds = true;
		else if (text_is(*word, "receipt"))
			call->receipt_policy = RECEIPT_ALWAYS;
		else if (text_is(*word, "details"))
			call->wants_details = true;
		else if (text_is(*word, "maxwait") && word + 1 < end && !read_max_wait(&call->job.request, word[1]))
			word++;
		else if (text_is(*word, "id") && word + 1 < end && word[1].length &&
		         word[1].length <= IDEMPOTENCY_KEY_MAX)
			call->idempotency_key = *++word;
		else
			return end;
	}
	return word;
}

static void read_check(struct call *call, const struct resp_command *command)
{
	const struct penstock_text *end = command->words + command->count;
	call->receipt_policy = RECEIPT_IF_NEEDED;
	const struct penstock_text *cost = read_options(call, command->words + 1, end);
	const size_t count = (size_t)(end - cost) / 2;
	if ((end - cost) % 2 == 0 || count > CALL_ATTRIBUTES_MAX) {
		ps_call_reject(call, REPLY_INVALID,
		               "usage: PENSTOCK.CHECK [HOLD] [RECEIPT] [DETAILS] [MAXWAIT seconds] [ID key] cost [name "
		               "value ...]");
		return;
	}
	if (!text_equal(*cost, TEXT("1")) &&
	    !accept_value(call, "the cost", penstock_request_set_cost(&call->job.request, *cost)))
		return;
	struct penstock_attribute *attributes = ps_call_attributes(call, count);
	for (size_t i = 0; attributes && i < count; i++)
		attributes[i] = (struct penstock_attribute){ cost[2 * i + 1], cost[2 * i + 2] };
	if (!attributes)
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
}

/* Returns: whether it is a whole number of at most 18 digits. */
static bool read_integer(struct penstock_text word, int64_t *number)
{
	const bool is_negative = word.length && *word.bytes == '-';
	word = text_from(word, is_negative || (word.length && *word.bytes == '+'));
	*number = 0;
	for (size_t i = 0; i < word.length; i++) {
		if (!is_digit(word.bytes[i]) || i == 18)
			return false;
		*number = *number * 10 + (is_negative ? '0' - word.bytes[i] : word.bytes[i] - '0');
	}
	return word.length;
}

static void read_throttle(struct call *call, const struct resp_command *command)
{
	int64_t numbers[] = { 0, 0, 0, 1 };
	if (command->count < 5 || command->count > 6) {
		ps_call_reject(call, REPLY_INVALID,
		               "Usage: cl.throttle <key> <max_burst> <count per period> <period> [<quantity>]");
		return;
	}
	for (size_t i = 2; i < command->count; i++)
		if (!accept_value(call, "an argument",
		                  read_integer(command->words[i], &numbers[i - 2]) ? NULL : "is not an integer"))
			return;
	const int64_t burst = numbers[0], count = numbers[1], period_s = numbers[2], quantity = numbers[3];
	if (burst < 0 || count < 1 || period_s < 1 || period_s > PENSTOCK_PERIOD_MAX / PENSTOCK_SECOND) {
		ps_call_reject(call, REPLY_INVALID,
		               "max_burst must be from 0, the count from 1, and the period from 1 s to a year");
		return;
	}
	call->inline_limit =
	        (struct inline_request){ .key = command->words[1],
		                         .count = (uint64_t)count,
		                         .capacity = (uint64_t)burst + 1,
		                         .period_ns = period_s * PENSTOCK_SECOND,
		                         .refund = least((uint64_t)later(-quantity, 0), PENSTOCK_COUNT_MAX) };
	call->job.request =
	        (struct penstock_request){ .cost.units = (uint64_t)later(quantity, 0), .look_only = quantity <= 0 };
}

/* Returns: false with the call rejected. */
static bool read_completion_details(struct call *call, const struct resp_command *command,
                                    struct completion *completion)
{
	const struct penstock_text name = command->words[0], *details = command->words + 2;
	const size_t count = command->count - 2;
	if (text_is(name, "penstock.settle") && count % 2 == 1) {
		bool is_good = accept_value(call, "the cost", ps_completion_set_cost(completion, details[0]));
		for (size_t i = 1; is_good && i < count; i += 2)
			is_good = accept_value(call, "an amount",
			                       ps_completion_add_amount(completion, details[i], details[i + 1]));
		return is_good;
	}
	if (text_is(name, "penstock.report") && (count == 1 || count == 2))
		return accept_value(call, "the outcome", ps_completion_set_outcome(completion, details[0])) &&
		       (count == 1 ||
		        accept_value(call, "the duration", ps_parse_seconds(details[1], &completion->duration_ns)));
	completion->is_free = text_is(name, "penstock.refund");
	const bool takes_nothing = completion->is_free || text_is(name, "penstock.release");
	return accept_value(call, "usage:",
	                    takes_nothing && !count ? NULL
	                                            : "PENSTOCK.REFUND|RELEASE receipt, .SETTLE receipt cost [name "
	                                              "value ...], .REPORT receipt outcome [seconds]");
}

static void read_completion(struct call *call, const struct resp_command *command)
{
	struct completion completion = { .receipt = command->count < 2 ? TEXT("") : command->words[1] };
	if (accept_value(call, "the receipt", command->count < 2 ? "is missing" : NULL) &&
	    read_completion_details(call, command, &completion))
		ps_call_end_receipt(call, &completion);
}

void resp_read_limit_command(struct call *call, enum command_kind kind, const struct resp_command *command)
{
	call->reply_format = (int)kind;
	if (kind == COMMAND_CHECK)
		read_check(call, command);
	else if (kind == COMMAND_THROTTLE)
		read_throttle(call, command);
	else
		read_completion(call, command);
}

/* As a simple string, since that needs no length before it. */
static void write_seconds(struct buffer *out, int64_t duration_ns)
{
	buffer_append(out, TEXT("+"));
	append_seconds(out, duration_ns);
	buffer_append(out, TEXT("\r\n"));
}

static void write_name(const struct resp_session *session, const char *name)
{
	struct buffer *out = session_output(session);
	if (!name) {
		resp_write_null(session);
		return;
	}
	buffer_append(out, TEXT("+"));
	buffer_append(out, penstock_text(name));
	buffer_append(out, TEXT("\r\n"));
}

static void write_amount(const struct resp_session *session, struct penstock_amount amount)
{
	struct buffer *out = session_output(session);
	if (amount.units == PENSTOCK_UNLIMITED) {
		resp_write_null(session);
		return;
	}
	buffer_append(out, TEXT("+"));
	append_amount(out, amount);
	buffer_append(out, TEXT("\r\n"));
}

static void write_details(const struct resp_session *session, const struct call_reply *reply)
{
	resp_write_number(session_output(session), TEXT("*"), reply->detail_count);
	for (size_t i = 0; i < reply->detail_count; i++) {
		const struct rule_detail *detail = &reply->details[i];
		buffer_append(session_output(session), TEXT("*5\r\n"));
		write_name(session, detail->rule->name);
		write_name(session, penstock_verdict_name(detail->verdict));
		write_amount(session, detail->limit);
		write_amount(session, detail->remaining);
		write_name(session, detail->rule->shadow ? "shadow" : NULL);
	}
}

static void write_decision(const struct resp_session *session, const struct call *call)
{
	struct buffer *out = session_output(session);
	const struct call_reply *reply = &call->reply;
	buffer_append(out, call->wants_details ? TEXT("*7\r\n") : TEXT("*6\r\n"));
	write_name(session, penstock_verdict_name(reply->verdict));
	write_name(session, reply->rule);
	write_seconds(out, reply->wait_ns);
	if (reply->retry_after_ns)
		write_seconds(out, reply->retry_after_ns);
	else
		resp_write_null(session);
	write_amount(session, reply->remaining);
	write_name(session, reply->receipt);
	if (call->wants_details)
		write_details(session, reply);
}

/* redis-cell rounds up, but drops a fraction under a millisecond. */
static uint64_t cell_seconds(int64_t duration_ns)
{
	return (uint64_t)((duration_ns / PENSTOCK_MILLISECOND + 999) / 1000);
}

/* The first token comes back after the refill time, and the others follow at the limit's rate. */
static int64_t time_until_full(const struct call *call)
{
	const struct inline_request *limit = &call->inline_limit;
	const uint64_t used = excess(limit->capacity, call->reply.remaining.units);
	return used ? call_refill_ns(call) + (int64_t)scale_down(used - 1, (uint64_t)limit->period_ns, limit->count)
	            : 0;
}

static void write_throttle(const struct resp_session *session, const struct call *call)
{
	struct buffer *out = session_output(session);
	const struct call_reply *reply = &call->reply;
	if (reply->status || reply->verdict == PENSTOCK_UNAVAILABLE) {
		resp_write_error(session, "Cell error: ",
		                 reply->status ? penstock_text(reply->problem)
		                               : TEXT("there is no room for the key, or Redis is down"));
		return;
	}
	buffer_append(out, reply->verdict == PENSTOCK_ALLOW ? TEXT("*5\r\n:0\r\n") : TEXT("*5\r\n:1\r\n"));
	resp_write_number(out, TEXT(":"), call->inline_limit.capacity);
	resp_write_number(out, TEXT(":"), reply->remaining.units);
	if (reply->verdict == PENSTOCK_DENY)
		resp_write_number(out, TEXT(":"), cell_seconds(reply->retry_after_ns));
	else
		buffer_append(out, TEXT(":-1\r\n"));
	resp_write_number(out, TEXT(":"), cell_seconds(time_until_full(call)));
}

void resp_write_limit_reply(struct resp_session *session, const struct call *call)
{
	const enum call_status status = call->reply.status;
	if (call->reply_format == COMMAND_THROTTLE)
		write_throttle(session, call);
	else if (status == REPLY_DECIDED)
		write_decision(session, call);
	else if (status == REPLY_NO_RECEIPT || status == REPLY_ENDED)
		resp_write_number(session_output(session), TEXT(":"), status == REPLY_ENDED);
	else if (status == REPLY_FAILED && call->reply_format == COMMAND_COMPLETION)
		resp_write_error(session, "UNAVAILABLE ", penstock_text(call->reply.problem));
	else
		resp_write_error(session, "ERR ", penstock_text(call->reply.problem));
}
