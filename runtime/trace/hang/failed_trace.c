#include "trace/hang/failed_trace.h"

#include "base/text.h"

/* The failures that say something of their own. Any other is taken for a timeout. */
static xrun_status failure_of(const char *status)
{
    if (strcmp(status, xrun_status_name(XRUN_ERROR_PEER)) == 0)
        return XRUN_ERROR_PEER;
    return strcmp(status, xrun_status_name(XRUN_ERROR_MISMATCH)) == 0 ? XRUN_ERROR_MISMATCH
                                                                      : XRUN_ERROR_TIMEOUT;
}

static void read_outcome(const xr_trace_event *event, xr_part *part)
{
    bool is_unfinished = strcmp(event->status, "unfinished") == 0;
    if (event->status[0] != '\0' && !is_unfinished) {
        part->state = XR_PART_FAILED;
        part->failure = (uint8_t)failure_of(event->status);
    } else if (is_unfinished && event->replayed) {
        part->state =
            XR_PART_RETURNED; /* it may have ended: a killed rank does not say how far a replay came */
    } else if (is_unfinished || event->running) {
        part->state = XR_PART_PENDING;
    } else {
        part->state = event->timed ? XR_PART_DONE : XR_PART_QUEUED;
    }
    part->is_running = event->running;
    part->begin = event->begin;
    part->end = event->begin + event->duration;
}

static xrun_status keep_options(xr_hung_job *job, const xr_trace_event *event, xr_part *part)
{
    char options[64];
    xr_text text = xr_text_over(options, sizeof(options));
    xr_text_add(&text, "%s", event->reduction);
    if (event->root >= 0)
        xr_text_add(&text, "%sroot %d", text.length != 0 ? ", " : "", event->root);
    return text.length != 0 ? xr_names_keep(&job->names, options, &part->options) : XRUN_OK;
}

static xrun_status add_part(xr_hung_job *job, const xr_trace_event *event)
{
    const xr_hang_rank *rank = &job->ranks[event->rank];
    bool is_meeting = event->kind == XR_EVENT_MEETING;
    xr_part part = {
        .sequence = event->sequence,
        .elements = event->op == XR_ALL_TO_ALL ? 0 : event->count,
        .batch = (uint32_t)rank->parts.count,
        .rank = event->rank,
        .peer = event->peer,
        .op = (uint8_t)(is_meeting ? XR_CALL_BARRIER : event->op),
        .is_comparable = true,
        .is_blamed = event->blamed,
    };
    read_outcome(event, &part);
    const xr_part *previous = rank->parts.count == 0 ? NULL : &rank->parts.items[rank->parts.count - 1];
    if (previous != NULL && previous->begin == part.begin && !event->replayed)
        part.batch = previous->batch;
    XR_TRY(xr_names_keep(&job->names, event->name, &part.name));
    if (event->dtype[0] != '\0')
        XR_TRY(xr_names_keep(&job->names, event->dtype, &part.dtype));
    XR_TRY(keep_options(job, event, &part));
    XR_TRY(xr_hung_job_group(job, event->comm, &part.group));
    xr_hang_group *group = &job->groups.items[part.group];
    group->size = event->comm_size;
    group->is_world = strcmp(event->comm, "world") == 0;
    if (job->size < group->size)
        job->size = group->size;
    part.series = xr_key(part.group, part.op);
    XR_TRY(xr_hung_job_join(job, part.group, event->rank, event->comm_rank));
    return xr_hung_job_add(job, &part);
}

xrun_status xr_failed_trace_add(void *user, const xr_trace_event *event)
{
    const xr_failed_trace *trace = user;
    xr_hung_job *job = trace->job;
    xr_hang_rank *rank = &job->ranks[event->rank];
    if (rank->file != NULL && rank->file != trace->file)
        return xr_fail(XRUN_ERROR_FILE, "rank %d is in %s too: give the traces of one job", event->rank,
                       rank->file);
    rank->file = trace->file;
    job->size = event->rank < job->size ? job->size : event->rank + 1;
    return event->comm_size > 1 ? add_part(job, event) : XRUN_OK;
}

/* A script may catch an error and carry on. Returns the earliest failure that its rank did not get past. */
static const xr_part *forget_caught_failures(xr_hang_rank *rank)
{
    const xr_part *earliest = NULL;
    int64_t latest_success = INT64_MIN;
    for (size_t i = rank->parts.count; i-- > 0;) {
        xr_part *part = &rank->parts.items[i];
        if (part->state == XR_PART_DONE && part->begin > latest_success)
            latest_success = part->begin;
        if (part->state == XR_PART_FAILED && part->end <= latest_success) {
            part->state = XR_PART_DONE;
            part->is_comparable = false;
        }
        /* What a failed replay never reached has no length, and says nothing about when it failed. */
        if (part->state == XR_PART_FAILED && (earliest == NULL || earliest->end == earliest->begin ||
                                              (part->end != part->begin && part->end < earliest->end)))
            earliest = part;
    }
    return earliest;
}

/* A rank that comes after the others have given up fails too, but it is the one that they waited for. */
static xrun_status keep_calls_until(xr_hung_job *job, xr_hang_rank *rank, int64_t moment)
{
    size_t kept = 0;
    for (size_t i = 0; i < rank->parts.count; i++) {
        const xr_part *part = &rank->parts.items[i];
        if (part->begin > moment && part->failure != XRUN_ERROR_MISMATCH)
            continue;
        if (!xr_operation_is_pairwise(part->op))
            XR_TRY(xr_hung_job_note_posted(job, part->series, part->rank, part->sequence));
        rank->parts.items[kept++] = *part;
    }
    rank->parts.count = kept;
    return XRUN_OK;
}

/* A rank that had ended without an error, though the call needed it. Or -1. */
static int find_leaver(const xr_hung_job *job, const xr_part *call)
{
    if (xr_operation_is_pairwise(call->op)) {
        int peer = xr_hung_job_member(job, call->group, call->peer);
        return peer >= 0 && job->ranks[peer].has_ended ? peer : -1;
    }
    for (int rank = 0; rank < job->size; rank++) {
        if (job->ranks[rank].has_ended && xr_hung_job_is_member(job, call->group, rank) &&
            !xr_hung_job_has_posted(job, call, rank))
            return rank;
    }
    return -1;
}

/* Any rank's call will do. One that is refused because the communicator has failed already is not traced. */
static int find_first_leaver(const xr_hung_job *job)
{
    for (int rank = 0; rank < job->size; rank++) {
        for (size_t i = 0; i < job->ranks[rank].parts.count; i++) {
            const xr_part *part = &job->ranks[rank].parts.items[i];
            int leaver = part->state == XR_PART_FAILED ? find_leaver(job, part) : -1;
            if (leaver >= 0)
                return leaver;
        }
    }
    return -1;
}

xrun_status xr_failed_trace_finish(xr_hung_job *job, int first_failed_rank)
{
    xr_part first = {.end = INT64_MAX};
    bool was_waiting = false;
    for (int rank = 0; rank < job->size; rank++) {
        const xr_part *failure = forget_caught_failures(&job->ranks[rank]);
        if (failure != NULL && failure->end != failure->begin && failure->end < first.end)
            first = *failure;
        else if (failure != NULL && first.failure == XRUN_OK)
            first.failure = failure->failure;
        was_waiting |= failure != NULL && rank == first_failed_rank;
    }
    for (int rank = 0; rank < job->size; rank++)
        XR_TRY(keep_calls_until(job, &job->ranks[rank], first.end));
    int leaver = first.failure == XRUN_ERROR_PEER ? find_first_leaver(job) : -1;
    job->exited_rank = leaver >= 0 ? leaver : first_failed_rank < job->size ? first_failed_rank : -1;
    job->has_exited_rank =
        first.failure == XRUN_ERROR_PEER && job->exited_rank >= 0 && (leaver >= 0 || !was_waiting);
    return XRUN_OK;
}
