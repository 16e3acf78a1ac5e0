add_library(bench_harness OBJECT contenders/harness.c)
target_link_libraries(bench_harness PUBLIC bench_support Threads::Threads)

add_executable(bench_library_floor contenders/floor.c)
target_link_libraries(bench_library_floor PRIVATE bench_harness)

if(TARGET penstock_rules)
  add_executable(bench_library contenders/limiters.c contenders/guards.c contenders/overrides.c)
  target_link_libraries(bench_library PRIVATE bench_harness penstock_rules)
endif()
