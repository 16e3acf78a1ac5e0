# These objects go into libpenstock, which everything else links.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(penstock_util OBJECT ${sources})
target_include_directories(penstock_util PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Two fields that were just written cannot be read back in one load until they reach the cache.
target_compile_options(penstock_util PRIVATE -fno-tree-slp-vectorize -falign-functions=64)
