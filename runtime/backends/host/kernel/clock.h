/* Vector clocks that share their equal parts, so that each thread of a launch can have its own. */
#ifndef XR_HOST_KERNEL_CLOCK_H
#define XR_HOST_KERNEL_CLOCK_H

#include "base/vector.h"

/* A map from agents to steps, which never changes. 0 is the empty one. */
typedef uint32_t xr_clock;

/* Zeroed at first. Once it has run out of memory, `status` says so and its clocks mean nothing. */
typedef struct {
    XR_VECTOR(struct xr_clock_node) nodes;
    xrun_status status;
} xr_clocks;

/* The step must be later than the one that the clock has for the agent. */
xr_clock xr_clock_tick(xr_clocks *clocks, xr_clock clock, uint64_t agent, uint32_t step);

/* The later step for each agent. */
xr_clock xr_clock_join(xr_clocks *clocks, xr_clock one, xr_clock other);

/* 0 for an agent that the clock does not have. */
uint32_t xr_clock_step(const xr_clocks *clocks, xr_clock clock, uint64_t agent);

/* How many ticks have gone into it. */
uint32_t xr_clock_ticks(const xr_clocks *clocks, xr_clock clock);

#endif
