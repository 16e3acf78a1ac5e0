include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# install_library(PART FILE_NAME DESCRIPTION [ON part] [WITH target...] [PACKAGES name...])
# makes the shared twin of penstock_PART, and installs both with their pkg-config file.
function(install_library part name description)
  cmake_parse_arguments(PARSE_ARGV 3 library "" "ON" "WITH;PACKAGES")
  set(shared penstock_${part}_shared)
  set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
  add_library(${shared} SHARED $<TARGET_OBJECTS:penstock_${part}> $<$<STREQUAL:${part},core>:$<TARGET_OBJECTS:penstock_util>>)
  set_target_properties(${shared} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${part} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${symbols} LINKER_LANGUAGE C)
  target_include_directories(${shared} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${shared} PRIVATE LINKER:--version-script=${symbols},--no-undefined,--as-needed)

  string(MAKE_C_IDENTIFIER ${part}_needs needs)
  pkg_check_modules(${needs} REQUIRED QUIET IMPORTED_TARGET ${library_PACKAGES})
  target_link_libraries(${shared} PRIVATE ${library_WITH} PkgConfig::${needs} Threads::Threads m)
  set(requires "")
  if(library_ON)
    target_link_libraries(${shared} PUBLIC penstock_${library_ON}_shared)
    get_target_property(requires penstock_${library_ON}_shared OUTPUT_NAME)
  endif()

  set(private_libraries "")
  foreach(target IN LISTS library_WITH)
    string(REPLACE _ - file_name ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name})
    string(APPEND private_libraries "-l${file_name} ")
  endforeach()
  # Flags and not package names, so that linking the shared library needs none of their development files.
  list(TRANSFORM ${needs}_LIBRARIES PREPEND -l OUTPUT_VARIABLE flags)
  list(JOIN flags " " flags)
  string(APPEND private_libraries "${flags} -lm -pthread")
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

install_library(rules penstock-rules "Rate limits from a rule file" ON core PACKAGES yaml-0.1 glib-2.0 libsodium)
install_library(redis penstock-redis "Rate limits shared through Redis" ON rules WITH penstock_net
                PACKAGES hiredis libuv openssl libsodium)

install(TARGETS penstock)
# At a path that is the same on any architecture. Redis loads only a file that is executable.
install(TARGETS penstock_module DESTINATION lib/penstock
        PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
install(FILES completion.bash RENAME penstock DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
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
