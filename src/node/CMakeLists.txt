pkg_check_modules(NODE_NEEDS REQUIRED IMPORTED_TARGET jansson libsodium glib-2.0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_node STATIC ${sources})
target_link_libraries(penstock_node PUBLIC penstock_redis penstock_net PRIVATE PkgConfig::NODE_NEEDS)
# Until nothing here calls the server.
target_link_libraries(penstock_node PRIVATE penstock_server)
