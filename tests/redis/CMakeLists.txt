# penstock_redis_test(NAME [THREADED]) is a test with a real server, which runs once on Redis and once on Valkey.
function(penstock_redis_test name)
  penstock_test(${name} ${ARGN} SOURCES server.c LIBRARIES penstock_redis penstock_net PkgConfig::HIREDIS)
  if(TARGET test_redis_${name})
    add_test(NAME redis/${name}_valkey COMMAND test_redis_${name})
    set_tests_properties(redis/${name}_valkey PROPERTIES TIMEOUT 300
                         ENVIRONMENT REDIS_SERVER=${CMAKE_CURRENT_SOURCE_DIR}/valkey-server)
  endif()
endfunction()

penstock_test(client LIBRARIES penstock_redis penstock_net PkgConfig::HIREDIS)
penstock_test(copies LIBRARIES penstock_redis)
penstock_redis_test(script)
penstock_redis_test(store THREADED)

file(GLOB_RECURSE topics CONFIGURE_DEPENDS *.cmake)
foreach(topic IN LISTS topics)
  include(${topic})
endforeach()
