/* Transfers on their way to the backend. A call outside a group is a group of its own. */
#ifndef XR_CORE_GROUP_H
#define XR_CORE_GROUP_H

#include "base/vector.h"
#include "core/op.h"

/* The send and receive buffers, the epilogue's three, and the private workspace. */
enum { XR_CALL_BUFFERS = 6, XR_GROUP_DEPTH_MAX = 32 };

typedef struct xr_pending xr_pending;

typedef struct {
    XR_VECTOR(xr_transfer) transfers;
    XR_VECTOR(xr_pending) pending; /* one for each transfer */
    size_t level_starts[XR_GROUP_DEPTH_MAX];
    int depth;
} xr_group;

xrun_status xr_require_no_group(const xrun_context *context, const char *what);

/* For a call that is about to wait: the work of an open capture or group has not started. */
xrun_status xr_require_free_to_wait(const xrun_context *context, const char *what);

/* Drops every waiting call, leaves all levels, and frees the group's memory. */
void xr_group_discard(xrun_context *context);

#endif
