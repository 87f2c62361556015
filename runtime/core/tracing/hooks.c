/* The hooks through which the core's work reaches the trace. */
#include "core/tracing/hooks.h"

#include "base/clock.h"
#include "core/backend.h"
#include "core/context.h"
#include "core/queue/holds.h"
#include "core/queue/stream.h"
#include "core/tracing/tracer.h"

static void warn_of_gap(const xrun_context *context)
{
    xr_log(context, "out of host memory: some calls will be missing from the trace");
}

/* What the graph that is being captured holds so far. NULL without memory. */
static xr_captured *being_captured(xrun_context *context)
{
    const xr_tracer *tracer = context->tracer;
    xr_graph *graph = context->capture;
    if (graph->trace == NULL) {
        /* We never see the replays of an embedder's graph, which may also outlive the marks. */
        bool takes_times = !context->capture_is_foreign && tracer != NULL && tracer->spool != NULL &&
                           (tracer->timer != NULL || context->backend->synchronous);
        graph->trace = xr_captured_create(context, takes_times);
    }
    return graph->trace;
}

xrun_status xr_tracing_capture_region_begin(xrun_context *context, const char *name)
{
    xr_captured *captured = being_captured(context);
    return captured == NULL ? xr_out_of_memory() : xr_captured_begin_region(captured, name);
}

void xr_tracing_capture_region_end(xrun_context *context)
{
    if (context->capture->trace != NULL)
        xr_captured_end_region(context->capture->trace);
}

/* NULL without memory. */
static xr_trace_sequences *sequences_of(xr_comm *comm)
{
    if (comm->trace == NULL)
        comm->trace = xr_trace_sequences_create(comm->channel.size);
    return comm->trace;
}

static void number_call(xr_trace_call *call, xr_comm *comm)
{
    if (comm != NULL && sequences_of(comm) != NULL)
        call->sequence = xr_trace_sequences_next(comm->trace, call);
}

static void count_call(xr_tracer *tracer, const xr_trace_call *call)
{
    xr_trace_totals_add(&tracer->counters[call->op], call);
    if (tracer->spool != NULL)
        xr_trace_totals_add(&tracer->spool->header.totals[call->op], call);
}

static void begin_records(xrun_context *context, void *stream, size_t count)
{
    context->tracer->records = (xr_timed_records){
        .first = atomic_load_explicit(&context->tracer->spool->header.written, memory_order_relaxed),
        .count = count,
        .stream = stream,
        .stream_slot = xr_traced_stream_slot(context, stream),
    };
}

static xr_record *draft_record(const xrun_context *context, int64_t now)
{
    xr_record *record = xr_spool_draft(context->tracer->spool);
    record->begin = now;
    record->device_begin = context->backend->synchronous ? now : 0;
    record->stream = (uint8_t)context->tracer->records.stream_slot;
    return record;
}

/* Records go in before the work starts, so that a rank that never comes back shows where it was. */
static void begin_calls(xrun_context *context, const xr_traced_work *work)
{
    xr_tracer *tracer = context->tracer;
    tracer->calls.count = 0;
    if (xr_traced_calls_add(&tracer->calls, work) != XRUN_OK)
        warn_of_gap(context);
    if (tracer->spool == NULL)
        return;
    begin_records(context, xr_traced_stream(work), xr_traced_record_count(&tracer->calls));
    int64_t now = xr_clock_ns();
    for (size_t i = 0; i < tracer->records.count; i++) {
        xr_record *record = draft_record(context, now);
        number_call(&record->call, xr_traced_record_fill(&tracer->calls, i, record));
        xr_spool_commit(tracer->spool);
    }
    if (tracer->timer != NULL)
        xr_device_timer_begin(tracer->timer, tracer->records.stream);
}

static void end_calls(xrun_context *context, const xr_traced_work *work, xrun_status status)
{
    xr_tracer *tracer = context->tracer;
    const xr_traced_calls *calls = &tracer->calls;
    for (size_t i = 0; i < calls->count && status == XRUN_OK; i++)
        count_call(tracer, &calls->items[i].call);
    if (tracer->spool == NULL)
        return;
    if (tracer->timer != NULL && status == XRUN_OK)
        xr_device_timer_end(tracer->timer, &tracer->records, calls->count > 0 ? calls->items[0].comm : NULL);
    int64_t now = xr_clock_ns();
    for (uint64_t i = 0; i < tracer->records.count; i++) {
        xr_record *record = xr_spool_find(tracer->spool, tracer->records.first + i);
        if (record == NULL)
            continue;
        if (record->kind == XR_RECORD_CALL && status == XRUN_OK) {
            xr_traced_call *traced = &calls->items[record->member];
            xr_traced_call_set_path(traced, context, work);
            memcpy(record->call.path, traced->call.path, sizeof(record->call.path));
        }
        record->status = (uint8_t)status;
        record->end = now;
        record->device_end = context->backend->synchronous ? now : 0;
    }
}

static const xr_captured *captured_by(const xr_graph *graph)
{
    static const xr_captured nothing;
    return graph->trace != NULL ? graph->trace : &nothing;
}

static bool record_origin(const xrun_context *context, void *stream)
{
    xr_backend *backend = context->backend;
    void **origin = &context->tracer->replay_origin;
    return (*origin != NULL || backend->streams.event_create(backend, true, origin) == XRUN_OK) &&
           backend->streams.event_record(backend, *origin, stream) == XRUN_OK;
}

static void begin_replay(xrun_context *context, const xr_traced_work *work)
{
    xr_tracer *tracer = context->tracer;
    const xr_captured *captured = captured_by(work->replay);
    begin_records(context, work->stream, 1 + captured->steps.count);
    /* Read before the origin is recorded, so that no mark's time can lie beyond the replay's end. */
    int64_t now = tracer->replay_began = xr_clock_ns();
    if (captured->marking &&
        (tracer->timer != NULL || (context->backend->synchronous && record_origin(context, work->stream))))
        tracer->records.captured = captured;
    xr_record *record = draft_record(context, now);
    record->kind = XR_RECORD_GRAPH;
    record->members = (uint32_t)captured->steps.count;
    xr_spool_commit(tracer->spool);
    for (size_t i = 0; i < captured->steps.count; i++) {
        const xr_captured_step *step = &captured->steps.items[i];
        record = xr_spool_draft(tracer->spool);
        *record = step->record;
        record->begin = now;
        if (record->stream == 0)
            record->stream = (uint8_t)tracer->records.stream_slot;
        number_call(&record->call, step->comm);
        xr_spool_commit(tracer->spool);
    }
    if (tracer->timer != NULL && captured->marking)
        xr_device_timer_forget_marks(tracer->timer, captured);
    if (tracer->timer != NULL)
        xr_device_timer_begin(tracer->timer, work->stream);
}

static void close_replay_records(xrun_context *context, const xr_graph *graph, xrun_status status)
{
    xr_tracer *tracer = context->tracer;
    const xr_timed_records *records = &tracer->records;
    if (tracer->timer != NULL && status == XRUN_OK)
        xr_device_timer_end(tracer->timer, records,
                            graph->comms.count > 0 ? graph->comms.items[0].comm : NULL);
    else if (tracer->timer == NULL && records->captured != NULL)
        xr_captured_read_marks(
            records->captured, tracer->spool,
            &(xr_marked_replay){records->first + 1, tracer->replay_origin, tracer->replay_began, true});
    int64_t now = xr_clock_ns();
    for (uint64_t i = 0; i < records->count; i++) {
        xr_record *record = xr_spool_find(tracer->spool, records->first + i);
        if (record == NULL)
            continue;
        /* What ended before a replay failed has succeeded. */
        bool has_ended = record->device_end != 0;
        if (status != XRUN_OK && has_ended && record->kind == XR_RECORD_CALL)
            count_call(tracer, &record->call);
        record->status = (uint8_t)(has_ended ? XRUN_OK : status);
        record->end = now;
        if (record->device_begin != 0 && !has_ended)
            record->device_end = now;
    }
}

static void end_replay(xrun_context *context, const xr_graph *graph, xrun_status status)
{
    const xr_captured *captured = captured_by(graph);
    for (size_t i = 0; i < captured->steps.count && status == XRUN_OK; i++) {
        if (captured->steps.items[i].record.kind == XR_RECORD_CALL)
            count_call(context->tracer, &captured->steps.items[i].record.call);
    }
    if (context->tracer->spool != NULL)
        close_replay_records(context, graph, status);
}

void xr_tracing_begin(xrun_context *context, const xr_traced_work *work)
{
    if (context->capture != NULL) {
        if (being_captured(context) != NULL)
            xr_captured_begin_work(context->capture->trace, work);
    } else if (work->replay == NULL) {
        begin_calls(context, work);
    } else if (context->tracer->spool != NULL) {
        begin_replay(context, work);
    }
}

void xr_tracing_end(xrun_context *context, const xr_traced_work *work, xrun_status status)
{
    if (context->capture != NULL) {
        xr_captured *captured = context->capture->trace;
        if (status == XRUN_OK && (captured == NULL || xr_captured_end_work(captured, work) != XRUN_OK))
            warn_of_gap(context);
    } else if (work->replay == NULL) {
        end_calls(context, work, status);
    } else {
        end_replay(context, work->replay, status);
    }
}

xrun_status xr_tracing_meeting(xr_comm *comm, const xr_signature *signature,
                               xrun_status (*meet)(xr_comm *comm, const xr_signature *signature))
{
    xr_spool *spool = comm->context->tracer->spool;
    xr_traced_call traced;
    xr_traced_call_describe(&traced, comm, XR_OTHER_OPERATION, 0, 0, 0);
    xr_trace_copy_name(traced.call.path, sizeof(traced.call.path), xr_operation_name(signature->operation));
    traced.call.sequence = sequences_of(comm) != NULL ? sequences_of(comm)->meetings++ : 0;
    uint64_t index = xr_spool_append(
        spool, &(xr_record){.kind = XR_RECORD_MEETING, .begin = xr_clock_ns(), .call = traced.call});
    xrun_status status = meet(comm, signature);
    xr_record *record = xr_spool_find(spool, index);
    if (record != NULL) {
        record->status = (uint8_t)status;
        record->end = xr_clock_ns();
    }
    return status;
}

void xr_tracing_window(xrun_context *context, struct xr_comm *comm, xr_window_event event, uint64_t id,
                       uint64_t bytes, const xrun_pool_stats *pool)
{
    if (context->tracer->spool == NULL)
        return;
    xr_record *record = xr_spool_draft(context->tracer->spool);
    record->kind = XR_RECORD_WINDOW;
    record->begin = record->end = xr_clock_ns();
    record->window = (xr_trace_window){
        .id = id,
        .bytes = bytes,
        .pool_reserved = pool->reserved_bytes,
        .pool_in_use = pool->in_use_bytes,
        .of_use = event == XR_WINDOW_ACQUIRED || event == XR_WINDOW_RELEASED,
        .begins = event == XR_WINDOW_ALLOCATED || event == XR_WINDOW_ACQUIRED,
    };
    xr_trace_copy_name(record->window.comm, sizeof(record->window.comm), comm->channel.name);
    xr_spool_commit(context->tracer->spool);
}

void xr_tracing_graph_closing(struct xr_graph *graph)
{
    xr_captured *captured = graph->trace;
    if (captured == NULL)
        return;
    const xr_tracer *tracer = captured->context->tracer;
    if (tracer != NULL && tracer->timer != NULL)
        xr_device_timer_forget_marks(tracer->timer, captured);
    xr_captured_destroy(captured);
    graph->trace = NULL;
}

void xr_tracing_comm_failed(const struct xr_comm *comm)
{
    const xr_channel *channel = &comm->channel;
    xr_spool *spool = comm->context->tracer->spool;
    if (spool != NULL && channel->failure == XRUN_ERROR_MISMATCH &&
        (channel->memory->verdict.roles[channel->rank] & XR_ROLE_BLAMED))
        xr_trace_copy_name(spool->header.blamed_in, sizeof(spool->header.blamed_in), channel->name);
}

void xr_tracing_comm_closing(xrun_context *context, struct xr_comm *comm)
{
    if (context->tracer->timer != NULL)
        xr_device_timer_forget(context->tracer->timer, comm);
    free(comm->trace);
    comm->trace = NULL;
}
