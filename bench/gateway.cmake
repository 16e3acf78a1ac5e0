add_executable(gateway_floor gateway_floor.c)

find_package(OpenSSL 3)
if(OpenSSL_FOUND)
  add_executable(gateway_load gateway_load.c gateway_protocols.c)
  target_link_libraries(gateway_load PRIVATE bench_support OpenSSL::SSL)
endif()
