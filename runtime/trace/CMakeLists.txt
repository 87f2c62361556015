target_sources(xrun_objects PRIVATE
  arrivals.c call.c counters.c export.c json_reader.c json_writer.c parts.c reader.c slices.c spool.c summary.c
  timeline.c)
