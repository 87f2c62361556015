/* The launchers of the three kinds of GEMM. Each sums over the site's ranks and applies the epilogue. */
#ifndef XR_KERNELS_GEMM_H
#define XR_KERNELS_GEMM_H

#include "backends/cuda/kernels/all_reduce.h"

xrun_status xr_mma_launch(const xr_site *site, const xr_gemm_op *op, CUfunction kernel,
                          const xr_mma_plan *plan);
xrun_status xr_wgmma_launch(const xr_site *site, const xr_gemm_op *op, CUfunction kernel,
                            xr_gemm_config config, const xr_wgmma_plan *plan);
xrun_status xr_chunked_launch(const xr_site *site, const xr_gemm_op *op);
uint64_t xr_chunked_scratch_bytes(const xr_gemm_op *op);

/*
 * Whether cuBLASLt multiplies the chunks. The mma kernel does if cuBLASLt is missing, has failed the
 * comparison with that kernel that is made once, or would have to turn one 16-bit type into the other.
 */
bool xr_chunked_uses_blas(xr_kernels *kernels, const xr_gemm_op *op);

/* Copies an operand's scales to `out`, swizzled and padded with zeros, and points the operand at them. */
xrun_status xr_swizzle_scales(const xr_site *site, xr_gemm_operand *operand, uint64_t rows, uint64_t k,
                              void *out);

/* A GEMM's blocks take whole SMs. On a shared GPU its successor could take those that a late rank still
 * needs. */
static inline bool xr_may_release_early(const xr_site *site)
{
    return !site->machine.shares_gpu;
}

/* The product as our kernels take it: alpha makes up for the way they decode. */
static inline xr_product xr_product_of(const xr_gemm_op *op)
{
    int decoded_operands = (op->a.format == XRUN_NVFP4) + (op->b.format == XRUN_NVFP4);
    return (xr_product){(uint32_t)op->m, (uint32_t)op->n, (uint32_t)op->k,
                        op->alpha * (float)(1 << XR_DECODE_SHIFT * decoded_operands), op->alpha_pointer};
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
static inline xrun_status xr_gemm_reduce(const xr_site *site, const xr_gemm_op *op, xr_source product)
{
    xr_result result = xr_gemm_result(op);
    xr_destinations destinations = xr_destinations_of(site, &op->out, &result);
    return xr_reduce(site, product, &result, &destinations, xr_plan_algo(&site->machine, result.bytes));
}

#endif
