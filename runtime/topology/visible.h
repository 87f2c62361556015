/* Lists of GPUs in the manner of CUDA_VISIBLE_DEVICES. */
#ifndef XR_TOPOLOGY_VISIBLE_H
#define XR_TOPOLOGY_VISIBLE_H

#include "topology/model.h"

/* Finds a GPU by its PCI address, or by its UUID or the start of it. */
xrun_status xr_find_gpu(const xr_device_list *gpus, const char *name, int *index);

/* Sets the visible GPUs. After an error, those before the bad entry are visible, as they are in CUDA. */
xrun_status xr_select_gpus(xrun_topology *topology, const char *list);

/* The driver can know a GPU that a sandbox hides from sysfs. `list` has PCI addresses. */
xrun_status xr_add_gpus(xrun_topology *topology, const char *list);

#endif
