/* A fused GEMM's plan: its formats, its workspace, and what it has learned about shapes. */
#ifndef XR_CORE_GEMM_H
#define XR_CORE_GEMM_H

#include "core/comm.h"

typedef struct {
    uint64_t m, n, k;
    int config; /* from 0 */
} xr_tuned_shape;

typedef struct xr_gemm {
    xr_link link;
    xrun_gemm handle;
    xr_comm *comm;
    int a_format;
    int b_format;
    xrun_dtype output;
    xrun_workspace workspace; /* 0 for the communicator's default */
    xr_buffer *scratch;       /* rank-local; it grows with the shapes */
    const char *const *config_names;
    int config_count;
    XR_VECTOR(xr_tuned_shape) tuned;
} xr_gemm;

xrun_status xr_gemm_find(xrun_context *context, xrun_gemm handle, xr_gemm **gemm);

void xr_gemms_close_all(xr_comm *comm);

#endif
