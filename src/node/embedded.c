/* penstock/node.h: a host for a node that has no listeners. One thread runs the node's loop and its only call worker.
 * Each public function queues a command for that thread, and sleeps until the command is done. */
#include "penstock/node.h"

#include <errno.h>
#include <semaphore.h>

#include "node/actions.h"
#include "node/stats.h"
#include "util/error.h"
#include "util/thread.h"

_Static_assert(PENSTOCK_RECEIPT_SIZE == RECEIPT_TEXT_SIZE && PENSTOCK_OVERRIDE_ID_SIZE == OVERRIDE_ID_SIZE,
               "the public sizes are the private ones");

struct penstock_node {
	struct node node;
	struct penstock_node_options options;
	struct buffer path;
	struct logger logger;
	struct loop loop;
	struct timer_queue timers;
	struct call_worker worker;
	struct call_ttls ttls;
	pthread_t thread;
	bool has_worker;

	uv_async_t wakeup;
	pthread_mutex_t lock; /* over `commands` */
	struct link commands;
};

/* A command lies on the stack of the thread that waits for it, so it must not be touched after finish(). */
struct node_command {
	struct link link;
	void (*run)(struct penstock_node *handle, struct node_command *command);
	const void *input;
	void *output;
	struct penstock_error error;
	int status;
	sem_t done;
};

static void finish(struct node_command *command, int status)
{
	command->status = status;
	sem_post(&command->done);
}

static void run_commands(uv_async_t *wakeup)
{
	struct penstock_node *handle = CONTAINER_OF(wakeup, struct penstock_node, wakeup);
	struct link commands;
	list_init(&commands);
	pthread_mutex_lock(&handle->lock);
	list_splice(&commands, &handle->commands);
	pthread_mutex_unlock(&handle->lock);
	for (struct node_command *command; (command = LIST_POP(struct node_command, &commands, link));)
		command->run(handle, command);
}

/* Returns: the command's status. */
static int execute(struct penstock_node *handle, void (*run)(struct penstock_node *, struct node_command *),
                   const void *input, void *output, struct penstock_error *error)
{
	struct node_command command = { .run = run, .input = input, .output = output };
	sem_init(&command.done, 0, 0);
	pthread_mutex_lock(&handle->lock);
	list_append(&handle->commands, &command.link);
	pthread_mutex_unlock(&handle->lock);
	uv_async_send(&handle->wakeup);
	while (sem_wait(&command.done))
		assert(errno == EINTR);
	sem_destroy(&command.done);
	if (command.status && error)
		*error = command.error;
	return command.status;
}

static int invalid(struct penstock_error *error, const char *subject, const char *problem)
{
	if (error)
		fails(error, "%s %s", subject, problem);
	return -EINVAL;
}

#define OPERATOR "the program" /* who the logs say has set an override */
#define WRONG_SIZE "must be set to the struct's sizeof"

/* ---- Opening and closing ---- */

__attribute__((format(printf, 4, 0))) static void write_log(struct logger *logger, struct log_site *site,
                                                            const char *rule, const char *format, va_list values)
{
	const struct penstock_node_options *options = &CONTAINER_OF(logger, struct penstock_node, logger)->options;
	char message[1200];
	const int start = rule ? snprintf(message, sizeof(message), "rule %.100s: ", rule) : 0;
	vsnprintf(message + start, sizeof(message) - (size_t)start, format, values);
	options->log(options->context, site->level, message);
}

static void commit(struct node *node, bool commits)
{
	struct generation *current = node->generations.current;
	if (commits)
		ps_call_worker_switch(&CONTAINER_OF(node, struct penstock_node, node)->worker, current->caller,
		                      &current->users);
}

static void *run_loop(void *loop)
{
	uv_run(loop, UV_RUN_DEFAULT);
	return NULL;
}

static int open_worker(struct penstock_node *handle)
{
	int code = ps_timer_queue_init(&handle->timers, &handle->loop);
	if (!code)
		code = uv_async_init(&handle->loop.uv, &handle->wakeup, run_commands);
	handle->worker = (struct call_worker){ .shared = &handle->node.calls,
		                               .loop = &handle->loop,
		                               .timers = &handle->timers,
		                               .store = handle->node.generations.store };
	handle->node.calls.issues_receipts = true;
	if (!code)
		code = ps_call_shared_open(&handle->node.calls, CALL_MEMORY_DEFAULT, 1);
	if (!code)
		code = ps_call_worker_open(&handle->worker);
	handle->has_worker = !code;
	return code;
}

static int start(struct penstock_node *handle, struct penstock_error *error)
{
	static const struct node_host host = { .config_size = sizeof(struct config), .commit = commit };
	handle->node = (struct node){ .path = handle->path.bytes,
		                      .host = &host,
		                      .logger = &handle->logger,
		                      .generations = { .loop = &handle->loop, .timers = &handle->timers } };
	int code = ps_node_open(&handle->node, handle->options.watch, error);
	if (code || !succeeds(error, code = open_worker(handle), "start", "the node") ||
	    (code = ps_node_start(&handle->node, error)))
		return code;
	ps_override_sync_announce(&handle->node, "embedded");
	code = ps_thread_create(&handle->thread, run_loop, &handle->loop.uv);
	succeeds(error, code, "start", "the node's thread");
	return code;
}

/* Returns: false, with *error set, if the state could not be saved. */
static bool destroy(struct penstock_node *handle, struct penstock_error *error)
{
	if (handle->has_worker)
		ps_call_worker_close(&handle->worker);
	ps_node_close(&handle->node);
	ps_timer_queue_close(&handle->timers);
	handle_close(&handle->wakeup);
	ps_loop_close(&handle->loop);
	const bool is_saved = ps_node_free(&handle->node, error);
	ps_buffer_free(&handle->path);
	free(handle);
	return is_saved;
}

static bool read_ttl(int64_t given_ns, int64_t *ttl_ns)
{
	*ttl_ns = given_ns ? given_ns : *ttl_ns;
	return given_ns >= 0 && given_ns <= PENSTOCK_PERIOD_MAX;
}

/* The path is made absolute, so that a reload finds the file after the program has changed its directory.
 * Returns: false if memory ran out. */
static bool copy_path(struct buffer *copy, const char *path)
{
	char *folder = *path == '/' ? NULL : get_current_dir_name();
	if (*path != '/' && !folder && errno == ENOMEM)
		return false;
	ps_buffer_printf(copy, "%s%s%s", folder ? folder : "", folder ? "/" : "", path);
	free(folder);
	return !copy->failed;
}

int penstock_node_open(const char *path, const struct penstock_node_options *options, struct penstock_node **node,
                       struct penstock_error *error)
{
	static const struct penstock_node_options defaults = { .size = sizeof(defaults) };
	struct call_ttls ttls = CALL_TTLS_DEFAULT;
	struct penstock_error unused;
	error = error ? error : &unused;
	options = options ? options : &defaults;
	if (options->size != sizeof(*options))
		return invalid(error, "options.size", WRONG_SIZE);
	if (!read_ttl(options->receipt_ttl_ns, &ttls.receipt_ns) ||
	    !read_ttl(options->idempotency_ttl_ns, &ttls.idempotency_ns))
		return invalid(error, "a ttl", "must be from 0 to a year");

	struct penstock_node *handle = malloc(sizeof(*handle));
	if (!handle)
		return fail_with_enomem(error);
	*handle = (struct penstock_node){ .options = *options,
		                          .logger.write = options->log ? write_log : NULL,
		                          .ttls = ttls,
		                          .lock = PTHREAD_MUTEX_INITIALIZER };
	int code = copy_path(&handle->path, path) ? ps_loop_init(&handle->loop) : -ENOMEM;
	if (!succeeds(error, code, "start", "the node")) {
		ps_buffer_free(&handle->path);
		free(handle);
		return code;
	}
	list_init(&handle->commands);
	if ((code = start(handle, error)))
		destroy(handle, &(struct penstock_error){ 0 });
	else
		*node = handle;
	return code;
}

static void stop(struct penstock_node *handle, struct node_command *command)
{
	uv_stop(&handle->loop.uv);
	finish(command, 0);
}

int penstock_node_close(struct penstock_node *node, struct penstock_error *error)
{
	struct penstock_error unused;
	if (!node)
		return 0;
	execute(node, stop, NULL, NULL, NULL);
	pthread_join(node->thread, NULL);
	return destroy(node, error ? error : &unused) ? 0 : -EIO;
}

static void reload(struct penstock_node *handle, struct node_command *command)
{
	const bool is_reloaded = ps_node_reload(&handle->node, "the program", false);
	command->error = handle->node.reload_error;
	finish(command, is_reloaded ? 0 : -EINVAL);
}

int penstock_node_reload(struct penstock_node *node, struct penstock_error *error)
{
	return execute(node, reload, NULL, NULL, error);
}

/* ---- Decisions ---- */

static int status_of(const struct call *call, bool is_check)
{
	switch (call->reply.status) {
	case REPLY_DECIDED:
	case REPLY_ENDED:
		return 0;
	case REPLY_INVALID:
		return -EINVAL;
	case REPLY_NO_RECEIPT:
		return -ENOENT;
	case REPLY_STILL_DECIDING:
		return -EAGAIN;
	case REPLY_KEY_REUSED:
		return -EEXIST;
	default:
		return is_check ? -EIO : -EAGAIN;
	}
}

static void copy_reply(const struct call_reply *reply, const struct penstock_check *check, struct penstock_reply *out)
{
	out->verdict = reply->verdict;
	out->wait_ns = reply->wait_ns;
	out->retry_after_ns = reply->retry_after_ns;
	out->remaining = reply->remaining;
	out->is_repeat = reply->is_replayed;
	snprintf(out->rule, sizeof(out->rule), "%s", reply->rule ? reply->rule : "");
	snprintf(out->receipt, sizeof(out->receipt), "%s", reply->receipt ? reply->receipt : "");
	out->detail_count = check->details ? reply->detail_count : 0;
	for (size_t i = 0; i < least(out->detail_count, check->detail_room); i++) {
		const struct rule_detail *detail = &reply->details[i];
		check->details[i] = (struct penstock_detail){ "", detail->rule->shadow, detail->verdict, detail->limit,
			                                      detail->remaining };
		snprintf(check->details[i].rule, PENSTOCK_RULE_NAME_SIZE, "%s", detail->rule->name);
	}
}

static void on_answered(struct call *call)
{
	struct node_command *command = call->owner;
	const int status = status_of(call, command->output);
	if (status)
		fails(&command->error, "%s", call->reply.problem);
	else if (command->output)
		copy_reply(&call->reply, command->input, command->output);
	ps_call_release(call);
	finish(command, status);
}

/* Returns: NULL once it has finished the command. */
static struct call *new_call(struct penstock_node *handle, struct node_command *command)
{
	struct call *call = ps_call_new(&handle->worker, &handle->ttls, on_answered, command);
	if (!call)
		finish(command, fail_with_enomem(&command->error));
	return call;
}

static void decide(struct penstock_node *handle, struct node_command *command)
{
	const struct penstock_check *check = command->input;
	struct call *call = new_call(handle, command);
	if (!call)
		return;
	call->job.request =
	        (struct penstock_request){ check->attributes, check->attribute_count, check->cost,
		                           .look_only = check->look_only, .max_wait_ns = check->max_wait_ns };
	call->holds = check->waits;
	call->wants_details = check->details;
	call->receipt_policy = check->wants_receipt ? RECEIPT_ALWAYS : RECEIPT_IF_NEEDED;
	call->idempotency_key = check->idempotency_key;
	struct link batch;
	list_init(&batch);
	list_append(&batch, &call->link);
	ps_calls_submit(&batch, &call->link);
	link_remove(&call->link);
	if (call->stage == CALL_ANSWERED)
		on_answered(call);
}

int penstock_node_check(struct penstock_node *node, const struct penstock_check *check, struct penstock_reply *reply,
                        struct penstock_error *error)
{
	if (check->size != sizeof(*check) || reply->size != sizeof(*reply))
		return invalid(error, "check.size and reply.size", WRONG_SIZE);
	/* So that a program which overlooks a failure admits nothing. */
	memset(&reply->verdict, 0,
	       offsetof(struct penstock_reply, receipt) + 1 - offsetof(struct penstock_reply, verdict));
	reply->verdict = PENSTOCK_UNAVAILABLE;
	if (check->max_wait_ns < 0 && check->max_wait_ns != PENSTOCK_NO_WAIT)
		return invalid(error, "max_wait_ns", "is negative");
	if (check->attribute_count > CALL_ATTRIBUTES_MAX)
		return invalid(error, "the check", "has more than 256 attributes");
	if (check->idempotency_key.length > IDEMPOTENCY_KEY_MAX)
		return invalid(error, "the idempotency key", "is longer than 255 bytes");
	return execute(node, decide, check, reply, error);
}

static void end_receipt(struct penstock_node *handle, struct node_command *command)
{
	struct call *call = new_call(handle, command);
	if (!call)
		return;
	ps_call_end_receipt(call, command->input);
	if (call->stage == CALL_ANSWERED)
		on_answered(call);
}

int penstock_node_complete(struct penstock_node *node, const struct penstock_completion *completion,
                           struct penstock_error *error)
{
	if (completion->size != sizeof(*completion))
		return invalid(error, "completion.size", WRONG_SIZE);
	if (!completion->receipt)
		return invalid(error, "the receipt", "is missing");
	if (completion->result > PENSTOCK_FAILURE)
		return invalid(error, "the result", "is not an enum penstock_result");
	if (completion->status && (completion->status < 100 || completion->status > 599))
		return invalid(error, "the status", "is not an HTTP status");
	struct completion parsed = { penstock_text(completion->receipt), (uint8_t)completion->result,
		                     completion->status, .duration_ns = completion->duration_ns };
	const char *problem =
	        completion->cost ? ps_completion_set_cost(&parsed, penstock_text(completion->cost)) : NULL;
	if (problem)
		return invalid(error, "the cost", problem);
	for (size_t i = 0; i < completion->amount_count; i++)
		if ((problem = ps_completion_add_amount(&parsed, completion->amounts[i].name,
		                                        completion->amounts[i].value)))
			return invalid(error, "an amount", problem);
	return execute(node, end_receipt, &parsed, NULL, error);
}

int penstock_node_settle(struct penstock_node *node, const char *receipt, const char *cost, enum penstock_result result,
                         struct penstock_error *error)
{
	const struct penstock_completion completion = { sizeof(completion), receipt, cost, .result = result };
	return penstock_node_complete(node, &completion, error);
}

/* ---- Overrides and statistics ---- */

static void set_override(struct penstock_node *handle, struct node_command *command)
{
	const struct penstock_override *given = command->input;
	struct override_spec spec = { .rule = given->rule,
		                      .key = { .is_given = given->key_count, .count = given->key_count },
		                      .limit = given->limit,
		                      .capacity = given->capacity,
		                      .breaker = given->breaker };
	for (size_t i = 0; i < least(given->key_count, KEY_ATTRIBUTES_MAX); i++)
		spec.key.values[i] = given->key[i];
	const struct override *override;
	const int status =
	        ps_node_start_override(&handle->node, OPERATOR, spec, given->duration_ns, &override, &command->error);
	if (override)
		snprintf(command->output, OVERRIDE_ID_SIZE, "%s", override->spec.id);
	finish(command, status);
}

int penstock_node_set_override(struct penstock_node *node, const struct penstock_override *override,
                               char id[PENSTOCK_OVERRIDE_ID_SIZE], struct penstock_error *error)
{
	if (override->size != sizeof(*override))
		return invalid(error, "override.size", WRONG_SIZE);
	return override->rule ? execute(node, set_override, override, id, error)
	                      : invalid(error, "an override", "needs a rule");
}

static void end_override(struct penstock_node *handle, struct node_command *command)
{
	finish(command, ps_node_stop_override(&handle->node, OPERATOR, command->input, &command->error));
}

int penstock_node_end_override(struct penstock_node *node, const char *id, struct penstock_error *error)
{
	return execute(node, end_override, id, NULL, error);
}

static void count(struct penstock_node *handle, struct node_command *command)
{
	const struct node *node = &handle->node;
	const struct penstock_rule *rule =
	        command->input ? ps_node_find_rule(node, command->input, &command->error) : NULL;
	if (command->input && !rule) {
		finish(command, -ENOENT);
		return;
	}
	const struct counter_totals totals =
	        rule ? ps_node_rule_report(node, rule).decisions : ps_engine_totals(node->engine);
	struct penstock_counts *counts = command->output;
	*counts = (struct penstock_counts){ sizeof(*counts),
		                            totals.verdicts[PENSTOCK_ALLOW],
		                            totals.verdicts[PENSTOCK_DENY],
		                            totals.verdicts[PENSTOCK_NEVER],
		                            totals.verdicts[PENSTOCK_UNAVAILABLE],
		                            totals.waits.count };
	finish(command, 0);
}

int penstock_node_count(struct penstock_node *node, const char *rule, struct penstock_counts *counts,
                        struct penstock_error *error)
{
	return counts->size == sizeof(*counts) ? execute(node, count, rule, counts, error)
	                                       : invalid(error, "counts.size", WRONG_SIZE);
}
