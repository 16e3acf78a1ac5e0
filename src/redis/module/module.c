/* The module's place in a server: loading, unloading, and its one command, which opens the keys, runs the program,
 * writes what changed, and replies. It has no data type and holds no keys. */
#include <stdio.h>

#include "redis/format/fence.h"
#include "redis/format/keys.h"
#include "redis/format/module_command.h"
#include "redis/module/api.h"
#include "redis/module/program.h"
#include "util/buffer.h"
#include "util/clock.h"

#define CALL_FIRST_KEY 2
#define QUIET_NS PENSTOCK_SECOND
#define DRAIN_NS (30 * PENSTOCK_SECOND)

struct open_key {
	struct api_key *handle;
	struct penstock_text found; /* `bytes` is NULL for a key of another type */
	unsigned char *value;       /* to write, or NULL */
	size_t length;
	long long expiry_ms;
};

struct module_call {
	struct api_context *context;
	struct penstock_text fence; /* the argument; `bytes` is NULL if the call has none */
	struct api_string **names;  /* after the fence's */
	size_t key_count;
	struct open_key opened[PROGRAM_KEYS_MAX];
	struct program_key keys[PROGRAM_KEYS_MAX];
	struct program program;
};

static const char fenced[] = FENCE_ERROR;

static struct module_api api;  /* filled in as the module is loaded */
static bool is_in_use;         /* a call has had keys since the latest attempt to unload */
static int64_t drain_began_ns; /* when it began to refuse calls so that it can be unloaded, or 0 */

/* ---- Arguments ---- */

/* A key that is opened twice would have its value freed under the other handle. */
static const char *check_names(const struct module_call *call)
{
	struct penstock_text seen[2 * PROGRAM_KEYS_MAX] = { 0 };
	const size_t places = LENGTH_OF(seen);
	for (struct api_string **next = call->names - (call->fence.bytes != NULL); next < call->names + call->key_count;
	     next++) {
		struct penstock_text name;
		name.bytes = api.StringPtrLen(*next, &name.length);
		if (name.length < 2 || name.length > KEY_NAME_SIZE)
			return "a key's name is too short or too long";
		/* Names end in a hash. */
		size_t place = (unsigned char)(name.bytes[name.length - 2] * 37 + name.bytes[name.length - 1]) % places;
		for (; seen[place].bytes; place = (place + 1) % places)
			if (text_equal(seen[place], name))
				return "a key is named twice";
		seen[place] = name;
	}
	return NULL;
}

/* Returns: NULL, or what is wrong with the arguments. */
static const char *read_arguments(struct module_call *call, struct api_string **arguments, int count)
{
	struct penstock_text version = { "", 0 };
	if (count > 1)
		version.bytes = api.StringPtrLen(arguments[1], &version.length);
	const size_t digits = text_find(version, MODULE_FENCE_SEPARATOR);
	const int first_key = CALL_FIRST_KEY + (digits < version.length);
	if (count <= first_key)
		return "it takes a version, the keys and a program";
	char own[DECIMAL_BYTES_MAX];
	if (!text_equal(text_head(version, digits),
	                (struct penstock_text){ own, (size_t)(put_decimal(own, MODULE_VERSION) - own) }))
		return "the call is for another version of the module";
	call->fence = digits < version.length ? text_from(version, digits + 1) : (struct penstock_text){ 0 };
	call->names = arguments + first_key;
	call->key_count = (size_t)(count - first_key - 1);
	size_t length;
	const char *bytes = api.StringPtrLen(arguments[count - 1], &length);
	const char *problem = ps_program_read(&call->program, bytes, length, call->key_count);
	return problem ? problem : check_names(call);
}

/* ---- Keys ---- */

/* As with the script's MGET, a key of another type has no value. The values are read in a loop of their own, so that
 * their cache misses overlap. */
static void open_keys(struct module_call *call)
{
	_Static_assert(_Alignof(union state) <= sizeof(void *), "the server's pool aligns no further");
	for (size_t i = 0; i < call->key_count; i++)
		call->opened[i] =
		        (struct open_key){ .handle = api.OpenKey(call->context, call->names[i], API_READ | API_WRITE) };
	for (size_t i = 0; i < call->key_count; i++) {
		struct open_key *key = &call->opened[i];
		key->found.bytes = api.StringDMA(key->handle, &key->found.length, API_READ);
		void *state = api.PoolAlloc(call->context, ps_program_state_bytes(&call->program, key->found.length));
		ps_program_key_init(&call->program, &call->keys[i], key->found.bytes, key->found.length, state);
	}
}

/* Given as a number, the expiry would take the server two allocations more. */
static bool replicate_key(struct api_context *context, struct api_string *name, const struct open_key *key,
                          struct api_string *option)
{
	char expiry[DECIMAL_BYTES_MAX];
	const char *expiry_end = put_decimal(expiry, (uint64_t)key->expiry_ms);
	return api.Replicate(context, "SET", "sbsb", name, key->value, key->length, option, expiry,
	                     (size_t)(expiry_end - expiry)) == API_OK;
}

/* Replicas and the append-only file get the same writes as from the script, which the server wraps in MULTI and EXEC.
 * Returns: false if SET has been renamed, which shows at the first write. */
static bool replicate(struct module_call *call, int64_t now_ns)
{
	struct api_string *option = api.CreateString(call->context, "PXAT", 4);
	bool replicated = true;
	for (size_t i = 0; i < call->key_count && replicated; i++) {
		struct open_key *key = &call->opened[i];
		const struct stored_value *stored = &call->keys[i].stored;
		if (!call->keys[i].changed || (!stored->exists && !key->found.length))
			continue;
		key->value = api.PoolAlloc(call->context, program_value_bytes(&call->program, call->keys[i].length));
		key->length = ps_value_write(stored, key->value);
		key->expiry_ms = ps_value_expiry_ms(stored, now_ns);
		replicated = replicate_key(call->context, call->names[i], key, option);
	}
	api.FreeString(call->context, option);
	return replicated;
}

static void reply(const struct module_call *call, int64_t now_ns, size_t admitted)
{
	api.ReplyWithArray(call->context, (long)call->key_count + 2 + (call->fence.bytes != NULL));
	for (const struct open_key *key = call->opened; key < call->opened + call->key_count; key++) {
		if (key->found.length)
			api.ReplyWithStringBuffer(call->context, key->found.bytes, key->found.length);
		else
			api.ReplyWithNull(call->context);
	}
	api.ReplyWithLongLong(call->context, now_ns / NS_PER_US);
	api.ReplyWithLongLong(call->context, (long long)admitted);
}

/* A longer value is made anew, because the server doubles the memory of a string that grows. */
static void store(const struct open_key *key)
{
	size_t length = key->found.length;
	if (key->length > length)
		api.DeleteKey(key->handle);
	if (key->length != length)
		api.StringTruncate(key->handle, key->length);
	memcpy(api.StringDMA(key->handle, &length, API_WRITE), key->value, key->length);
	api.SetAbsExpire(key->handle, key->expiry_ms);
}

/* ---- The command ---- */

/* To the microsecond, as TIME gives it to the script. */
static int64_t script_time_ns(void)
{
	return system_unix_ns() / NS_PER_US * NS_PER_US;
}

/* The clock is read after the keys, so that no key has expired later than the time at which it is checked. */
static const char *decide(struct module_call *call)
{
	open_keys(call);
	const int64_t now_ns = script_time_ns();
	const size_t admitted = ps_program_run(&call->program, call->keys, now_ns);
	const bool replicated = replicate(call, now_ns);
	if (replicated)
		reply(call, now_ns, admitted);
	for (const struct open_key *key = call->opened; key < call->opened + call->key_count; key++) {
		if (replicated && key->value)
			store(key);
		api.CloseKey(key->handle);
	}
	return replicated ? NULL : "the server has no SET command to replicate with";
}

/* The twin of lua/fence.lua. */
static const char *decide_behind_fence(struct module_call *call)
{
	struct api_key *key = api.OpenKey(call->context, call->names[-1], API_READ | API_WRITE);
	struct penstock_text stored = { 0 };
	stored.bytes = api.StringDMA(key, &stored.length, API_READ);
	const char *problem = stored.bytes && fence_admits(stored, call->fence) ? decide(call) : fenced;
	const bool does_write = !problem && *call->fence.bytes;
	const uint64_t writes = problem ? 0 : (uint64_t)wire_get(stored.bytes, FIELD_BYTES) + does_write;
	if (does_write) {
		unsigned char *value = (unsigned char *)api.StringDMA(key, &stored.length, API_WRITE);
		put_field(value, writes);
		api.Replicate(call->context, "SET", "sbc", call->names[-1], value, stored.length, "KEEPTTL");
	}
	if (!problem)
		api.ReplyWithLongLong(call->context, (long long)writes);
	api.CloseKey(key);
	return problem;
}

/* Returns: NULL, or a static phrase that says why nothing was written or replied. */
static const char *run_call(struct api_context *context, struct api_string **arguments, int count)
{
	struct module_call call; /* large, and written only as far as it is used */
	call.context = context;
	const char *problem = read_arguments(&call, arguments, count);
	return problem ? problem : call.fence.bytes ? decide_behind_fence(&call) : decide(&call);
}

static bool drain_began_within(int64_t span_ns)
{
	return drain_began_ns && (uint64_t)(script_time_ns() - drain_began_ns) < (uint64_t)span_ns;
}

static int on_command(struct api_context *context, struct api_string **arguments, int count)
{
	const char *problem = drain_began_within(DRAIN_NS) ? "the module is about to be unloaded"
	                                                   : run_call(context, arguments, count);
	if (problem) {
		char message[128];
		snprintf(message, sizeof message, "%s%s", problem == fenced ? "" : MODULE_ERROR, problem);
		api.ReplyWithError(context, message);
	}
	is_in_use |= !problem && count > CALL_FIRST_KEY + 1;
	return API_OK;
}

/* ---- Loading and unloading ---- */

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
		drain_began_ns = script_time_ns();
	is_in_use = false;
	api.Log(context, "warning", "Not unloading yet: nodes are moving to the script. Try again in 5 to 30 seconds");
	return API_FAILED;
}
