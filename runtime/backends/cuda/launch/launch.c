#include "backends/cuda/launch/launch.h"

xr_site xr_site_of(xr_kernels *kernels, const xr_team *team, const xr_workspace_memory *workspace,
                   CUstream stream)
{
    const xr_symmetric *memory = workspace != NULL ? workspace->memory : NULL;
    xr_site site = {.kernels = kernels,
                    .stream = stream,
                    .machine = kernels->machine,
                    .link = {.local = memory != NULL ? memory->local : NULL, .size = 1}};
    /* The share is a guess when the kernels load, and is settled once the ranks have compared their GPUs. */
    site.machine.blocks =
        (uint32_t)(team != NULL ? team->multiprocessors : kernels->device->multiprocessor_share);
    site.machine.shares_gpu = kernels->device->ranks > 1;
    if (team == NULL || team->size == 1)
        return site;
    site.machine.ranks = site.link.size = (uint32_t)team->size;
    site.link.rank = (uint32_t)team->rank;
    site.link.signals = team->signals;
    if (memory == NULL || memory->peers == NULL)
        return site;
    for (int rank = 0; rank < team->size; rank++)
        site.link.peers[rank] = memory->peers[rank];
    site.link.multicast = site.machine.architecture >= 90 ? memory->multicast : NULL;
    return site;
}

xr_site xr_site_alone(const xr_site *site)
{
    xr_site alone = *site;
    alone.machine.ranks = 1;
    alone.link = (xr_peers){.local = site->link.local, .size = 1};
    return alone;
}

xrun_status xr_launch_configured(const xr_site *site, CUlaunchConfig config, CUfunction function,
                                 bool overlaps, void **arguments)
{
    const xr_kernels *kernels = site->kernels;
    /* Blocks that start early sit idle; on a shared GPU they must not take the room of another rank's. */
    bool stays_in_share =
        !site->machine.shares_gpu || (uint64_t)config.gridDimX * config.gridDimY * config.gridDimZ <=
                                         (uint64_t)kernels->device->multiprocessor_share;
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    site->kernels->latest = (xr_gemm_launch_kind){0};
    config.attrs = &overlap;
    config.numAttrs = overlaps && kernels->machine.architecture >= 90 && stays_in_share;
    return XR_CU(&kernels->device->driver, cuLaunchKernelEx, &config, function, arguments, NULL);
}

xrun_status xr_launch(const xr_site *site, xr_grid grid, void **arguments)
{
    const xr_kernels *kernels = site->kernels;
    if (grid.function == NULL)
        XR_TRY(xr_modules_require(&kernels->modules, kernels->modules.lost));
    CUlaunchConfig config = {(unsigned)grid.blocks, 1,    1, grid.threads, 1, 1, grid.shared_bytes,
                             site->stream,          NULL, 0};
    return xr_launch_configured(site, config, grid.function, grid.overlaps, arguments);
}
