pkg_check_modules(EDGE REQUIRED IMPORTED_TARGET GLOBAL libcurl jansson libsodium)
target_link_libraries(penstock_server PRIVATE PkgConfig::EDGE)
