#include "simulation/world/servers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "redis/format/slot.h"
#include "simulation/world/faults.h"
#include "simulation/world/scripts.h"
#include "test.h"

#define SENTINEL_SERVER 2

static unsigned primary; /* in a cluster, of the lower half of the slots */
static unsigned restarts;

static void on_stall(void *context)
{
	(void)context;
	scripts_copy_data();
}

static void on_end(void *context)
{
	const struct fault *fault = context;
	if (fault->kind == FAILOVER)
		scripts_go_back_to_copy();
	primary = !primary;
}

static void on_wipe(void *context)
{
	(void)context;
	scripts_forget_all();
	restarts++;
}

static void on_restart(void *context)
{
	(void)context;
	scripts_go_back_to_copy();
	restarts++;
}

static void on_flush(void *context)
{
	const unsigned half = ((const struct fault *)context)->servers & 1;
	if (fault_plan.topology == CLUSTER)
		scripts_forget_slots(half * REDIS_SLOTS / 2, (half + 1) * REDIS_SLOTS / 2);
	else
		scripts_forget_slots(0, REDIS_SLOTS);
}

void servers_begin(void)
{
	primary = restarts = 0;
	scripts_forget_all();
	for (struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++) {
		if (fault->kind == FAILOVER || fault->kind == WIPE || fault->kind == SNAPSHOT)
			world_later(fault->from_ns, fault->kind == WIPE ? on_wipe : on_stall, NULL);
		if (fault->kind == SNAPSHOT || fault->kind == FLUSH)
			world_later(fault->until_ns, fault->kind == FLUSH ? on_flush : on_restart, fault);
		if (fault->kind == FAILOVER || fault->kind == RESHARD)
			world_later(fault->until_ns, on_end, fault);
	}
}

const char *servers_section(void)
{
	static char section[128];
	snprintf(section, sizeof section, "redis: {url: %s, recovery_timeout: %ds}\n",
	         fault_plan.topology == SENTINEL ? "'redis://simulated:3', sentinel: {name: main}"
	                                         : "['redis://simulated:1', 'redis://simulated:2']",
	         RECOVERY_TIMEOUT_S);
	return section;
}

static void write_text(FILE *out, const char *text)
{
	fprintf(out, "$%zu\r\n%s\r\n", strlen(text), text);
}

static void write_hello(FILE *out, unsigned server)
{
	fputs("*4\r\n", out);
	write_text(out, "mode");
	write_text(out, server == SENTINEL_SERVER        ? "sentinel"
	                : fault_plan.topology == CLUSTER ? "cluster"
	                                                 : "standalone");
	write_text(out, "role");
	write_text(out, fault_plan.topology == CLUSTER || server == primary ? "master" : "replica");
}

static void write_info(FILE *out, unsigned server)
{
	char text[64];
	snprintf(text, sizeof text, "run_id:%u%u\r\nmaxmemory_policy:noeviction", server, restarts);
	write_text(out, text);
}

static void write_address(FILE *out, unsigned server)
{
	fprintf(out, "*2\r\n$9\r\nsimulated\r\n:%u\r\n", server + 1);
}

static void list_slots(FILE *out)
{
	fputs("*2\r\n", out);
	for (unsigned half = 0; half < 2; half++) {
		fprintf(out, "*3\r\n:%u\r\n:%u\r\n", half * REDIS_SLOTS / 2, (half + 1) * REDIS_SLOTS / 2 - 1);
		write_address(out, primary ^ half);
	}
}

/* While slots move, their keys are taken to have left already. Returns: whether the script is turned away. */
static bool redirect_in_cluster(FILE *out, const struct connection *connection, const redisReply *command)
{
	const size_t key_count = strtoul(command->element[2]->str, NULL, 10);
	const unsigned slot = ps_redis_slot(command->element[3]->str, command->element[3]->len);
	for (size_t i = 1; i < key_count; i++)
		assert_int_equal(ps_redis_slot(command->element[3 + i]->str, command->element[3 + i]->len), slot);
	const unsigned owner = primary ^ (slot >= REDIS_SLOTS / 2);
	const bool is_moving = fault_plan_now(RESHARD, connection->host->node, connection->server);
	if (connection->server != owner && !(is_moving && connection->is_asking))
		return fprintf(out, "-MOVED %u simulated:%u\r\n", slot, owner + 1);
	if (is_moving && connection->server == owner)
		return fprintf(out, "-ASK %u simulated:%u\r\n", slot, !owner + 1);
	return is_moving && key_count > 1 && fputs("-TRYAGAIN Multiple keys request during rehashing of slot\r\n", out);
}

static void run_script(FILE *out, struct connection *connection, const redisReply *command)
{
	const unsigned node = connection->host->node;
	if (fault_plan_now(BUSY, node, connection->server)) {
		fputs("-BUSY Redis is busy running a script.\r\n", out);
	} else if (fault_plan.topology != CLUSTER && connection->server != primary) {
		fault_plan_add((struct fault){ REDIRECTED, world.now_ns, world.now_ns, 1U << node, 0 });
		fputs("-READONLY You can't write against a read only replica.\r\n", out);
	} else if (fault_plan.topology != CLUSTER || !redirect_in_cluster(out, connection, command)) {
		connection->wrote_ns = world.now_ns;
		scripts_run(out, command, wall_time(&fault_plan.redis_clock, world.now_ns));
	}
}

/* A server that has been demoted since the connection's last write no longer has a replica with it. */
static bool is_replicated(const struct connection *connection)
{
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (fault->kind == FAILOVER && fault->from_ns <= world.now_ns &&
		    connection->wrote_ns <= fault->until_ns)
			return false;
	return true;
}

/* Returns: how long the server takes. */
static int64_t answer(FILE *out, struct connection *connection, const redisReply *command)
{
	const char *name = command->element[0]->str;
	if (strcmp(name, "WAIT") == 0) {
		fprintf(out, ":%d\r\n", is_replicated(connection));
		return is_replicated(connection) ? 0 : TIMEOUT_NS;
	}
	if (strcmp(name, "HELLO") == 0)
		write_hello(out, connection->server);
	else if (strcmp(name, "INFO") == 0)
		write_info(out, connection->server);
	else if (strcmp(name, "CLUSTER") == 0)
		list_slots(out);
	else if (strcmp(name, "SENTINEL") == 0)
		write_address(out, primary);
	else if (strcmp(name, "ASKING") == 0)
		fputs("+OK\r\n", out);
	else if (strncmp(name, "EVAL", 4) == 0)
		run_script(out, connection, command);
	else
		fail_msg("the simulated server does not know %s", name);
	connection->is_asking = strcmp(name, "ASKING") == 0;
	return 0;
}

void servers_receive(struct connection *connection, const char *bytes, size_t length)
{
	redisReaderFeed(connection->reader, bytes, length);
	for (void *command; redisReaderGetReply(connection->reader, &command) == REDIS_OK && command;) {
		char *reply;
		size_t reply_length;
		FILE *out = open_memstream(&reply, &reply_length);
		const int64_t takes_ns = answer(out, connection, command);
		fclose(out);
		network_reply(connection, reply, reply_length, world.now_ns + takes_ns);
		free(reply);
		freeReplyObject(command);
	}
	assert_int_equal(connection->reader->err, 0);
}
