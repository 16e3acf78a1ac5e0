include(EmbedFile)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_server STATIC ${sources})
target_include_directories(penstock_server PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(penstock_server PUBLIC penstock_node penstock_http)

file(GLOB_RECURSE topics CONFIGURE_DEPENDS *.cmake)
foreach(topic IN LISTS topics)
  include(${topic})
endforeach()
