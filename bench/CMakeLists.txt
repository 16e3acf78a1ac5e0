add_library(bench_support STATIC support/keys.c support/timing.c)
target_include_directories(bench_support PUBLIC .)
target_link_libraries(bench_support PRIVATE m)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
