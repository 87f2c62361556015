/* Streams, and the ordering between them that reused memory needs. */
#ifndef XR_CORE_STREAM_H
#define XR_CORE_STREAM_H

#include "base/status.h"

enum { XR_STREAMS_MAX = 64 };

/* A set of streams, by slot. A slot's next stream starts after its last, so a stale bit is harmless. */
typedef uint64_t xr_stream_set;

typedef struct {
    xrun_stream handle; /* 0 for the default stream, and for one that was closed during a capture */
    void *native;
    int slot;
    bool borrowed;
} xr_stream;

typedef struct {
    xr_stream slots[XR_STREAMS_MAX];
    xr_stream_set open;
    void *capture_native; /* stands in for the default stream during a capture */
    void *link_event;
    uint64_t launches;
    uint64_t syncs; /* how often all streams have been seen idle */
    bool stuck;     /* a teardown gave up on them, so the next need not wait again */
} xr_streams;

static inline xr_stream_set xr_stream_bit(const xr_stream *stream)
{
    return UINT64_C(1) << stream->slot;
}

xrun_status xr_streams_open(xrun_context *context);
void xr_streams_close(xrun_context *context);

xrun_status xr_stream_find(xrun_context *context, xrun_stream handle, xr_stream **stream);

/* The backend's stream for new work on `stream`. During a capture, it makes the stream part of the graph. */
xrun_status xr_stream_target(xrun_context *context, const xr_stream *stream, void **native);

/* Makes what comes next on one backend stream wait for what another holds now. */
xrun_status xr_stream_link(xrun_context *context, void *later, void *earlier);

/* Destroys the streams that were closed during a capture. */
void xr_streams_sweep(xrun_context *context);

xrun_status xr_streams_query(xrun_context *context, bool *idle);

#endif
