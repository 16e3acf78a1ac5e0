pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0)

# The commands are a library so that the fuzzers can call them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
add_library(penstock_cli STATIC ${sources})
target_compile_options(penstock_cli PRIVATE -fno-tree-slp-vectorize) # for replay, as in the rules library
target_link_libraries(penstock_cli PUBLIC penstock_server penstock_rules PRIVATE PkgConfig::GLIB PkgConfig::ZLIB
                                   PkgConfig::EDGE)

add_executable(penstock main.c)
set_target_properties(penstock PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(penstock PRIVATE penstock_cli)
