#include "trace/nccl_plugin/devices.h"

#include "base/clock.h"
#include "base/status.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* The two clocks are taken to drift apart by at most one part in this many. */
enum { DRIFT_DIVISOR = 20000 };

static xr_plugin_device devices[XR_PLUGIN_DEVICES];

xr_plugin_device *xr_plugin_device_at(int index)
{
    return &devices[index];
}

/* NCCL does not name the GPU, but it has made it current. The driver is asked only if it is loaded already.
 */
static int current_gpu(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (driver == NULL)
        return 0;
    int (*get_device)(int *) = (int (*)(int *))dlsym(driver, "cuCtxGetDevice");
    int gpu = 0;
    if (get_device == NULL || get_device(&gpu) != 0)
        gpu = 0;
    dlclose(driver);
    return gpu;
}

static int launcher_rank(void)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < XR_COUNT_OF(variables); i++) {
        const char *text = getenv(variables[i]);
        char *end = NULL;
        long rank = text == NULL ? -1 : strtol(text, &end, 10);
        if (rank >= 0 && rank <= INT_MAX && end != text && *end == '\0')
            return (int)rank;
    }
    return -1;
}

static xrun_status open_spool(int gpu, int rank)
{
    const char *directory = getenv("XRUN_TRACE_PARTS");
    if (directory == NULL)
        return xr_fail(XRUN_ERROR_ARGUMENT, "XRUN_TRACE_PARTS is not set; use `xrun trace record`");
    uint64_t capacity = 0;
    XR_TRY(xr_spool_capacity(0, &capacity));
    XR_TRY(xr_spool_create(directory, capacity, rank, &devices[gpu].spool));
    xr_spool_header *header = &devices[gpu].spool->header;
    header->from_plugin = true;
    header->launcher_rank = launcher_rank();
    snprintf(header->device, sizeof(header->device), "GPU %d", gpu);
    return XRUN_OK;
}

xrun_status xr_plugin_device_join(int comm_size, int comm_rank, int *index)
{
    int gpu = current_gpu();
    if (gpu < 0 || gpu >= XR_PLUGIN_DEVICES)
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "GPU %d is beyond the %d that can be traced", gpu,
                       XR_PLUGIN_DEVICES);
    xr_plugin_device *device = &devices[gpu];
    if (device->spool == NULL)
        XR_TRY(open_spool(gpu, comm_rank));
    /* The first of the largest communicators is the best guess at the job's world. */
    if (comm_size > device->largest_comm) {
        device->largest_comm = comm_size;
        device->spool->header.rank = comm_rank;
    }
    *index = gpu;
    return XRUN_OK;
}

/* A time is always reported after it was taken, so the smallest difference is the closest to the truth. */
int64_t xr_plugin_device_observe(xr_plugin_device *device, int64_t gpu_time)
{
    int64_t now = xr_clock_ns();
    int64_t bound = device->clock_offset + (now - device->clock_seen) / DRIFT_DIVISOR;
    if (device->clock_seen != 0 && now - gpu_time > bound)
        return bound;
    device->clock_seen = now;
    return device->clock_offset = now - gpu_time;
}
