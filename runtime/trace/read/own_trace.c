#include "trace/read/own_trace.h"

#include "trace/record/format.h"

#include <string.h>

/* With times as bounded as the values', no sum of them can overflow. */
static const int64_t origin_max = INT64_C(3000000000000000000);
static const uint64_t count_max = UINT64_C(1) << 62;

bool xr_is_own_trace(const xr_value *root)
{
    return strcmp(xr_value_text(xr_value_get(xr_value_get(root, "otherData"), "format")), XR_TRACE_FORMAT) ==
           0;
}

xrun_status xr_own_trace_check(const xr_value *root)
{
    int64_t version = xr_value_integer(xr_value_get(xr_value_get(root, "otherData"), "version"), 0);
    if (version < 1 || version > XR_TRACE_VERSION)
        return xr_fail(XRUN_ERROR_FILE,
                       "the trace has format version %lld, and this xrun reads versions 1 to %d",
                       (long long)version, XR_TRACE_VERSION);
    return XRUN_OK;
}

static xrun_status read_header(xr_own_trace *trace, const xr_value *root)
{
    int64_t origin = xr_value_integer(xr_value_get(xr_value_get(root, "otherData"), "origin_unix_ns"), 0);
    trace->origin = origin >= 0 && origin <= origin_max ? origin : 0;
    trace->has_origin = true;
    return xr_is_own_trace(root) ? xr_own_trace_check(root) : XRUN_OK;
}

static xrun_status read_rank(const xr_value *dict, const char *key, int *rank)
{
    uint64_t number = 0;
    XR_TRY(xr_value_require_count(dict, key, XR_TRACE_RANKS_MAX - 1, &number));
    *rank = (int)number;
    return XRUN_OK;
}

static xrun_status read_bytes(const xr_value *args, xr_trace_bytes *bytes)
{
    XR_TRY(xr_value_require_count(args, "in_bytes", count_max, &bytes->in));
    XR_TRY(xr_value_require_count(args, "out_bytes", count_max, &bytes->out));
    XR_TRY(xr_value_require_count(args, "sent_bytes", count_max, &bytes->sent));
    return xr_value_require_count(args, "received_bytes", count_max, &bytes->received);
}

static xrun_status widen_to_group(const xr_value *args, xr_trace_event *event)
{
    int64_t own = event->duration;
    XR_TRY(xr_value_require_microseconds(args, "group_ts", &event->begin));
    XR_TRY(xr_value_require_microseconds(args, "group_dur", &event->duration));
    event->share = own < event->duration ? (double)own / (double)event->duration : 1;
    return XRUN_OK;
}

/* Version 1 drew the calls of a group, and those of a replay, as equal shares. Only the former ran as one. */
static xrun_status widen_equal_share(const xr_own_trace *trace, const xr_value *args, xr_trace_event *event)
{
    uint64_t members = 0;
    uint64_t member = 0;
    XR_TRY(xr_value_require_count(args, "members", UINT32_MAX, &members));
    XR_TRY(xr_value_require_count(args, "member", UINT32_MAX, &member));
    if (member >= members || event->duration > origin_max / (int64_t)members)
        return xr_fail(XRUN_ERROR_FILE, "\"member\" and \"members\" do not fit the slice");
    event->begin -= event->duration * (int64_t)member;
    event->duration *= (int64_t)members;
    event->share = 1 / (double)members;
    event->replayed = trace->after_graph[event->rank];
    event->timed &= !event->replayed;
    return XRUN_OK;
}

static xrun_status read_times(const xr_own_trace *trace, const xr_value *element, const xr_value *args,
                              xr_trace_event *event)
{
    const char *timing = xr_value_text(xr_value_get(args, "timing"));
    event->timed =
        event->kind == XR_EVENT_MEETING || strcmp(timing, "device") == 0 || strcmp(timing, "shared") == 0;
    event->running = strcmp(timing, "running") == 0;
    event->replayed = xr_value_is_true(xr_value_get(args, "replayed"));
    XR_TRY(xr_value_require_microseconds(element, "ts", &event->begin));
    XR_TRY(xr_value_require_microseconds(element, "dur", &event->duration));
    if (xr_value_get(args, "member") != NULL)
        XR_TRY(xr_value_get(args, "group_dur") != NULL ? widen_to_group(args, event)
                                                       : widen_equal_share(trace, args, event));
    event->begin += trace->origin;
    return XRUN_OK;
}

static xrun_status read_comm(const xr_value *args, xr_trace_event *event)
{
    uint64_t size = 0;
    uint64_t sequence = 0;
    event->comm = xr_value_text(xr_value_get(args, "comm"));
    if (event->comm[0] == '\0')
        return XRUN_OK;
    XR_TRY(xr_value_require_count(args, "comm_size", XR_TRACE_RANKS_MAX, &size));
    XR_TRY(xr_value_require_count(args, "sequence", UINT32_MAX, &sequence));
    event->comm_size = (int)size;
    event->sequence = (uint32_t)sequence;
    XR_TRY(read_rank(args, "comm_rank", &event->comm_rank));
    return xr_operation_is_pairwise(event->op) ? read_rank(args, "peer", &event->peer) : XRUN_OK;
}

static xrun_status read_slice(const xr_own_trace *trace, const xr_value *element, const xr_value *args,
                              xr_trace_event *event)
{
    event->status = xr_value_text(xr_value_get(args, "status"));
    event->blamed = xr_value_is_true(xr_value_get(args, "blamed"));
    XR_TRY(read_times(trace, element, args, event));
    return read_comm(args, event);
}

static xrun_status read_call(const xr_own_trace *trace, const xr_value *element, const xr_value *args,
                             xr_trace_event *event)
{
    const xr_value *op = xr_value_get(args, "op");
    event->kind = XR_EVENT_CALL;
    event->name = xr_value_text(xr_value_get(element, "name"));
    event->op = xr_trace_op_named(op != NULL ? xr_value_text(op) : event->name);
    event->region = xr_value_text(xr_value_get(args, "region"));
    event->dtype = xr_value_text(xr_value_get(args, "dtype"));
    event->count = (uint64_t)xr_value_integer(xr_value_get(args, "count"), 0);
    event->reduction = xr_value_text(xr_value_get(args, "reduction"));
    event->root = (int)xr_value_integer(xr_value_get(args, "root"), -1);
    event->totals.calls = 1;
    if (xr_value_get(args, "in_bytes") != NULL)
        XR_TRY(read_bytes(args, &event->totals.bytes));
    else
        event->totals.unsized_calls = 1;
    return read_slice(trace, element, args, event);
}

static xrun_status read_dropped(const xr_value *args, xr_trace_event *event)
{
    event->kind = XR_EVENT_DROPPED;
    if (xr_value_get(args, "op") == NULL)
        return xr_value_require_count(args, "events", count_max, &event->dropped_events);
    event->name = xr_value_text(xr_value_get(args, "op"));
    event->op = xr_trace_op_named(event->name);
    XR_TRY(xr_value_require_count(args, "calls", count_max, &event->totals.calls));
    XR_TRY(xr_value_require_count(args, "unsized_calls", count_max, &event->totals.unsized_calls));
    return read_bytes(args, &event->totals.bytes);
}

typedef enum { CALL, MEETING, DROPPED, GROUP, GRAPH, METADATA, UNUSED } category;

static category category_of(const xr_value *element)
{
    static const char *const names[] = {[CALL] = "call",   [MEETING] = "meeting", [DROPPED] = "dropped",
                                        [GROUP] = "group", [GRAPH] = "graph",     [METADATA] = "__metadata"};
    const char *name = xr_value_text(xr_value_get(element, "cat"));
    category found = 0;
    while (found < UNUSED && strcmp(name, names[found]) != 0)
        found++;
    return found;
}

xrun_status xr_own_trace_add(xr_own_trace *trace, const xr_value *root, const xr_value *element)
{
    category found = category_of(element);
    if (found == UNUSED)
        return XRUN_OK;
    if (!trace->has_origin)
        XR_TRY(read_header(trace, root));
    const xr_value *args = xr_value_get(element, "args");
    xr_trace_event event = XR_BLANK_EVENT(XR_EVENT_RANK);
    XR_TRY(read_rank(element, "pid", &event.rank));
    if (found == CALL) {
        XR_TRY(read_call(trace, element, args, &event));
    } else if (found == MEETING) {
        event.kind = XR_EVENT_MEETING;
        event.name = xr_value_text(xr_value_get(args, "op"));
        XR_TRY(read_slice(trace, element, args, &event));
    } else if (found == DROPPED) {
        XR_TRY(read_dropped(args, &event));
    } else if (found != METADATA) {
        trace->after_graph[event.rank] = found == GRAPH;
    }
    return trace->sink.consume(trace->sink.user, &event);
}
