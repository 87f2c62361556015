/* What the launchers share: the loaded kernels, and the way to start one. */
#ifndef XR_CUDA_LAUNCH_LAUNCH_H
#define XR_CUDA_LAUNCH_LAUNCH_H

#include "backends/cuda/launch/kernels.h"
#include "backends/cuda/launch/lane.h"
#include "backends/cuda/launch/plan.h"
#include "base/vector.h"

#define XR_PLAIN_KERNELS(X)                                                                                  \
    X(all_reduce, all_reduce_mailbox)                                                                        \
    X(all_reduce, all_reduce_exchange)                                                                       \
    X(all_reduce, all_reduce_windows)                                                                        \
    X(all_reduce, sum_parts)                                                                                 \
    X(average, finish_average)                                                                               \
    X(chunks, move_chunks)                                                                                   \
    X(chunks, sum_chunks)                                                                                    \
    X(chunks, sum_window_chunks)                                                                             \
    X(chunks, spread_window_chunk)                                                                           \
    X(chunks, trade_stamps)                                                                                  \
    X(routing, route_rows)                                                                                   \
    X(all_reduce, finish_rows)                                                                               \
    X(all_reduce, check_fill)                                                                                \
    X(all_reduce, check_equal)                                                                               \
    X(prepare, arrange_nvfp4)                                                                                \
    X(prepare, arrange_16_bit)                                                                               \
    X(prepare, widen_nvfp4)                                                                                  \
    X(prepare, pack_weights) X(fp8, round_to_fp8) X(prepare, swizzle_scales) X(prepare, store_alpha_and_beta)

enum { XR_GEMM_FORMATS = 9, XR_COMPUTE_KERNELS_MAX = 32 };

/* The configurations of one class of products. */
typedef struct {
    int count;
    xr_gemm_config configs[XR_GEMM_CONFIGS_MAX];
    const char *names[XR_GEMM_CONFIGS_MAX];
    CUfunction functions[XR_GEMM_CONFIGS_MAX];
} xr_gemm_family;

typedef struct {
    CUfunction kernel;
    uint64_t n, k;
} xr_gemm_launch_kind;

struct xr_kernels {
    const xr_device *device;
    xr_machine machine; /* but for this rank's share of the GPU, which only a site knows */
    xr_modules modules;
    CUfunction compute[XR_COMPUTE_KERNELS_MAX];  /* by the op's kind */
    xr_gemm_family families[XR_GEMM_FORMATS][2]; /* the second is batch-invariant */
#define XR_KERNEL_MEMBER(module, name) CUfunction name;
    XR_PLAIN_KERNELS(XR_KERNEL_MEMBER)
#undef XR_KERNEL_MEMBER
    struct xr_blas *blas; /* NULL until it is first used */
    XR_VECTOR(struct xr_blas_verdict) blas_verdicts;
    xr_lane *lanes;
    xr_gemm_launch_kind latest; /* zeros once another kernel has followed */
};

/* NULL for formats that have no kernels. */
const xr_gemm_family *xr_kernels_family(const xr_kernels *kernels, xr_gemm_class class);

/* One call's surroundings. */
typedef struct {
    xr_kernels *kernels;
    CUstream stream;
    xr_machine machine;
    xr_peers link;
} xr_site;

/* `team` and the workspace's memory may be NULL. */
xr_site xr_site_of(xr_kernels *kernels, const xr_team *team, const xr_workspace_memory *workspace,
                   CUstream stream);

/* The same site for work that involves no other rank. */
xr_site xr_site_alone(const xr_site *site);

typedef struct {
    CUfunction function;
    uint64_t blocks;
    uint32_t threads;
    uint32_t shared_bytes;
    bool overlaps; /* the kernel calls wait_for_previous_kernel, so it may start early */
} xr_grid;

xrun_status xr_launch(const xr_site *site, xr_grid grid, void **arguments);

/* The same for a grid of any shape. It sets the attributes of `config`. */
xrun_status xr_launch_configured(const xr_site *site, CUlaunchConfig config, CUfunction function,
                                 bool overlaps, void **arguments);

#endif
