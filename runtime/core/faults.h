/* Injected faults, which let a script rehearse a failing allocation on any backend. */
#ifndef XR_CORE_FAULTS_H
#define XR_CORE_FAULTS_H

#include "base/vector.h"
#include "core/backend.h"

typedef struct {
    xr_step step;
    int rank;
    uint64_t countdown; /* steps of that kind until it strikes; 0 once it has */
    bool stalls;
} xr_fault;

typedef XR_VECTOR(xr_fault) xr_faults;

const char *xr_step_name(xr_step step);

/* Adds all the faults in `text`, or none. A `size` of 0 allows any rank. */
xrun_status xr_faults_add(xr_faults *faults, const char *text, int size);

/* Counts one step of this rank, and returns the fault that strikes it, if any. */
const xr_fault *xr_faults_strike(xr_faults *faults, xr_step step, int rank);

#endif
