/*
 * Brings together the ranks' parts of each call, and works out who waited for whom.
 *
 * A rank that arrives late may only be passing on a wait of its own. So its lateness is taken net of what it
 * has waited, anywhere, since it last met the same ranks. What remains is work that the others did not have,
 * and is charged to it. Along a chain of waits only the rank at the end has any.
 *
 * Ranks that send to each other also take turns by design, as stages do while a pipeline fills and drains.
 * So charges at sends and receives stand only if the rank has waited clearly less than some other.
 */
#ifndef XR_TRACE_SUMMARY_WAITS_H
#define XR_TRACE_SUMMARY_WAITS_H

#include "base/vector.h"
#include "trace/read/event.h"

/* One rank's part in a call. Times are in nanoseconds. */
typedef struct {
    uint64_t series; /* with `sequence`, the same in every part of the call */
    uint64_t link;   /* the communicator, or the two ends of a send */
    int64_t begin, duration;
    double share;
    uint32_t sequence;
    uint32_t row; /* the summary's */
    uint32_t parties;
    uint16_t rank;
    bool timed_out : 1;
    bool is_meeting : 1;
    bool is_pairwise : 1;
    bool needs_all : 1; /* it cannot end anywhere before it has begun everywhere */
} xr_arrival;

enum { XR_DELAY_LENGTHS = 16 };

typedef struct {
    double sum, largest;
    uint32_t counts[XR_DELAY_LENGTHS]; /* of those that reach 1 ms, 2 ms, 4 ms and so on */
} xr_delays;

typedef struct {
    bool is_present, is_straggler;
    uint64_t matched_calls, last_arrivals;
    xr_delays late; /* its charges */
    xr_delays
        behind; /* the same in collectives, but from the first rank's arrival and not the middle one's */
} xr_rank_waits;

/* Zeroed, it is empty. */
typedef struct {
    XR_VECTOR(xr_arrival) arrivals;
    uint64_t parts;     /* of calls with peers */
    uint64_t unmatched; /* those that have no times, or whose call lacks some rank's */
    uint64_t unplaced;  /* among these, those whose communicator or peer is unknown */
    uint64_t skewed;    /* those whose times contradict their peers' */
    uint64_t repeated;  /* those that were read before */
    int widest;         /* the most ranks of any call, or of the job */
    double span;        /* from the first call to the latest */
    xr_rank_waits ranks[XR_TRACE_RANKS_MAX];
} xr_waits;

/* Takes any event. */
xrun_status xr_waits_add(xr_waits *waits, const xr_trace_event *event, uint32_t row);

/* Gets the time for which a call waited for the last rank. */
typedef void xr_wait_fn(void *user, uint32_t row, double wait);

/* Once, after the last event. */
xrun_status xr_waits_settle(xr_waits *waits, xr_wait_fn *note_wait, void *user);

#endif
