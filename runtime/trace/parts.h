/*
 * The folder PATH.parts, where a trace's spools wait to be merged.
 *
 * Every process that takes part holds a shared lock there. The kernel drops the locks of a process that dies,
 * so whoever leaves and then finds no other holder is the last, and writes the file. No rank has to be alive
 * for that, or able to communicate.
 */
#ifndef XR_TRACE_PARTS_H
#define XR_TRACE_PARTS_H

#include <xrun/xrun.h>

/* Absolute. */
const char *xr_collector_path(const xrun_trace_collector *collector);

/* For a failed job, where a holder may be stuck: waits briefly for the others, then writes anyway. */
xrun_status xr_collector_close_now(xrun_trace_collector *collector);

#endif
