/*
 * Memory that every rank of a communicator has, and that peers can address: pooled windows and workspaces.
 * Allocation is all or nothing: if a step fails on one rank, every rank gets the same XRUN_ERROR_MEMORY.
 */

typedef struct xrun_window {
    size_t struct_size;
    xrun_buffer buffer; /* xrun_buffer_close returns it to the pool; 0 for an idle window */
    uint64_t id;        /* the same on every rank */
    uint64_t capacity;  /* bytes that it holds, at least as many as were asked for */
    void *pointer;
    void *native;    /* the ncclWindow_t, or NULL */
    bool registered; /* false if it is only a plain buffer to NCCL */
    const char *why; /* the reason for that, or NULL */
} xrun_window;

/*
 * Collective: takes the smallest idle window that fits, or allocates one; the contents are unspecified. With
 * `require`, a window that is not registered is XRUN_ERROR_UNSUPPORTED.
 */
xrun_status xrun_window_acquire(xrun_context *context, xrun_comm comm, uint64_t bytes, bool require,
                                xrun_window *window);

/* The same, for the result of a call on an input of `rows` rows, or 0. A mismatch then names these two. */
xrun_status xrun_window_acquire_for(xrun_context *context, xrun_comm comm, uint64_t bytes, const char *call,
                                    uint64_t rows, xrun_window *window);

/* Finds the window, in use or idle, that holds `pointer`. Its `id` is 0 if there is none. */
xrun_status xrun_pool_find(xrun_context *context, xrun_comm comm, const void *pointer, xrun_window *window);

/* Collective: caps the pool, evicting idle windows to get under the cap. 0 removes it. */
xrun_status xrun_pool_limit(xrun_context *context, xrun_comm comm, uint64_t bytes);

/* Collective: adds one idle window of this size, for a graph capture or a frozen pool to take later. */
xrun_status xrun_pool_reserve(xrun_context *context, xrun_comm comm, uint64_t bytes);

/* Collective: while the pool is frozen, whatever would grow it is XRUN_ERROR_MEMORY. */
xrun_status xrun_pool_freeze(xrun_context *context, xrun_comm comm, bool frozen);

/* Collective: frees every idle window. */
xrun_status xrun_pool_trim(xrun_context *context, xrun_comm comm);

typedef struct xrun_pool_stats {
    size_t struct_size;
    uint64_t buffers;
    uint64_t in_use; /* open, or closed but held by a graph */
    uint64_t reserved_bytes;
    uint64_t in_use_bytes;
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;
    uint64_t limit; /* 0 if there is none */
    bool frozen;
} xrun_pool_stats;

xrun_status xrun_pool_get_stats(xrun_context *context, xrun_comm comm, xrun_pool_stats *stats);

typedef uint64_t xrun_workspace;

typedef int xrun_multicast;
enum { XRUN_MULTICAST_AUTO = 0, XRUN_MULTICAST_REQUIRE = 1, XRUN_MULTICAST_OFF = 2 };

typedef struct xrun_workspace_options {
    size_t struct_size;
    uint64_t bytes; /* 0: XRUN_WORKSPACE_SIZE, or else 128 MiB */
    xrun_multicast multicast;
    bool make_default; /* from now on, GEMMs that name no workspace use this one */
} xrun_workspace_options;

/* Collective. `options` may be NULL. */
xrun_status xrun_workspace_create(xrun_context *context, xrun_comm comm,
                                  const xrun_workspace_options *options, xrun_workspace *workspace);

/* The communicator's default workspace. Collective when it has to be made. */
xrun_status xrun_workspace_default(xrun_context *context, xrun_comm comm, xrun_workspace *workspace);

typedef struct xrun_workspace_info {
    size_t struct_size;
    uint64_t bytes;
    xrun_buffer buffer; /* this rank's bytes; it closes with the workspace */
    void *multicast;    /* the multicast address, or NULL */
    const char *mode;   /* "multicast", "peer", or "local" if the GPUs cannot address each other */
    const char *why;    /* why the mode is not "multicast", or NULL */
} xrun_workspace_info;

xrun_status xrun_workspace_get_info(xrun_context *context, xrun_workspace workspace,
                                    xrun_workspace_info *info);

/* Where this rank can address `rank`'s bytes. */
xrun_status xrun_workspace_peer(xrun_context *context, xrun_workspace workspace, int rank, void **pointer);

xrun_status xrun_workspace_close(xrun_context *context, xrun_workspace workspace);
