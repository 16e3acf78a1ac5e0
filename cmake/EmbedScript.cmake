# penstock_embed_script(TARGET SYMBOL MAIN [MODULE...]) gives TARGET a string SYMBOL that holds lua/MAIN.lua.
#
# Redis runs a script from its top on every call, and has no `require`. So the modules are the branches of one function,
# and cost nothing until they are needed: require(NAME) runs one once, and run(NAME, KEYS, ARGV) runs one as a script.
# For the same reason each layout.NAME is replaced by its value from lua/layout.lua.
function(penstock_embed_script target symbol main)
  set(folder ${CMAKE_CURRENT_SOURCE_DIR}/lua)
  set(source "")
  foreach(name IN LISTS ARGN)
    file(READ ${folder}/${name}.lua text)
    string(APPEND source "if name == '${name}' then\n${text}end\n")
  endforeach()
  if(ARGN)
    string(CONCAT source "local loaded, require = {}\n"
           "local function run(name, KEYS, ARGV)\n${source}end\n"
           "function require(name)\n"
           "  if not loaded[name] then loaded[name] = run(name) end\n"
           "  return loaded[name]\n"
           "end\n")
  endif()
  file(READ ${folder}/${main}.lua text)
  string(APPEND source "${text}")

  file(STRINGS ${folder}/layout.lua constants REGEX "^\t[A-Z_]+ = ")
  foreach(line IN LISTS constants)
    string(REGEX MATCH "([A-Z_]+) = (.*)," line "${line}")
    string(REGEX REPLACE "layout\\.${CMAKE_MATCH_1}([^A-Z_])" "(${CMAKE_MATCH_2})\\1" source "${source}")
  endforeach()
  foreach(name IN LISTS ARGN main ITEMS layout)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name}.lua)
  endforeach()

  string(HEX "${source}" hex)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  file(CONFIGURE OUTPUT ${output} CONTENT "const char ${symbol}[] = { ${bytes} 0 };\n")
  target_sources(${target} PRIVATE ${output})
endfunction()
