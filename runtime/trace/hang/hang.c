/* Reads the files of a job that stopped, and answers for each rank. */
#include "base/versioned.h"
#include "trace/hang/chains.h"
#include "trace/hang/failed_trace.h"
#include "trace/hang/flight_recorder.h"
#include "trace/hang/gloo_doubts.h"
#include "trace/hang/members.h"
#include "trace/read/document.h"
#include "trace/read/own_trace.h"
#include "trace/read/paths.h"

static const char digits[] = "0123456789";

/* A folder may have both kinds. The dumps know more, and are used if there are any. */
struct xrun_trace_hang {
    xr_hung_job *dumped, *traced;
    xr_hung_job *job;
    int first_failed_rank;
    XR_VECTOR(char *) warnings;
    xr_own_trace reader;
    xr_standings standings;
};

static const char *file_name(const char *path)
{
    return strrchr(path, '/') != NULL ? strrchr(path, '/') + 1 : path;
}

/* The last number in the file's name, or NULL. */
static const char *find_rank(const char *path)
{
    const char *found = NULL;
    for (const char *at = file_name(path); (at = strpbrk(at, digits)) != NULL; at += strspn(at, digits))
        found = at;
    return found;
}

/* As "trace_3" and "trace_3.json" are. */
static bool are_forms_of_one_dump(const char *a, const char *b)
{
    const char *rank = find_rank(b);
    return strncmp(a, b, (size_t)(rank - b) + strspn(rank, digits)) == 0;
}

/* Or -1. */
static int rank_in_name(const char *path)
{
    long rank = find_rank(path) == NULL ? -1 : strtol(find_rank(path), NULL, 10);
    return rank < XR_TRACE_RANKS_MAX ? (int)rank : -1;
}

static xrun_status add_dump(xr_hung_job *job, const char *path, const xr_value *root)
{
    int rank = rank_in_name(path);
    if (rank < 0)
        return xr_fail(XRUN_ERROR_FILE,
                       "a dump does not hold its rank, so the file's name must end with it, from 0 to %d",
                       XR_TRACE_RANKS_MAX - 1);
    const char *earlier = job->ranks[rank].file;
    if (earlier != NULL && are_forms_of_one_dump(earlier, path))
        return XRUN_OK;
    if (earlier != NULL)
        return xr_fail(XRUN_ERROR_FILE, "%s is a dump of rank %d too: give the dumps of one job", earlier,
                       rank);
    XR_TRY(xr_names_keep(&job->names, path, &job->ranks[rank].file));
    job->size = rank < job->size ? job->size : rank + 1;
    return xr_flight_record_add(job, rank, root);
}

static int rank_of(const xr_value *value)
{
    int64_t rank = xr_value_integer(value, -1);
    return rank >= 0 && rank < XR_TRACE_RANKS_MAX ? (int)rank : -1;
}

static void read_endings(xrun_trace_hang *hang, const xr_value *header)
{
    const xr_value *ended = xr_value_get(header, "ended_ranks");
    int failed = rank_of(xr_value_get(header, "first_failed_rank"));
    hang->first_failed_rank = failed >= 0 ? failed : hang->first_failed_rank;
    for (uint32_t i = 0; i < xr_value_length(ended); i++) {
        int rank = rank_of(ended->items[i]);
        if (rank >= 0)
            hang->traced->ranks[rank].has_ended = true;
    }
}

static xrun_status add_document(xrun_trace_hang *hang, const char *path, const xr_value *root,
                                bool found_in_folder)
{
    if (xr_is_flight_record(root))
        return add_dump(hang->dumped, path, root);
    if (!xr_is_own_trace(root))
        return found_in_folder
                   ? XRUN_OK
                   : xr_fail(XRUN_ERROR_FILE, "not a flight-recorder dump, nor a trace of xrun's");
    read_endings(hang, xr_value_get(root, "otherData"));
    return xr_own_trace_check(root);
}

static xrun_status add_element(void *reader, const xr_value *root, const xr_value *element)
{
    return xr_own_trace_add(reader, root, element);
}

static xrun_status warn(xrun_trace_hang *hang, const char *text)
{
    XR_TRY(XR_VECTOR_RESERVE(&hang->warnings, 1));
    char *warning = strdup(text);
    if (warning == NULL)
        return xr_out_of_memory();
    XR_VECTOR_PUSH(&hang->warnings, warning);
    return XRUN_OK;
}

/* A rank that was killed as it wrote leaves half a dump, which must not hide the others. */
static xrun_status pass_over_dump(xrun_trace_hang *hang, const char *path)
{
    int rank = rank_in_name(path);
    if (rank >= 0)
        hang->dumped->ranks[rank].is_unreadable = true;
    return warn(hang, xr_error_message());
}

static xrun_status read_file(void *user, const char *path, bool found_in_folder)
{
    xrun_trace_hang *hang = user;
    xr_failed_trace trace = {.job = hang->traced};
    XR_TRY(xr_names_keep(&hang->traced->names, path, &trace.file));
    hang->reader.sink = (xr_event_sink){xr_failed_trace_add, &trace};
    hang->reader.has_origin = false;
    xr_document document = {0};
    xrun_status status = xr_document_read(path, add_element, &hang->reader, &document);
    if (status == XRUN_ERROR_FILE && found_in_folder && !hang->reader.has_origin)
        status = document.is_foreign || find_rank(path) == NULL ? XRUN_OK : pass_over_dump(hang, path);
    else if (status == XRUN_OK &&
             (status = add_document(hang, path, document.root, found_in_folder)) != XRUN_OK)
        xr_error_record(status, "%s: %s", path, xr_error_message());
    xr_value_arena_free(&document.arena);
    return status;
}

static xrun_status follow_waits(xrun_trace_hang *hang)
{
    XR_TRY(xr_blockers_find(hang->job, &hang->standings));
    return xr_chains_follow(&hang->standings, hang->job);
}

static xrun_status analyse_trace(xrun_trace_hang *hang)
{
    xr_hung_job *job = hang->job;
    bool has_call = false;
    XR_TRY(xr_failed_trace_finish(job, hang->first_failed_rank));
    XR_TRY(follow_waits(hang));
    for (int rank = 0; rank < job->size; rank++) {
        const xr_standing *standing = &hang->standings.ranks[rank];
        if (standing->state == XR_HANG_STUCK && standing->call->failure == XRUN_ERROR_MISMATCH)
            return warn(hang, "a call failed with a mismatch, in something that this trace does not hold; "
                              "the job's error names the rank");
        has_call |= standing->state != XR_HANG_IDLE && standing->state != XR_HANG_MISSING;
    }
    if (has_call || job->exited_rank < 0)
        return XRUN_OK;
    /* No rank was waiting yet when one failed. */
    job->has_exited_rank = true;
    return follow_waits(hang);
}

static xrun_status analyse_gloo_dumps(xrun_trace_hang *hang)
{
    xr_hung_job *job = hang->job;
    bool has_added = false;
    int size = job->size;
    xr_members_finish_solo_calls(job);
    XR_TRY(follow_waits(hang));
    if (job->size == size)
        XR_TRY(xr_members_guess(job, &hang->standings, &has_added));
    /* Any call that the ranks end in may have lacked a new member. */
    if (has_added || job->size != size)
        XR_TRY(follow_waits(hang));
    const char *doubt = xr_gloo_doubt(job, &hang->standings);
    return doubt != NULL ? warn(hang, doubt) : XRUN_OK;
}

static xrun_status analyse(xrun_trace_hang *hang, const char *const *paths, size_t count)
{
    hang->first_failed_rank = -1;
    hang->dumped = calloc(1, sizeof(xr_hung_job));
    hang->traced = calloc(1, sizeof(xr_hung_job));
    if (hang->dumped == NULL || hang->traced == NULL)
        return xr_out_of_memory();
    XR_TRY(xr_paths_visit(paths, count, read_file, hang));
    hang->job = hang->dumped->size != 0 ? hang->dumped : hang->traced;
    if (hang->job->size == 0 && hang->warnings.count != 0)
        return xr_fail(XRUN_ERROR_FILE, "%s", hang->warnings.items[0]);
    if (hang->job->size == 0)
        return xr_fail(XRUN_ERROR_FILE, "found no flight-recorder dump, and no rank's trace, in %s",
                       count == 1 ? paths[0] : "those paths");
    if (hang->job == hang->traced)
        return analyse_trace(hang);
    XR_TRY(hang->job->has_gloo ? analyse_gloo_dumps(hang) : follow_waits(hang));
    return hang->job->doubt[0] != '\0' ? warn(hang, hang->job->doubt) : XRUN_OK;
}

xrun_status xrun_trace_find_hang(const char *const *paths, size_t count, xrun_trace_hang **hang)
{
    XR_REQUIRE(paths);
    XR_REQUIRE(hang);
    xrun_trace_hang *made = calloc(1, sizeof(*made));
    if (made == NULL)
        return xr_out_of_memory();
    xrun_status status = analyse(made, paths, count);
    if (status == XRUN_OK)
        *hang = made;
    else
        xrun_trace_hang_destroy(made);
    return status;
}

void xrun_trace_hang_destroy(xrun_trace_hang *hang)
{
    if (hang == NULL)
        return;
    for (size_t i = 0; i < hang->warnings.count; i++)
        free(hang->warnings.items[i]);
    free(hang->warnings.items);
    free(hang->standings.blockers.items);
    xr_hung_job_destroy(hang->dumped);
    xr_hung_job_destroy(hang->traced);
    free(hang);
}

int xrun_trace_hang_rank_count(const xrun_trace_hang *hang)
{
    return hang == NULL ? 0 : hang->job->size;
}

xrun_status xrun_trace_hang_describe(const xrun_trace_hang *hang, int rank, xrun_trace_hang_rank *found)
{
    static const char *const states[] = {
        [XR_HANG_IDLE] = "idle",       [XR_HANG_MISSING] = "missing",   [XR_HANG_EXITED] = "exited",
        [XR_HANG_STALLED] = "stalled", [XR_HANG_MISMATCH] = "mismatch", [XR_HANG_DEADLOCK] = "deadlock",
        [XR_HANG_STUCK] = "stuck",     [XR_HANG_WAITING] = "waiting",
    };
    XR_REQUIRE(hang);
    if (rank < 0 || rank >= hang->job->size)
        return xr_fail(XRUN_ERROR_ARGUMENT, "rank %d is out of range: there are %d", rank, hang->job->size);
    const xr_standing *standing = &hang->standings.ranks[rank];
    const xr_part *call = standing->call;
    xrun_trace_hang_rank result = {
        .struct_size = sizeof(result),
        .state = states[standing->state],
        .culprit = standing->is_culprit,
        .distance = standing->distance,
        .waits_for =
            standing->blocker_count == 0 ? NULL : hang->standings.blockers.items + standing->first_blocker,
        .wait_count = standing->blocker_count,
    };
    if (call != NULL) {
        result.call = call->name;
        result.group = hang->job->groups.items[call->group].label;
        result.sequence = call->sequence;
        result.elements = call->elements;
        result.dtype = call->dtype;
        result.options = call->options;
        result.site = call->site;
    }
    return XR_STRUCT_WRITE(xrun_trace_hang_rank, found, &result);
}

const char *xrun_trace_hang_warning(const xrun_trace_hang *hang, int index)
{
    return hang != NULL && index >= 0 && (size_t)index < hang->warnings.count ? hang->warnings.items[index]
                                                                              : NULL;
}
