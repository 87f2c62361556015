pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/NAME_test.c is one cmocka program, linked with the library's internals and unit/support.
add_library(xrun_internals STATIC)
target_link_libraries(xrun_internals PUBLIC xrun_objects PkgConfig::CMOCKA)
file(GLOB support CONFIGURE_DEPENDS unit/support/*.c)
target_sources(xrun_internals PRIVATE ${support})
target_include_directories(xrun_internals PUBLIC unit)

file(GLOB sources CONFIGURE_DEPENDS unit/*_test.c)
if(XRUN_WITH_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS unit/cuda/*_test.c)
  list(APPEND sources ${cuda_sources})
  target_include_directories(xrun_internals SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE xrun_internals)
  target_compile_definitions(${name} PRIVATE XRUN_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                             XRUN_BUILD_DIR="${PROJECT_BINARY_DIR}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

# Fakes and other native fixtures: one folder each.
file(GLOB fixtures CONFIGURE_DEPENDS fixtures/*/CMakeLists.txt)
foreach(fixture ${fixtures})
  get_filename_component(directory ${fixture} DIRECTORY)
  add_subdirectory(${directory})
endforeach()

if(XRUN_WITH_CUDA)
  add_subdirectory(gpu)
endif()
