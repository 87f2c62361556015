/* This process as one rank: its place in the job, and its context. */
#ifndef XR_CLI_RANK_H
#define XR_CLI_RANK_H

#include <stdbool.h>
#include <xrun/xrun.h>

/* Whatever starts the ranks fills this in. Until then the process is the only rank. */
typedef struct {
    int rank;
    int size;
    xrun_job *job;
    bool is_joined;    /* the job is an outer launcher's, and the board's to destroy */
    const char *trace; /* the file of a launcher's trace collector, or NULL */
} xr_place;

void xr_rank_set_place(xr_place place);
xr_place xr_rank_place(void);

/* Moves the process next to its GPU, and warns if that should have worked and did not. */
void xr_rank_bind(const char *bus_id);

/* Makes the context from `config` and the place. NULL on failure: see xrun_last_error. */
xrun_context *xr_rank_open(xrun_config config);

/* NULL until it has been opened. Any thread may ask. */
xrun_context *xr_rank_context(void);

/* Ends every wait in the job with an `interrupted` error. */
void xr_rank_interrupt(void);

/*
 * Records this rank's failure and prints `message`, if the job has no message yet. A `consequence`, such as
 * a `peer` error, is reported only if no cause turns up. `message` may be NULL.
 */
void xr_rank_fail(int status, const char *message, bool consequence);

#endif
