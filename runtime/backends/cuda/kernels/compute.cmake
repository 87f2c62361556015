# Without fused multiply-adds, these kernels round exactly as the host backend does.
xrun_add_kernels(xrun_objects xr_compute_image compute.cu OPTIONS --fmad=false)
target_sources(xrun_objects PRIVATE compute.c)
