#include "served.h"

#include <arpa/inet.h>

#include "server/stderr_log.h"

#define RECEIPT_MARK TEXT("<receipt>")

static struct config *config;
static struct worker_pool pool;
static struct call_shared calls;

void served_start(const char *yaml)
{
	struct penstock_error error;
	stderr_log_install();
	if (ps_config_read(fuzz_file(1, penstock_text(yaml)), sizeof(struct server_config), &config, &error) ||
	    !server_config_read(config, &error) || !server_config_start(config, NULL, &error))
		fuzz_fail(__FILE__, __LINE__, error.message);
}

/* With fixed secrets and the fuzzers' clock, two runs give the same answers and the same receipts. */
static bool open_worker(bool (*load)(struct penstock_engine *engine, struct call_shared *shared))
{
	const struct server_settings *settings = &server_config_of(config)->settings;
	pool = (struct worker_pool)WORKER_POOL_INITIALIZER;
	calls = (struct call_shared){ 0 };
	REQUIRE(!ps_call_shared_open(&calls, settings->service.memory_bytes, 1));
	ps_clock_init(&calls.clock, &fuzz_clock);
	const struct decider decider = decider_open(config->rules);
	REQUIRE(!ps_call_shared_attach(&calls, decider.engine));
	if (load && !load(decider.engine, &calls)) {
		decider_close(decider);
		ps_call_shared_close(&calls);
		return false;
	}
	REQUIRE(!worker_pool_open(&pool, 1, settings, NULL, &calls));
	REQUIRE(!worker_pool_prepare(&pool, config, decider.engine));
	worker_pool_commit(&pool, true);
	decider_close(decider);
	return true;
}

struct far_end *served_open(unsigned listener)
{
	return served_resume(listener, NULL);
}

struct far_end *served_connect(unsigned listener)
{
	struct listener *accepter = &worker_server(pool.workers, listener)->listener;
	union address from = { .any.sa_family = AF_INET };
	inet_pton(AF_INET, CLIENT_IP, &from.v4.sin_addr);
	struct far_end *client = network_call();
	accepter->accepted(accepter, &client->transport, &from);
	return client;
}

struct far_end *served_resume(unsigned listener,
                              bool (*load)(struct penstock_engine *engine, struct call_shared *shared))
{
	if (!open_worker(load))
		return NULL;
	REQUIRE(!ps_net_server_listen(worker_server(pool.workers, listener), -1));
	served_settle();
	return served_connect(listener);
}

int __wrap_ps_listener_open(void)
{
	return 0;
}

void served_settle(void)
{
	served_settle_loop(&pool.workers->loop);
}

void served_settle_loop(struct loop *loop)
{
	for (int turns = 0; network_connect() || !uv_backend_timeout(&loop->uv); turns++) {
		REQUIRE(turns < 10000);
		uv_run(&loop->uv, UV_RUN_NOWAIT);
	}
}

void served_close(void)
{
	worker_pool_close(&pool);
	ps_call_shared_close(&calls);
	network_reset();
}

/* No other simple string of a RESP reply is nearly as long. */
static struct penstock_text latest_receipt(struct penstock_text heard)
{
	struct penstock_text receipt = TEXT("");
	while (heard.length) {
		const struct penstock_text line = text_trim(text_cut(&heard, '\n'));
		if (line.length > 90 && *line.bytes == '+')
			receipt = text_from(line, 1);
	}
	return receipt;
}

void served_converse(unsigned listener, struct penstock_text input, bool in_pieces, struct buffer *heard)
{
	struct far_end *client = served_open(listener);
	for (const char *mark; (mark = memmem(input.bytes, input.length, RECEIPT_MARK.bytes, RECEIPT_MARK.length));) {
		far_end_send(client, text_between(input.bytes, mark), in_pieces, served_settle);
		input = text_from(input, (size_t)(mark - input.bytes) + RECEIPT_MARK.length);
		buffer_clear(heard);
		buffer_append(heard, latest_receipt(buffer_text(&client->heard)));
		far_end_send(client, buffer_text(heard), in_pieces, served_settle);
	}
	far_end_send(client, input, in_pieces, served_settle);
	buffer_clear(heard);
	buffer_append(heard, buffer_text(&client->heard));
	far_end_hang_up(client, UV_EOF);
	served_settle();
	served_close();
}
