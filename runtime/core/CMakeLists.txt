target_sources(
  xrun_objects
  PRIVATE buffer.c capture.c cleanup.c collective.c comm.c context.c epilogue.c event.c faults.c gemm.c graph.c
          group.c handles.c pool.c resources.c share.c signature.c stream.c submit.c symmetric.c sync.c
          window_set.c workspace.c)
include(numerics.cmake)
target_sources(xrun_objects PRIVATE device_timer.c traced_calls.c tracer.c tracing.c)
