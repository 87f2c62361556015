#include "net/plugin.h"

#include "net/log.h"
#include "net/properties.h"

#include <limits.h>

#define CALL_AS(name, function, ...)                                                                         \
    ((function) == NULL ? xr_fail(XRUN_ERROR_BACKEND, "the plugin does not implement %s", name)              \
                        : (xr_net_log_begin(), xr_net_log_result(name, (function)(__VA_ARGS__))))

/* Each calls an entry of `plugin`'s table and evaluates to an xrun_status. */
#define CALL_HEAD(entry, ...) CALL_AS(#entry, plugin->head->entry, __VA_ARGS__)
#define CALL(entry, ...) CALL_AS(#entry, table_of(plugin)->entry, __VA_ARGS__)
#define CALL_VERSION(entry, version, ...) CALL_AS(#entry, table_of(plugin)->entry.version, __VA_ARGS__)

enum { TAG = 0 }; /* tags only choose among the parts of a grouped receive, and ours have one part */

static const xr_abi_net *table_of(const xr_plugin *plugin)
{
    return (const xr_abi_net *)plugin->head;
}

static xr_abi_result ignore_event(void **event, int type, void *parent, int64_t id, void *data)
{
    (void)event, (void)type, (void)parent, (void)id, (void)data;
    return 0;
}

bool xr_plugin_has_contexts(const xr_plugin *plugin)
{
    return plugin->abi >= 11;
}

xrun_status xr_plugin_init(xr_plugin *plugin)
{
    const xr_abi_head *head = plugin->head;
    const uint64_t comm_id = (uintptr_t)plugin; /* plugins only need it to differ between contexts */
    xr_abi_config config = {.traffic_class = -1};
    bool net = plugin->kind == XR_PLUGIN_NET;
    if (plugin->abi >= 11 && net)
        return CALL_AS("init", head->init.v11, &plugin->context, comm_id, &config, xr_net_log, ignore_event);
    if (plugin->abi >= 11)
        return CALL_AS("init", head->init.collnet_v11, &plugin->context, comm_id, xr_net_log);
    if (plugin->abi == 10 && net)
        return CALL_AS("init", head->init.v10, xr_net_log, ignore_event);
    return CALL_AS("init", head->init.v6, xr_net_log);
}

xrun_status xr_plugin_finalize(const xr_plugin *plugin)
{
    if (!xr_plugin_has_contexts(plugin))
        return XRUN_OK;
    if (plugin->kind == XR_PLUGIN_COLLNET)
        return CALL_AS("finalize", ((const xr_abi_collnet *)plugin->head)->finalize, plugin->context);
    return CALL(finalize, plugin->context);
}

xrun_status xr_plugin_device_count(const xr_plugin *plugin, int *count)
{
    *count = 0;
    return CALL_HEAD(devices, count);
}

xrun_status xr_plugin_device(const xr_plugin *plugin, int index, xrun_net_device *device)
{
    xr_raw_properties raw = {0};
    XR_TRY(CALL_HEAD(getProperties, index, raw.bytes));
    *device = xr_net_decode_properties(&raw, plugin->abi, index);
    return XRUN_OK;
}

xrun_status xr_plugin_listen(const xr_plugin *plugin, int device, void *handle, void **listener)
{
    if (plugin->abi >= 11)
        return CALL_VERSION(listen, v11, plugin->context, device, handle, listener);
    return CALL_VERSION(listen, v6, device, handle, listener);
}

xrun_status xr_plugin_connect(const xr_plugin *plugin, int device, void *handle, void **sender)
{
    void *no_offload = NULL;
    xr_abi_config config = {.traffic_class = -1};
    if (plugin->abi >= 11)
        return CALL_VERSION(connect, v11, plugin->context, device, handle, sender, &no_offload);
    if (plugin->abi == 10)
        return CALL_VERSION(connect, v10, device, &config, handle, sender, &no_offload);
    if (plugin->abi >= 7)
        return CALL_VERSION(connect, v7, device, handle, sender, &no_offload);
    return CALL_VERSION(connect, v6, device, handle, sender);
}

xrun_status xr_plugin_accept(const xr_plugin *plugin, void *listener, void **receiver)
{
    void *no_offload = NULL;
    if (plugin->abi >= 7)
        return CALL_VERSION(accept, v7, listener, receiver, &no_offload);
    return CALL_VERSION(accept, v6, listener, receiver);
}

xrun_status xr_plugin_register(const xr_plugin *plugin, void *end, const xrun_net_buffer *buffer,
                               void **region)
{
    if (buffer->memory == XRUN_NET_DMA_BUF)
        return CALL(regMrDmaBuf, end, buffer->pointer, buffer->bytes, XRUN_NET_GPU, 0, buffer->dma_buf,
                    region);
    if (plugin->abi >= 8)
        return CALL_VERSION(regMr, v8, end, buffer->pointer, buffer->bytes, buffer->memory, region);
    if (buffer->bytes > INT_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a v%d plugin registers less than 2 GiB at once", plugin->abi);
    return CALL_VERSION(regMr, v6, end, buffer->pointer, (int)buffer->bytes, buffer->memory, region);
}

xrun_status xr_plugin_deregister(const xr_plugin *plugin, void *end, void *region)
{
    return CALL(deregMr, end, region);
}

xrun_status xr_plugin_send(const xr_plugin *plugin, xr_plugin_message m, void **request)
{
    if (plugin->abi >= 10)
        return CALL_VERSION(isend, v10, m.end, m.data, m.bytes, TAG, m.region, NULL, request);
    if (plugin->abi == 9)
        return CALL_VERSION(isend, v9, m.end, m.data, m.bytes, TAG, m.region, request);
    return CALL_VERSION(isend, v6, m.end, m.data, (int)m.bytes, TAG, m.region, request);
}

xrun_status xr_plugin_receive(const xr_plugin *plugin, xr_plugin_message m, void **request)
{
    int tag = TAG;
    int narrow_bytes = (int)m.bytes;
    void *no_event = NULL;
    *request = NULL; /* plugins read it: 1 would tell them that nobody waits for the data */
    if (plugin->abi >= 10)
        return CALL_VERSION(irecv, v10, m.end, 1, &m.data, &m.bytes, &tag, &m.region, &no_event, request);
    if (plugin->abi == 9)
        return CALL_VERSION(irecv, v9, m.end, 1, &m.data, &m.bytes, &tag, &m.region, request);
    return CALL_VERSION(irecv, v6, m.end, 1, &m.data, &narrow_bytes, &tag, &m.region, request);
}

xrun_status xr_plugin_flush(const xr_plugin *plugin, xr_plugin_message m, void **request)
{
    int narrow_bytes = (int)m.bytes;
    *request = NULL;
    return CALL(iflush, m.end, 1, &m.data, &narrow_bytes, &m.region, request);
}

xrun_status xr_plugin_test(const xr_plugin *plugin, void *request, bool *done, size_t *bytes)
{
    int finished = 0;
    int sizes[32] = {0}; /* NCCL has this much room here, and plugins with grouped receives count on it */
    XR_TRY(CALL(test, request, &finished, sizes));
    *done = finished != 0;
    *bytes = (unsigned)sizes[0];
    return XRUN_OK;
}

xrun_status xr_plugin_close(const xr_plugin *plugin, xr_plugin_role role, void *end)
{
    if (role == XR_LISTENER)
        return CALL(closeListen, end);
    return role == XR_SENDER ? CALL(closeSend, end) : CALL(closeRecv, end);
}
