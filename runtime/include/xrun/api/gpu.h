/*
 * What the node's GPUs, driver and NCCL can do. Nothing here needs a context.
 *
 * The xrun_gpu_ calls start CUDA in the calling process, where it does not survive fork. They give
 * XRUN_ERROR_UNSUPPORTED if there is no driver, no GPU or no CUDA support in this build.
 */

/*
 * Counts the visible GPUs: 0 without a driver, a device or CUDA support, and an error if one is there but
 * broken. A launcher calls it in a child process.
 */
xrun_status xrun_gpu_count(int *count);

/* The PCI address, as "0000:53:00.0", of the visible GPU with this ordinal. Rank r uses GPU r mod count. */
xrun_status xrun_gpu_bus_id(int gpu, char *bus_id, size_t capacity);

typedef struct xrun_gpu_driver {
    size_t struct_size;
    int cuda_version;  /* the newest CUDA that the driver runs: 13000 for 13.0 */
    int built_version; /* the CUDA that xrun was built with */
    int gpu_count;
} xrun_gpu_driver;

xrun_status xrun_gpu_get_driver(xrun_gpu_driver *driver);

/* What the driver advertises. The trials below tell what works. */
typedef struct xrun_gpu_info {
    size_t struct_size;
    char name[96];
    char bus_id[32]; /* "0000:53:00.0" */
    int compute_capability;
    uint64_t memory_bytes;
    bool virtual_memory; /* windows and workspaces need this and fd_handles */
    bool fd_handles;
    bool fabric_handles;
    bool multicast;
    bool rdma;
    bool dma_buf;
    uint64_t peers; /* bit i: this GPU can address GPU i's memory */
} xrun_gpu_info;

xrun_status xrun_gpu_get_info(int gpu, xrun_gpu_info *info);

/* Allocates memory for a fabric handle, exports and imports it, and frees it. */
xrun_status xrun_gpu_try_fabric(int gpu);

/* Binds memory of every visible GPU to one multicast object, and frees it all. */
xrun_status xrun_gpu_try_multicast(void);

/* 2 MiB of GPU memory, to offer to a NIC. */
typedef struct xrun_gpu_sample {
    size_t struct_size;
    int gpu;
    void *pointer;
    uint64_t bytes;
    int dma_buf; /* a descriptor for the same memory, or -1 for the reason in `why` */
    char why[256];
} xrun_gpu_sample;

/* Makes the GPU current on the calling thread, since network plugins expect that. */
xrun_status xrun_gpu_sample_open(int gpu, xrun_gpu_sample *sample);
void xrun_gpu_sample_close(xrun_gpu_sample *sample);

typedef struct xrun_nccl_file {
    size_t struct_size;
    char path[1024]; /* with links resolved; as it was asked for if it did not load */
    int version;     /* 23007 for 2.30.7; 0 if it did not load, for the reason in `why` */
    char why[256];
} xrun_nccl_file;

/*
 * Lists first the NCCL that a context would load for this `nccl_path` (see xrun_config), then the others that
 * the loader can reach. Each is loaded in a child process. Fills up to `capacity` entries, whose size is read
 * from the first, and gives their number in `count`.
 */
xrun_status xrun_nccl_files(const char *nccl_path, xrun_nccl_file *files, size_t capacity, size_t *count);
