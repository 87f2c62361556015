target_sources(
  xrun_objects
  PRIVATE communicator.c cuda_backend.c driver.c gpus.c mapping.c multicast.c nccl_api.c nccl_task.c
          nccl_transfers.c streams.c survey.c symmetric.c work.c)
include(probe.cmake OPTIONAL)
target_include_directories(xrun_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(xrun_objects PRIVATE XRUN_WITH_CUDA)
xrun_add_subdirectories(kernels)
