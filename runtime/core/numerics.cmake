target_sources(xrun_objects PRIVATE matrix.c)
