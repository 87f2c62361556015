/* Graphs: what a recording holds on to, and what its peers must be told at each replay. */
#ifndef XR_CORE_GRAPH_H
#define XR_CORE_GRAPH_H

#include "base/vector.h"
#include "core/buffer.h"

/* The collectives that a graph holds for one communicator. Replays are compared by this summary. */
typedef struct {
    struct xr_comm *comm;
    uint64_t calls;
    uint64_t hash;
} xr_graph_comm;

typedef struct {
    struct xr_comm *comm;
    xr_transfer_kind kind;
    int peer;
    xrun_dtype dtype;
    uint64_t count;
} xr_graph_pair;

typedef struct xr_graph {
    xr_link link;
    xrun_graph handle;
    void *native;
    XR_VECTOR(xr_buffer *) buffers;
    XR_VECTOR(uint64_t) needs; /* handles without which it cannot run */
    XR_VECTOR(xr_graph_comm) comms;
    XR_VECTOR(xr_graph_pair) pairs;
    void *trace;
    bool orphaned;        /* something that it needs has been closed */
    xr_stream_set joined; /* while it is being captured */
} xr_graph;

xrun_status xr_capture_join(xrun_context *context, const xr_stream *stream, void **native);
xrun_status xr_capture_hold(xrun_context *context, xr_buffer *buffer, const xr_stream *stream);
xrun_status xr_capture_need(xrun_context *context, uint64_t handle);

/* `signature` is NULL for a send or receive. */
xrun_status xr_capture_call(xrun_context *context, struct xr_comm *comm, const void *signature);
xrun_status xr_capture_pair(xrun_context *context, const xr_transfer *transfer);

bool xr_graph_needs(const xr_graph *graph, uint64_t handle);

/*
 * Ends the graphs that need a buffer or GEMM which is closing. They keep their windows until they are closed
 * themselves, since the other ranks' graphs may live on.
 */
void xr_graphs_orphan(xrun_context *context, uint64_t handle);

/* Closes, newest first, the graphs that need `handle`; all of them if it is 0. */
void xr_graphs_close_using(xrun_context *context, uint64_t handle);

void xr_graph_destroy(xrun_context *context, xr_graph *graph);

#endif
