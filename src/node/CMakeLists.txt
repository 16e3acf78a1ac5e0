pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_node STATIC ${sources})
target_link_libraries(penstock_node PUBLIC penstock_redis penstock_net PRIVATE PkgConfig::JANSSON PkgConfig::SODIUM)
