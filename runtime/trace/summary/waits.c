#include "trace/summary/waits.h"

#include "base/clock.h"
#include "base/search.h"
#include "base/size.h"
#include "trace/read/lookup.h"

#include <math.h>
#include <string.h>

/* Well above the error with which a GPU's times are put on the host's clock. */
static const int64_t skew_tolerance = XR_MILLISECOND;

/* A rank is slow, and not just taking its turn, if it works half as long again as another or waits a third
 * less. */
static const double clear_share = 0.5;

/* With fewer calls there is no pipeline to speak of, and the first message counts like any other. */
enum { PIPELINE_CALLS_MIN = 4 };

static uint64_t both_ends(uint64_t first, uint64_t second)
{
    return first << 32 | second;
}

static bool ends_together(xr_operation op)
{
    return op == XR_ALL_REDUCE || op == XR_ALL_GATHER || op == XR_REDUCE_SCATTER;
}

xrun_status xr_waits_add(xr_waits *waits, const xr_trace_event *event, uint32_t row)
{
    bool is_pairwise = xr_operation_is_pairwise(event->op);
    bool is_known = event->comm[0] != '\0';
    if (!is_pairwise && event->comm_size > waits->widest)
        waits->widest = event->comm_size;
    if (event->kind == XR_EVENT_RANK || event->comm_size < 2 ||
        (is_pairwise && is_known && event->peer == event->comm_rank))
        return XRUN_OK;
    bool timed_out = strcmp(event->status, xrun_status_name(XRUN_ERROR_TIMEOUT)) == 0;
    waits->parts++;
    waits->unplaced += !is_known;
    if (!(event->status[0] == '\0' ? event->timed : timed_out && event->duration != 0)) {
        waits->unmatched++;
        return XRUN_OK;
    }
    uint64_t comm = xr_hash(0, event->comm, strlen(event->comm));
    xr_arrival arrival = {
        .series = xr_key(comm, event->kind == XR_EVENT_MEETING ? XR_CALL_BARRIER : event->op),
        .link = comm,
        .begin = event->begin,
        .duration = event->duration,
        .share = event->share,
        .sequence = event->sequence,
        .row = row,
        .parties = is_pairwise ? 2 : (uint32_t)event->comm_size,
        .rank = (uint16_t)event->rank,
        .timed_out = timed_out,
        .is_meeting = event->kind == XR_EVENT_MEETING,
        .is_pairwise = is_pairwise,
        .needs_all = ends_together(event->op),
    };
    if (is_pairwise) {
        uint64_t from = (uint64_t)(event->op == XR_SEND ? event->comm_rank : event->peer);
        uint64_t to = (uint64_t)(event->op == XR_SEND ? event->peer : event->comm_rank);
        arrival.series = xr_key(~comm, both_ends(from, to));
        arrival.link = xr_key(comm, both_ends(xr_min(from, to), xr_max(from, to)));
    }
    /* In a series of its own it matches nothing, but its time is still known not to be work. */
    if (!is_known)
        arrival.series = xr_key(comm, ~waits->parts);
    XR_TRY(XR_VECTOR_RESERVE(&waits->arrivals, 1));
    XR_VECTOR_PUSH(&waits->arrivals, arrival);
    return XRUN_OK;
}

/* The parts of one call, in order of arrival. */
typedef struct {
    const xr_arrival *parts;
    uint32_t count;
} call;

typedef struct {
    uint64_t waited;    /* in all, so far */
    int64_t waited_to;  /* calls of a group, or on several streams, wait at the same time */
    size_t latest_call; /* one more than the index of the call that it was last found in */
    bool has_timed_out;
    double waited_since_start, in_calls; /* the latter also has their transfer, which is no work of its own */
    int64_t in_calls_to;
    double at_first_messages;
    xr_delays at_later_messages; /* these two are charges that may not stand */
} rank_state;

typedef struct {
    xr_waits *waits;
    xr_wait_fn *note_wait;
    void *user;
    XR_VECTOR(call) calls;
    xr_lookup waited_at_link;  /* by link and rank: `waited`, when it was last there */
    xr_lookup charged_at_link; /* likewise its charges */
    bool has_started;
    int64_t start;
    int present_ranks;
    int64_t sum_of_ranks;
    rank_state ranks[XR_TRACE_RANKS_MAX];
    /* For each part of one call. */
    double unhindered[XR_TRACE_RANKS_MAX], charged_elsewhere[XR_TRACE_RANKS_MAX], sorted[XR_TRACE_RANKS_MAX];
} sweep;

static int by_call(const void *first, const void *second)
{
    const xr_arrival *a = first;
    const xr_arrival *b = second;
    if (a->series != b->series)
        return XR_COMPARE(a->series, b->series);
    if (a->sequence != b->sequence)
        return XR_COMPARE(a->sequence, b->sequence);
    return a->begin != b->begin ? XR_COMPARE(a->begin, b->begin) : XR_COMPARE(a->rank, b->rank);
}

static int64_t last_arrival(const call *parts)
{
    return parts->parts[parts->count - 1].begin;
}

static int by_last_arrival(const void *a, const void *b)
{
    return XR_COMPARE(last_arrival(a), last_arrival(b));
}

static int64_t end_of(const xr_arrival *part)
{
    return part->begin + part->duration;
}

/* Numbers start again in another file, and in a new communicator of the same name. */
static bool belongs_to(const sweep *self, const call *open, const xr_arrival *part)
{
    const xr_arrival *first = open->parts;
    return part->series == first->series && part->sequence == first->sequence &&
           open->count < first->parties && self->ranks[part->rank].latest_call != self->calls.count &&
           !(first->timed_out && part->begin > end_of(first));
}

static xrun_status find_calls(sweep *self)
{
    xr_arrival *arrivals = self->waits->arrivals.items;
    qsort(arrivals, self->waits->arrivals.count, sizeof(*arrivals), by_call);
    for (size_t i = 0; i < self->waits->arrivals.count; i++) {
        self->waits->repeated += i != 0 && by_call(&arrivals[i - 1], &arrivals[i]) == 0;
        if (i == 0 || !belongs_to(self, &self->calls.items[self->calls.count - 1], &arrivals[i])) {
            XR_TRY(XR_VECTOR_RESERVE(&self->calls, 1));
            XR_VECTOR_PUSH(&self->calls, (call){.parts = &arrivals[i]});
        }
        self->calls.items[self->calls.count - 1].count++;
        self->ranks[arrivals[i].rank].latest_call = self->calls.count;
        self->ranks[arrivals[i].rank].has_timed_out |= arrivals[i].timed_out;
    }
    qsort(self->calls.items, self->calls.count, sizeof(call), by_last_arrival);
    return XRUN_OK;
}

static void add_delay(xr_delays *delays, double length)
{
    delays->sum += length;
    delays->largest = fmax(delays->largest, length);
    for (int i = 0; i < XR_DELAY_LENGTHS && length >= ldexp(XR_MILLISECOND, i); i++)
        delays->counts[i]++;
}

static void add_delays(xr_delays *delays, const xr_delays *more)
{
    delays->sum += more->sum;
    delays->largest = fmax(delays->largest, more->largest);
    for (int i = 0; i < XR_DELAY_LENGTHS; i++)
        delays->counts[i] += more->counts[i];
}

/* A call of all ranks that timed out on all but one is charged to that one, unless it was waiting too. */
static bool charge_absence(sweep *self, const call *found)
{
    if ((int)found->parts->parties != self->present_ranks || (int)found->count + 1 != self->present_ranks)
        return false;
    int64_t absent = self->sum_of_ranks;
    for (uint32_t i = 0; i < found->count; i++) {
        if (!found->parts[i].timed_out)
            return false;
        absent -= found->parts[i].rank;
    }
    if (self->ranks[absent].has_timed_out)
        return false;
    self->waits->ranks[absent].late.sum += (double)found->parts->duration * found->parts->share;
    return true;
}

static bool is_skewed(const call *found)
{
    for (uint32_t i = 0; i < found->count; i++) {
        const xr_arrival *part = &found->parts[i];
        if (part->needs_all && !part->timed_out && end_of(part) < last_arrival(found) - skew_tolerance)
            return true;
    }
    return false;
}

static uint64_t time_between(int64_t from, int64_t to)
{
    return to > from ? (uint64_t)to - (uint64_t)from : 0;
}

/* Returns how much of it is new. */
static uint64_t wait_until(rank_state *rank, const xr_arrival *part, int64_t until)
{
    uint64_t wait = time_between(part->begin > rank->waited_to ? part->begin : rank->waited_to, until);
    if (wait != 0)
        rank->waited_to = until;
    rank->waited += wait;
    return wait;
}

/* Adds the part's wait to its rank's, and notes when it would have come but for earlier waits. */
static xrun_status add_wait(sweep *self, const call *found, uint32_t index, int64_t first_end, double *added)
{
    const xr_arrival *part = &found->parts[index];
    rank_state *rank = &self->ranks[part->rank];
    uint64_t *waited_before = NULL;
    XR_TRY(xr_lookup_at(&self->waited_at_link, xr_key(part->link, part->rank), &waited_before));
    /* What it waited in another call, at the same time as in this one, did not delay its arrival. */
    uint64_t delay = rank->waited - *waited_before;
    delay -= xr_min(delay, time_between(part->begin, rank->waited_to));
    self->unhindered[index] = (double)time_between(found->parts->begin, part->begin) - (double)delay;

    /* A call that ended before the last rank came, as a send may, stopped waiting then. */
    int64_t until = end_of(part) < last_arrival(found) ? end_of(part) : last_arrival(found);
    uint64_t wait = wait_until(rank, part, until);
    *added = (double)wait;
    /* Nor need a broadcast end together. Waiting on after others have left makes a rank late for the next. */
    *waited_before = rank->waited - xr_min(wait, time_between(first_end, until));
    if (!part->is_meeting && !part->timed_out)
        self->note_wait(self->user, part->row, (double)time_between(part->begin, until) * part->share);
    return XRUN_OK;
}

static void add_time_in_call(rank_state *rank, const xr_arrival *part, double wait)
{
    int64_t from = part->begin > rank->in_calls_to ? part->begin : rank->in_calls_to;
    rank->waited_since_start += wait;
    rank->in_calls += (double)time_between(from, end_of(part));
    rank->in_calls_to = end_of(part) > from ? end_of(part) : from;
}

static void add_charge(sweep *self, const xr_arrival *part, double amount)
{
    rank_state *rank = &self->ranks[part->rank];
    if (!part->is_pairwise)
        add_delay(&self->waits->ranks[part->rank].late, amount);
    else if (part->sequence == 0)
        rank->at_first_messages += amount;
    else
        add_delay(&rank->at_later_messages, amount);
}

/* Those at messages may not stand, so they excuse nothing at a collective. */
static uint64_t charges_so_far(const sweep *self, const xr_arrival *part)
{
    double at_messages = part->is_pairwise ? self->ranks[part->rank].at_later_messages.sum : 0;
    return (uint64_t)fmin(self->waits->ranks[part->rank].late.sum + at_messages, (double)INT64_MAX);
}

/* Leaves the values in `sorted`. */
static double middle_of(sweep *self, const double *values, uint32_t count)
{
    memcpy(self->sorted, values, count * sizeof(double));
    qsort(self->sorted, count, sizeof(double), xr_compare_doubles);
    return self->sorted[(count - 1) / 2];
}

/*
 * Lateness counts from the middle rank's arrival, so that two slow ranks do not hide each other. One delay
 * makes a rank late on each of its links, and is charged on the first.
 */
static xrun_status charge(sweep *self, const call *found, double longest_wait)
{
    for (uint32_t i = 0; i < found->count; i++) {
        const xr_arrival *part = &found->parts[i];
        uint64_t before = xr_lookup_get(&self->charged_at_link, xr_key(part->link, part->rank));
        self->charged_elsewhere[i] = (double)charges_so_far(self, part) - (double)before;
    }
    double usual_elsewhere = middle_of(self, self->charged_elsewhere, found->count);
    double usual = middle_of(self, self->unhindered, found->count);
    for (uint32_t i = 0; i < found->count; i++) {
        const xr_arrival *part = &found->parts[i];
        double arrival = self->unhindered[i] - fmax(0, self->charged_elsewhere[i] - usual_elsewhere);
        double felt = fmin(longest_wait, (double)time_between(found->parts->begin, part->begin));
        add_charge(self, part, fmax(0, fmin(arrival - usual, felt)));
        if (!part->is_pairwise)
            add_delay(&self->waits->ranks[part->rank].behind, fmax(0, fmin(arrival - self->sorted[0], felt)));
        uint64_t *charged = NULL;
        XR_TRY(xr_lookup_at(&self->charged_at_link, xr_key(part->link, part->rank), &charged));
        *charged = charges_so_far(self, part);
    }
    return XRUN_OK;
}

static xrun_status settle(sweep *self, const call *found)
{
    xr_waits *waits = self->waits;
    if (charge_absence(self, found))
        return XRUN_OK;
    for (uint32_t i = 0; i < found->count; i++)
        waits->ranks[found->parts[i].rank].matched_calls += found->count > 1 && !found->parts[i].is_meeting;
    if (is_skewed(found)) {
        waits->skewed += found->count;
        return XRUN_OK;
    }
    waits->unmatched += found->count < found->parts->parties ? found->count : 0;
    if (found->count < 2) {
        /* Nothing says how much of it was waiting. To take it all blames no rank for another's delay. */
        rank_state *rank = &self->ranks[found->parts->rank];
        wait_until(rank, found->parts, end_of(found->parts));
        return XRUN_OK;
    }
    /* Meetings before the first call only show which process started last. */
    self->start = self->has_started ? self->start : found->parts->begin;
    self->has_started |= !found->parts->is_meeting;
    waits->span = (double)time_between(self->start, last_arrival(found));
    int64_t first_end = INT64_MAX;
    for (uint32_t i = 0; i < found->count; i++)
        first_end = end_of(&found->parts[i]) < first_end ? end_of(&found->parts[i]) : first_end;
    double longest_wait = 0;
    for (uint32_t i = 0; i < found->count; i++) {
        double wait = 0;
        XR_TRY(add_wait(self, found, i, first_end, &wait));
        longest_wait = fmax(longest_wait, wait);
        if (self->has_started)
            add_time_in_call(&self->ranks[found->parts[i].rank], &found->parts[i], wait);
    }
    if (self->has_started)
        XR_TRY(charge(self, found, longest_wait));
    waits->ranks[found->parts[found->count - 1].rank].last_arrivals += !found->parts->is_meeting;
    return XRUN_OK;
}

static void charge_messages(sweep *self)
{
    double most = 0;
    for (int rank = 0; rank < XR_TRACE_RANKS_MAX; rank++)
        most = fmax(most, self->ranks[rank].in_calls);
    for (int rank = 0; rank < XR_TRACE_RANKS_MAX; rank++) {
        const rank_state *state = &self->ranks[rank];
        xr_rank_waits *total = &self->waits->ranks[rank];
        double margin = clear_share * fmin(state->waited_since_start, self->waits->span - state->in_calls);
        if (!total->is_present || most - state->in_calls < margin)
            continue;
        add_delays(&total->late, &state->at_later_messages);
        total->late.sum += total->matched_calls < PIPELINE_CALLS_MIN ? state->at_first_messages : 0;
    }
}

xrun_status xr_waits_settle(xr_waits *waits, xr_wait_fn *note_wait, void *user)
{
    if (waits->arrivals.count == 0)
        return XRUN_OK;
    sweep *self = calloc(1, sizeof(*self));
    if (self == NULL)
        return xr_out_of_memory();
    self->waits = waits;
    self->note_wait = note_wait;
    self->user = user;
    for (int rank = 0; rank < XR_TRACE_RANKS_MAX; rank++) {
        self->present_ranks += waits->ranks[rank].is_present;
        self->sum_of_ranks += waits->ranks[rank].is_present ? rank : 0;
    }
    xrun_status status = find_calls(self);
    for (size_t i = 0; status == XRUN_OK && i < self->calls.count; i++)
        status = settle(self, &self->calls.items[i]);
    charge_messages(self);
    xr_lookup_free(&self->waited_at_link);
    xr_lookup_free(&self->charged_at_link);
    free(self->calls.items);
    free(self);
    return status;
}
