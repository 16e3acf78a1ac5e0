# What the module does apart from a server, so that tests and a fuzzer can run it too.
add_library(penstock_program OBJECT module/program.c format/operation.c format/value.c)
target_include_directories(penstock_program PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(penstock_program PUBLIC penstock_core)
set_target_properties(penstock_program PROPERTIES C_VISIBILITY_PRESET hidden)

# penstock_module(TARGET [SOURCE...]) is a module that exports only its entries, and needs no library but libc.
function(penstock_module target)
  add_library(${target} MODULE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/module.c ${ARGN})
  target_link_libraries(${target} PRIVATE penstock_program)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs=ALL,--gc-sections,--as-needed)
  set_target_properties(${target} PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
endfunction()

penstock_module(penstock_module)
set_target_properties(penstock_module PROPERTIES OUTPUT_NAME penstock-module
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
