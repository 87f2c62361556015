/* Turns spools into one trace-event JSON file. */
#ifndef XR_TRACE_EXPORT_H
#define XR_TRACE_EXPORT_H

#include "trace/spool.h"

#define XR_TRACE_FORMAT "xrun-trace"
enum { XR_TRACE_VERSION = 1 };

/* Returns 0 or an errno value. */
int xr_trace_export(int file, const xr_spool *const *spools, int count);

#endif
