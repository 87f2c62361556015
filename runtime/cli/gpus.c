#include "gpus.h"

#include "process.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xrun/xrun.h>

#define DRIVER_PATIENCE 120

/* The library knows whether the driver, a device or CUDA support is what is missing. */
static xrun_status explain_absence(void)
{
    xrun_config config = {.struct_size = sizeof config, .backend = "cuda"};
    xrun_context *context = NULL;
    return xrun_init(&config, &context);
}

static void look(bool required, xr_gpus *gpus)
{
    xrun_status status = xrun_gpu_count(&gpus->count);
    if (status == XRUN_OK && gpus->count == 0 && required)
        status = explain_absence();
    for (int i = 0; status == XRUN_OK && i < gpus->count && i < XR_MAX_RANKS; i++)
        status = xrun_gpu_bus_id(i, gpus->bus_ids[i], sizeof gpus->bus_ids[i]);
    if (status != XRUN_OK)
        snprintf(gpus->problem, sizeof gpus->problem, "%s", xrun_last_error()->message);
}

static void look_from_child(bool required, xr_gpus *shared)
{
    pid_t child = xr_fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        look(required, shared);
        _exit(0);
    }
    if (child < 0) {
        snprintf(shared->problem, sizeof shared->problem, "cannot look for GPUs: %s", strerror(errno));
        return;
    }
    int status = xr_wait_or_kill(child, DRIVER_PATIENCE);
    if (status != 0)
        snprintf(shared->problem, sizeof shared->problem, "the CUDA driver %s while counting GPUs",
                 WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? "hung" : "crashed");
}

void xr_gpus_probe(bool required, xr_gpus *gpus)
{
    xr_gpus *shared = xr_shared_memory(sizeof *shared);
    if (!shared) {
        *gpus = (xr_gpus){.problem = "cannot look for GPUs: out of memory"};
        return;
    }
    look_from_child(required, shared);
    *gpus = *shared;
    munmap(shared, sizeof *shared);
}
