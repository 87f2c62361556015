target_sources(xrun_objects PRIVATE matrix.c nvfp4.c tensor_ops.c)
