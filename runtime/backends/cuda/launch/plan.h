/* How a product or a sum is cut up and launched: arithmetic alone, so it is tested without a GPU. */
#ifndef XR_CUDA_LAUNCH_PLAN_H
#define XR_CUDA_LAUNCH_PLAN_H

#include "backends/cuda/kernels/gemm/wgmma/shapes.h"
#include "backends/cuda/launch/modules.h"
#include "core/op.h"

/* What a plan may depend on. The ranks of a team may differ in the last four, so no protocol may depend on
 * those. */
typedef struct {
    uint32_t ranks;  /* 1 for work without a team */
    uint32_t blocks; /* that may be resident together, one to an SM */
    bool has_wgmma;
    bool has_fp4_cores;
    xr_module_set lost_modules;

    bool shares_gpu;
    bool repeats_launch;   /* the latest one was this GEMM's kernel, on weights of this shape */
    int architecture;      /* that the loaded code was compiled for: 90 for Hopper */
    uint32_t shared_bytes; /* the most that a block can have */
} xr_machine;

/* A split tile's blocks wait for each other, and each fetches from all. An uneven split can touch one more.
 */
enum { XR_TILE_BLOCKS_MAX = 16 };

typedef enum { XR_GEMM_MMA, XR_GEMM_WGMMA, XR_GEMM_CHUNKED } xr_gemm_kind;

/* What a configuration takes on an H200, in microseconds. */
typedef struct {
    float start;
    float tile_end;
    float piece;       /* for 64 rows and 1024 of K */
    float piece_token; /* and beyond that, for each token of the tile */
} xr_gemm_times;

typedef struct {
    xr_gemm_kind kind;
    uint32_t rows;
    uint32_t tokens;
    const char *name;
    xr_wgmma_shape shape; /* of that kind only */
    xr_gemm_times times;
} xr_gemm_config;

enum { XR_GEMM_CONFIGS_MAX = 32, XR_SCRATCH_ALIGNMENT = 256 };

typedef struct {
    uint32_t blocks;
    uint32_t crews;
    uint32_t stages;
    uint32_t shared_bytes;
    xr_strip_map map;
    xr_scale_copy scale_copy;
    xr_mailbox_shape mailbox;
    bool fits_mailbox; /* if not, an all-reduce must follow the kernel */
} xr_mma_plan;

xr_mma_plan xr_plan_mma(const xr_machine *machine, const xr_gemm_op *op, xr_gemm_config config);

/* For a GEMM whose blocks each finish up to this many packets. False if the mailboxes are too small. */
bool xr_plan_gemm_mailbox(const xr_machine *machine, const xr_gemm_op *op, uint64_t block_packets,
                          uint32_t blocks, xr_mailbox_shape *mailbox);

/* The rows of `a` in each chunk of the cuBLASLt pipeline. */
uint64_t xr_plan_chunk_tokens(const xr_machine *machine, const xr_gemm_op *op);

/* The faster of our two algorithms for a message. */
xrun_algo xr_plan_algo(const xr_machine *machine, uint64_t bytes);

/* Whether two-shot goes through the mailboxes, or else through the tile exchange. */
bool xr_plan_uses_mailbox(const xr_machine *machine, uint64_t bytes);

typedef struct {
    uint32_t blocks;
    uint32_t packets; /* of a block in the mailbox protocol, of a tile in the exchange */
    bool release_early;
} xr_reduce_plan;

xr_reduce_plan xr_plan_mailbox(const xr_machine *machine, uint64_t bytes);
xr_reduce_plan xr_plan_chunks(const xr_machine *machine, uint64_t chunk_bytes);
xr_reduce_plan xr_plan_exchange(const xr_machine *machine, uint64_t bytes);

/* Whether the kernel that makes a sum should also normalise it. */
bool xr_plan_fuses_norm(const xr_result *result);

uint64_t xr_plan_swizzled_bytes(uint64_t rows, uint64_t k);
xr_matrix_view xr_plan_view(const xr_gemm_operand *operand, uint64_t k);

/* Whether a kernel that waits for its peers with this many blocks may let the next become resident. */
bool xr_waiter_lets_next_in(const xr_machine *machine, uint32_t blocks);

#endif
