/* Follows the waits to their ends: a rank that waits for nobody, or a circle. */
#ifndef XR_TRACE_HANG_CHAINS_H
#define XR_TRACE_HANG_CHAINS_H

#include "trace/hang/blockers.h"

/* Sets each rank's `distance` and `is_culprit`, and the state of those in a circle. */
xrun_status xr_chains_follow(xr_standings *standings, const xr_hung_job *job);

#endif
