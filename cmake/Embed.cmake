# Compiles the Lua modules into a C file, and turns the public headers into the module xrun.declarations.

find_program(LUAJIT_PROGRAM luajit REQUIRED)
set(XRUN_DECLARATIONS ${PROJECT_BINARY_DIR}/lua/xrun/declarations.lua)

function(xrun_embed_lua output)
  set(generator ${PROJECT_SOURCE_DIR}/cmake/embed.lua)
  set(umbrella ${PROJECT_SOURCE_DIR}/runtime/include/xrun/xrun.h)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/include/xrun/api/*.h)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lua/xrun)
  add_custom_command(
    OUTPUT ${XRUN_DECLARATIONS}
    COMMAND ${LUAJIT_PROGRAM} ${generator} declarations ${XRUN_DECLARATIONS} ${umbrella}
    DEPENDS ${generator} ${umbrella} ${headers}
    VERBATIM)

  # The prompt's help() answers from the manual.
  set(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.lua)
  file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
  add_custom_command(
    OUTPUT ${manual}
    COMMAND ${LUAJIT_PROGRAM} ${generator} manual ${manual} ${pages}
    DEPENDS ${generator} ${pages}
    VERBATIM)

  set(files ${XRUN_DECLARATIONS} ${manual})
  set(modules xrun/declarations.lua=${XRUN_DECLARATIONS} xrun/cli/repl/manual.lua=${manual})
  file(GLOB_RECURSE own CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/lua ${PROJECT_SOURCE_DIR}/lua/xrun/*.lua)
  foreach(name ${own})
    list(APPEND files ${PROJECT_SOURCE_DIR}/lua/${name})
    list(APPEND modules ${name}=${PROJECT_SOURCE_DIR}/lua/${name})
  endforeach()
  foreach(library argparse dkjson)
    find_file(LUA_${library} ${library}.lua PATHS /usr/local /usr PATH_SUFFIXES share/lua/5.1 REQUIRED
              NO_CMAKE_FIND_ROOT_PATH)
    list(APPEND files ${LUA_${library}})
    list(APPEND modules ${library}.lua=${LUA_${library}})
  endforeach()

  add_custom_command(
    OUTPUT ${output}
    COMMAND ${LUAJIT_PROGRAM} ${generator} modules ${output} ${modules}
    DEPENDS ${generator} ${files}
    VERBATIM)
endfunction()
