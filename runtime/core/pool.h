/*
 * A communicator's pool of windows. Every choice depends only on sizes, ids and which windows are open, never
 * on addresses or on how far a stream has come, so all ranks make the same one.
 */
#ifndef XR_CORE_POOL_H
#define XR_CORE_POOL_H

#include "core/buffer.h"
#include "core/window_set.h"

typedef struct {
    xr_window_set windows;
    xr_list in_use;
    xrun_pool_stats stats;
    uint64_t last_hit; /* the number of that call */
    uint32_t windows_made;
    bool warned_unregistered;
} xr_pool;

/* Counts an idle window as in use. */
void xr_pool_take_out(xr_window *window);

/* Makes a closed window that nothing pins idle again. */
void xr_pool_take_back(xr_buffer *buffer);

void xr_pool_destroy(struct xr_comm *comm, bool drained);

#endif
