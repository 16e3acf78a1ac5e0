pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)
find_path(WELL_KNOWN_PROTOS google/protobuf/duration.proto REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/protos)
set(protos rate_limit.proto health.proto google/protobuf/duration.proto google/protobuf/wrappers.proto)
list(TRANSFORM protos REPLACE "(.+)\\.proto" "${generated}/\\1.pb-c.c" OUTPUT_VARIABLE messages)
list(TRANSFORM messages REPLACE "c$" "h" OUTPUT_VARIABLE message_headers)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${messages} ${message_headers}
  COMMAND ${PROTOC_C} --c_out=${generated} -I${CMAKE_CURRENT_LIST_DIR} -I${WELL_KNOWN_PROTOS} ${protos}
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/rate_limit.proto ${CMAKE_CURRENT_LIST_DIR}/health.proto)
target_sources(penstock_server PRIVATE ${messages} ${message_headers})
target_include_directories(penstock_server SYSTEM PRIVATE ${generated})
target_link_libraries(penstock_server PRIVATE PkgConfig::NGHTTP2 PkgConfig::PROTOBUF_C)
