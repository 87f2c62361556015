target_sources(xrun_objects PRIVATE probe.c probe_memory.c)
