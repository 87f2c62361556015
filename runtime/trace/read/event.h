/* What the readers make of a trace, whoever wrote it. */
#ifndef XR_TRACE_READ_EVENT_H
#define XR_TRACE_READ_EVENT_H

#include "trace/record/call.h"

enum { XR_TRACE_RANKS_MAX = 1 << 16 };

typedef enum {
    XR_EVENT_RANK,
    XR_EVENT_CALL,
    XR_EVENT_MEETING, /* a barrier, or another wait for the ranks that moves no data */
    XR_EVENT_DROPPED,
} xr_event_kind;

/* Its texts are never NULL, and last only as long as the call that hands it over. */
typedef struct {
    xr_event_kind kind;
    int rank;
    xr_operation op;
    const char *name;   /* the operation's, or the call's own */
    const char *region; /* the innermost */
    const char *dtype;
    const char *status; /* the kind of its error, "unfinished", or "" */
    uint64_t count;
    const char *reduction;
    int root;               /* or -1 */
    xr_trace_totals totals; /* of the one call, or of those that were dropped */
    uint64_t dropped_events;
    bool timed;
    bool running; /* it had started on the device, and never ended */
    bool replayed;
    bool blamed; /* by its mismatch error */
    /* On the wall clock, in nanoseconds. A call of a group has the whole's, and a share of that time. */
    int64_t begin, duration;
    double share;
    const char
        *comm; /* "" if there is none, or if the trace does not say which; then the next two are unknown */
    int comm_rank, peer;
    int comm_size;     /* 0 for rank-local work; in a rank's own event the job's, if that is known */
    uint32_t sequence; /* among the communicator's calls of that operation, or of that pair of ranks */
} xr_trace_event;

#define XR_BLANK_EVENT(of_kind)                                                                              \
    ((xr_trace_event){of_kind, .op = XR_OTHER_OPERATION, .name = "", .region = "", .dtype = "",              \
                      .status = "", .reduction = "", .root = -1, .share = 1, .comm = ""})

typedef struct {
    xrun_status (*consume)(void *user, const xr_trace_event *event);
    void *user;
} xr_event_sink;

#endif
