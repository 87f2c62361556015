#include "trace/timeline.h"

/* Wraps around instead of overflowing, because a damaged spool can hold any number. */
static int64_t on_trace_clock(const xr_timeline *timeline, int64_t time, int64_t offset)
{
    static const int64_t latest = INT64_C(1) << 60;
    int64_t shifted = (int64_t)((uint64_t)time + (uint64_t)offset + (uint64_t)timeline->shift);
    if (shifted < 0)
        return 0;
    return shifted < latest ? shifted : latest;
}

xr_interval xr_timeline_interval(const xr_timeline *timeline, const xr_record *record)
{
    bool on_device = record->device_begin != 0;
    int64_t offset = on_device ? record->device_offset : 0;
    int64_t end = on_device ? record->device_end : record->end;
    xr_interval whole = {
        .begin = on_trace_clock(timeline, on_device ? record->device_begin : record->begin, offset),
        .end = end == 0 ? timeline->trace_end : on_trace_clock(timeline, end, offset),
    };
    if (whole.end < whole.begin)
        whole.end = whole.begin;
    if (record->kind != XR_RECORD_CALL || record->members == 0)
        return whole;
    int64_t share = (whole.end - whole.begin) / record->members;
    return (xr_interval){whole.begin + share * record->member, whole.begin + share * (record->member + 1)};
}

void xr_timeline_open_event(const xr_timeline *timeline, const char *phase, const char *category,
                            const char *name, int64_t time)
{
    xr_json_writer *writer = timeline->writer;
    xr_json_put_string(writer, ",\n{\"ph\":", phase);
    xr_json_put_string(writer, ",\"cat\":", category);
    xr_json_put_string(writer, ",\"name\":", name);
    xr_json_put_count(writer, ",\"pid\":", (uint64_t)timeline->rank);
    xr_json_put_microseconds(writer, ",\"ts\":", time);
}

void xr_timeline_put_bytes(const xr_timeline *timeline, const xr_trace_bytes *bytes)
{
    xr_json_put_count(timeline->writer, ",\"in_bytes\":", bytes->in);
    xr_json_put_count(timeline->writer, ",\"out_bytes\":", bytes->out);
    xr_json_put_count(timeline->writer, ",\"sent_bytes\":", bytes->sent);
    xr_json_put_count(timeline->writer, ",\"received_bytes\":", bytes->received);
}
