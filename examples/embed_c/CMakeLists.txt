# Builds inside xrun's tree, or alone against an installation: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX
if(NOT TARGET xrun::xrun)
  cmake_minimum_required(VERSION 3.22)
  project(embed_c C)
  find_package(xrun REQUIRED)
endif()

add_executable(embed_c main.c)
target_compile_options(embed_c PRIVATE ${XRUN_WARNINGS})
target_link_libraries(embed_c PRIVATE xrun::xrun)
set_target_properties(embed_c PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
