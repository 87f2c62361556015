/* Stands in for the cuda backend in a build without the CUDA toolkit. */
#include "base/versioned.h"
#include "core/backend.h"

static xrun_status not_built(void)
{
    return xr_fail(XRUN_ERROR_UNSUPPORTED,
                   "this xrun was built without CUDA: install the toolkit and rebuild");
}

xrun_status xr_cuda_backend_open(xrun_context *context, const xrun_config *config, xr_backend **backend)
{
    (void)context;
    (void)config;
    (void)backend;
    return not_built();
}

xrun_status xrun_gpu_count(int *count)
{
    XR_REQUIRE(count);
    *count = 0;
    return XRUN_OK;
}

xrun_status xrun_gpu_bus_id(int device, char *bus_id, size_t capacity)
{
    (void)device;
    if (bus_id != NULL && capacity > 0)
        bus_id[0] = '\0';
    return not_built();
}
