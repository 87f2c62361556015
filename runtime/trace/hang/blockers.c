#include "trace/hang/blockers.h"

#include "trace/hang/latecomers.h"

#include <string.h>

/* What a collective's members have done about it. */
typedef struct {
    xr_part *parts;
    bool is_examined;
    bool lacks_member; /* one that has a record never made the call */
    bool lacks_record; /* a member has none */
    bool was_passed;   /* a member has finished it */
    bool was_given_up; /* a member has failed in it */
    bool has_returned; /* on a member, which may have timed out */
    bool is_pending;   /* on a member */
    bool is_running;   /* on some GPU */
    bool is_mismatched;
    bool has_list;
    size_t first_blocker;
    int blocker_count;
} collective;

typedef struct {
    xr_hung_job *job;
    xr_standings *standings;
    XR_VECTOR(collective) collectives;
    xr_lookup collectives_by_key; /* one more than the index */
    xr_lookup first_mismatches;   /* by series: likewise */
    int recorded_size;
    bool may_grow;
    bool is_hung;       /* beyond doubt, so that it is right to look for members that no record shows */
    bool has_lost_rank; /* some rank left no record, and may belong to any group that lists no members */
    const xr_part *part_of[XR_TRACE_RANKS_MAX];   /* in the collective that is being looked at */
    const xr_part *differing[XR_TRACE_RANKS_MAX]; /* a send or receive that its other end does not fit */
} search;

static bool is_pairwise(const xr_part *part)
{
    return xr_operation_is_pairwise(part->op);
}

static bool is_unfinished(const xr_part *part)
{
    return part->state == XR_PART_PENDING || part->state == XR_PART_FAILED;
}

static bool has_record(const search *self, int rank)
{
    return self->job->ranks[rank].file != NULL;
}

static collective *collective_of(const search *self, const xr_part *part)
{
    return &self->collectives
                .items[xr_lookup_get(&self->collectives_by_key, xr_key(part->series, part->sequence)) - 1];
}

static xrun_status gather_part(search *self, xr_part *part)
{
    uint64_t *place = NULL;
    XR_TRY(xr_lookup_at(&self->collectives_by_key, xr_key(part->series, part->sequence), &place));
    if (*place == 0) {
        XR_TRY(XR_VECTOR_RESERVE(&self->collectives, 1));
        XR_VECTOR_PUSH(&self->collectives, (collective){0});
        *place = self->collectives.count;
    }
    collective *call = &self->collectives.items[*place - 1];
    /* A rank's numbers start again when a group is made anew under its old name. The latest call counts. */
    part->next = call->parts != NULL && call->parts->rank == part->rank ? call->parts->next : call->parts;
    call->parts = part;
    return XRUN_OK;
}

static xrun_status gather(search *self)
{
    xr_hung_job *job = self->job;
    for (int rank = 0; rank < job->size; rank++) {
        for (size_t i = 0; i < job->ranks[rank].parts.count; i++) {
            if (!is_pairwise(&job->ranks[rank].parts.items[i]))
                XR_TRY(gather_part(self, &job->ranks[rank].parts.items[i]));
        }
    }
    for (uint32_t group = 0; group < job->groups.count; group++) {
        bool has_everyone = job->groups.items[group].is_world || job->groups.items[group].size == job->size;
        for (int rank = 0; has_everyone && rank < job->size; rank++)
            XR_TRY(xr_hung_job_join(job, group, rank, -1));
    }
    return XRUN_OK;
}

static bool are_alike(const xr_part *a, const xr_part *b)
{
    return a->name == b->name && a->dtype == b->dtype && a->elements == b->elements &&
           a->options == b->options;
}

/* A call that has ended well everywhere is not what the job hangs on, whatever its sizes. */
static bool has_differing_parts(const collective *call)
{
    bool differs = false;
    bool is_done = true;
    for (const xr_part *part = call->parts; part != NULL; part = part->next) {
        if (!part->is_comparable)
            return false;
        differs |= !are_alike(part, call->parts) || part->is_blamed != call->parts->is_blamed;
        is_done &= part->state == XR_PART_DONE && part->name == call->parts->name;
    }
    return differs && !is_done;
}

/* Boyer and Moore's vote. NULL if no form of the call has more than half. */
static const xr_part *majority_of(const collective *call)
{
    const xr_part *candidate = call->parts;
    int lead = 0;
    for (const xr_part *part = call->parts; part != NULL; part = part->next) {
        candidate = lead == 0 ? part : candidate;
        lead += are_alike(part, candidate) ? 1 : -1;
    }
    lead = 0;
    for (const xr_part *part = call->parts; part != NULL; part = part->next)
        lead += are_alike(part, candidate) ? 1 : -1;
    return lead > 0 ? candidate : NULL;
}

/* After one mismatch a series is out of step, so only its first counts. */
static xrun_status find_mismatches(search *self)
{
    for (size_t i = 0; i < self->collectives.count; i++) {
        const collective *call = &self->collectives.items[i];
        uint64_t *first = NULL;
        if (!has_differing_parts(call))
            continue;
        XR_TRY(xr_lookup_at(&self->first_mismatches, call->parts->series, &first));
        if (*first == 0 || call->parts->sequence < self->collectives.items[*first - 1].parts->sequence)
            *first = i + 1;
    }
    for (size_t i = 0; i < self->collectives.count; i++) {
        collective *call = &self->collectives.items[i];
        call->is_mismatched = xr_lookup_get(&self->first_mismatches, call->parts->series) == i + 1;
        const xr_part *usual = call->is_mismatched ? majority_of(call) : NULL;
        for (const xr_part *part = call->parts; call->is_mismatched && part != NULL; part = part->next) {
            if (usual == NULL || !are_alike(part, usual) || part->is_blamed)
                self->standings->ranks[part->rank] = (xr_standing){XR_HANG_MISMATCH, .call = part};
        }
    }
    return XRUN_OK;
}

static bool is_out_of_step(const search *self, const xr_part *call, int rank)
{
    const xr_standing *standing = &self->standings->ranks[rank];
    return standing->state == XR_HANG_MISMATCH && standing->call->series == call->series &&
           standing->call->sequence <= call->sequence;
}

static void index_parts(search *self, const collective *call, bool present)
{
    for (const xr_part *part = call->parts; part != NULL; part = part->next)
        self->part_of[part->rank] = present ? part : NULL;
}

/* Of the collective that is indexed. */
static bool is_absent(const search *self, const xr_part *one, int member)
{
    return is_out_of_step(self, one, member) || !xr_hung_job_has_posted(self->job, one, member) ||
           (self->part_of[member] != NULL && self->part_of[member]->is_late);
}

static const xr_hang_group *group_of(const search *self, const xr_part *part)
{
    return &self->job->groups.items[part->group];
}

static bool has_unknown_members(const xr_hang_group *group)
{
    return group->size == 0 || group->members.count < (size_t)group->size;
}

static bool is_last(const search *self, const xr_part *part)
{
    const xr_hang_rank *rank = &self->job->ranks[part->rank];
    return part == &rank->parts.items[rank->parts.count - 1];
}

/* Gloo retires a call that has timed out, so only a later call shows that one has succeeded. */
static bool has_passed(const search *self, const xr_part *part)
{
    return part->state == XR_PART_DONE || (part->state == XR_PART_RETURNED && !is_last(self, part));
}

static const collective *examine(search *self, const xr_part *one)
{
    collective *call = collective_of(self, one);
    if (call->is_examined)
        return call;
    call->is_examined = true;
    const xr_hang_group *group = group_of(self, one);
    index_parts(self, call, true);
    for (size_t i = 0; i < group->members.count; i++) {
        int member = group->members.items[i];
        const xr_part *part = self->part_of[member];
        if (!has_record(self, member))
            call->lacks_record = true;
        else if (is_absent(self, one, member))
            call->lacks_member = true;
        else if (part == NULL || has_passed(self, part))
            call->was_passed = true;
        call->was_given_up |= part != NULL && part->state == XR_PART_FAILED;
        call->has_returned |= part != NULL && part->state == XR_PART_RETURNED;
        call->is_running |= part != NULL && part->is_running;
        call->is_pending |= part != NULL && part->state == XR_PART_PENDING;
    }
    index_parts(self, call, false);
    /* Members that no record shows. */
    if (group->size == 0 ? self->has_lost_rank : has_unknown_members(group))
        call->lacks_record = true;
    return call;
}

/* Only where some rank has got no further: it takes a few earlier calls to compare the clocks. */
static void mark_latecomers(search *self, const collective *call)
{
    const xr_part *part = call->parts;
    while (part != NULL && part->state != XR_PART_PENDING && !is_last(self, part))
        part = part->next;
    if (part != NULL && call->parts->next != NULL)
        xr_latecomers_mark(self->job, call->parts);
}

/*
 * Gloo's worker wakes the caller first and retires the entry afterwards, maybe many calls later. So a part is
 * over if all have come, and a peer has gone on, or has returned while the part's own rank went on.
 */
static void retire_overdue(search *self, collective *call)
{
    examine(self, call->parts);
    if (!call->is_pending || call->lacks_member)
        return;
    for (xr_part *part = call->parts; part != NULL; part = part->next) {
        if (part->state == XR_PART_PENDING &&
            (call->was_passed || (call->has_returned && !is_last(self, part))))
            part->state = XR_PART_RETURNED;
    }
    *call = (collective){call->parts, .is_mismatched = call->is_mismatched};
}

/* In the others a root, or a rank that only gives, may finish before the rest have come. */
static bool needs_all(const xr_part *part)
{
    return part->op != XR_OTHER_OPERATION && !is_pairwise(part) && !xr_operation_has(part->op, XR_ROOTED);
}

/* A call that has returned cannot have succeeded if a member never made it. */
static bool holds_up(search *self, const xr_part *part)
{
    if (part->state == XR_PART_DONE || is_pairwise(part))
        return is_unfinished(part);
    const collective *call = examine(self, part);
    if (part->state == XR_PART_FAILED)
        return call->lacks_member || !call->was_passed || !needs_all(part);
    if (part->state == XR_PART_PENDING || call->is_mismatched)
        return true;
    return (call->lacks_member && (needs_all(part) || is_last(self, part))) ||
           ((call->lacks_record || call->is_pending) && !call->was_passed && is_last(self, part));
}

/*
 * Its peers have finished the call, so it took part, and its GPU or its process has stopped since. Or they
 * are in the call, and its GPU has not started it although no other call is in the way.
 */
static bool shows_stall(search *self, const xr_part *part, bool is_first)
{
    if ((part->state != XR_PART_PENDING && part->state != XR_PART_QUEUED) || !needs_all(part))
        return false;
    const collective *call = examine(self, part);
    return !call->lacks_member && ((part->state == XR_PART_PENDING && call->was_passed) ||
                                   (is_first && call->is_running && !part->is_running));
}

static void find_call(search *self, int rank)
{
    const xr_hang_rank *record = &self->job->ranks[rank];
    xr_standing *standing = &self->standings->ranks[rank];
    if (standing->state == XR_HANG_MISMATCH)
        return;
    standing->state = has_record(self, rank) ? XR_HANG_IDLE : XR_HANG_MISSING;
    for (size_t i = 0; i < record->parts.count && standing->state != XR_HANG_STALLED; i++) {
        const xr_part *part = &record->parts.items[i];
        if (part->is_late)
            break;
        if (shows_stall(self, part, standing->state == XR_HANG_IDLE))
            *standing = (xr_standing){XR_HANG_STALLED, .call = part};
        else if (standing->state == XR_HANG_IDLE)
            *standing = (xr_standing){holds_up(self, part) ? XR_HANG_WAITING : XR_HANG_IDLE, .call = part};
    }
}

/* A call that all known members have made, and some have left, may just be ending. */
static bool shows_hang(search *self, const xr_standing *standing)
{
    if (standing->state != XR_HANG_WAITING || is_pairwise(standing->call))
        return standing->state != XR_HANG_IDLE;
    const collective *call = examine(self, standing->call);
    return call->lacks_member || call->lacks_record || !call->has_returned;
}

static bool has_reached(const search *self, const xr_part *part)
{
    const xr_standing *standing = &self->standings->ranks[part->rank];
    bool is_in_a_call = standing->state == XR_HANG_WAITING || standing->state == XR_HANG_STUCK;
    return is_in_a_call && standing->call->batch == part->batch;
}

static xrun_status add_blocker(search *self, int rank)
{
    XR_TRY(XR_VECTOR_RESERVE(&self->standings->blockers, 1));
    XR_VECTOR_PUSH(&self->standings->blockers, rank);
    return XRUN_OK;
}

static xrun_status add_all_in_state(search *self, xr_hang_state state, const xr_part *call)
{
    for (int rank = 0; rank < self->recorded_size; rank++) {
        if (self->standings->ranks[rank].state == state && rank != call->rank &&
            (is_pairwise(call) ||
             (!xr_hung_job_has_posted(self->job, call, rank) &&
              (state == XR_HANG_MISSING || xr_hung_job_may_belong(self->job, call, rank)))))
            XR_TRY(add_blocker(self, rank));
    }
    return XRUN_OK;
}

/* The call lacks nobody who is known to belong to its group. So it lacks a rank that has never used it. */
static xrun_status add_unknown_members(search *self, const xr_part *call)
{
    size_t before = self->standings->blockers.count;
    XR_TRY(add_all_in_state(self, XR_HANG_MISSING, call));
    if (self->standings->blockers.count == before)
        XR_TRY(add_all_in_state(self, XR_HANG_IDLE, call));
    if (self->standings->blockers.count != before || !self->may_grow)
        return XRUN_OK;
    self->job->size = self->recorded_size + 1;
    self->standings->ranks[self->recorded_size].state = XR_HANG_MISSING;
    return add_blocker(self, self->recorded_size);
}

/* A member without a record is suspected only if all those with one have made the call. */
static xrun_status list_members(search *self, const xr_part *one, const collective *call)
{
    const xr_hang_group *group = group_of(self, one);
    for (size_t i = 0; i < group->members.count; i++) {
        int member = group->members.items[i];
        const xr_part *part = self->part_of[member];
        bool blocks = !call->lacks_member;
        if (has_record(self, member))
            blocks = is_absent(self, one, member) ||
                     (part != NULL &&
                      (is_unfinished(part) || (part->state == XR_PART_QUEUED && call->is_pending)) &&
                      !has_reached(self, part));
        if (blocks)
            XR_TRY(add_blocker(self, member));
    }
    return XRUN_OK;
}

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Sorts what was added from `first` on, and drops repeats. Returns how many are left. */
static int close_list(search *self, size_t first)
{
    size_t added = self->standings->blockers.count - first;
    if (added == 0)
        return 0;
    int *list = self->standings->blockers.items + first;
    int count = 1;
    qsort(list, added, sizeof(int), ascending);
    for (size_t i = 1; i < added; i++) {
        if (list[i] != list[count - 1])
            list[count++] = list[i];
    }
    self->standings->blockers.count = first + (size_t)count;
    return count;
}

static xrun_status list_collective(search *self, const xr_part *one, collective *call)
{
    if (call->has_list)
        return XRUN_OK;
    call->has_list = true;
    call->first_blocker = self->standings->blockers.count;
    index_parts(self, call, true);
    xrun_status status = list_members(self, one, call);
    index_parts(self, call, false);
    XR_TRY(status);
    if (self->standings->blockers.count == call->first_blocker && self->is_hung &&
        has_unknown_members(group_of(self, one)))
        XR_TRY(add_unknown_members(self, one));
    /* All came, and some gave up. Those that never came back are what they gave up on. */
    bool has_none = self->standings->blockers.count == call->first_blocker;
    for (const xr_part *part = call->parts; has_none && call->was_given_up && part != NULL;
         part = part->next) {
        if (part->state != XR_PART_PENDING)
            continue;
        self->standings->ranks[part->rank].state = XR_HANG_STALLED;
        XR_TRY(add_blocker(self, part->rank));
    }
    call->blocker_count = close_list(self, call->first_blocker);
    return XRUN_OK;
}

/* The other end of a send or receive, if the peer has reached it. */
static const xr_part *counterpart_of(const search *self, const xr_part *part, int peer)
{
    const xr_hang_rank *record = &self->job->ranks[peer];
    const xr_part *other = self->standings->ranks[peer].call;
    for (; other != NULL && other < record->parts.items + record->parts.count && has_reached(self, other);
         other++) {
        if (is_pairwise(other) && other->op != part->op && other->group == part->group &&
            is_unfinished(other) && xr_hung_job_member(self->job, other->group, other->peer) == part->rank)
            return other;
    }
    return NULL;
}

static xrun_status list_peer(search *self, const xr_part *part, const xr_part **differing)
{
    int peer = xr_hung_job_member(self->job, part->group, part->peer);
    if (peer < 0)
        return add_unknown_members(self, part);
    const xr_part *other = counterpart_of(self, part, peer);
    if (other == NULL || (part->state == XR_PART_FAILED && other->state == XR_PART_PENDING))
        return add_blocker(self, peer);
    if (other->elements != part->elements || other->dtype != part->dtype)
        *differing = part;
    return XRUN_OK;
}

/* The calls of a batch wait together. */
static xrun_status list_batch(search *self, xr_standing *standing, const xr_part **differing)
{
    const xr_hang_rank *record = &self->job->ranks[standing->call->rank];
    const xr_part *stop = standing->call;
    for (; stop < record->parts.items + record->parts.count && stop->batch == standing->call->batch; stop++) {
        if (is_pairwise(stop) || !holds_up(self, stop))
            continue;
        collective *call = collective_of(self, stop);
        XR_TRY(list_collective(self, stop, call));
        standing->first_blocker = call->first_blocker;
        standing->blocker_count = call->blocker_count;
        if (call->blocker_count != 0)
            return XRUN_OK;
    }
    standing->first_blocker = self->standings->blockers.count;
    for (const xr_part *part = standing->call; part < stop; part++) {
        if (is_pairwise(part) && is_unfinished(part))
            XR_TRY(list_peer(self, part, differing));
    }
    standing->blocker_count = close_list(self, standing->first_blocker);
    return XRUN_OK;
}

static xrun_status list_blockers(search *self, int rank)
{
    xr_standing *standing = &self->standings->ranks[rank];
    const xr_part *differing = NULL;
    if (standing->state == XR_HANG_WAITING)
        XR_TRY(list_batch(self, standing, &differing));
    self->differing[rank] = differing;
    return XRUN_OK;
}

/* Only now, because the lists above depend on who is waiting. */
static void settle_unblocked(search *self, int rank)
{
    xr_standing *standing = &self->standings->ranks[rank];
    if (standing->state != XR_HANG_WAITING)
        standing->blocker_count = 0;
    else if (self->differing[rank] != NULL)
        *standing = (xr_standing){XR_HANG_MISMATCH, .call = self->differing[rank]};
    else if (standing->blocker_count == 0 && !is_pairwise(standing->call) &&
             examine(self, standing->call)->was_passed)
        standing->state = standing->call->state == XR_PART_PENDING ? XR_HANG_STALLED : XR_HANG_IDLE;
    else if (standing->blocker_count == 0)
        standing->state = XR_HANG_STUCK;
}

/* The others heard of its end wherever they were, so who had come and who had not means nothing. */
static xrun_status blame_exit(search *self)
{
    XR_TRY(add_blocker(self, self->job->exited_rank));
    for (int rank = 0; rank < self->job->size; rank++) {
        const xr_hang_rank *record = &self->job->ranks[rank];
        xr_standing *standing = &self->standings->ranks[rank];
        for (size_t i = 0; i < record->parts.count && standing->state == XR_HANG_IDLE; i++) {
            const xr_part *part = &record->parts.items[i];
            *standing = is_unfinished(part) ? (xr_standing){XR_HANG_WAITING, part, .blocker_count = 1}
                                            : (xr_standing){XR_HANG_IDLE, .call = part};
        }
        if (rank == self->job->exited_rank)
            *standing = (xr_standing){XR_HANG_EXITED, .call = standing->call};
    }
    return XRUN_OK;
}

static xrun_status find(search *self)
{
    if (self->job->has_exited_rank)
        return blame_exit(self);
    XR_TRY(gather(self));
    XR_TRY(find_mismatches(self));
    for (int rank = 0; rank < self->recorded_size; rank++)
        self->has_lost_rank |= !has_record(self, rank);
    for (size_t i = 0; i < self->collectives.count; i++) {
        mark_latecomers(self, &self->collectives.items[i]);
        if (self->job->has_gloo)
            retire_overdue(self, &self->collectives.items[i]);
    }
    for (int rank = 0; rank < self->recorded_size; rank++) {
        find_call(self, rank);
        self->is_hung |= shows_hang(self, &self->standings->ranks[rank]);
    }
    for (int rank = 0; rank < self->recorded_size; rank++)
        XR_TRY(list_blockers(self, rank));
    for (int rank = 0; rank < self->recorded_size; rank++)
        settle_unblocked(self, rank);
    return XRUN_OK;
}

xrun_status xr_blockers_find(xr_hung_job *job, xr_standings *standings)
{
    search *self = calloc(1, sizeof(*self));
    if (self == NULL)
        return xr_out_of_memory();
    self->job = job;
    self->standings = standings;
    self->recorded_size = job->size;
    self->may_grow = xr_hung_job_may_grow(job);
    standings->blockers.count = 0;
    memset(standings->ranks, 0, (size_t)job->size * sizeof(xr_standing));
    xrun_status status = find(self);
    free(self->collectives.items);
    xr_lookup_free(&self->collectives_by_key);
    xr_lookup_free(&self->first_mismatches);
    free(self);
    return status;
}
