target_sources(xrun_objects PRIVATE driver.c)
target_include_directories(xrun_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(xrun_objects PRIVATE XRUN_WITH_CUDA)
xrun_add_subdirectories(kernels)
