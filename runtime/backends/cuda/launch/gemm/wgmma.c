#include "backends/cuda/launch/gemm/gemm.h"

#include "backends/cuda/launch/gemm/prepare.h"
#include "base/size.h"

typedef struct {
    uint64_t rows;
    uint64_t row_bytes;
} extent;

/* An array of 32-bit words, innermost dimension first, and the box that one copy takes of it. */
typedef struct {
    uint32_t dimensions;
    cuuint64_t extents[3];
    cuuint64_t stride_bytes[2];
    cuuint32_t box[3];
} boxed_array;

/* Boxes as wide as the tensor cores' swizzle get it; the others are read by threads, and stay plain. */
static xrun_status map_array(const xr_site *site, const void *address, boxed_array array, CUtensorMap *map)
{
    cuuint32_t element_strides[3] = {1, 1, 1};
    CUtensorMapSwizzle swizzle =
        array.box[0] == XR_WGMMA_BOX_BYTES / 4 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE;
    return XR_CU(&site->kernels->device->driver, cuTensorMapEncodeTiled, map, CU_TENSOR_MAP_DATA_TYPE_UINT32,
                 array.dimensions, (void *)address, array.extents, array.stride_bytes, array.box,
                 element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static xrun_status map_matrix(const xr_site *site, const void *address, extent matrix, extent box,
                              CUtensorMap *map)
{
    boxed_array array = {2,
                         {matrix.row_bytes / 4, matrix.rows},
                         {matrix.row_bytes},
                         {(cuuint32_t)box.row_bytes / 4, (cuuint32_t)box.rows}};
    return map_array(site, address, array, map);
}

/* Queues a pass that writes the activations to scratch, `thread_bytes` for each thread. */
static xrun_status prepare_activations(const xr_site *site, const xr_gemm_op *op, CUfunction pass,
                                       uint64_t bytes, uint64_t thread_bytes)
{
    xr_prepare_params params = {xr_plan_view(&op->a, op->k), (uint32_t)op->m, (uint32_t)op->k, op->scratch};
    xr_grid grid = {.function = pass,
                    .blocks = xr_divide_up(bytes / thread_bytes, XR_BLOCK_THREADS),
                    .threads = XR_BLOCK_THREADS,
                    .overlaps = true};
    return xr_launch(site, grid, (void *[]){&params});
}

typedef struct {
    CUtensorMap a, b, scales;
    xr_wgmma_params params;
} arguments;

static xrun_status map_dense(const xr_site *site, const xr_gemm_op *op, xr_wgmma_shape shape, arguments *call)
{
    uint64_t row_bytes = op->k * xrun_dtype_size(op->b.format);
    XR_TRY(map_matrix(site, op->a.values, (extent){op->m, row_bytes},
                      (extent){(uint64_t)shape.tokens, XR_WGMMA_BOX_BYTES}, &call->a));
    XR_TRY(map_matrix(site, op->b.values, (extent){op->n, row_bytes},
                      (extent){(uint64_t)shape.rows, XR_WGMMA_BOX_BYTES}, &call->b));
    return XRUN_OK;
}

static xrun_status prepare_nvfp4(const xr_site *site, const xr_gemm_op *op, xr_wgmma_shape shape,
                                 const xr_wgmma_plan *plan, arguments *call)
{
    xr_gemm_operand b = op->b;
    if (plan->scale_bytes > 0)
        XR_TRY(xr_swizzle_scales(site, &b, op->n, op->k, (char *)op->scratch + plan->activation_bytes));
    CUfunction pass =
        op->a.format == XRUN_NVFP4 ? site->kernels->arrange_nvfp4 : site->kernels->arrange_16_bit;
    XR_TRY(prepare_activations(site, op, pass, plan->activation_bytes, 64));
    XR_TRY(map_matrix(site, op->scratch, (extent){op->m, plan->activation_bytes / op->m},
                      (extent){(uint64_t)shape.tokens, XR_WGMMA_BOX_BYTES}, &call->a));
    XR_TRY(map_matrix(site, b.values, (extent){op->n, op->k / 2},
                      (extent){(uint64_t)shape.rows, XR_WGMMA_NVFP4_DEPTH / 2}, &call->b));
    call->params.scale_layout = b.layout;
    if (b.layout == XRUN_SCALES_LINEAR)
        return map_matrix(site, b.scales, (extent){op->n, op->k / XR_SCALE_BLOCK},
                          (extent){(uint64_t)shape.rows, XR_WGMMA_SCALE_BYTES}, &call->scales);
    return map_matrix(site, b.scales, (extent){xr_divide_up(op->n, 128), xr_plan_swizzled_bytes(128, op->k)},
                      (extent){(uint64_t)shape.rows / 128, xr_plan_swizzled_bytes(128, XR_WGMMA_NVFP4_DEPTH)},
                      &call->scales);
}

static xrun_status prepare_packed(const xr_site *site, const xr_gemm_op *op, xr_wgmma_shape shape,
                                  const xr_wgmma_plan *plan, arguments *call)
{
    enum { UNIT_BYTES = sizeof(xr_packed_unit), BOX_WORDS = XR_WGMMA_BOX_BYTES / 4 };
    uint64_t row_units = xr_divide_up(op->k, XR_UNIT_DEPTH);
    uint32_t stage_units = (uint32_t)shape.depth / XR_UNIT_DEPTH;
    uint32_t width = plan->map.width;
    boxed_array weights = {3,
                           {UNIT_BYTES / 4, row_units, xr_divide_up(op->n, XR_UNIT_ROWS)},
                           {UNIT_BYTES, UNIT_BYTES * row_units},
                           {UNIT_BYTES / 4, stage_units, plan->copies.row_units}};
    XR_TRY(map_array(site, op->b.values, weights, &call->b));

    const void *values = op->a.values;
    if (op->a.format == XRUN_NVFP4) {
        XR_TRY(prepare_activations(site, op, site->kernels->widen_nvfp4, plan->activation_bytes, 16));
        values = op->scratch;
    }
    if (plan->copies.box_by_box)
        return map_matrix(site, values, (extent){op->m, 2 * op->k}, (extent){width, XR_WGMMA_BOX_BYTES},
                          &call->a);
    boxed_array activations = {
        3, {BOX_WORDS, op->m, row_units}, {2 * op->k, XR_WGMMA_BOX_BYTES}, {BOX_WORDS, width, stage_units}};
    return map_array(site, values, activations, &call->a);
}

xrun_status xr_wgmma_launch(const xr_site *site, const xr_gemm_op *op, CUfunction kernel,
                            xr_wgmma_shape shape, const xr_wgmma_plan *plan, uint32_t *arrivals)
{
    bool has_couriers = xr_wgmma_has_couriers(shape);
    xr_gemm_reach reach = {plan->sums.sums_over_ranks, !has_couriers || plan->map.whole_tiles == 0,
                           !has_couriers};
    xr_gemm_part part = xr_gemm_part_of(site, op, reach);
    xr_result whole = xr_gemm_result(op);
    arguments call = {.params = {.product = xr_product_of(op),
                                 .map = plan->map,
                                 .stages = plan->stages,
                                 .stage_bytes = plan->stage_bytes,
                                 .tile_offset = plan->tile_offset,
                                 .early_steps = plan->early_steps,
                                 .release_step = xr_may_release_early(site) ? plan->release_step : UINT32_MAX,
                                 .copies = plan->copies,
                                 .reads_weights_once = plan->map.token_tiles == 1,
                                 .arrivals = arrivals,
                                 .share_packets = plan->sums.share_packets,
                                 .mailbox = plan->sums.mailbox,
                                 .destinations = xr_destinations_of(site, &op->out, &whole),
                                 .link = part.site.link,
                                 .result = part.result}};
    if (plan->partial_bytes > 0)
        call.params.partials =
            (float *)(void *)((char *)op->scratch + plan->activation_bytes + plan->scale_bytes);
    if (op->b.format == XR_PACKED)
        XR_TRY(prepare_packed(site, op, shape, plan, &call));
    else if (op->b.format == XRUN_NVFP4)
        XR_TRY(prepare_nvfp4(site, op, shape, plan, &call));
    else
        XR_TRY(map_dense(site, op, shape, &call));
    xr_grid grid = {kernel, plan->map.blocks, (uint32_t)xr_wgmma_threads(shape), plan->shared_bytes,
                    .overlaps = true};
    XR_TRY(xr_launch(&part.site, grid, (void *[]){&call.a, &call.b, &call.scales, &call.params}));
    site->kernels->latest = (xr_gemm_launch_kind){kernel, op->n, op->k};
    return xr_gemm_complete(site, op, &part);
}
