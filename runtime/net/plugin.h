/* One interface to a plugin of any ABI version. Only plugin.c knows which signature each version has. */
#ifndef XR_NET_PLUGIN_H
#define XR_NET_PLUGIN_H

#include "net/abi.h"

#include <xrun/xrun.h>

typedef enum { XR_PLUGIN_NET, XR_PLUGIN_COLLNET } xr_plugin_kind;

typedef struct {
    xr_plugin_kind kind;
    int abi;
    const xr_abi_head *head; /* in the plugin's own memory, since some fill their table in during init */
    void *context;
} xr_plugin;

/* Part of a registered buffer, on one end of a connection. */
typedef struct {
    void *end;
    void *region;
    void *data;
    size_t bytes;
} xr_plugin_message;

/* From v11 a plugin is initialised and finalised for each user; before that, initialised once for all. */
bool xr_plugin_has_contexts(const xr_plugin *plugin);
xrun_status xr_plugin_init(xr_plugin *plugin);
xrun_status xr_plugin_finalize(const xr_plugin *plugin);

xrun_status xr_plugin_device_count(const xr_plugin *plugin, int *count);
xrun_status xr_plugin_device(const xr_plugin *plugin, int index, xrun_net_device *device);

/* The rest is for XR_PLUGIN_NET. A call that succeeds with a NULL end or request is to be made again. */
xrun_status xr_plugin_listen(const xr_plugin *plugin, int device, void *handle, void **listener);
xrun_status xr_plugin_connect(const xr_plugin *plugin, int device, void *handle, void **sender);
xrun_status xr_plugin_accept(const xr_plugin *plugin, void *listener, void **receiver);
xrun_status xr_plugin_register(const xr_plugin *plugin, void *end, const xrun_net_buffer *buffer,
                               void **region);
xrun_status xr_plugin_deregister(const xr_plugin *plugin, void *end, void *region);
xrun_status xr_plugin_send(const xr_plugin *plugin, xr_plugin_message message, void **request);
xrun_status xr_plugin_receive(const xr_plugin *plugin, xr_plugin_message message, void **request);
xrun_status xr_plugin_test(const xr_plugin *plugin, void *request, bool *done, size_t *bytes);

/* Makes received data visible to the GPU. Here a NULL request means that there is nothing to wait for. */
xrun_status xr_plugin_flush(const xr_plugin *plugin, xr_plugin_message message, void **request);

typedef enum { XR_LISTENER, XR_SENDER, XR_RECEIVER } xr_plugin_role;

xrun_status xr_plugin_close(const xr_plugin *plugin, xr_plugin_role role, void *end);

#endif
