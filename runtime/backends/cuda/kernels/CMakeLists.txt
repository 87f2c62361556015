include(Kernels)

target_sources(xrun_objects PRIVATE all_reduce.c blas.c choice.c chunked_gemm.c gemm.c kernels.c lane.c launch.c mma_gemm.c
                                    plan.c wgmma_gemm.c)
foreach(name mma_nvfp4 mma_dense all_reduce prepare)
  xrun_add_kernels(xrun_objects xr_${name}_image ${name}.cu)
endforeach()
foreach(name wgmma_nvfp4 wgmma_dense)
  xrun_add_kernels(xrun_objects xr_${name}_image ${name}.cu ONLY 90a)
endforeach()

# Without fused multiply-adds, these kernels round exactly as the host backend does.
xrun_add_kernels(xrun_objects xr_compute_image compute.cu OPTIONS --fmad=false)
target_sources(xrun_objects PRIVATE compute.c)
