#include "backends/cuda/launch/gemm/wgmma_plan.h"

#include "base/size.h"

/* Each block has a place in the tile exchange. */
xr_wgmma_sums xr_plan_wgmma_sums(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape,
                                 const xr_tile_map *map)
{
    xr_wgmma_sums sums = {0};
    uint64_t tile_packets = xr_min(op->m, map->width) * (uint64_t)shape.rows / 8;
    uint64_t block_packets = xr_divide_up(map->whole_tiles, map->blocks) * tile_packets;
    if (map->split_blocks > 0) {
        uint64_t longest_run = xr_divide_up(map->split_steps, map->split_blocks);
        sums.share_packets = (uint32_t)xr_divide_up(tile_packets, xr_divide_up(map->steps, longest_run));
        block_packets += (uint64_t)sums.share_packets * xr_tiles_in_a_run(map);
    }
    bool fits_mailbox = xr_plan_gemm_mailbox(machine, op, block_packets, map->blocks, &sums.mailbox);
    sums.sums_over_ranks = xr_wgmma_has_couriers(shape) ? map->split_blocks == 0 : fits_mailbox;
    return sums;
}

static xr_packed_copies plan_copies(const xr_gemm_op *op, xr_wgmma_shape shape, const xr_tile_map *map)
{
    uint32_t row_units = map->tile_units + (map->long_tiles > 0);
    /* One copy for all of a stage's boxes would fill a last half box from the next token. */
    return (xr_packed_copies){row_units,
                              (uint32_t)xr_packed_stage_bytes((int)row_units, (int)map->width, shape.depth),
                              (uint32_t)xr_packed_stage_bytes(0, (int)map->width, shape.depth),
                              .box_by_box = op->k % XR_UNIT_DEPTH != 0};
}

static uint32_t count_stages(const xr_machine *machine, uint32_t resident, uint32_t stage_bytes,
                             uint32_t other_bytes)
{
    enum { RESERVED = 1024 }; /* by the SM, for each block */
    uint32_t room = (machine->shared_bytes + RESERVED) / resident - RESERVED - XR_WGMMA_STATIC_BYTES;
    return (uint32_t)xr_min(XR_WGMMA_STAGES_MAX, (room - other_bytes) / stage_bytes);
}

/*
 * Blocks that take half of an SM can start while the launch before still runs, but nothing then keeps them to
 * one on each SM. That pays in a series of equal launches, and costs microseconds behind any other kernel,
 * such as the pass over NVFP4 activations. On a shared GPU, the neighbour could be another rank's.
 */
static bool leaves_room(const xr_machine *machine, const xr_gemm_op *op)
{
    return machine->repeats_launch && op->a.format != XRUN_NVFP4 && !machine->shares_gpu;
}

/* A finished tile can take the place of the stages if nothing follows it. */
static void size_ring(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape,
                      xr_wgmma_plan *plan)
{
    enum { STAGES_LEAST = 3 };
    const xr_tile_map *map = &plan->map;
    uint32_t tile_bytes = map->whole_tiles > 0 ? (uint32_t)xr_wgmma_tile_bytes(shape) : 0;
    bool overlays =
        !xr_wgmma_has_couriers(shape) && map->whole_tiles <= map->blocks && map->split_blocks == 0;
    uint32_t beside = overlays ? 0 : tile_bytes;
    plan->stages = count_stages(machine, (uint32_t)shape.resident, plan->stage_bytes, beside);
    if (!leaves_room(machine, op) || plan->stages < STAGES_LEAST)
        plan->stages = count_stages(machine, 1, plan->stage_bytes, beside);
    plan->tile_offset = overlays ? 0 : plan->stages * plan->stage_bytes;
    plan->shared_bytes =
        (uint32_t)xr_max((uint64_t)plan->stages * plan->stage_bytes, plan->tile_offset + tile_bytes);
    if (!leaves_room(machine, op))
        plan->shared_bytes = (uint32_t)xr_max(plan->shared_bytes, machine->shared_bytes / 2);
}

/* A launch that can share the SM comes in shortly before the end, so its first copies overlap the last steps.
 */
static void plan_overlap(const xr_gemm_op *op, xr_wgmma_shape shape, xr_wgmma_plan *plan)
{
    enum { LEAD_BYTES = 54 * 1024 }; /* of weights, before a block's last step */
    const xr_tile_map *map = &plan->map;
    uint32_t early_steps = op->b.format != XR_PACKED ? 1 : xr_uses_mma_sync(shape) ? 3 : 2;
    plan->early_steps = (uint32_t)xr_min(early_steps, plan->stages);
    /* The next product's pass over its activations would crowd onto the few SMs that are idle. */
    if (op->b.format == XRUN_NVFP4)
        plan->release_step = UINT32_MAX;
    if (shape.resident == 1 || op->b.format != XR_PACKED)
        return;
    uint64_t least_steps = (uint64_t)(map->whole_tiles / map->blocks) * map->steps +
                           (map->split_blocks == map->blocks ? map->split_steps / map->blocks : 0);
    uint64_t lead_steps = 1 + LEAD_BYTES / (plan->copies.bytes - plan->copies.weights_offset);
    plan->release_step = (uint32_t)(least_steps - xr_min(least_steps, lead_steps));
}

static void plan_scratch(const xr_gemm_op *op, xr_wgmma_shape shape, xr_wgmma_plan *plan)
{
    plan->partial_bytes = (uint64_t)xr_run_slot(plan->map.split_blocks, 0) *
                          (uint64_t)(shape.layers * shape.tokens * shape.rows) * sizeof(float);
    if (op->b.format == XR_PACKED && op->a.format == XRUN_NVFP4)
        plan->activation_bytes = xr_round_up(op->m * op->k * 2, XR_SCRATCH_ALIGNMENT);
    if (op->b.format != XRUN_NVFP4)
        return;
    plan->activation_bytes = op->m * plan->map.steps * XR_WGMMA_NVFP4_DEPTH * 2;
    /* A tensor copy needs rows 16 bytes apart, and would bring along the padding of half a swizzled piece. */
    if (op->k % (op->b.layout == XRUN_SCALES_LINEAR ? 256 : XR_PIECE_DEPTH) != 0)
        plan->scale_bytes = xr_plan_swizzled_bytes(op->n, op->k);
}

xr_wgmma_plan xr_plan_wgmma(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, xr_cut cut)
{
    xr_wgmma_plan plan = {0};
    plan.map = xr_plan_tiles(machine, op, shape, cut);
    plan.sums = xr_plan_wgmma_sums(machine, op, shape, &plan.map);
    plan.sums.sums_over_ranks &= !cut.is_staged;
    if (op->b.format == XR_PACKED) {
        plan.copies = plan_copies(op, shape, &plan.map);
        plan.stage_bytes = (uint32_t)xr_round_up(plan.copies.bytes, XR_WGMMA_STATIC_BYTES);
    } else {
        plan.stage_bytes = (uint32_t)xr_wgmma_stage_bytes(op->b.format, shape);
    }
    size_ring(machine, op, shape, &plan);
    plan_overlap(op, shape, &plan);
    plan_scratch(op, shape, &plan);
    return plan;
}
