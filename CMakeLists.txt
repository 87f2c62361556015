cmake_minimum_required(VERSION 3.22)
project(xrun VERSION 0.1.0 DESCRIPTION "A runtime for GPU collectives, scripted from LuaJIT" LANGUAGES C)

include(GNUInstallDirs)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Options)

xrun_add_subdirectories(runtime runtime/cli examples benchmarks)
if(XRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(Install OPTIONAL)
