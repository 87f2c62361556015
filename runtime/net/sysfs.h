/* Reads what the kernel says of network devices, below a root that is "" on a live machine. */
#ifndef XR_NET_SYSFS_H
#define XR_NET_SYSFS_H

#include "base/status.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX];
} xr_net_path;

xr_net_path xr_net_path_format(const char *format, ...) XR_PRINTF(1);

typedef struct {
    char text[128];
} xr_net_attribute;

/* The first line of a file in a folder, or "" if it cannot be read. */
xr_net_attribute xr_net_attribute_read(const xr_net_path *folder, const char *name);

/* Sets the device's PCI path from the `device` link in its folder, if it has one. */
void xr_net_locate_device(const xr_net_path *folder, xrun_net_device *device);

#endif
