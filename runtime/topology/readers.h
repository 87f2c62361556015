/* The sources of a machine's description. Each adds what it knows to the model. */
#ifndef XR_TOPOLOGY_READERS_H
#define XR_TOPOLOGY_READERS_H

#include "topology/model.h"
#include "topology/xml.h"

xrun_status xr_read_hwloc_xml(xrun_topology *topology, const xr_xml *root);
xrun_status xr_read_nccl_xml(xrun_topology *topology, const xr_xml *root);

/* `folder` holds sys/ and maybe proc/, or is sys/ itself, or holds just one such folder. */
xrun_status xr_read_sysfs_copy(xrun_topology *topology, const char *folder);

/* Discovers this machine. `is_this_machine` is false where hwloc's variables put another in its place. */
xrun_status xr_read_hwloc(xrun_topology *topology, bool *is_this_machine);

/*
 * What hwloc leaves out or guesses, from the sys/ and proc/ under `root`: nodes that are a GPU's memory, the
 * kernel's own word on each device's node, and the NVIDIA driver's files.
 */
xrun_status xr_read_kernel_details(xrun_topology *topology, const char *root);

/* Adds the GPUs' NVLinks, names and UUIDs, if NVML is installed and answers. */
void xr_read_nvml(xrun_topology *topology, const char *library);

#endif
