# ThreadSanitizer's runtime cannot be put into a server that was built without it.
if(PENSTOCK_SANITIZE STREQUAL "thread")
  return()
endif()

# penstock_test_on_module(NAME MODULE) runs a test's program on a server that has the module. Valkey frees memory in a way
# that AddressSanitizer cannot take over.
function(penstock_test_on_module name module)
  add_dependencies(test_redis_${name} ${module})
  set(on_redis REDIS_SERVER=${CMAKE_CURRENT_SOURCE_DIR}/module-server REDIS_MODULE=$<TARGET_FILE:${module}>)
  add_test(NAME redis/${name}_module COMMAND test_redis_${name})
  set_tests_properties(redis/${name}_module PROPERTIES TIMEOUT 300 ENVIRONMENT "${on_redis}")
  if(NOT PENSTOCK_SANITIZE)
    add_test(NAME redis/${name}_module_valkey COMMAND test_redis_${name})
    set_tests_properties(redis/${name}_module_valkey PROPERTIES TIMEOUT 300
                         ENVIRONMENT "${on_redis};MODULE_HOST=${CMAKE_CURRENT_SOURCE_DIR}/valkey-server")
  endif()
endfunction()

penstock_module(module_with_clock module_clock.c)
target_link_options(module_with_clock PRIVATE LINKER:--wrap=clock_gettime)

penstock_module(module_of_another_version)
target_compile_definitions(module_of_another_version PRIVATE MODULE_VERSION=999)

penstock_test(module SOURCES server.c LIBRARIES penstock_redis penstock_net PkgConfig::HIREDIS PkgConfig::SODIUM)
add_dependencies(test_redis_module penstock_module)
set_tests_properties(redis/module PROPERTIES ENVIRONMENT
                     "REDIS_SERVER=${CMAKE_CURRENT_SOURCE_DIR}/module-server;REDIS_MODULE=$<TARGET_FILE:penstock_module>")

penstock_test_on_module(script module_with_clock)
penstock_test_on_module(store penstock_module)
