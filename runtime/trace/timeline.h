/* One rank's spool during an export: its place on the shared clock, and the tracks that it has used. */
#ifndef XR_TRACE_TIMELINE_H
#define XR_TRACE_TIMELINE_H

#include "trace/json_writer.h"
#include "trace/spool.h"

/* Slices on one Perfetto track must nest, so calls that overlap are spread over lanes. */
enum { XR_TRACE_STREAMS = 64, XR_TRACE_LANES = 64 };

typedef struct {
    int count;
    int64_t busy_until[XR_TRACE_LANES];
} xr_lanes;

typedef struct {
    const xr_spool *spool;
    xr_json_writer *writer;
    int rank;
    int64_t shift;        /* from the spool's clock to the trace's, which starts at 0 */
    int64_t trace_end;    /* where what never finished is cut off */
    uint64_t first, stop; /* indices of the records */
    uint64_t next;
    uint64_t enclosing_track;             /* of the latest group or graph, or 0 */
    xr_lanes lanes[XR_TRACE_STREAMS + 1]; /* the last is for calls with host time only */
} xr_timeline;

typedef struct {
    int64_t begin, end;
} xr_interval;

/* Where a record is drawn: its device time if it has one, else its host time; for a member, its share. */
xr_interval xr_timeline_interval(const xr_timeline *timeline, const xr_record *record);

/* Whether the record is a call that the totals include. */
static inline bool xr_record_is_counted(const xr_record *record)
{
    return record->kind == XR_RECORD_CALL && record->end != 0 && record->status == XRUN_OK;
}

/* Starts an event, up to its time. The caller adds further members and the closing brace. */
void xr_timeline_open_event(const xr_timeline *timeline, const char *phase, const char *category,
                            const char *name, int64_t time);

void xr_timeline_put_bytes(const xr_timeline *timeline, const xr_trace_bytes *bytes);

/* slices.c: the rank's name, and then the slice of a call, group, graph or region. */
void xr_timeline_put_names(const xr_timeline *timeline);
void xr_timeline_put_slice(xr_timeline *timeline, const xr_record *record);

/* counters.c: what was dropped, the byte counters, window lifetimes and pool sizes. False without memory. */
bool xr_timeline_put_counters(const xr_timeline *timeline);

#endif
