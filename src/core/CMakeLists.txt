pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET GLOBAL libsodium)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(penstock_core STATIC ${sources} $<TARGET_OBJECTS:penstock_util>)
add_library(penstock::core ALIAS penstock_core)
set_target_properties(penstock_core PROPERTIES OUTPUT_NAME penstock ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(penstock_core PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
# The core only ever hashes untrusted bytes, so a stack guard on each decision would buy nothing.
target_compile_options(penstock_core PRIVATE -fno-stack-protector)
# A decision is a few words that were just written: copying them in vectors stalls, and unrolling only adds code.
target_compile_options(penstock_core PRIVATE -fno-tree-vectorize -fno-tree-slp-vectorize $<$<CONFIG:Release>:-O2>)
target_link_libraries(penstock_core PRIVATE PkgConfig::SODIUM Threads::Threads)
