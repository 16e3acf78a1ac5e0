if(TARGET penstock_rules)
  add_executable(bench_rules rules.c)
  target_link_libraries(bench_rules PRIVATE bench_harness penstock_rules)
endif()
