/* The part of the module API that this module uses. Redis and Valkey both offer it under the names RedisModule_*. */
#pragma once

#include <stddef.h>

struct api_context;
struct api_string;
struct api_key;
struct api_reply;

enum {
	API_VERSION = 1,
	API_OK = 0,
	API_FAILED = 1,
	API_READ = 1,
	API_WRITE = 2,
};

typedef int api_command(struct api_context *context, struct api_string **arguments, int count);

/* The name, what it returns, and its parameters. */
#define API_FUNCTIONS(F)                                                                                               \
	F(IsModuleNameBusy, int, const char *name)                                                                     \
	F(SetModuleAttribs, void, struct api_context *, const char *name, int version, int api_version)                \
	F(CreateCommand, int, struct api_context *, const char *name, api_command *, const char *flags, int first_key, \
	  int last_key, int key_step)                                                                                  \
	F(Log, void, struct api_context *, const char *level, const char *format, ...)                                 \
	F(Call, struct api_reply *, struct api_context *, const char *command, const char *format, ...)                \
	F(CallReplyProto, const char *, struct api_reply *, size_t *length)                                            \
	F(FreeCallReply, void, struct api_reply *)                                                                     \
	F(PoolAlloc, void *, struct api_context *, size_t bytes)                                                       \
	F(CreateString, struct api_string *, struct api_context *, const char *bytes, size_t length)                   \
	F(FreeString, void, struct api_context *, struct api_string *)                                                 \
	F(StringPtrLen, const char *, const struct api_string *, size_t *length)                                       \
	F(OpenKey, struct api_key *, struct api_context *, struct api_string *name, int mode)                          \
	F(CloseKey, void, struct api_key *)                                                                            \
	F(DeleteKey, int, struct api_key *)                                                                            \
	F(StringDMA, char *, struct api_key *, size_t *length, int mode)                                               \
	F(StringTruncate, int, struct api_key *, size_t length)                                                        \
	F(SetAbsExpire, int, struct api_key *, long long unix_ms)                                                      \
	F(Replicate, int, struct api_context *, const char *command, const char *format, ...)                          \
	F(ReplyWithError, int, struct api_context *, const char *message)                                              \
	F(ReplyWithArray, int, struct api_context *, long count)                                                       \
	F(ReplyWithStringBuffer, int, struct api_context *, const char *bytes, size_t length)                          \
	F(ReplyWithNull, int, struct api_context *)                                                                    \
	F(ReplyWithLongLong, int, struct api_context *, long long number)

#define API_POINTER(name, result, ...) result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */

struct module_api {
	API_FUNCTIONS(API_POINTER)
};

/* A context begins with this function, which looks the others up. */
typedef int api_lookup(const char *name, void *pointer);

/* The server calls these, and either may refuse. */
__attribute__((visibility("default"))) api_command RedisModule_OnLoad;
__attribute__((visibility("default"))) int RedisModule_OnUnload(struct api_context *context);
