#include "backends/cuda/launch/gemm/common.h"

xr_gemm_part xr_gemm_part_of(const xr_site *site, const xr_gemm_op *op, xr_gemm_reach reach)
{
    xr_result result = xr_gemm_result(op);
    if (site->link.size > 1 && !reach.sums_over_ranks) {
        /* A sum in place takes half as much of L2. */
        bool is_in_place = xr_destinations_of(site, &op->out, &result).peers[0] != NULL;
        char *product = is_in_place ? result.sum : xr_gemm_staging(op);
        return (xr_gemm_part){xr_site_alone(site),
                              {.sum = product, .bytes = result.bytes, .dtype = result.dtype}};
    }
    if (!reach.adds_residual)
        result.residual = NULL;
    /* The blocks of a fused norm have to meet. With no peers to wait for, another launch is quicker. */
    if (!reach.normalizes || site->link.size == 1 || !xr_plan_fuses_norm(&result))
        result.norm_weight = NULL;
    return (xr_gemm_part){*site, result};
}

xrun_status xr_gemm_complete(const xr_site *site, const xr_gemm_op *op, const xr_gemm_part *part)
{
    if (part->site.link.size < site->link.size)
        return xr_gemm_reduce(site, op, part->result.sum);
    xr_result rest = xr_gemm_result(op);
    if (part->result.residual != NULL)
        rest.residual = NULL;
    return part->result.norm_weight != NULL ? XRUN_OK : xr_apply_epilogue(site, &rest);
}
