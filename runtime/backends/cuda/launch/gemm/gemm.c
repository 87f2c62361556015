/* Picks a GEMM's configuration and hands it to the launcher of that kind. */
#include "backends/cuda/launch/gemm/gemm.h"

#include "backends/cuda/launch/gemm/choice.h"
#include "backends/cuda/launch/gemm/fp8.h"

int xr_gemm_config_names(xr_kernels *kernels, xr_gemm_class class, const char *const **names)
{
    const xr_gemm_family *family = xr_kernels_family(kernels, class);
    *names = family != NULL ? family->names : NULL;
    return family != NULL ? family->count : 0;
}

int xr_gemm_choose(xr_kernels *kernels, const xr_team *team, const xr_gemm_op *op, bool has_peers)
{
    xr_site site = xr_site_of(kernels, team, NULL, NULL);
    xr_gemm_op product = xr_fp8_product(op);
    const xr_gemm_family *family = xr_kernels_family(kernels, xr_gemm_class_of(op));
    int last = family->count - 1;
    /* Ranks must agree, so only one without peers may ask whether it has cuBLASLt. */
    if (!has_peers && family->configs[last].kind == XR_GEMM_CHUNKED &&
        xr_plan_prefers_blas_alone(&site.machine, op) && xr_chunked_uses_blas(&site, op))
        return last;
    return xr_plan_choose(&site.machine, &product, family->configs, family->count);
}

static xr_wgmma_plan plan_wgmma(const xr_site *site, const xr_gemm_op *op, xr_gemm_config config)
{
    return xr_plan_wgmma(&site->machine, op, config.shape, xr_plan_cut(&site->machine, op, &config));
}

uint64_t xr_gemm_scratch_bytes(xr_kernels *kernels, const xr_team *team, const xr_gemm_op *op)
{
    xr_gemm_config config = xr_kernels_family(kernels, xr_gemm_class_of(op))->configs[op->config];
    uint64_t bytes = xr_fp8_scratch_bytes(op);
    if (config.kind == XR_GEMM_CHUNKED)
        bytes += xr_chunked_scratch_bytes(op);
    if (config.kind == XR_GEMM_WGMMA) {
        xr_site site = xr_site_of(kernels, team, NULL, NULL);
        xr_gemm_op product = xr_fp8_product(op);
        xr_wgmma_plan plan = plan_wgmma(&site, &product, config);
        bytes += plan.activation_bytes + plan.scale_bytes + plan.partial_bytes;
    }
    return bytes > 0 ? XR_ARRIVALS_BYTES + bytes : 0;
}

xr_team xr_gemm_waiting_team(xr_kernels *kernels, const xr_team *team, const xr_gemm_op *op)
{
    xr_team waiting = *team;
    xr_site site = xr_site_of(kernels, team, NULL, NULL);
    if (xr_kernels_family(kernels, xr_gemm_class_of(op))->configs[op->config].kind == XR_GEMM_CHUNKED)
        waiting.multiprocessors = (int)xr_chunked_waiting_blocks(&site);
    return waiting;
}

static const char *path_name(const xr_site *site, bool in_one_kernel)
{
    if (site->link.size == 1)
        return "local";
    if (site->link.multicast != NULL)
        return in_one_kernel ? "fused multicast" : "staged multicast";
    return in_one_kernel ? "fused" : "staged";
}

xrun_status xr_gemm_launch(xr_kernels *kernels, const xr_team *team, const xr_gemm_op *op, CUstream stream,
                           const char **path)
{
    const xr_gemm_family *family = xr_kernels_family(kernels, xr_gemm_class_of(op));
    xr_gemm_config config = family->configs[op->config];
    CUfunction kernel = family->functions[op->config];
    xr_site site = xr_site_of(kernels, team, &op->workspace, stream);
    /* Which sums the switch makes, in an order of its own, depends on the size of the result. */
    if (op->batch_invariant)
        site.link.multicast = NULL;
    xr_gemm_op product = *op;
    if (op->scratch != NULL)
        product.scratch = (char *)op->scratch + XR_ARRIVALS_BYTES;
    if (op->math == XRUN_MATH_FP8)
        XR_TRY(xr_fp8_round(&site, &product));

    if (config.kind == XR_GEMM_MMA) {
        xr_mma_plan plan = xr_plan_mma(&site.machine, &product, config);
        *path = path_name(&site, plan.fits_mailbox);
        return xr_mma_launch(&site, &product, kernel, &plan);
    }
    if (config.kind == XR_GEMM_WGMMA) {
        xr_gemm_launch_kind latest = kernels->latest;
        site.machine.repeats_launch = latest.kernel == kernel && latest.n == op->n && latest.k == op->k;
        xr_wgmma_plan plan = plan_wgmma(&site, &product, config);
        *path = path_name(&site, plan.sums.sums_over_ranks);
        return xr_wgmma_launch(&site, &product, kernel, config.shape, &plan, op->scratch);
    }
    return xr_chunked_launch(&site, &product, path);
}

bool xr_gemm_packs(const xr_kernels *kernels)
{
    return xr_kernels_family(kernels, (xr_gemm_class){.a_format = XRUN_BF16, .b_format = XR_PACKED})->count >
           0;
}

xrun_status xr_pack_launch(xr_kernels *kernels, const xr_pack_op *op, CUstream stream)
{
    xr_site site = xr_site_of(kernels, NULL, NULL, stream);
    xr_prepare_params params = {xr_plan_view(&op->source, op->k), (uint32_t)op->rows, (uint32_t)op->k,
                                (char *)op->packed.values};
    uint64_t units = xr_divide_up(op->rows, XR_UNIT_ROWS) * xr_divide_up(op->k, XR_UNIT_DEPTH);
    xr_grid grid = {.function = kernels->pack_weights,
                    .blocks = xr_divide_up(units, XR_BLOCK_THREADS / 32),
                    .threads = XR_BLOCK_THREADS};
    return xr_launch(&site, grid, (void *[]){&params});
}
