#include "redis/module/call.h"

#include <string.h>
#include <time.h>

#include "redis/format/keys.h"
#include "redis/format/module_command.h"
#include "redis/module/program.h"
#include "redis/module/value_writer.h"
#include "util/buffer.h"
#include "util/clock.h"

struct open_key {
	struct api_key *handle;
	struct penstock_text found; /* `bytes` is NULL for a key of another type */
	unsigned char *value;       /* to write, or NULL */
	size_t length;
	long long expiry_ms;
};

struct module_call {
	struct api_context *context;
	struct api_string **names;
	size_t key_count;
	struct open_key opened[PROGRAM_KEYS_MAX];
	struct program_key keys[PROGRAM_KEYS_MAX];
	struct program program;
};

/* ---- Arguments ---- */

/* A key that is opened twice would have its value freed under the other handle. */
static const char *check_names(const struct module_call *call)
{
	struct penstock_text seen[2 * PROGRAM_KEYS_MAX] = { 0 };
	const size_t places = LENGTH_OF(seen);
	for (size_t i = 0; i < call->key_count; i++) {
		struct penstock_text name;
		name.bytes = api.StringPtrLen(call->names[i], &name.length);
		if (name.length < 2 || name.length > KEY_NAME_SIZE)
			return "a key's name is too short or too long";
		/* Names end in a hash. */
		size_t place = (unsigned char)(name.bytes[name.length - 2] * 37 + name.bytes[name.length - 1]) % places;
		for (; seen[place].bytes; place = (place + 1) % places)
			if (seen[place].length == name.length &&
			    memcmp(seen[place].bytes, name.bytes, name.length) == 0)
				return "a key is named twice";
		seen[place] = name;
	}
	return NULL;
}

/* Returns: NULL, or what is wrong with the arguments. */
static const char *read_arguments(struct module_call *call, struct api_string **arguments, int count)
{
	long long version;
	if (count <= CALL_FIRST_KEY)
		return "it takes a version, the keys and a program";
	if (api.StringToLongLong(arguments[1], &version) != API_OK || version != MODULE_VERSION)
		return "the call is for another version of the module";
	call->names = arguments + CALL_FIRST_KEY;
	call->key_count = (size_t)count - CALL_FIRST_KEY - 1;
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
		void *state = api.PoolAlloc(call->context, ps_program_state_bytes(key->found.length));
		ps_program_key_init(&call->keys[i], key->found.bytes, key->found.length, state);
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
		key->value = api.PoolAlloc(call->context, call->keys[i].length + VALUE_GROWTH_MAX);
		key->length = ps_value_write(stored, key->value);
		key->expiry_ms = ps_value_expiry_ms(stored, now_ns);
		replicated = replicate_key(call->context, call->names[i], key, option);
	}
	api.FreeString(call->context, option);
	return replicated;
}

static void reply(const struct module_call *call, int64_t now_ns, size_t admitted)
{
	api.ReplyWithArray(call->context, (long)call->key_count + 2);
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

int64_t ps_module_time_ns(void)
{
	return system_unix_ns() / NS_PER_US * NS_PER_US;
}

/* The clock is read after the keys, so that no key has expired later than the time at which it is checked. */
static const char *decide(struct module_call *call)
{
	open_keys(call);
	const int64_t now_ns = ps_module_time_ns();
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

const char *ps_module_call(struct api_context *context, struct api_string **arguments, int count)
{
	struct module_call call; /* large, and written only as far as it is used */
	call.context = context;
	const char *problem = read_arguments(&call, arguments, count);
	return problem ? problem : decide(&call);
}
