/* Runs code that we do not trust to return, such as a plugin's, in a forked child with a deadline. */
#ifndef XR_NET_CHILD_H
#define XR_NET_CHILD_H

#include "base/status.h"

typedef struct xr_child xr_child;

typedef struct {
    void (*run)(xr_child *child, const void *input, void *result);
    const void *input;
    void *result; /* starts as the caller left it, and holds all that the child wrote, however it ended */
    size_t result_bytes;
    double seconds; /* until the first xr_child_step */
} xr_child_task;

typedef struct {
    enum { XR_CHILD_FINISHED, XR_CHILD_CRASHED, XR_CHILD_TIMED_OUT } end;
    char why[256];     /* "signal 11 (Segmentation fault) while initialising" */
    char output[4096]; /* the end of what it wrote to standard output and error */
} xr_child_outcome;

/* Fails only if there could be no child. */
xrun_status xr_child_run(const xr_child_task *task, xr_child_outcome *outcome);

/* In the child: names what it does next, as in "loading", and sets the deadline for that. */
void xr_child_step(xr_child *child, double seconds, const char *format, ...) XR_PRINTF(3);

#endif
