include(Llhttp)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_http STATIC ${sources})
target_link_libraries(penstock_http PUBLIC penstock_net penstock_llhttp)
