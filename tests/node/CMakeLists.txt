penstock_test(call LIBRARIES penstock_node PkgConfig::SODIUM)
penstock_test(embedded THREADED SOURCES ../redis/server.c LIBRARIES penstock_node PkgConfig::HIREDIS)
penstock_test(key_mask LIBRARIES penstock_node)
penstock_test(line_queue LIBRARIES penstock_node)
penstock_test(standing THREADED LIBRARIES penstock_node)
penstock_test(timer LIBRARIES penstock_node)

# See ../simulation/memory.h for all but the last two.
set(wrapped malloc calloc realloc reallocarray aligned_alloc mmap mprotect
            ps_arena_take_slow ps_arena_zeroed ps_arena_copy ps_arena_append fsync pthread_cond_clockwait)
list(TRANSFORM wrapped PREPEND -Wl,--wrap=)
penstock_test(memory SOURCES ../simulation/memory.c ../simulation/shortage.c LIBRARIES penstock_node ${wrapped})
