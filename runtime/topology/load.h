#ifndef XR_TOPOLOGY_LOAD_H
#define XR_TOPOLOGY_LOAD_H

#include "topology/model.h"

/* This machine, with no more than binding needs, and with this GPU, if any, as the only visible one. */
xrun_status xr_topology_load_for_gpu(const char *bus_id, xrun_topology **topology);

#endif
