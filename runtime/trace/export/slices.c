#include "trace/export/slices.h"

#include "base/dtype.h"
#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>

/* Perfetto orders a rank's tracks by these ids. Each stream has LANES of them. */
enum { SCRIPT_TRACK = 1, FIRST_STREAM_TRACK = 100 };

/* Slices on one Perfetto track must nest, so calls that overlap are spread over lanes. */
enum { STREAMS = 64, LANES = 64 };

/* A script's regions, and inside them those of a replay. */
enum { OPEN_REGIONS_MAX = 128 };

typedef struct {
    int count;
    int64_t busy_until[LANES];
} lane_set;

/* The latest group or replay. Its track is 0 if the ring has dropped it. */
typedef struct {
    uint64_t track;
    xr_interval interval;
} enclosure;

typedef struct {
    const xr_timeline *timeline;
    enclosure graph, group;
    double group_weight, group_weight_drawn;
    int region_depth;
    uint64_t regions[OPEN_REGIONS_MAX]; /* their records */
    lane_set lanes[STREAMS + 1];        /* the last is for calls with host time only */
} drawing;

static void put_name(const xr_timeline *timeline, const char *what, uint64_t track, const char *name)
{
    xr_timeline_open_event(timeline, "M", "__metadata", what, 0);
    xr_json_put_count(timeline->writer, ",\"tid\":", track);
    xr_json_put_string(timeline->writer, ",\"args\":{\"name\":", name);
    xr_json_put(timeline->writer, "}}");
}

static void name_rank(const xr_timeline *timeline)
{
    const xr_spool_header *header = &timeline->spool->header;
    char name[256];
    snprintf(name, sizeof(name), "rank %d (%.*s on %.*s)", timeline->rank, (int)sizeof(header->device),
             header->device, (int)sizeof(header->host), header->host);
    put_name(timeline, "process_name", 0, name);
    if (!header->from_plugin)
        put_name(timeline, "thread_name", SCRIPT_TRACK, "script");
}

static void name_lane(const xr_timeline *timeline, int stream, uint64_t track)
{
    char name[32];
    if (stream == STREAMS)
        snprintf(name, sizeof(name), "host time only");
    else if (timeline->spool->header.from_plugin)
        snprintf(name, sizeof(name), "NCCL kernels");
    else if (stream == 0)
        snprintf(name, sizeof(name), "default stream");
    else
        snprintf(name, sizeof(name), "stream %d", stream);
    put_name(timeline, "thread_name", track, name);
}

static uint64_t claim_lane(drawing *slices, const xr_record *record, xr_interval interval)
{
    int stream = record->device_begin != 0 ? record->stream % STREAMS : STREAMS;
    lane_set *lanes = &slices->lanes[stream];
    int lane = 0;
    while (lane < lanes->count && lane < LANES - 1 && lanes->busy_until[lane] > interval.begin)
        lane++;
    uint64_t track = FIRST_STREAM_TRACK + (uint64_t)stream * LANES + (uint64_t)lane;
    if (lane == lanes->count) {
        lanes->count++;
        name_lane(slices->timeline, stream, track);
    }
    lanes->busy_until[lane] = interval.end;
    return track;
}

/* Where a record is drawn, and what the slice's length means. */
typedef struct {
    xr_interval interval;
    uint64_t track;
    const char *timing;
    bool is_share;
} placement;

/* One more than its bytes, so that a group of empty calls has a weight too. */
static double weight_of(const xr_record *member)
{
    return (double)xr_trace_payload(&member->call.bytes) + 1;
}

static void weigh_group(drawing *slices, uint64_t index, uint32_t members)
{
    const xr_timeline *timeline = slices->timeline;
    slices->group_weight = slices->group_weight_drawn = 0;
    for (uint64_t member = index + 1; member < timeline->stop && member <= index + members; member++) {
        const xr_record *record = xr_spool_peek(timeline->spool, member);
        if (record->kind != XR_RECORD_CALL || record->member != member - index - 1)
            break;
        slices->group_weight += weight_of(record);
    }
}

static int64_t group_time_drawn(const drawing *slices)
{
    xr_interval whole = slices->group.interval;
    if (slices->group_weight_drawn >= slices->group_weight)
        return whole.end;
    return whole.begin +
           (int64_t)((double)(whole.end - whole.begin) * slices->group_weight_drawn / slices->group_weight);
}

/* A group's calls run as one. Dividing its time by bytes gives each the bandwidth that the whole reached. */
static xr_interval share_of_group(drawing *slices, const xr_record *member)
{
    int64_t begin = group_time_drawn(slices);
    slices->group_weight_drawn += weight_of(member);
    return (xr_interval){begin, group_time_drawn(slices)};
}

static const char *timing_name(const xr_record *record)
{
    if (record->device_begin == 0)
        return "host";
    return record->device_end == 0 ? "running" : "device";
}

static placement place(drawing *slices, const xr_record *record)
{
    placement at = {xr_timeline_interval(slices->timeline, record), .timing = timing_name(record)};
    bool in_group = record->kind == XR_RECORD_CALL && record->members != 0;
    bool on_script =
        record->kind == XR_RECORD_MEETING || (record->kind == XR_RECORD_REGION && !record->replayed);
    if (on_script) {
        at.track = SCRIPT_TRACK;
    } else if ((record->replayed && record->device_begin == 0) || (in_group && slices->group.track == 0)) {
        at.timing = "none";
        at.track = record->replayed ? slices->graph.track : 0;
        at.interval.end = at.interval.begin =
            at.track != 0 ? slices->graph.interval.begin : at.interval.begin;
    } else if (in_group) {
        at.track = slices->group.track;
        at.interval = share_of_group(slices, record);
        at.is_share = true;
        at.timing = record->device_end != 0 ? "shared" : at.timing;
    }
    if (at.track == 0)
        at.track = claim_lane(slices, record, at.interval);
    return at;
}

static bool region_holds(const xr_timeline *timeline, uint64_t region_index, uint64_t index, int64_t time)
{
    const xr_record *region = xr_spool_peek(timeline->spool, region_index);
    if (region->replayed)
        return index <= region_index + region->members;
    return region->end == 0 || time <= region->end;
}

static void leave_ended_regions(drawing *slices, uint64_t index, int64_t time)
{
    while (slices->region_depth > 0 &&
           !region_holds(slices->timeline, slices->regions[slices->region_depth - 1], index, time))
        slices->region_depth--;
}

static void enter_region(drawing *slices, uint64_t index)
{
    if (slices->region_depth < OPEN_REGIONS_MAX)
        slices->regions[slices->region_depth++] = index;
}

/* A region that outlived its place in the ring was appended again when it ended, the outermost one last. */
static void enter_regions_begun_earlier(drawing *slices)
{
    const xr_timeline *timeline = slices->timeline;
    int64_t earliest_call = INT64_MAX;
    for (uint64_t index = timeline->first; index < timeline->stop && earliest_call == INT64_MAX; index++) {
        const xr_record *record = xr_spool_peek(timeline->spool, index);
        if (record->kind != XR_RECORD_REGION || record->replayed)
            earliest_call = record->begin;
    }
    for (uint64_t index = timeline->stop; index-- > timeline->first;) {
        const xr_record *record = xr_spool_peek(timeline->spool, index);
        if (record->kind == XR_RECORD_REGION && record->begin < earliest_call)
            enter_region(slices, index);
    }
}

static void put_outcome(const drawing *slices, const xr_record *record, const placement *at)
{
    xr_json_writer *writer = slices->timeline->writer;
    xr_json_put_string(writer, "\"timing\":", at->timing);
    if (record->end == 0)
        xr_json_put(writer, ",\"status\":\"unfinished\"");
    else if (record->status != XRUN_OK)
        xr_json_put_string(writer, ",\"status\":", xrun_status_name(record->status));
    if (record->status == XRUN_ERROR_MISMATCH &&
        (record->kind == XR_RECORD_CALL || record->kind == XR_RECORD_MEETING) &&
        strncmp(record->call.comm, slices->timeline->spool->header.blamed_in, XR_TRACE_COMM_MAX) == 0)
        xr_json_put(writer, ",\"blamed\":true");
    if (record->replayed)
        xr_json_put(writer, ",\"replayed\":true");
    if (at->is_share) {
        xr_interval whole = slices->group.interval;
        xr_json_put_count(writer, ",\"member\":", record->member);
        xr_json_put_microseconds(writer, ",\"group_ts\":", whole.begin);
        xr_json_put_microseconds(writer, ",\"group_dur\":", whole.end - whole.begin);
    } else if (!record->replayed && record->device_begin != 0 && record->device_begin != record->begin) {
        xr_record on_host = {.kind = XR_RECORD_REGION, .begin = record->begin, .end = record->end};
        xr_interval host = xr_timeline_interval(slices->timeline, &on_host);
        xr_json_put_microseconds(writer, ",\"host_ts\":", host.begin);
        xr_json_put_microseconds(writer, ",\"host_dur\":", host.end - host.begin);
    }
    if (record->members != 0 && record->kind != XR_RECORD_REGION)
        xr_json_put_count(writer, ",\"members\":", record->members);
}

static void put_parameters(xr_json_writer *writer, const xr_trace_call *call, xr_operation op)
{
    static const char *const reductions[] = {
        [XRUN_SUM] = "sum", [XRUN_PROD] = "prod", [XRUN_MIN] = "min", [XRUN_MAX] = "max", [XRUN_AVG] = "avg"};
    bool reduces = xr_operation_has(op, XR_REDUCES);
    bool rooted = xr_operation_has(op, XR_ROOTED);
    xr_json_put_string(
        writer, ",\"dtype\":", xr_dtype_is_valid(call->dtype) ? xrun_dtype_name(call->dtype) : "unknown");
    xr_json_put_count(writer, ",\"count\":", call->count);
    if (call->n != 0) {
        xr_json_put_count(writer, ",\"m\":", call->count / call->n);
        xr_json_put_count(writer, ",\"n\":", call->n);
        xr_json_put_count(writer, ",\"k\":", call->k);
    }
    if (reduces && (size_t)call->reduction < XR_COUNT_OF(reductions))
        xr_json_put_string(writer, ",\"reduction\":", reductions[call->reduction]);
    if (rooted || xr_operation_is_pairwise(op))
        xr_json_put_count(writer, rooted ? ",\"root\":" : ",\"peer\":", (uint32_t)call->peer);
}

static void put_comm(xr_json_writer *writer, const xr_trace_call *call)
{
    xr_json_put_string(writer, ",\"comm\":", call->comm);
    xr_json_put_count(writer, ",\"comm_rank\":", (uint32_t)call->comm_rank);
    xr_json_put_count(writer, ",\"comm_size\":", (uint32_t)call->comm_size);
    xr_json_put_count(writer, ",\"sequence\":", call->sequence);
}

static void put_call(const drawing *slices, const xr_trace_call *call)
{
    const xr_timeline *timeline = slices->timeline;
    xr_json_writer *writer = timeline->writer;
    xr_record region;
    if (slices->region_depth > 0 &&
        xr_spool_read(timeline->spool, slices->regions[slices->region_depth - 1], &region) &&
        region.kind == XR_RECORD_REGION)
        xr_json_put_string(writer, ",\"region\":", region.name);
    put_parameters(writer, call, timeline->ops[call->op]);
    if (call->path[0] != '\0')
        xr_json_put_string(writer, ",\"path\":", call->path);
    if (call->sized)
        xr_timeline_put_bytes(timeline, &call->bytes);
    if (call->comm_size != 0)
        put_comm(writer, call);
}

static bool read_own_name(const xr_timeline *timeline, uint64_t call_index, xr_record *name)
{
    return call_index + 1 < timeline->stop &&
           xr_spool_peek(timeline->spool, call_index + 1)->kind == XR_RECORD_NAME &&
           xr_spool_read(timeline->spool, call_index + 1, name) && name->kind == XR_RECORD_NAME;
}

static void put_slice(const drawing *slices, uint64_t index, const xr_record *record, const placement *at)
{
    static const char *const categories[] = {[XR_RECORD_CALL] = "call",
                                             [XR_RECORD_GROUP] = "group",
                                             [XR_RECORD_GRAPH] = "graph",
                                             [XR_RECORD_REGION] = "region",
                                             [XR_RECORD_MEETING] = "meeting"};
    const xr_timeline *timeline = slices->timeline;
    xr_json_writer *writer = timeline->writer;
    xr_record own;
    bool has_own_name = record->kind == XR_RECORD_CALL && read_own_name(timeline, index, &own);
    const char *name = categories[record->kind];
    if (record->kind == XR_RECORD_CALL)
        name = has_own_name ? own.name : timeline->op_names[record->call.op];
    else if (record->kind == XR_RECORD_REGION)
        name = record->name;

    xr_timeline_open_event(timeline, "X", categories[record->kind], name, at->interval.begin);
    xr_json_put_microseconds(writer, ",\"dur\":", at->interval.end - at->interval.begin);
    xr_json_put_count(writer, ",\"tid\":", at->track);
    xr_json_put(writer, ",\"args\":{");
    put_outcome(slices, record, at);
    if (has_own_name)
        xr_json_put_string(writer, ",\"op\":", timeline->op_names[record->call.op]);
    if (record->kind == XR_RECORD_CALL) {
        put_call(slices, &record->call);
    } else if (record->kind == XR_RECORD_MEETING) {
        xr_json_put_string(writer, ",\"op\":", record->call.path);
        put_comm(writer, &record->call);
    }
    xr_json_put(writer, "}}");
}

static void put_record(drawing *slices, uint64_t index)
{
    xr_record record;
    if (!xr_spool_read(slices->timeline->spool, index, &record) || record.kind == XR_RECORD_WINDOW ||
        record.kind == XR_RECORD_NAME)
        return;
    leave_ended_regions(slices, index, record.begin);
    placement at = place(slices, &record);
    put_slice(slices, index, &record, &at);
    if (record.kind == XR_RECORD_REGION) {
        enter_region(slices, index);
    } else if (record.kind == XR_RECORD_GRAPH) {
        slices->graph = (enclosure){at.track, at.interval};
    } else if (record.kind == XR_RECORD_GROUP) {
        slices->group = (enclosure){at.track, at.interval};
        weigh_group(slices, index, record.members);
    }
}

bool xr_slices_put(const xr_timeline *timeline)
{
    drawing *slices = calloc(1, sizeof(*slices));
    if (slices == NULL)
        return false;
    slices->timeline = timeline;
    name_rank(timeline);
    if (timeline->spool->header.rewritten != 0)
        enter_regions_begun_earlier(slices);
    for (uint64_t index = timeline->first; index < timeline->stop; index++)
        put_record(slices, index);
    free(slices);
    return true;
}
