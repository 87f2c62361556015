/* How a GEMM is cut into tiles, and its tiles given to blocks. */
#include "backends/cuda/launch/gemm/wgmma_plan.h"

#include "base/size.h"

/* Each block has a place in the tile exchange. */
static uint32_t usable_blocks(const xr_machine *machine)
{
    return (uint32_t)xr_min(machine->blocks, XR_EXCHANGE_BLOCKS);
}

static uint32_t count_steps(const xr_gemm_op *op, xr_wgmma_shape shape)
{
    return (uint32_t)xr_divide_up(op->k, (uint64_t)xr_wgmma_depth(op->b.format, shape));
}

/* The narrowest that the kernel has a loop for, and that holds the tokens in this many tiles. */
static uint32_t width_for(const xr_gemm_op *op, xr_wgmma_shape shape, uint64_t token_tiles)
{
    uint64_t tokens = xr_divide_up(op->m, token_tiles);
    if (xr_uses_mma_sync(shape))
        return (uint32_t)tokens;
    return (uint32_t)xr_max(xr_round_up(tokens, (uint64_t)xr_wgmma_width_step(shape)),
                            (uint64_t)xr_wgmma_least_width(op->b.format, shape));
}

/* Adds the ways to split the last wave: each tile among the same number of blocks, or all among all. */
static int add_splits(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, uint32_t width,
                      xr_cut *cuts)
{
    uint64_t blocks = usable_blocks(machine);
    uint64_t steps = count_steps(op, shape);
    uint64_t tiles = xr_divide_up(op->n, (uint64_t)shape.rows) * xr_divide_up(op->m, width) % blocks;
    /* The kernel multiplies a step's number by a count of blocks in 32 bits. */
    if (op->batch_invariant || tiles == 0 || (tiles * steps + 1) * blocks > UINT32_MAX)
        return 0;
    uint64_t most = xr_min(steps, XR_TILE_BLOCKS_MAX);
    uint64_t each = xr_min(blocks / tiles, most);
    int count = 0;
    if (each > 1)
        cuts[count++] = (xr_cut){width, .split_blocks = (uint32_t)(each * tiles)};
    if (each > 3)
        cuts[count++] = (xr_cut){width, .split_blocks = (uint32_t)(each / 2 * tiles)};
    if (each < most && each * tiles < blocks)
        cuts[count++] = (xr_cut){width, .split_blocks = (uint32_t)blocks};
    return count;
}

/* More tiles of tokens than the least may fill the last wave better. */
int xr_plan_cuts(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, xr_cut *cuts)
{
    enum { WIDTHS_MAX = 3, CUTS_FOR_A_WIDTH = 4 };
    _Static_assert(WIDTHS_MAX * CUTS_FOR_A_WIDTH <= XR_CUTS_MAX, "the list of cuts is too short");
    uint32_t least = (uint32_t)xr_wgmma_least_width(op->b.format, shape);
    uint32_t width = width_for(op, shape, xr_divide_up(op->m, (uint64_t)shape.tokens));
    int count = 0;
    for (int i = 0; i < WIDTHS_MAX; i++) {
        cuts[count++] = (xr_cut){.width = width};
        count += add_splits(machine, op, shape, width, cuts + count);
        if (width <= least)
            break;
        width = width_for(op, shape, xr_divide_up(op->m, width - (uint32_t)xr_wgmma_width_step(shape)));
    }
    return count;
}

/* mma.sync spends nothing on rows that a tile lacks, so its tiles are narrowed until they fill the last wave.
 */
static void narrow_tiles(xr_tile_map *map, uint64_t n, uint32_t blocks)
{
    uint32_t units = (uint32_t)xr_divide_up(n, XR_UNIT_ROWS);
    uint64_t places = xr_round_up((uint64_t)map->row_tiles * map->token_tiles, blocks);
    map->row_tiles = (uint32_t)xr_min(units, places / map->token_tiles);
    map->tile_units = units / map->row_tiles;
    map->long_tiles = units % map->row_tiles;
}

xr_tile_map xr_plan_tiles(const xr_machine *machine, const xr_gemm_op *op, xr_wgmma_shape shape, xr_cut cut)
{
    uint32_t blocks = usable_blocks(machine);
    uint32_t band_tokens = blocks >= 64 ? 1024 : 512;
    xr_tile_map map = {.row_tiles = (uint32_t)xr_divide_up(op->n, (uint64_t)shape.rows),
                       .tile_units = (uint32_t)shape.rows / XR_UNIT_ROWS,
                       .token_tiles = (uint32_t)xr_divide_up(op->m, cut.width),
                       .width = cut.width,
                       .band = band_tokens / (uint32_t)xr_max((uint64_t)shape.tokens, 128),
                       .steps = count_steps(op, shape),
                       .split_blocks = cut.split_blocks};
    if (xr_uses_mma_sync(shape) && cut.split_blocks == 0)
        narrow_tiles(&map, op->n, blocks);
    uint32_t tiles = map.row_tiles * map.token_tiles;
    uint32_t split_tiles = cut.split_blocks > 0 ? tiles % blocks : 0;
    map.whole_tiles = tiles - split_tiles;
    map.split_steps = split_tiles * map.steps;
    map.blocks = (uint32_t)xr_max(xr_min(map.whole_tiles, blocks), map.split_blocks);
    return map;
}
