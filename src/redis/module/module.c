/* The module's place in a server: loading, its one command, and unloading. It has no data type and holds no keys. */
#include <stdio.h>
#include <string.h>

#include "penstock/limit.h"
#include "redis/format/module_command.h"
#include "redis/module/call.h"

#define QUIET_NS PENSTOCK_SECOND
#define DRAIN_NS (30 * PENSTOCK_SECOND)

struct module_api api;

static bool is_in_use;         /* a call has had keys since the latest attempt to unload */
static int64_t drain_began_ns; /* when it began to refuse calls so that it can be unloaded, or 0 */

static bool drain_began_within(int64_t span_ns)
{
	return drain_began_ns && (uint64_t)(ps_module_time_ns() - drain_began_ns) < (uint64_t)span_ns;
}

static int on_command(struct api_context *context, struct api_string **arguments, int count)
{
	const char *problem = drain_began_within(DRAIN_NS) ? "the module is about to be unloaded"
	                                                   : ps_module_call(context, arguments, count);
	if (problem) {
		char message[128];
		snprintf(message, sizeof message, MODULE_ERROR "%s", problem);
		api.ReplyWithError(context, message);
	}
	is_in_use |= !problem && count > CALL_FIRST_KEY + 1;
	return API_OK;
}

int RedisModule_OnLoad(struct api_context *context, struct api_string **arguments, int count)
{
	(void)arguments;
	(void)count;
	api_lookup *look_up = *(api_lookup **)context;
	int failed = 0;
#define LOOK_UP(name, ...) failed |= look_up("RedisModule_" #name, &api.name);
	API_FUNCTIONS(LOOK_UP)
	if (failed || api.IsModuleNameBusy(MODULE_NAME))
		return API_FAILED;
	drain_began_ns = 0;
	api.SetModuleAttribs(context, MODULE_NAME, MODULE_VERSION, API_VERSION);
	return api.CreateCommand(context, MODULE_COMMAND, on_command, "write deny-oom", CALL_FIRST_KEY, -2, 1);
}

static bool list_shows(struct api_context *context, const char *command, const char *text)
{
	struct api_reply *list = api.Call(context, command, "c", "LIST");
	if (!list)
		return false;
	size_t length;
	const char *bytes = api.CallReplyProto(list, &length);
	const bool shows = memmem(bytes, length, text, strlen(text));
	api.FreeCallReply(list);
	return shows;
}

/* Servers go on using a command that has been unloaded, and crash, if an ACL rule names it, if it was a connection's
 * last, or if they have read ahead to it. So the module first refuses calls, which sends the nodes to the script. */
int RedisModule_OnUnload(struct api_context *context)
{
	if (list_shows(context, "ACL", MODULE_COMMAND)) {
		api.Log(context, "warning",
		        "Not unloading: first take " MODULE_COMMAND " out of every ACL user's rules");
		return API_FAILED;
	}
	if (!is_in_use && !drain_began_within(QUIET_NS) && !list_shows(context, "CLIENT", "cmd=" MODULE_COMMAND))
		return API_OK;
	if (!drain_began_within(DRAIN_NS))
		drain_began_ns = ps_module_time_ns();
	is_in_use = false;
	api.Log(context, "warning", "Not unloading yet: nodes are moving to the script. Try again in 5 to 30 seconds");
	return API_FAILED;
}
