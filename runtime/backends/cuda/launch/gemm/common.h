/* What the launchers of all kinds of GEMM share. */
#ifndef XR_CUDA_LAUNCH_GEMM_COMMON_H
#define XR_CUDA_LAUNCH_GEMM_COMMON_H

#include "backends/cuda/launch/all_reduce.h"

/* A GEMM's blocks take whole SMs. On a shared GPU its successor could take those that a late rank still
 * needs. */
static inline bool xr_may_release_early(const xr_site *site)
{
    return !site->machine.shares_gpu;
}

/*
 * The product as our kernels take it: alpha makes up for the way they decode. The `scales` of e4m3
 * activations, if they have any, are an f32 for each token.
 */
static inline xr_product xr_product_of(const xr_gemm_op *op)
{
    int shift =
        (op->a.format == XRUN_NVFP4 ? XR_DECODE_SHIFT : 0) + (op->b.format == XRUN_NVFP4  ? XR_DECODE_SHIFT
                                                              : op->b.format == XR_PACKED ? XR_PACKED_SHIFT
                                                                                          : 0);
    return (xr_product){
        (uint32_t)op->m,   (uint32_t)op->n,
        (uint32_t)op->k,   op->alpha * (float)(1 << shift),
        op->alpha_pointer, op->a.format == XRUN_E4M3 ? (const float *)(const void *)op->a.scales : NULL};
}

static inline xr_result xr_gemm_result(const xr_gemm_op *op)
{
    return xr_result_of(op->out.pointer, op->m * op->n, op->output, &op->epilogue);
}

/* Where a product waits for an all-reduce in another kernel. */
static inline char *xr_gemm_staging(const xr_gemm_op *op)
{
    return op->workspace.memory->local + op->workspace.control_bytes;
}

/* Sums a finished product over the ranks, into the op's result. */
static inline xrun_status xr_gemm_reduce(const xr_site *site, const xr_gemm_op *op, const char *product)
{
    xr_result result = xr_gemm_result(op);
    xr_destinations destinations = xr_destinations_of(site, &op->out, &result);
    return xr_reduce_staged(site, product, &result, &destinations);
}

/* What a GEMM's kernel can do beyond its own rank's product. */
typedef struct {
    bool sums_over_ranks;
    bool adds_residual;
    bool normalizes;
} xr_gemm_reach;

/* The work that is left to a kernel of that reach. */
typedef struct {
    xr_site site;
    xr_result result;
} xr_gemm_part;

xr_gemm_part xr_gemm_part_of(const xr_site *site, const xr_gemm_op *op, xr_gemm_reach reach);

/* Queues whatever that part leaves undone. */
xrun_status xr_gemm_complete(const xr_site *site, const xr_gemm_op *op, const xr_gemm_part *part);

#endif
