pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_rules ${sources})
target_include_directories(penstock_rules PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(
  penstock_rules
  PUBLIC penstock_core
  PRIVATE PkgConfig::YAML PkgConfig::UTF8PROC PkgConfig::SODIUM Threads::Threads)

file(GLOB topics CONFIGURE_DEPENDS *.cmake)
foreach(topic IN LISTS topics)
  include(${topic})
endforeach()

# The stages of a decision are compiled as one unit, so that the compiler can join them.
set_target_properties(penstock_rules PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(
  match/request.c match/normalize.c value/uri.c value/ip.c match/matcher.c match/patterns.c match/term_index.c
  decision/plan.c decision/rule_input.c decision/parts.c decision/job.c decision/driver.c decision/charge.c
  decision/answer.c PROPERTIES UNITY_GROUP deciding)
# Two fields that were just written cannot be read back in one load until they reach the cache.
target_compile_options(penstock_rules PRIVATE -fno-tree-slp-vectorize)
# Otherwise the matcher's speed moves by a fifth with the size of unrelated code.
target_compile_options(penstock_rules PRIVATE -falign-functions=64)
