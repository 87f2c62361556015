target_sources(
  xrun_objects
  PRIVATE buffer.c capture.c cleanup.c collective.c comm.c context.c device_timer.c encode.c epilogue.c
          event.c faults.c gemm.c gemm_run.c gemm_tune.c graph.c group.c handles.c matrix.c nvfp4.c pool.c
          resources.c share.c signature.c stream.c submit.c symmetric.c sync.c tensor_ops.c traced_calls.c
          tracer.c tracing.c tuning_cache.c tunings.c window_set.c workspace.c)
