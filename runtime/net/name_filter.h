#ifndef XR_NET_NAME_FILTER_H
#define XR_NET_NAME_FILTER_H

#include <stdbool.h>

/*
 * Applies a filter in the form of NCCL_SOCKET_IFNAME and NCCL_IB_HCA: "[^][=]NAME[:PORT],...", where ^
 * inverts the list and = asks for whole names instead of prefixes. A `port` of -1 matches any.
 */
bool xr_name_filter_accepts(const char *filter, const char *name, int port);

#endif
