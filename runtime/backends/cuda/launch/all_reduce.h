/* The launchers of sums and epilogues, for the GEMMs that end with one. */
#ifndef XR_CUDA_LAUNCH_ALL_REDUCE_H
#define XR_CUDA_LAUNCH_ALL_REDUCE_H

#include "backends/cuda/kernels/all_reduce/params.h"
#include "backends/cuda/launch/launch.h"

xr_result xr_result_of(void *sum, uint64_t count, xrun_dtype dtype, const xr_epilogue *epilogue);

/* Peers may store sums straight into `out` if it is a window and no step comes between. */
xr_destinations xr_destinations_of(const xr_site *site, const xr_operand *out, const xr_result *result);

/*
 * Sums whole packets and applies the epilogue. They lie in the result if that has destinations, or else at
 * one place in every rank's workspace, where they may be overwritten.
 */
xrun_status xr_reduce_staged(const xr_site *site, const char *product, const xr_result *result,
                             const xr_destinations *destinations);

/* Applies the epilogue to a sum that is in place, or only its norm. Either may be nothing. */
xrun_status xr_apply_epilogue(const xr_site *site, const xr_result *result);
xrun_status xr_apply_norm(const xr_site *site, const xr_result *result);

#endif
