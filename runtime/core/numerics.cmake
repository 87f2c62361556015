target_sources(xrun_objects PRIVATE encode.c matrix.c nvfp4.c tensor_ops.c tuning_cache.c)
