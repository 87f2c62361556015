/* One NUMA node, as the kernel's memory-policy calls take it. */
#ifndef XR_TOPOLOGY_NODEMASK_H
#define XR_TOPOLOGY_NODEMASK_H

#include "topology/model.h"

/* The calls ignore the last of the bits that they are told of. */
enum { XR_NODEMASK_BITS = XR_NUMA_MAX + 1 };

typedef struct {
    unsigned long words[XR_NUMA_MAX / XR_CPUS_WORD_BITS + 1];
} xr_nodemask;

static inline xr_nodemask xr_nodemask_of(int numa)
{
    xr_nodemask mask = {0};
    mask.words[numa / XR_CPUS_WORD_BITS] = 1UL << (numa % XR_CPUS_WORD_BITS);
    return mask;
}

#endif
