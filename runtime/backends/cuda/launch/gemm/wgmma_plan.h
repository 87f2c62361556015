/* How the wgmma kernel cuts up a product: arithmetic alone, so it is tested without a GPU. */
#ifndef XR_CUDA_LAUNCH_GEMM_WGMMA_PLAN_H
#define XR_CUDA_LAUNCH_GEMM_WGMMA_PLAN_H

#include "backends/cuda/kernels/gemm/wgmma/schedule.h"
#include "backends/cuda/launch/plan.h"

/* The choices that remain within a configuration. */
typedef struct {
    uint32_t width;        /* tokens in a tile */
    uint32_t split_blocks; /* that divide the last wave's tiles along K, or 0 */
    bool is_staged; /* the kernel leaves the sum over ranks to an all-reduce, even if it could make it */
} xr_cut;

enum { XR_CUTS_MAX = 12 };

/* Lists those that are worth weighing, and returns their number. The first splits nothing. */
int xr_plan_cuts(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, xr_cut *cuts);

xr_tile_map xr_plan_tiles(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, xr_cut cut);

/* The most that a block's run touches, for a map that has runs. */
static inline uint32_t xr_tiles_in_a_run(const xr_tile_map *map)
{
    return map->split_blocks % (map->split_steps / map->steps) == 0 ? 1 : XR_RUN_TILES;
}

typedef struct {
    uint32_t share_packets;
    xr_mailbox_shape mailbox;
    bool sums_over_ranks; /* if not, an all-reduce must follow the kernel */
} xr_wgmma_sums;

xr_wgmma_sums xr_plan_wgmma_sums(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape,
                                 const xr_tile_map *map);

typedef struct {
    xr_tile_map map;
    xr_wgmma_sums sums;
    xr_packed_copies copies;
    uint32_t stages;
    uint32_t stage_bytes;
    uint32_t tile_offset;
    uint32_t shared_bytes;
    uint32_t early_steps;
    uint32_t release_step;

    /* Scratch holds the prepared activations, the weights' scales and the partial sums. Any may be absent. */
    uint64_t activation_bytes;
    uint64_t scale_bytes;
    uint64_t partial_bytes;
} xr_wgmma_plan;

xr_wgmma_plan xr_plan_wgmma(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape,
                            xr_cut cut);

#endif
