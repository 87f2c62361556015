/* How NCCL's releases differ towards networks. A version is a code such as 23007, or 0 for the newest. */
#ifndef XR_NET_NCCL_RELEASE_H
#define XR_NET_NCCL_RELEASE_H

#include <stdbool.h>
#include <stdint.h>

/* The ABI version that this NCCL picks among those exported (bit N for vN), or 0 if it rejects them all. */
int xr_nccl_picks_abi(int nccl_version, uint32_t exported);

bool xr_nccl_is_at_least(int nccl_version, int wanted);

#endif
