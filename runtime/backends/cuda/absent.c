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

xrun_status xrun_gpu_bus_id(int gpu, char *bus_id, size_t capacity)
{
    (void)gpu;
    if (bus_id != NULL && capacity > 0)
        bus_id[0] = '\0';
    return not_built();
}

xrun_status xrun_gpu_get_driver(xrun_gpu_driver *driver)
{
    (void)driver;
    return not_built();
}

xrun_status xrun_gpu_get_info(int gpu, xrun_gpu_info *info)
{
    (void)gpu, (void)info;
    return not_built();
}

xrun_status xrun_gpu_try_fabric(int gpu)
{
    (void)gpu;
    return not_built();
}

xrun_status xrun_gpu_try_multicast(void)
{
    return not_built();
}

xrun_status xrun_gpu_sample_open(int gpu, xrun_gpu_sample *sample)
{
    (void)gpu, (void)sample;
    return not_built();
}

void xrun_gpu_sample_close(xrun_gpu_sample *sample)
{
    (void)sample;
}
