# None of these tests is threaded.
if(PENSTOCK_SANITIZE STREQUAL "thread")
  return()
endif()

# Sources that several tests share are compiled once.
function(simulation_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE penstock_redis penstock_net PkgConfig::HIREDIS PkgConfig::CMOCKA)
endfunction()

file(GLOB world CONFIGURE_DEPENDS world/*.c)
file(GLOB check CONFIGURE_DEPENDS check/*.c)
simulation_objects(simulation_memory memory.c)
simulation_objects(simulation_shortage shortage.c)
simulation_objects(simulation_world ${world} ../redis/server.c)
simulation_objects(simulation_run ${check} calendar.c history.c node.c plan.c plan_text.c run.c seeds.c request.c)

set(wrap_memory malloc calloc realloc reallocarray aligned_alloc mmap mprotect
                ps_arena_take_slow ps_arena_zeroed ps_arena_copy ps_arena_append)
set(wrap_system pthread_create pthread_join getentropy clock_gettime ps_tcp_connect ps_resolver_start ps_resolver_stop)
list(TRANSFORM wrap_memory PREPEND -Wl,--wrap=)
list(TRANSFORM wrap_system PREPEND -Wl,--wrap=)
set(with_memory simulation_memory ${wrap_memory})
set(with_world simulation_world ${with_memory} penstock_redis penstock_net PkgConfig::HIREDIS m ${wrap_system})

foreach(name IN ITEMS fleet backend losses stories)
  penstock_test(${name} LIBRARIES simulation_run ${with_world})
endforeach()
penstock_test(redis_memory LIBRARIES simulation_shortage ${with_world})
foreach(part IN ITEMS core rules)
  penstock_test(${part}_memory LIBRARIES simulation_shortage ${with_memory} penstock_rules)
endforeach()
