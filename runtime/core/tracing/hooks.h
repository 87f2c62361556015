/* Where the core tells the tracer what it does. Unless noted, only while context->tracer is set. */
#ifndef XR_CORE_TRACING_HOOKS_H
#define XR_CORE_TRACING_HOOKS_H

#include "core/op_type.h"

struct xr_graph;

/* One submission, run or captured: transfers that start together, an op of some type, or a replay. */
typedef struct {
    xr_transfer *transfers;
    int transfer_count;
    const xr_op_type *type;
    const void *op;
    struct xr_graph *replay;
    void *stream; /* of the op or the replay; transfers name their own */
} xr_traced_work;

/*
 * Comes before the call is compared with the peers', so the time spent waiting for them is inside. Both are
 * also called during any capture, because a trace that starts later has to know what the graph holds.
 */
void xr_tracing_begin(xrun_context *context, const xr_traced_work *work);
void xr_tracing_end(xrun_context *context, const xr_traced_work *work, xrun_status status);

/* The same for a region. They too are called during any capture. */
xrun_status xr_tracing_capture_region_begin(xrun_context *context, const char *name);
void xr_tracing_capture_region_end(xrun_context *context);

/* Runs `meet`, in which this rank waits for the others, inside a slice. It is for context->traced_meeting. */
xrun_status xr_tracing_meeting(struct xr_comm *comm, const xr_signature *signature,
                               xrun_status (*meet)(struct xr_comm *comm, const xr_signature *signature));

typedef enum { XR_WINDOW_ALLOCATED, XR_WINDOW_ACQUIRED, XR_WINDOW_RELEASED, XR_WINDOW_FREED } xr_window_event;

void xr_tracing_window(xrun_context *context, struct xr_comm *comm, xr_window_event event, uint64_t id,
                       uint64_t bytes, const xrun_pool_stats *pool);

/* Called for every graph, a cancelled one too, with or without a tracer. */
void xr_tracing_graph_closing(struct xr_graph *graph);

/* Notes whether a mismatch blames this rank, since a slice holds only some of what the ranks compare. */
void xr_tracing_comm_failed(const struct xr_comm *comm);

void xr_tracing_comm_closing(xrun_context *context, struct xr_comm *comm);

#endif
