#include "backends/cuda/launch/gemm/choice.h"

#include "base/size.h"

#include <math.h>

enum { DECODE_TOKENS = 16 };

/* The formats of weights, as far as times differ. */
enum { FOUR_BITS, EIGHT_BITS, SIXTEEN_BITS, WIDTHS };

// NOLINTBEGIN(bugprone-macro-parentheses): a prefix is joined to the next string
#define DESCRIBE_SHAPE(name, rows, tokens, warpgroups, layers, depth, resident, batch, couriers, prefix)     \
    {XR_GEMM_WGMMA, rows, tokens, prefix #name,                                                              \
     .shape = {rows, tokens, warpgroups, layers, depth, resident, batch, couriers}},
#define NUMBER_SHAPE(name, rows, tokens, warpgroups, layers, depth, resident, batch, couriers, prefix)       \
    prefix##name,
#define DESCRIBE_TILE(rows, tokens, prefix) {XR_GEMM_MMA, rows, tokens, .name = prefix #rows "x" #tokens},
#define NUMBER_TILE(rows, tokens, prefix) prefix##rows##x##tokens,
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
enum {
    XR_MMA_TILES(NUMBER_TILE, MMA_)
    XR_WGMMA_SHAPES(NUMBER_SHAPE, WGMMA_)
    XR_PACKED_SHAPES(NUMBER_SHAPE, PACKED_)
    CHUNKED,
    CANDIDATES
};

static const xr_gemm_config candidates[CANDIDATES] = {
    XR_MMA_TILES(DESCRIBE_TILE, "mma_")
    XR_WGMMA_SHAPES(DESCRIBE_SHAPE, "wgmma_")
    XR_PACKED_SHAPES(DESCRIBE_SHAPE, "packed_")
    {.kind = XR_GEMM_CHUNKED, .name = "cublaslt_chunked"},
};

/* Fitted to the times of every configuration and cut, on layers of many shapes. */
static const xr_gemm_times times[CANDIDATES][WIDTHS] = {
    [MMA_64x8] = {{2.0F, 0.5F, 1.09F, 0}, {2.0F, 0.5F, 1.40F, 0}, {2.0F, 0.5F, 3.18F, 0}},
    [MMA_64x16] = {{2.0F, 0.5F, 1.32F, 0}, {2.0F, 0.5F, 1.45F, 0}, {2.0F, 0.5F, 3.20F, 0}},
    [MMA_32x16] = {{2.0F, 0.5F, 1.57F, 0}, {2.0F, 0.5F, 1.70F, 0}, {2.0F, 0.5F, 3.02F, 0}},
    [MMA_128x32] = {{2.0F, 0.5F, 2.25F, 0}, {2.0F, 0.5F, 1.89F, 0}, {2.0F, 0.5F, 2.67F, 0}},
    [WGMMA_128x32] = {{4.3F, 0.3F, 1.90F, 0}, {1.8F, 1.0F, 1.00F, 0}, {2.0F, 3.4F, 1.89F, 0}},
    [WGMMA_128x64] = {{4.5F, 0.7F, 2.23F, 0}, {1.9F, 1.0F, 1.05F, 0}, {1.9F, 3.0F, 2.10F, 0}},
    [WGMMA_128x128] = {{6.6F, 0.1F, 2.96F, 0}, {3.3F, 1.2F, 1.54F, 0}, {3.2F, 2.3F, 2.76F, 0}},
    [WGMMA_256x128] = {{8.0F, 0.6F, 2.83F, 0}, {3.8F, 1.3F, 1.43F, 0}, {4.0F, 1.8F, 2.88F, 0}},
    [PACKED_32x8] = {{2.0F, 0.1F, 1.11F, 0}},
    [PACKED_64x8] = {{2.2F, 0.1F, 1.09F, 0}},
    [PACKED_128x8] = {{2.2F, 0.5F, 1.13F, 0}},
    [PACKED_64x16] = {{2.0F, 0.6F, 1.22F, 0}},
    [PACKED_128x16] = {{1.9F, 1.1F, 1.25F, 0}},
    [PACKED_64x32] = {{1.3F, 0.7F, 0.95F, 0.0207F}},
    [PACKED_128x32] = {{1.6F, 0.3F, 1.17F, 0.0058F}},
    [PACKED_64x64] = {{2.1F, 0.7F, 0.84F, 0.0162F}},
    [PACKED_128x64_half] = {{1.4F, 0.8F, 0.94F, 0.0145F}},
    [PACKED_128x64] = {{2.4F, 0.8F, 0.69F, 0.0151F}},
    [PACKED_256x64] = {{2.2F, 1.3F, 0.66F, 0.0140F}},
    [PACKED_64x128] = {{1.5F, 1.1F, 1.45F, 0.0161F}},
    [PACKED_128x128] = {{2.0F, 1.3F, 0.65F, 0.0154F}},
    [PACKED_192x128] = {{2.0F, 2.4F, 0.39F, 0.0174F}},
    [PACKED_128x256] = {{2.2F, 1.7F, 0.05F, 0.0205F}},
};
// clang-format on

/* Microseconds, and microseconds for each KiB that a block moves. */
static const double reading_kib = 0.034; /* from memory, when all SMs read */
static const double split_meeting = 2.2;
static const double split_kib = 0.038;
static const double split_second_tile = 0.9;
static const double mailbox_kib = 0.23;
static const double staged_start = 3;
static const double staged_rank = 0.6;
static const double staged_kib = 0.06;
static const double exchange_start = -1.5; /* beyond that of a mailbox */
static const double exchange_rank = 2.5;   /* of the four whose loads are in flight together */
static const double exchange_kib = 0.18;

/* The part of an exchange that slows the multipliers down, even if it ends before they do. */
static const double exchange_drag = 0.12;

/* For each KiB that a rank sends, at the 450 GB/s of Hopper's NVLink. Nothing hides it in a staged sum. */
static const double link_kib = 0.0023;

/* How much longer reading takes when several tiles of tokens share the weights. */
static const double rereading = 1.25;

xr_module xr_plan_module(xr_gemm_kind kind, int b_format)
{
    if (b_format == XR_PACKED)
        return XR_MODULE_wgmma_packed;
    if (kind == XR_GEMM_WGMMA)
        return b_format == XRUN_NVFP4 ? XR_MODULE_wgmma_nvfp4 : XR_MODULE_wgmma_dense;
    return b_format == XRUN_NVFP4 ? XR_MODULE_mma_nvfp4 : XR_MODULE_mma_dense;
}

static xr_module_set modules_needed(xr_gemm_kind kind, int b_format)
{
    xr_module_set needed = (xr_module_set)1 << xr_plan_module(kind, b_format);
    if (kind != XR_GEMM_MMA)
        needed |= XR_MODULE_SET(prepare);
    /* The all-reduce's kernels also apply the epilogue after large tiles. */
    return kind == XR_GEMM_WGMMA ? needed | XR_MODULE_SET(all_reduce) : needed;
}

static bool has_kind(const xr_machine *machine, xr_gemm_class class, xr_gemm_kind kind)
{
    if (machine->lost_modules & modules_needed(kind, class.b_format))
        return false;
    if (kind == XR_GEMM_WGMMA)
        return machine->has_wgmma;
    if (kind == XR_GEMM_CHUNKED)
        return class.a_format == XRUN_NVFP4 ? machine->has_fp4_cores : xr_format_bits(class.b_format) == 16;
    return true;
}

/* These all add a row's products in one order: wgmma with a single layer, or else one tile of the mma kernel.
 */
static bool is_invariant(const xr_machine *machine, xr_gemm_class class, int candidate)
{
    if (has_kind(machine, class, XR_GEMM_WGMMA))
        return candidates[candidate].shape.layers == 1 && !xr_uses_mma_sync(candidates[candidate].shape);
    return candidate == MMA_128x32;
}

static int width_of(int format)
{
    return xr_format_bits(format) / 8;
}

int xr_plan_configs(const xr_machine *machine, xr_gemm_class class, xr_gemm_config *configs)
{
    int count = 0;
    for (int i = 0; i < CANDIDATES; i++) {
        bool is_for_packed = candidates[i].shape.depth > 0;
        if (is_for_packed != (class.b_format == XR_PACKED) || !has_kind(machine, class, candidates[i].kind) ||
            (class.batch_invariant && !is_invariant(machine, class, i)))
            continue;
        configs[count] = candidates[i];
        configs[count++].times = times[i][width_of(class.b_format)];
    }
    return count;
}

static double time_of_pieces(xr_gemm_times took, double rows, double tokens, double k)
{
    return (took.piece + took.piece_token * tokens) * rows / 64 * k / 1024;
}

/* For a sum through mailboxes, or else by an all-reduce after the kernel. */
static double time_of_sum(const xr_machine *machine, const xr_gemm_op *op, bool by_mail)
{
    if (machine->ranks == 1)
        return 0;
    double kib = 2.0 * (double)(op->m * op->n) / 1024 / machine->blocks;
    if (by_mail)
        return mailbox_kib * kib;
    double link = link_kib * kib * machine->blocks * 2 * (machine->ranks - 1) / machine->ranks;
    return staged_start + staged_rank * machine->ranks + fmax(staged_kib * kib, link);
}

/* Couriers exchange each tile while the next is multiplied, and may be the slower of the two. */
static double time_of_exchange(const xr_machine *machine, double tile_kib, double waves, double multiplying)
{
    double tile = exchange_start + exchange_rank * fmin(machine->ranks, 4) + exchange_kib * tile_kib;
    return tile + (waves - 1) * fmax(exchange_drag * tile, tile - multiplying / waves);
}

static double estimate_cut(const xr_machine *machine, const xr_gemm_op *op, const xr_gemm_config *config,
                           xr_cut *cut)
{
    xr_wgmma_shape shape = config->shape;
    xr_tile_map map = xr_plan_tiles(machine, op, shape, *cut);
    double waves = (double)xr_divide_up(map.whole_tiles, map.blocks);
    double steps = waves * map.steps;
    double tile_kib = 2.0 * shape.rows * (double)xr_min(op->m, map.width) / 1024;
    double time = config->times.start + config->times.tile_end * waves;
    if (map.split_blocks > 0) {
        double tiles = xr_tiles_in_a_run(&map);
        steps += (double)xr_divide_up(map.split_steps, map.split_blocks);
        time +=
            split_meeting + split_kib * 2 * shape.layers * tile_kib * tiles + split_second_tile * (tiles - 1);
    }
    double rows = XR_UNIT_ROWS * (map.tile_units + (map.long_tiles > 0));
    double multiplying =
        time_of_pieces(config->times, rows, map.width, steps * xr_wgmma_depth(op->b.format, shape));
    double value_bytes = width_of(op->b.format) == FOUR_BITS ? 9 / 16.0 : width_of(op->b.format);
    double reading = reading_kib * value_bytes * (double)(op->n * op->k) / 1024 / machine->blocks;
    time += fmax(multiplying, map.token_tiles > 1 ? rereading * reading : reading);

    double staged = time_of_sum(machine, op, false);
    if (machine->ranks == 1 || !xr_plan_wgmma_sums(machine, op, shape, &map).sums_over_ranks)
        return time + staged;
    double fused = xr_wgmma_has_couriers(shape) ? time_of_exchange(machine, tile_kib, waves, multiplying)
                                                : time_of_sum(machine, op, true);
    /* Only a sum between windows can be the quicker. Small products thus run all of a kernel's protocols. */
    cut->is_staged = staged < fused && !xr_plan_uses_mailbox(machine, op->m * op->n * 2);
    return time + (cut->is_staged ? staged : fused);
}

static double find_cut(const xr_machine *machine, const xr_gemm_op *op, const xr_gemm_config *config,
                       xr_cut *best)
{
    xr_cut cuts[XR_CUTS_MAX];
    int count = xr_plan_cuts(machine, op, config->shape, cuts);
    double least = INFINITY;
    for (int i = 0; i < count; i++) {
        double time = estimate_cut(machine, op, config, &cuts[i]);
        if (time < least) {
            least = time;
            *best = cuts[i];
        }
    }
    return least;
}

xr_cut xr_plan_cut(const xr_machine *machine, const xr_gemm_op *op, const xr_gemm_config *config)
{
    xr_cut best = {0};
    find_cut(machine, op, config, &best);
    return best;
}

static double estimate(const xr_machine *machine, const xr_gemm_op *op, const xr_gemm_config *config)
{
    enum { BLAS_TOKENS = 64 };
    if (config->kind == XR_GEMM_CHUNKED) {
        bool has_types = op->a.format == XRUN_NVFP4 || op->a.format == op->output;
        return has_types && !machine->has_wgmma && op->m > BLAS_TOKENS ? 0 : INFINITY;
    }
    if (config->kind == XR_GEMM_MMA) {
        xr_mma_plan plan = xr_plan_mma(machine, op, *config);
        double tile = time_of_pieces(config->times, config->rows, config->tokens, (double)op->k);
        return config->times.start +
               (double)xr_divide_up(plan.map.tiles, plan.blocks) * (tile + config->times.tile_end) +
               time_of_sum(machine, op, plan.fits_mailbox);
    }
    /* Decoding stays with the kernel that needs no pass before it. */
    if (op->m <= DECODE_TOKENS && op->b.format != XR_PACKED && !op->batch_invariant)
        return INFINITY;
    return find_cut(machine, op, config, &(xr_cut){0});
}

bool xr_plan_prefers_blas_alone(const xr_machine *machine, const xr_gemm_op *op)
{
    /* On a shared GPU, its larger clusters cannot start while the other ranks wait in a collective. */
    return !machine->shares_gpu && xr_format_bits(op->b.format) == 16 && op->m > DECODE_TOKENS;
}

int xr_plan_choose(const xr_machine *machine, const xr_gemm_op *op, const xr_gemm_config *configs, int count)
{
    double least = INFINITY;
    int best = 0;
    for (int i = 0; i < count; i++) {
        double time = estimate(machine, op, &configs[i]);
        if (time < least) {
            least = time;
            best = i;
        }
    }
    return best;
}
