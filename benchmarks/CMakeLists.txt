# Native helpers of benchmarks/run. They are not installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)

add_library(call_loop MODULE call_loop.c)
target_include_directories(call_loop PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
target_compile_options(call_loop PRIVATE ${XRUN_WARNINGS})

pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_executable(mpi_all_reduce mpi/all_reduce.c)
  target_link_libraries(mpi_all_reduce PRIVATE PkgConfig::OPEN_MPI)
  target_compile_options(mpi_all_reduce PRIVATE ${XRUN_WARNINGS})
endif()
