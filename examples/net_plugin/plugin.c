/*
 * A small NCCL network plugin: one device, host memory, one TCP connection per channel.
 * It listens on loopback, unless NCCL_TCP_ADDRESS names another IPv4 address of this host.
 */
#include "net_abi.h"
#include "tcp.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#define LOG(level, ...) logger(level, NET_LOG_NETWORK, __FILE__, __LINE__, "NET/TCP : " __VA_ARGS__)

_Static_assert(sizeof(tcp_handle) <= NET_HANDLE_BYTES, "NCCL carries no more than this between ranks");

static net_logger logger;
static struct in_addr address;
static char device_name[INET_ADDRSTRLEN];

static net_result check(const char *step, int error)
{
    if (error == 0)
        return NET_SUCCESS;
    LOG(NET_LOG_WARN, "%s failed: %s", step, strerror(error));
    return NET_SYSTEM_ERROR;
}

/* From v11 NCCL calls this for each communicator, one call at a time, while others may be running. */
static net_result plugin_init(SINCE_V11(void **context, uint64_t comm_id, void *config, )
                                  net_logger log SINCE_V10(, void *profiler))
{
    if (device_name[0] != '\0')
        return NET_SUCCESS;
    logger = log;
    const char *chosen = getenv("NCCL_TCP_ADDRESS");
    if (inet_pton(AF_INET, chosen ? chosen : "127.0.0.1", &address) != 1) {
        LOG(NET_LOG_WARN, "NCCL_TCP_ADDRESS=%s is not an IPv4 address", chosen);
        return NET_INVALID_USAGE;
    }
    inet_ntop(AF_INET, &address, device_name, sizeof(device_name));
    LOG(NET_LOG_INFO, "Using %s with ABI v%d", device_name, ABI);
    return NET_SUCCESS;
}

static net_result plugin_devices(int *count)
{
    *count = 1;
    return NET_SUCCESS;
}

static net_result plugin_get_properties(int device, net_properties *properties)
{
    *properties = (net_properties){
        .name = device_name,
        .memory_kinds = NET_HOST_MEMORY,
        .speed_mbps = 10000,
        .max_connections = 65536,
        .max_grouped_receives = 1,
    };
#if ABI >= 9
    properties->member_count = 1;
    properties->members[0] = device;
    properties->max_p2p_bytes = properties->max_collective_bytes = (size_t)1 << 30;
#endif
#if ABI >= 11
    properties->max_multi_request = 1;
#endif
#if ABI >= 12
    properties->rail = properties->plane = -1;
#endif
    return NET_SUCCESS;
}

static net_result plugin_listen(SINCE_V11(void *context, ) int device, void *handle, void **listener)
{
    tcp_handle ours;
    tcp_listener *made = NULL;
    int error = tcp_listen(address, &ours, &made);
    memcpy(handle, &ours, sizeof(ours)); /* NCCL's handle is an array of char, which need not be aligned */
    *listener = made;
    return check("listen", error);
}

static net_result plugin_connect(SINCE_V11(void *context, ) int device, ONLY_V10(void *config, ) void *handle,
                                 void **sender SINCE_V7(, void **offload))
{
    tcp_handle ours;
    tcp_connection *made = NULL;
    memcpy(&ours, handle, sizeof(ours));
    int error = tcp_connect(&ours, &made);
    memcpy(handle, &ours, sizeof(ours));
    *sender = made;
    return check("connect", error);
}

static net_result plugin_accept(void *listener, void **receiver SINCE_V7(, void **offload))
{
    tcp_connection *made = NULL;
    int error = tcp_accept(listener, &made);
    *receiver = made;
    return check("accept", error);
}

/* Sockets need no registration. */
static net_result plugin_register(void *end, void *data, region_size bytes, int kind, void **region)
{
    *region = NULL;
    return kind == NET_HOST_MEMORY ? NET_SUCCESS : NET_INTERNAL_ERROR;
}

static net_result plugin_deregister(void *end, void *region)
{
    return NET_SUCCESS;
}

static net_result plugin_send(void *sender, void *data, message_size bytes, int tag, void *region,
                              SINCE_V10(void *event, ) void **request)
{
    *request = tcp_post(sender, data, (size_t)bytes);
    return NET_SUCCESS;
}

static net_result plugin_receive(void *receiver, int count, void **data, message_size *bytes, int *tags,
                                 void **regions, SINCE_V10(void **events, ) void **request)
{
    if (count != 1)
        return NET_INTERNAL_ERROR;
    *request = tcp_post(receiver, data[0], (size_t)bytes[0]);
    return NET_SUCCESS;
}

/* Only GPU memory needs flushing. */
static net_result plugin_flush(void *receiver, int count, void **data, int *bytes, void **regions,
                               void **request)
{
    *request = NULL;
    return NET_SUCCESS;
}

static net_result plugin_test(void *request, int *done, int *bytes)
{
    bool finished = false;
    size_t length = 0;
    int error = tcp_test(request, &finished, &length);
    *done = finished;
    if (finished && bytes != NULL)
        *bytes = (int)length;
    return check("a transfer", error);
}

static net_result plugin_close(void *connection)
{
    tcp_close(connection);
    return NET_SUCCESS;
}

static net_result plugin_close_listener(void *listener)
{
    tcp_close_listener(listener);
    return NET_SUCCESS;
}

#if ABI >= 11
static net_result plugin_finalize(void *context)
{
    return NET_SUCCESS;
}
#endif

const net_plugin NET_PLUGIN_SYMBOL = {
    .name = "TCP",
    .init = plugin_init,
    .devices = plugin_devices,
    .get_properties = plugin_get_properties,
    .listen = plugin_listen,
    .connect = plugin_connect,
    .accept = plugin_accept,
    .register_memory = plugin_register,
    .deregister_memory = plugin_deregister,
    .send = plugin_send,
    .receive = plugin_receive,
    .flush = plugin_flush,
    .test = plugin_test,
    .close_sender = plugin_close,
    .close_receiver = plugin_close,
    .close_listener = plugin_close_listener,
#if ABI >= 11
    .finalize = plugin_finalize,
#endif
};
