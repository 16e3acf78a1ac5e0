/* Calls of the admin API, a line each: a method, a target and a body. After a separator come raw bytes. Every answer
 * must be whole, and valid JSON if it says so. A client's secret must never be shown, nor stored with its override, and
 * the overrides must read back as they are written. */
#include <arpa/inet.h>
#include <jansson.h>

#include "served.h"
#include "server/admin/admin.h"
#include "server/stderr_log.h"

#define SECRET "hunter2"
#define CALLS_MAX 32

static const char RULES[] =
        "state_file: none\n"
        "memory: 4MiB\n"
        "api: {listen: '127.0.0.1:1'}\n"
        "admin: {listen: '127.0.0.1:2'}\n"
        "rules:\n"
        "- {name: user, key: user, algorithm: token-bucket, rate: 5/s, decimals: 2, overrides: {vip: 9/s}}\n"
        "- {name: client, key: header.x-client, algorithm: sliding-window, rate: 2/h, block_for: 1min}\n"
        "- {name: pair, key: [ip, query.item], cost: amount, match: {amount: '*'}, algorithm: fixed-window,\n"
        "   rate: 9/day, timezone: Asia/Shanghai, tier: plan, tiers: {gold: 90/day}}\n"
        "- {name: sale, match: {path: '/sale/{item}'}, key: param.item, algorithm: leaky-bucket, rate: 1/s,\n"
        "   warmup: 1min, on_refuse: {waiting_room: true}}\n"
        "- {name: stock, match: {path: '/sale/{item}'}, key: param.item, total: 3}\n"
        "- {name: pool, key: user, concurrency: 2}\n"
        "- {name: auto, concurrency: auto, breaker: {failure_count: 1}}\n";

static struct loop loop;
static struct node node;
static struct admin admin;
static const char *rule_file;

void fuzz_start(void)
{
	stderr_log_install();
	rule_file = fuzz_file(1, penstock_text(RULES));
}

static const struct admin_settings *admin_settings(void)
{
	return &server_config_of(node.config)->settings.admin;
}

static void commit(struct node *changed, bool commits)
{
	if (commits)
		admin_switch(&admin, admin_settings(), &changed->generations.current->users);
}

static void open_node(void)
{
	static const struct node_host host = { .config_size = sizeof(struct server_config),
		                               .read_config = server_config_read,
		                               .can_follow = server_config_can_follow,
		                               .start_config = server_config_start,
		                               .free_config = server_config_free,
		                               .commit = commit };
	struct penstock_error error;
	node = (struct node){ rule_file, &host, &ps_process_logger, .generations.loop = &loop };
	REQUIRE(!ps_loop_init(&loop));
	if (ps_node_open(&node, false, &error))
		fuzz_fail(__FILE__, __LINE__, error.message);
	admin_open(&admin, &node, &loop, admin_settings());
	REQUIRE(!ps_call_shared_open(&node.calls, 1 << 20, 1) && !admin_open_calls(&admin));
	REQUIRE(!ps_node_start(&node, &error));
	REQUIRE(!ps_net_server_listen(&admin.server.net, -1));
	const struct penstock_attribute secret = { penstock_text("header.x-client"), penstock_text(SECRET) };
	for (int i = 0; i < 3; i++)
		penstock_decide(node_caller(&node), &(struct penstock_request){ &secret, .attribute_count = 1 });
}

static void close_node(void)
{
	struct penstock_error error;
	admin_close(&admin);
	ps_node_close(&node);
	ps_loop_close(&loop);
	REQUIRE(ps_node_free(&node, &error));
	network_reset();
}

static void settle(void)
{
	served_settle_loop(&loop);
}

/* Returns: what came back, until the node is closed. */
static struct penstock_text converse(struct penstock_text bytes, bool in_pieces)
{
	struct listener *listener = &admin.server.net.listener;
	const union address from = { .v4 = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) } };
	struct far_end *client = network_call();
	listener->accepted(listener, &client->transport, &from);
	far_end_send(client, bytes, in_pieces, settle);
	far_end_hang_up(client, UV_EOF);
	settle();
	return buffer_text(&client->heard);
}

static bool holds(struct penstock_text text, const char *part)
{
	return memmem(text.bytes, text.length, part, strlen(part));
}

/* Returns: the status. */
static long call(struct penstock_text line)
{
	static struct buffer request;
	const struct penstock_text whole = line, method = text_cut(&line, ' '), target = text_cut(&line, ' ');
	const struct penstock_text start[] = { method, TEXT(" "), target,
		                               TEXT(" HTTP/1.1\r\nHost: localhost\r\nContent-Length: ") };
	buffer_clear(&request);
	for (size_t i = 0; i < LENGTH_OF(start); i++)
		buffer_append(&request, start[i]);
	ps_buffer_append_decimal(&request, line.length);
	buffer_append(&request, TEXT("\r\n\r\n"));
	buffer_append(&request, line);
	struct penstock_text body = converse(buffer_text(&request), false);
	REQUIRE(!holds(body, SECRET) || holds(whole, SECRET) || holds(whole, "\\u") || holds(whole, "%"));
	const struct penstock_text head = fuzz_cut(&body, TEXT("\r\n\r\n"));
	REQUIRE(text_starts_any_case(head, TEXT("HTTP/1.1 ")));
	if (holds(head, "json\r\n") && body.length) {
		json_t *value = json_loadb(body.bytes, body.length, JSON_REJECT_DUPLICATES, NULL);
		REQUIRE(json_is_object(value));
		json_decref(value);
	}
	const long status = strtol(head.bytes + strlen("HTTP/1.1 "), NULL, 10);
	REQUIRE(status < 500 || body.length || holds(method, "HEAD"));
	return status;
}

static void require_sound_override_set(void)
{
	struct override_set copy;
	ps_overrides_init(&copy);
	char *text = ps_overrides_format(&node.overrides);
	REQUIRE(ps_overrides_parse(&copy, penstock_text(text)) && copy.count == node.overrides.count);
	FOR_EACH_OVERRIDE (override, &copy)
		REQUIRE(!override->spec.key.is_given || strcmp(override->spec.rule, "client") != 0 ||
		        strstr(override->text, "(missing)") || !strstr(override->text, SECRET));
	ps_overrides_free(&copy);
	free(text);
}

void fuzz(struct penstock_text input)
{
	struct penstock_text lines = fuzz_cut(&input, FUZZ_SEPARATOR);
	open_node();
	const char *const *shown =
	        NAMES("GET /v1/status", "GET /metrics", "GET /v1/hot-keys/client", "GET /v1/standing-overrides/client");
	for (int i = 0; i < CALLS_MAX && lines.length; i++)
		call(text_cut(&lines, '\n'));
	converse(input, true);
	require_sound_override_set();
	for (; *shown; shown++)
		REQUIRE(call(penstock_text(*shown)) == 200);
	close_node();
}
