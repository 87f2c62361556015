target_sources(xrun_objects PRIVATE collectives.c host.c memory.c pairs.c work.c)
