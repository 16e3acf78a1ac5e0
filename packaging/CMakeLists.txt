include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The shared libraries' SONAME ends in the number of this file, which lists the declarations that programs rely on.
file(GLOB abi_file CONFIGURE_DEPENDS abi-*.txt)
string(REGEX REPLACE ".*/abi-([0-9]+).txt" "\\1" abi "${abi_file}")

# Sets RESULT to the flags that link the static libraries of the pkg-config packages. These are flags and not package
# names, so that a program which links our shared libraries needs none of those packages' development files.
function(static_link_flags result)
  string(MAKE_C_IDENTIFIER "static;${ARGN}" found)
  pkg_check_modules(${found} REQUIRED QUIET ${ARGN})
  set(names ${${found}_STATIC_LIBRARIES})
  # Debian names libuv's static library libuv_a.a.
  find_library(LIBUV_A libuv_a.a)
  if(LIBUV_A)
    list(TRANSFORM names REPLACE "^uv$" uv_a)
  endif()
  list(TRANSFORM names PREPEND -l)
  list(JOIN names " " flags)
  set(${result} "${flags} -lm -pthread" PARENT_SCOPE)
endfunction()

# install_library(PART FILE_NAME DESCRIPTION [ON part] [WITH target...] [PACKAGES name...])
# makes the shared twin of penstock_PART, and installs both with their pkg-config file.
#
# A shared library exports its own public functions and nothing else. So it cannot call the private functions of the
# libraries below it, and has a hidden copy of those that it needs, from their archives.
function(install_library part name description)
  cmake_parse_arguments(PARSE_ARGV 3 library "" "ON" "WITH;PACKAGES")
  set(shared penstock_${part}_shared)
  set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
  add_library(${shared} SHARED $<TARGET_OBJECTS:penstock_${part}>
              $<$<NOT:$<BOOL:${library_ON}>>:$<TARGET_OBJECTS:penstock_util>>)
  set_target_properties(${shared} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${part} VERSION ${abi}.${PROJECT_VERSION}
                        SOVERSION ${abi} LINK_DEPENDS ${symbols} LINKER_LANGUAGE C)
  target_include_directories(${shared} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${shared} PRIVATE
                      LINKER:--version-script=${symbols},--exclude-libs=ALL,--no-undefined,--as-needed)
  target_link_libraries(${shared} PRIVATE penstock_${part})
  set(requires "")
  if(library_ON)
    target_link_libraries(${shared} INTERFACE penstock_${library_ON}_shared)
    get_target_property(requires penstock_${library_ON}_shared OUTPUT_NAME)
  endif()

  static_link_flags(private_libraries ${library_PACKAGES})
  foreach(target IN LISTS library_WITH)
    string(REPLACE _ - file_name ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name})
    string(PREPEND private_libraries "-l${file_name} ")
  endforeach()
  file(RELATIVE_PATH up_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
  configure_file(penstock.pc.in ${name}.pc @ONLY)

  set_target_properties(penstock_${part} PROPERTIES OUTPUT_NAME ${name})
  install(TARGETS ${shared} EXPORT penstock)
  install(TARGETS penstock_${part} ${library_WITH})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_library(core penstock "Exact rate limits in one process" PACKAGES libsodium)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/penstock TYPE INCLUDE)
set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/penstock)
write_basic_package_version_file(penstock-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT penstock NAMESPACE penstock:: FILE penstock-config.cmake DESTINATION ${cmake_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/penstock-config-version.cmake DESTINATION ${cmake_folder})
if(PENSTOCK_CORE_ONLY)
  return()
endif()

install_library(rules penstock-rules "Rate limits from a rule file" ON core PACKAGES yaml-0.1 libutf8proc libsodium)
install_library(redis penstock-redis "Rate limits shared through Redis" ON rules WITH penstock_net
                PACKAGES hiredis libuv openssl libsodium)
install_library(node penstock-node "Rate limits with reloading, saved state, overrides and receipts" ON redis
                PACKAGES jansson libuv libsodium)

install(TARGETS penstock)
# At a path that is the same on any architecture. Redis loads only a file that is executable.
install(TARGETS penstock_module DESTINATION lib/penstock
        PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
install(FILES completion.bash RENAME penstock DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
foreach(page README CHANGELOG CONTRIBUTING ARCHITECTURE)
  install(FILES ${PROJECT_SOURCE_DIR}/${page}.md TYPE DOC)
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples
        FILES_MATCHING PATTERN *.yaml PATTERN *.csv)

# The unit names the program by its path, which only `cmake --install --prefix` settles.
install(CODE "
  set(program \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}/penstock\")
  configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/penstock.service.in\" \"${CMAKE_CURRENT_BINARY_DIR}/penstock.service\" @ONLY)")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/penstock.service DESTINATION lib/systemd/system)

find_program(SCDOC scdoc)
if(NOT SCDOC)
  message(WARNING "Without scdoc there will be no manual pages")
  return()
endif()
set(pages penstock.1 libpenstock.3 penstock.yaml.5)
foreach(page IN LISTS pages)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/man/${page}.scd)
  add_custom_command(OUTPUT ${page} COMMAND ${SCDOC} < ${source} > ${page} DEPENDS ${source})
  string(REGEX MATCH "[0-9]$" section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
add_custom_target(manual ALL DEPENDS ${pages})
