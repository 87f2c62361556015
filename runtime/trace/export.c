#include "trace/export.h"

#include "base/size.h"
#include "trace/timeline.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static int compare_ranks(const void *a, const void *b)
{
    int first = ((const xr_timeline *)a)->rank;
    int second = ((const xr_timeline *)b)->rank;
    return (first > second) - (first < second);
}

static bool sort_by_distinct_ranks(xr_timeline *timelines, int count)
{
    qsort(timelines, (size_t)count, sizeof(*timelines), compare_ranks);
    for (int i = 0; i < count; i++) {
        if (timelines[i].rank <= (i == 0 ? -1 : timelines[i - 1].rank))
            return false;
    }
    return true;
}

/* NCCL tells a plugin its rank in each communicator but not in the job, so spools' ranks can collide. */
static void number_ranks(xr_timeline *timelines, int count)
{
    for (int i = 0; i < count; i++)
        timelines[i].rank = timelines[i].spool->header.rank;
    if (sort_by_distinct_ranks(timelines, count))
        return;
    for (int i = 0; i < count; i++)
        timelines[i].rank = timelines[i].spool->header.launcher_rank;
    if (sort_by_distinct_ranks(timelines, count))
        return;
    for (int i = 0; i < count; i++)
        timelines[i].rank = i;
}

/* The ranks of a machine all take one reading of its wall clock, so that they stay exactly aligned. */
static uint64_t wall_clock_offset(const xr_timeline *timelines, const xr_spool_header *header)
{
    while (memcmp(timelines->spool->header.boot_id, header->boot_id, sizeof(header->boot_id)) != 0)
        timelines++;
    return (uint64_t)timelines->spool->header.wall_clock_offset;
}

/* Returns the wall-clock time of the trace's start. */
static uint64_t align_clocks(xr_timeline *timelines, int count)
{
    uint64_t origin = count == 0 ? 0 : UINT64_MAX;
    for (int i = 0; i < count; i++) {
        const xr_spool_header *header = &timelines[i].spool->header;
        timelines[i].shift = (int64_t)wall_clock_offset(timelines, header);
        origin = xr_min(origin, (uint64_t)header->opened + (uint64_t)timelines[i].shift);
    }
    for (int i = 0; i < count; i++)
        timelines[i].shift = (int64_t)((uint64_t)timelines[i].shift - origin);
    return origin;
}

static int64_t latest_time(const xr_timeline *timeline)
{
    xr_record record = {.kind = XR_RECORD_REGION, .begin = timeline->spool->header.closed};
    int64_t latest = record.begin == 0 ? 0 : xr_timeline_interval(timeline, &record).end;
    for (uint64_t index = timeline->first; index < timeline->stop; index++) {
        if (xr_spool_read(timeline->spool, index, &record)) {
            int64_t end = xr_timeline_interval(timeline, &record).end;
            latest = end > latest ? end : latest;
        }
    }
    return latest;
}

static void find_trace_end(xr_timeline *timelines, int count)
{
    uint64_t end = 0;
    for (int i = 0; i < count; i++)
        end = xr_max(end, (uint64_t)latest_time(&timelines[i]));
    for (int i = 0; i < count; i++)
        timelines[i].trace_end = (int64_t)end;
}

static uint64_t next_time(const xr_timeline *timeline)
{
    const xr_spool *spool = timeline->spool;
    if (timeline->next == timeline->stop)
        return UINT64_MAX;
    uint64_t time = (uint64_t)spool->slots[timeline->next % (spool->header.capacity + 1)].begin;
    return xr_min(time + (uint64_t)timeline->shift, UINT64_MAX - 1);
}

static void sift_down(xr_timeline **heap, int count, int parent)
{
    for (int child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && next_time(heap[child + 1]) < next_time(heap[child]))
            child++;
        if (next_time(heap[parent]) <= next_time(heap[child]))
            return;
        xr_timeline *later = heap[parent];
        heap[parent] = heap[child];
        heap[child] = later;
    }
}

/* In order of time, so that the parts of a collective lie close together and a summary can stream. */
static bool put_slices(xr_timeline *timelines, int count)
{
    xr_timeline **heap = calloc((size_t)count + 1, sizeof(xr_timeline *));
    if (heap == NULL)
        return false;
    for (int i = 0; i < count; i++)
        heap[i] = &timelines[i];
    for (int i = count / 2; i >= 0; i--)
        sift_down(heap, count, i);
    while (count > 0 && heap[0]->next < heap[0]->stop) {
        xr_record record;
        if (xr_spool_read(heap[0]->spool, heap[0]->next++, &record) && record.kind != XR_RECORD_WINDOW)
            xr_timeline_put_slice(heap[0], &record);
        sift_down(heap, count, 0);
    }
    free(heap);
    return true;
}

static void put_header(xr_json_writer *writer, const xr_timeline *timelines, int count, uint64_t origin)
{
    uint64_t dropped = 0;
    for (int i = 0; i < count; i++)
        dropped += timelines[i].first - timelines[i].spool->header.rewritten;
    xr_json_put_string(writer, "{\"otherData\":{\"format\":", XR_TRACE_FORMAT);
    xr_json_put_count(writer, ",\"version\":", XR_TRACE_VERSION);
    xr_json_put_string(writer, ",\"xrun\":", xrun_version());
    xr_json_put_count(writer, ",\"ranks\":", (uint64_t)count);
    xr_json_put_count(writer, ",\"dropped_events\":", dropped);
    /* As a string, because most JSON readers would round it. */
    xr_json_put_count(writer, ",\"origin_unix_ns\":\"", origin);
    xr_json_put(writer, "\"},\n\"displayTimeUnit\":\"ns\",\n\"traceEvents\":[\n");
    /* Every later event starts with a comma. */
    xr_json_put(writer,
                "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":0,\"args\":{\"sort_index\":0}}");
}

static bool put_trace(xr_json_writer *writer, xr_timeline *timelines, int count)
{
    number_ranks(timelines, count);
    uint64_t origin = align_clocks(timelines, count);
    find_trace_end(timelines, count);
    put_header(writer, timelines, count, origin);
    for (int i = 0; i < count; i++)
        xr_timeline_put_names(&timelines[i]);
    bool complete = put_slices(timelines, count);
    for (int i = 0; i < count && complete; i++)
        complete = xr_timeline_put_counters(&timelines[i]);
    xr_json_put(writer, "\n]}\n");
    xr_json_flush(writer);
    return complete;
}

int xr_trace_export(int file, const xr_spool *const *spools, int count)
{
    xr_json_writer *writer = calloc(1, sizeof(*writer));
    xr_timeline *timelines = calloc((size_t)count + 1, sizeof(*timelines));
    int error = ENOMEM;
    if (writer != NULL && timelines != NULL) {
        writer->file = file;
        for (int i = 0; i < count; i++) {
            xr_timeline *timeline = &timelines[i];
            timeline->spool = spools[i];
            timeline->writer = writer;
            timeline->stop = atomic_load_explicit(&spools[i]->header.written, memory_order_acquire);
            timeline->first = timeline->stop - xr_min(timeline->stop, spools[i]->header.capacity);
            timeline->next = timeline->first;
        }
        error = put_trace(writer, timelines, count) ? writer->error : ENOMEM;
    }
    free(timelines);
    free(writer);
    return error;
}
