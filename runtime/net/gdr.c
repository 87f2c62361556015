/* Tries whether a device really takes the GPU memory that it advertises. */
#include "base/text.h"
#include "base/versioned.h"
#include "net/endpoint.h"

static xrun_status register_once(xrun_net_endpoint *end, const xrun_net_buffer *buffer)
{
    xrun_net_region *region = NULL;
    xrun_status status = xrun_net_register(end, buffer, &region);
    if (status == XRUN_OK)
        status = xrun_net_deregister(region);
    if (status != XRUN_OK)
        return xr_fail(status, "on the %s end, %s", end->role == XR_SENDER ? "sending" : "receiving",
                       xr_error_message());
    return XRUN_OK;
}

static xrun_status register_on_both_ends(xrun_net *net, int device, const xrun_gpu_sample *sample,
                                         xrun_net_memory kind)
{
    if (kind == XRUN_NET_DMA_BUF && sample->dma_buf < 0)
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "the GPU gives no dma-buf: %s", sample->why);
    xrun_net_buffer buffer = {sizeof(buffer), sample->pointer, sample->bytes, kind, sample->dma_buf};
    xr_net_loop loop;
    xrun_status status = xr_net_loop_open(net, device, &loop);
    if (status == XRUN_OK)
        status = register_once(loop.sender, &buffer);
    if (status == XRUN_OK)
        status = register_once(loop.receiver, &buffer);
    return xr_net_loop_close(&loop, status);
}

static xrun_net_trial try_kind(xrun_net *net, int device, const xrun_gpu_sample *sample, xrun_net_memory kind,
                               xr_text *why)
{
    if (!(net->facts.devices[device].memory & kind) || net->library == NULL)
        return XRUN_NET_NOT_TRIED;
    if (register_on_both_ends(net, device, sample, kind) == XRUN_OK)
        return XRUN_NET_PASSED;
    xr_text_add(why, "%s%s", why->length ? "; " : "", xr_error_message());
    return XRUN_NET_FAILED;
}

xrun_status xrun_net_try_gdr(xrun_net *net, int device, const xrun_gpu_sample *sample, xrun_net_gdr *gdr)
{
    XR_REQUIRE(net);
    XR_REQUIRE(sample);
    xrun_gpu_sample memory;
    XR_TRY(XR_STRUCT_READ(xrun_gpu_sample, &memory, sample));
    XR_TRY(xr_net_check_device(&net->facts.info, device));
    xrun_net_gdr result = {.struct_size = sizeof(result), .gpu = memory.gpu, .device = device};
    xr_text why = xr_text_over(result.why, sizeof(result.why));
    result.advertised = net->facts.devices[device].memory;
    result.registers = try_kind(net, device, &memory, XRUN_NET_GPU, &why);
    result.registers_dma_buf = try_kind(net, device, &memory, XRUN_NET_DMA_BUF, &why);
    return XR_STRUCT_WRITE(xrun_net_gdr, gdr, &result);
}
