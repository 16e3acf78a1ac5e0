/* The Lua scripts in ../lua, as the build embeds them. To add one, list it here and in ../CMakeLists.txt.
 * A script should fail only before its first write, so that a call which fails has had no effect. */
#pragma once

#define REDIS_SCRIPTS(F)                                                                                               \
	F(SCRIPT_LIMITS, limits)                                                                                       \
	F(SCRIPT_MIGRATION, migration)                                                                                 \
	F(SCRIPT_FENCED, fenced)                                                                                       \
	F(SCRIPT_RESTORE, restore)                                                                                     \
	F(SCRIPT_HEARTBEAT, heartbeat)                                                                                 \
	F(SCRIPT_SCHEMAS, schemas)                                                                                     \
	F(SCRIPT_RESTART_DETECTOR, restart_detector)                                                                   \
	F(SCRIPT_PERMITS, permits)                                                                                     \
	F(SCRIPT_RELEASES, releases)                                                                                   \
	F(SCRIPT_REGISTRY, registry)                                                                                   \
	F(SCRIPT_RECORD_LOG, record_log)                                                                               \
	F(SCRIPT_TTL_STORE, ttl_store)                                                                                 \
	F(SCRIPT_SETTLEMENT, settlement)                                                                               \
	F(SCRIPT_PASSES, passes)                                                                                       \
	F(SCRIPT_ROOM, room)

#define SCRIPT_ID(id, file) id,
enum script_id {
	REDIS_SCRIPTS(SCRIPT_ID) SCRIPT_COUNT
};

struct redis_script {
	const char *source;
	char sha[41];
};

/* `source` must outlive the script. */
void ps_redis_script_init(struct redis_script *script, const char *source);

/* Returns: every script, by its id. Any thread may call it. */
const struct redis_script *ps_redis_scripts(void);
