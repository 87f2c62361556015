#include "backends/cuda/sharing.h"

#include "base/nccl_settings.h"
#include "base/size.h"

#include <stdio.h>

/* With more, eight ranks' NCCL kernels do not fit on one GPU together, and wait for each other forever. */
enum { SHARED_GPU_CTAS = 16 };

void xr_cuda_share_device(xr_cuda *cuda, int ranks)
{
    /* Under an MPS thread limit, the driver reports this rank's part of the GPU and not the whole. */
    const char *limit = cuda->base.info.mps ? getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE") : NULL;
    long percent = limit == NULL ? 100 : strtol(limit, NULL, 10);
    percent = percent < 1 || percent > 100 ? 100 : percent;
    uint64_t visible = (uint64_t)cuda->device.multiprocessors;
    uint64_t share = visible * 100 / (uint64_t)(percent * ranks);
    cuda->device.multiprocessor_share = (int)xr_max(1, xr_min(share, visible));
    cuda->device.ranks = cuda->base.info.ranks_per_device = ranks;
}

/* The environment outranks nccl.conf, so it must stay free of what a file sets. */
static void suggest(const char *name, const char *value)
{
    if (!xr_setting_read(name).is_set)
        setenv(name, value, 0);
}

const char *xr_let_nccl_share_gpus(const xr_comm *comm, bool hosts_differ)
{
    const xr_cuda *cuda = xr_cuda_of(comm);
    char text[64];
    snprintf(text, sizeof(text), "%d",
             (int)xr_min(SHARED_GPU_CTAS, (uint64_t)cuda->device.multiprocessor_share));
    suggest("NCCL_MAX_CTAS", text);
    /* Clusters cannot use every SM, so those of eight ranks need not fit at once. */
    suggest("NCCL_CGA_CLUSTER_SIZE", "0");
    if (!comm->channel.spans_nodes)
        suggest("NCCL_SOCKET_IFNAME", "lo");
    if (cuda->nccl.version >= XR_NCCL_MULTI_RANK_GPU &&
        xr_setting_integer("NCCL_MULTI_RANK_GPU_ENABLE", 1) != 0) {
        suggest("NCCL_MULTI_RANK_GPU_ENABLE", "1");
        return hosts_differ ? "sockets" : "multi-rank";
    }
    /* Older releases refuse two ranks on one GPU, unless each seems to be on a host of its own. */
    snprintf(text, sizeof(text), "xrun-rank-%d", comm->channel.rank);
    suggest("NCCL_HOSTID", text);
    return "sockets";
}
