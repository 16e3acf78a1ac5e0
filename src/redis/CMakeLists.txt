include(EmbedScript)
# Earlier versions of libuv cannot tell a thread that embeds a loop when to poll.
pkg_check_modules(EMBEDDABLE_LIBUV REQUIRED libuv>=1.44.2)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET GLOBAL hiredis)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX /src/redis/module/[^/]*$)
add_library(penstock_redis ${sources})
target_link_libraries(penstock_redis PUBLIC penstock_rules PRIVATE penstock_net PkgConfig::HIREDIS PkgConfig::SODIUM)

penstock_embed_script(penstock_redis ps_redis_fleet_lua fleet)
penstock_embed_script(penstock_redis ps_redis_watch_lua watch)
penstock_embed_script(penstock_redis ps_redis_forms_lua forms)
set(algorithms steps window fixed_window sliding_window bucket plain_course
               ramped_window exact_bucket course pace numbers wide)
penstock_embed_script(penstock_redis ps_redis_limits_lua limits ${algorithms})
penstock_embed_script(penstock_redis ps_redis_crossing_lua crossing limits ${algorithms})

file(GLOB_RECURSE topics CONFIGURE_DEPENDS *.cmake)
foreach(topic IN LISTS topics)
  include(${topic})
endforeach()
