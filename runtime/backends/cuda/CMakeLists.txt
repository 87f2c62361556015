target_sources(
  xrun_objects
  PRIVATE communicator.c cuda_backend.c driver.c gpus.c mapping.c multicast.c nccl_api.c nccl_task.c
          nccl_transfers.c probe.c probe_memory.c streams.c survey.c symmetric.c work.c)
target_include_directories(xrun_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_subdirectory(kernels)
