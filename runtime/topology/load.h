#ifndef XR_TOPOLOGY_LOAD_H
#define XR_TOPOLOGY_LOAD_H

#include "topology/model.h"

/*
 * This machine's nodes, and where its GPUs sit, the one at `bus_id` (which may be "") among them. Every rank
 * needs that as it starts, so it reads a few files instead of the whole PCI bus. It is not fit for queries.
 */
xrun_status xr_topology_load_locality(const char *bus_id, xrun_topology **topology);

#endif
