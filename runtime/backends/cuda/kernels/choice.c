/* The configurations that a GPU has, and the choice among them by a model of their times. */
#include "backends/cuda/kernels/plan.h"

#include "base/size.h"
#include "base/status.h"

#include <math.h>

/* Each tile is one of those that tiles.h compiles. */
static const struct {
    xr_gemm_config config;
    double microseconds; /* for one tile and 1024 of K, with NVFP4 on an H200 */
} candidates[] = {
    {{XR_GEMM_MMA, 64, 8, "mma_64x8"}, 1.02},          {{XR_GEMM_MMA, 64, 16, "mma_64x16"}, 1.24},
    {{XR_GEMM_MMA, 32, 16, "mma_32x16"}, 0.74},        {{XR_GEMM_MMA, 128, 32, "mma_128x32"}, 3.72},
    {{XR_GEMM_WGMMA, 128, 32, "wgmma_128x32"}, 2.95},  {{XR_GEMM_WGMMA, 128, 64, "wgmma_128x64"}, 3.8},
    {{XR_GEMM_WGMMA, 128, 128, "wgmma_128x128"}, 4.9}, {{XR_GEMM_WGMMA, 256, 128, "wgmma_256x128"}, 9.5},
    {{XR_GEMM_CHUNKED, 0, 0, "cublaslt_chunked"}, 0},
};
_Static_assert(XR_COUNT_OF(candidates) <= XR_GEMM_CONFIGS_MAX, "the list of configurations is too short");

/* In microseconds. The wgmma kernel's start includes the pass over the activations. */
static const double mma_start = 2.0;
static const double mma_tile_end = 0.5;
static const double wgmma_start = 3.9;
static const double wgmma_tile_end = 0.8;
static const double each_split = 0.35;
static const double partial_byte = 0.5e-6;

static bool has_kind(const xr_machine *machine, int a_format, int b_format, xr_gemm_kind kind)
{
    if (kind == XR_GEMM_WGMMA)
        return machine->has_wgmma;
    if (kind == XR_GEMM_CHUNKED)
        return a_format == XRUN_NVFP4 ? machine->has_fp4_cores : xr_format_bits(b_format) == 16;
    return true;
}

int xr_plan_configs(const xr_machine *machine, int a_format, int b_format, xr_gemm_config *configs)
{
    int count = 0;
    for (size_t i = 0; i < XR_COUNT_OF(candidates); i++)
        if (has_kind(machine, a_format, b_format, candidates[i].config.kind))
            configs[count++] = candidates[i].config;
    return count;
}

static double estimate(const xr_machine *machine, const xr_gemm_op *op, xr_gemm_config config,
                       double tile_rate)
{
    enum { DECODE_TOKENS = 16, BLAS_TOKENS = 64 };
    double multiplying = tile_rate * (double)op->k / 1024;
    if (config.kind == XR_GEMM_CHUNKED) {
        bool has_types = op->a.format == XRUN_NVFP4 || op->a.format == op->output;
        return has_types && !machine->has_wgmma && op->m > BLAS_TOKENS ? 0 : INFINITY;
    }
    if (config.kind == XR_GEMM_MMA) {
        xr_mma_plan plan = xr_plan_mma(machine, op, config);
        /* Each group of tokens reads the weights again, which costs more when they are dense. */
        if (op->m > config.tokens)
            multiplying *= xr_format_bits(op->b.format) / 4.0;
        return mma_start + (double)xr_divide_up(plan.map.tiles, plan.blocks) * (multiplying + mma_tile_end);
    }
    /* Decoding stays with the kernel that does everything in one launch. */
    if (op->m <= DECODE_TOKENS)
        return INFINITY;
    xr_wgmma_plan plan = xr_plan_wgmma(machine, op, config);
    uint64_t waves =
        xr_divide_up((uint64_t)plan.map.row_tiles * plan.map.token_tiles * plan.map.splits, plan.blocks);
    double adding =
        plan.map.splits > 1 ? each_split * plan.map.splits + partial_byte * (double)plan.partial_bytes : 0;
    return wgmma_start + (double)waves * (multiplying / plan.map.splits + wgmma_tile_end) + adding;
}

int xr_plan_choose(const xr_machine *machine, const xr_gemm_op *op)
{
    double least = INFINITY;
    int best = 0;
    int index = 0;
    for (size_t i = 0; i < XR_COUNT_OF(candidates); i++) {
        if (!has_kind(machine, op->a.format, op->b.format, candidates[i].config.kind))
            continue;
        double time = estimate(machine, op, candidates[i].config, candidates[i].microseconds);
        if (time < least) {
            least = time;
            best = index;
        }
        index++;
    }
    return best;
}
