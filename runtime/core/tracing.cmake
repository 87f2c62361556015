target_sources(xrun_objects PRIVATE device_timer.c traced_calls.c tracer.c tracing.c)
