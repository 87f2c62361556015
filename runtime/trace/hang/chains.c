#include "trace/hang/chains.h"

#include "base/size.h"

enum { UNRESOLVED = -1 };

/* For Tarjan's search. */
typedef struct {
    int order; /* from 1, or 0 if it has not been visited */
    int lowest;
    int next_blocker;
    int caller;
    bool is_cut; /* every circle leads through its call */
} visit;

typedef struct {
    xr_standing *ranks;
    const int *blockers;
    const xr_hung_job *job;
    int size;
    visit *visits;
    int *visited;            /* in order */
    xr_lookup ranks_by_list; /* how many wait in each call */
} graph;

static const int *blockers_of(const graph *self, int rank)
{
    return self->blockers + self->ranks[rank].first_blocker;
}

static bool waits_for_one_at(const graph *self, int rank, int distance)
{
    for (int i = 0; i < self->ranks[rank].blocker_count; i++) {
        if (self->ranks[blockers_of(self, rank)[i]].distance == distance)
            return true;
    }
    return false;
}

/* Gives a distance to every rank that waits, through however many others, for one at distance 0. */
static void spread(graph *self)
{
    for (int distance = 0, found = 1; found != 0; distance++) {
        found = 0;
        for (int rank = 0; rank < self->size; rank++) {
            xr_standing *standing = &self->ranks[rank];
            if (standing->distance == UNRESOLVED && waits_for_one_at(self, rank, distance))
                standing->distance = distance + 1;
            found += standing->distance == distance + 1;
        }
    }
}

/* The first component that Tarjan's search completes waits for no other. It is the end of `visited`. */
static int find_circle(graph *self, int start, int *stop)
{
    int count = 0;
    int caller = UNRESOLVED;
    for (int rank = start;;) {
        visit *here = &self->visits[rank];
        if (here->order == 0) {
            self->visited[count++] = rank;
            *here = (visit){count, count, 0, caller, false};
        }
        if (here->next_blocker < self->ranks[rank].blocker_count) {
            int next = blockers_of(self, rank)[here->next_blocker++];
            int order = self->visits[next].order;
            here->lowest = order != 0 && order < here->lowest ? order : here->lowest;
            caller = rank;
            rank = order == 0 ? next : rank;
        } else if (here->lowest == here->order) {
            *stop = count;
            return here->order - 1;
        } else {
            rank = here->caller;
            self->visits[rank].lowest =
                here->lowest < self->visits[rank].lowest ? here->lowest : self->visits[rank].lowest;
        }
    }
}

/* The call that more ranks are in than in any other of the circle, by its list. SIZE_MAX if there is none. */
static size_t list_of_most(const graph *self, const int *circle, int count)
{
    size_t found = SIZE_MAX;
    uint64_t most = 0;
    for (int i = 0; i < count; i++) {
        size_t list = self->ranks[circle[i]].first_blocker;
        uint64_t ranks = xr_lookup_get(&self->ranks_by_list, list);
        if (ranks > most)
            found = list;
        else if (ranks == most && list != found)
            found = SIZE_MAX;
        most = xr_max(most, ranks);
    }
    return count > 1 ? found : SIZE_MAX;
}

/* Whether the component's ranks still wait in a circle without those in one call. */
static bool has_circle_without(graph *self, const int *circle, int count, size_t list)
{
    enum { UNSEEN, ON_PATH, CLEARED };
    for (int i = 0; i < count; i++) {
        visit *here = &self->visits[circle[i]];
        *here = (visit){self->ranks[circle[i]].first_blocker == list ? CLEARED : UNSEEN, .caller = UNRESOLVED,
                        .is_cut = here->is_cut};
    }
    for (int i = 0; i < count; i++) {
        for (int rank = circle[i]; rank != UNRESOLVED && self->visits[rank].order != CLEARED;) {
            visit *here = &self->visits[rank];
            if (here->next_blocker == self->ranks[rank].blocker_count) {
                here->order = CLEARED;
                rank = here->caller;
                continue;
            }
            here->order = ON_PATH;
            int next = blockers_of(self, rank)[here->next_blocker++];
            if (self->visits[next].order == ON_PATH)
                return true;
            if (self->visits[next].order == UNSEEN) {
                self->visits[next].caller = rank;
                rank = next;
            }
        }
    }
    return false;
}

/*
 * Where one call of a circle has the most ranks, the rest have strayed from it. If the circle needs only some
 * of their calls, the others are merely held up by those.
 */
static void break_circle(graph *self, int start)
{
    int stop = 0;
    int first = find_circle(self, start, &stop);
    size_t usual = list_of_most(self, self->visited + first, stop - first);
    bool has_cut = false;
    for (int i = first; i < stop; i++) {
        size_t list = self->ranks[self->visited[i]].first_blocker;
        bool is_cut = list != usual && !has_circle_without(self, self->visited + first, stop - first, list);
        self->visits[self->visited[i]].is_cut = is_cut;
        has_cut |= is_cut;
    }
    for (int i = 0; i < stop; i++) {
        xr_standing *standing = &self->ranks[self->visited[i]];
        visit *here = &self->visits[self->visited[i]];
        here->order = 0;
        if (i < first || standing->first_blocker == usual || (has_cut && !here->is_cut))
            continue;
        standing->state =
            standing->call->failure == XRUN_ERROR_MISMATCH ? XR_HANG_MISMATCH : XR_HANG_DEADLOCK;
        standing->distance = 0;
    }
}

static bool is_at_fault(xr_hang_state state)
{
    return state == XR_HANG_EXITED || state == XR_HANG_STALLED || state == XR_HANG_MISMATCH ||
           state == XR_HANG_DEADLOCK;
}

static bool blame_awaited(graph *self, xr_hang_state state, bool if_unreadable)
{
    bool found = false;
    for (int rank = 0; rank < self->size; rank++) {
        for (int i = 0; i < self->ranks[rank].blocker_count; i++) {
            int blocker = blockers_of(self, rank)[i];
            if (self->ranks[blocker].state == state &&
                (if_unreadable || !self->job->ranks[blocker].is_unreadable))
                found = self->ranks[blocker].is_culprit = true;
        }
    }
    return found;
}

static void name_culprits(graph *self)
{
    bool found = blame_awaited(self, XR_HANG_IDLE, true);
    found |= blame_awaited(self, XR_HANG_MISSING, false);
    for (int rank = 0; rank < self->size; rank++) {
        self->ranks[rank].is_culprit |= is_at_fault(self->ranks[rank].state);
        found |= self->ranks[rank].is_culprit;
    }
    /* A rank that began a dump was alive, and probably waiting like the rest. */
    found = found || blame_awaited(self, XR_HANG_MISSING, true);
    /* A call that all its ranks are in may just be queued behind other work, so it is the last suspect. */
    if (!found)
        blame_awaited(self, XR_HANG_STUCK, true);
}

static xrun_status count_ranks_in_calls(graph *self)
{
    for (int rank = 0; rank < self->size; rank++) {
        uint64_t *ranks = NULL;
        XR_TRY(xr_lookup_at(&self->ranks_by_list, self->ranks[rank].first_blocker, &ranks));
        *ranks += self->ranks[rank].blocker_count != 0;
    }
    return XRUN_OK;
}

xrun_status xr_chains_follow(xr_standings *standings, const xr_hung_job *job)
{
    int size = job->size;
    graph self = {standings->ranks, standings->blockers.items, job, .size = size};
    self.visits = calloc((size_t)size + 1, sizeof(*self.visits));
    self.visited = calloc((size_t)size + 1, sizeof(*self.visited));
    bool has_memory = self.visits != NULL && self.visited != NULL && count_ranks_in_calls(&self) == XRUN_OK;
    for (int rank = 0; rank < size; rank++)
        self.ranks[rank].distance = self.ranks[rank].state == XR_HANG_WAITING ? UNRESOLVED : 0;
    spread(&self);
    for (int rank = 0; has_memory && rank < size; rank++) {
        if (self.ranks[rank].distance == UNRESOLVED) {
            break_circle(&self, rank);
            spread(&self);
        }
    }
    name_culprits(&self);
    free(self.visits);
    free(self.visited);
    xr_lookup_free(&self.ranks_by_list);
    return has_memory ? XRUN_OK : xr_out_of_memory();
}
