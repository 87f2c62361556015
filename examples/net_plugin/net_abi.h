/* NCCL's network plugin interface, at the version that the macro ABI names (6 to 12). */
#ifndef NET_ABI_H
#define NET_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifndef ABI
#define ABI 12
#endif

/* SINCE_Vn(...) is its arguments from version n on, and nothing before. */
#if ABI >= 7
#define SINCE_V7(...) __VA_ARGS__
#else
#define SINCE_V7(...)
#endif
#if ABI >= 10
#define SINCE_V10(...) __VA_ARGS__
#else
#define SINCE_V10(...)
#endif
#if ABI >= 11
#define SINCE_V11(...) __VA_ARGS__
#else
#define SINCE_V11(...)
#endif
#if ABI == 10
#define ONLY_V10(...) __VA_ARGS__
#else
#define ONLY_V10(...)
#endif

#if ABI >= 8
typedef size_t region_size;
#else
typedef int region_size;
#endif
#if ABI >= 9
typedef size_t message_size;
#else
typedef int message_size;
#endif

#define JOIN(a, b) a##b
#define AT_VERSION(prefix, abi) JOIN(prefix, abi)
#define NET_PLUGIN_SYMBOL AT_VERSION(ncclNetPlugin_v, ABI)

typedef enum {
    NET_SUCCESS = 0,
    NET_SYSTEM_ERROR = 2,
    NET_INTERNAL_ERROR = 3,
    NET_INVALID_USAGE = 5
} net_result;

enum {
    NET_HANDLE_BYTES = 128,
    NET_HOST_MEMORY = 1,
    NET_LOG_WARN = 2,
    NET_LOG_INFO = 3,
    NET_LOG_NETWORK = 16
};

typedef void (*net_logger)(int level, unsigned long subsystems, const char *file, int line,
                           const char *format, ...);

typedef struct {
    const char *name;
    const char *pci_path;
    uint64_t guid;
    int memory_kinds;
#if ABI >= 8
    int global_registration;
#endif
#if ABI >= 9
    int force_flush;
#endif
    int speed_mbps;
    int port;
    float latency_us;
    int max_connections;
    int max_grouped_receives;
#if ABI >= 7
    int offload_type;
    int offload_version;
#endif
#if ABI >= 9
    int member_count;
    int members[ABI >= 12 ? 8 : 4];
    size_t max_p2p_bytes;
    size_t max_collective_bytes;
#endif
#if ABI >= 11
    int max_multi_request;
#endif
#if ABI >= 12
    int16_t rail;
    int16_t plane;
#endif
} net_properties;

/* clang-format off */
typedef struct {
    const char *name;
    net_result (*init)(SINCE_V11(void **context, uint64_t comm_id, void *config,) net_logger log
                       SINCE_V10(, void *profiler));
    net_result (*devices)(int *count);
    net_result (*get_properties)(int device, net_properties *properties);
    net_result (*listen)(SINCE_V11(void *context,) int device, void *handle, void **listener);
    net_result (*connect)(SINCE_V11(void *context,) int device, ONLY_V10(void *config,) void *handle,
                          void **sender SINCE_V7(, void **offload));
    net_result (*accept)(void *listener, void **receiver SINCE_V7(, void **offload));
    net_result (*register_memory)(void *end, void *data, region_size bytes, int kind, void **region);
    net_result (*register_dma_buf)(void *end, void *data, size_t bytes, int kind, uint64_t offset, int fd,
                                   void **region);
    net_result (*deregister_memory)(void *end, void *region);
    net_result (*send)(void *sender, void *data, message_size bytes, int tag, void *region,
                       SINCE_V10(void *event,) void **request);
    net_result (*receive)(void *receiver, int count, void **data, message_size *bytes, int *tags, void **regions,
                          SINCE_V10(void **events,) void **request);
    net_result (*flush)(void *receiver, int count, void **data, int *bytes, void **regions, void **request);
    net_result (*test)(void *request, int *done, int *bytes);
    net_result (*close_sender)(void *sender);
    net_result (*close_receiver)(void *receiver);
    net_result (*close_listener)(void *listener);
#if ABI >= 7
    void *offload_entries[2]; /* optional, as is the next */
#endif
#if ABI >= 9
    void *fuse_devices;
#endif
#if ABI >= 11
    net_result (*finalize)(void *context);
    void *set_attributes; /* optional */
#endif
} net_plugin;
/* clang-format on */

#endif
