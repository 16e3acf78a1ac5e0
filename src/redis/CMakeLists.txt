include(EmbedScript)
# Earlier versions of libuv cannot tell a thread that embeds a loop when to poll.
pkg_check_modules(EMBEDDABLE_LIBUV REQUIRED libuv>=1.44.2)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET GLOBAL hiredis)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX /src/redis/module/module.c$)
add_library(penstock_redis ${sources})
target_link_libraries(penstock_redis PUBLIC penstock_rules PRIVATE penstock_net PkgConfig::HIREDIS PkgConfig::SODIUM)

# These are the scripts of REDIS_SCRIPTS in client/scripts.h.
foreach(script heartbeat schemas permits releases registry record_log ttl_store room passes)
  penstock_embed_script(penstock_redis ps_redis_${script}_lua ${script})
endforeach()
set(algorithms steps window fixed_window sliding_window total bucket fast_variable_bucket
               ramped_window exact_bucket variable_bucket rate_step numbers wide)
penstock_embed_script(penstock_redis ps_redis_limits_lua limits ${algorithms})
penstock_embed_script(penstock_redis ps_redis_migration_lua migration limits ${algorithms})
penstock_embed_script(penstock_redis ps_redis_settlement_lua settlement fence migration limits ${algorithms})
penstock_embed_script(penstock_redis ps_redis_fenced_lua fenced fence limits migration ${algorithms})
penstock_embed_script(penstock_redis ps_redis_restore_lua restore fence limits ${algorithms})
penstock_embed_script(penstock_redis ps_redis_restart_detector_lua restart_detector recovery)

include(module/module.cmake)
