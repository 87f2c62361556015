/* The GPU queries of a build without the CUDA toolkit; backends/cuda/probe.c has the others. */
#include "base/status.h"

static xrun_status unsupported(void)
{
    return xr_fail(XRUN_ERROR_UNSUPPORTED, "this xrun was built without CUDA");
}

xrun_status xrun_gpu_get_driver(xrun_gpu_driver *driver)
{
    (void)driver;
    return unsupported();
}

xrun_status xrun_gpu_get_info(int gpu, xrun_gpu_info *info)
{
    (void)gpu, (void)info;
    return unsupported();
}

xrun_status xrun_gpu_try_fabric(int gpu)
{
    (void)gpu;
    return unsupported();
}

xrun_status xrun_gpu_try_multicast(void)
{
    return unsupported();
}

xrun_status xrun_gpu_sample_open(int gpu, xrun_gpu_sample *sample)
{
    (void)gpu, (void)sample;
    return unsupported();
}

void xrun_gpu_sample_close(xrun_gpu_sample *sample)
{
    (void)sample;
}
