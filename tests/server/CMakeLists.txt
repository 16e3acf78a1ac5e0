penstock_test(method_scan LIBRARIES penstock_server)

file(GLOB_RECURSE topics CONFIGURE_DEPENDS *.cmake)
foreach(topic IN LISTS topics)
  include(${topic})
endforeach()
add_subdirectory(frontend)
