target_sources(xrun_objects PRIVATE encode.c gemm_run.c gemm_tune.c matrix.c nvfp4.c tensor_ops.c tuning_cache.c
                                    tunings.c)
