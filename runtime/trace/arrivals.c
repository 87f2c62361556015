#include "trace/arrivals.h"

#include <stdlib.h>

/* In one file a call's parts lie close together, and few are open. Across files, all of one file's can be. */
enum { OPEN_MAX = 1 << 20, BUCKET_BITS = 18 };

struct xr_arrivals {
    xr_arrivals_fn *settle;
    void *user;
    xr_arrival *unused;
    size_t touched; /* the rest of the storage has never been used, and takes no memory */
    xr_arrival *buckets[1 << BUCKET_BITS];
    xr_arrival storage[OPEN_MAX];
};

xr_arrivals *xr_arrivals_create(xr_arrivals_fn *settle, void *user)
{
    xr_arrivals *arrivals = calloc(1, sizeof(*arrivals));
    if (arrivals != NULL) {
        arrivals->settle = settle;
        arrivals->user = user;
    }
    return arrivals;
}

void xr_arrivals_free(xr_arrivals *arrivals)
{
    free(arrivals);
}

static void settle_call(xr_arrivals *arrivals, xr_arrival **link)
{
    xr_arrival *first = *link;
    *link = first->next_call;
    arrivals->settle(arrivals->user, first);
    xr_arrival *last = first;
    while (last->next != NULL)
        last = last->next;
    last->next = arrivals->unused;
    arrivals->unused = first;
}

void xr_arrivals_flush(xr_arrivals *arrivals)
{
    for (size_t bucket = 0; bucket < (size_t)1 << BUCKET_BITS; bucket++) {
        while (arrivals->buckets[bucket] != NULL)
            settle_call(arrivals, &arrivals->buckets[bucket]);
    }
}

static xr_arrival *allocate(xr_arrivals *arrivals)
{
    if (arrivals->unused == NULL && arrivals->touched == OPEN_MAX)
        xr_arrivals_flush(arrivals);
    xr_arrival *arrival = arrivals->unused;
    if (arrival == NULL)
        return &arrivals->storage[arrivals->touched++];
    arrivals->unused = arrival->next;
    return arrival;
}

void xr_arrivals_add(xr_arrivals *arrivals, const xr_trace_event *event)
{
    xr_arrival *arrival = allocate(arrivals);
    *arrival = (xr_arrival){
        .count = 1,
        .parties = event->parties,
        .identity = event->identity,
        .begin = event->begin,
        .duration = event->duration,
        .shares = event->shares,
        .rank = event->rank,
        .op = event->op,
        .timed_out = event->timed_out,
    };
    xr_arrival **link =
        &arrivals->buckets[event->identity * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
    while (*link != NULL && (*link)->identity != event->identity)
        link = &(*link)->next_call;
    xr_arrival *first = *link;
    /* Nobody joins a call that has timed out: this is a new communicator of the same name. */
    if (first != NULL && first->timed_out && arrival->begin > first->begin + first->duration) {
        settle_call(arrivals, link);
        first = NULL;
    }
    if (first == NULL) {
        arrival->next_call = *link;
        *link = arrival;
        return;
    }
    arrival->next = first->next;
    first->next = arrival;
    if (++first->count >= first->parties)
        settle_call(arrivals, link);
}
