find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET GLOBAL libuv)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_net STATIC ${sources})
set_target_properties(penstock_net PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(penstock_net PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(penstock_net PUBLIC penstock_rules PkgConfig::LIBUV OpenSSL::SSL Threads::Threads)
