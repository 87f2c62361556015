/* What our own communicating kernels need to know about a communicator. */
#ifndef XR_CUDA_TEAM_H
#define XR_CUDA_TEAM_H

#include <stdint.h>

enum { XR_TEAM_SIZE_MAX = 8 };

/* Pinned host memory that kernels can address. Crossing PCIe is slow, so a spin looks at it only rarely. */
typedef struct {
    volatile uint32_t abort;        /* set by the host: every spin ends, and results no longer matter */
    volatile uint32_t timed_out;    /* set by a kernel whose spin passed its deadline */
    volatile uint32_t check_failed; /* set by a self-check that found a wrong result */
    volatile uint64_t timeout_ns;   /* of one spin; 0 for no limit */
} xr_team_signals;

typedef struct {
    int rank;
    int size;
    int multiprocessors; /* the smallest share of any rank, so that all ranks choose the same grids */
    xr_team_signals *signals;
} xr_team;

#endif
