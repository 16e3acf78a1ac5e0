#include "redis/client/scripts.h"

#include <openssl/sha.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>

#define DECLARE_SOURCE(id, file) extern const char ps_redis_##file##_lua[];
REDIS_SCRIPTS(DECLARE_SOURCE)

static struct redis_script scripts[SCRIPT_COUNT];

void ps_redis_script_init(struct redis_script *script, const char *source)
{
	unsigned char digest[SHA_DIGEST_LENGTH] = { 0 };
	SHA1((const unsigned char *)source, strlen(source), digest);
	sodium_bin2hex(script->sha, sizeof script->sha, digest, sizeof digest);
	script->source = source;
}

static void init_scripts(void)
{
#define INIT_SCRIPT(id, file) ps_redis_script_init(&scripts[id], ps_redis_##file##_lua);
	REDIS_SCRIPTS(INIT_SCRIPT)
}

const struct redis_script *ps_redis_scripts(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, init_scripts);
	return scripts;
}
