file(GLOB world CONFIGURE_DEPENDS world/*.c)
file(GLOB check CONFIGURE_DEPENDS check/*.c)
list(APPEND world memory.c ../redis/server.c)

set(own_memory malloc calloc realloc reallocarray aligned_alloc mmap mprotect
               ps_arena_take_slow ps_arena_zeroed ps_arena_copy ps_arena_append)
set(own_system pthread_create pthread_join getentropy clock_gettime ps_tcp_connect ps_resolver_start ps_resolver_stop)
list(TRANSFORM own_memory PREPEND -Wl,--wrap=)
list(TRANSFORM own_system PREPEND -Wl,--wrap=)
set(in_the_world penstock_redis penstock_net PkgConfig::HIREDIS m ${own_memory} ${own_system})

foreach(name IN ITEMS fleet backend stories)
  penstock_test(${name} SOURCES ${world} ${check} calendar.c history.c node.c plan.c plan_text.c run.c seeds.c request.c LIBRARIES ${in_the_world})
endforeach()
penstock_test(redis_memory SOURCES ${world} shortage.c LIBRARIES ${in_the_world})
foreach(part IN ITEMS core rules)
  penstock_test(${part}_memory SOURCES memory.c shortage.c LIBRARIES penstock_rules ${own_memory})
endforeach()
