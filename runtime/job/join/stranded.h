/* A process is stranded if it was started together with others, but has no way to meet them. */
#ifndef XR_JOB_JOIN_STRANDED_H
#define XR_JOB_JOIN_STRANDED_H

#include "job/join/lineage.h"

/* The variables in which a launcher that xrun cannot speak to gives a process's place. */
typedef struct {
    const char *rank;
    const char *size;
} xr_foreign_launcher;

/* The first that is set and does not say "one process", or NULL. */
const xr_foreign_launcher *xr_foreign_launcher_find(void);

/* A rank and a count of which one is empty, as a misspelt $NAME leaves it, or NULL. */
const xr_foreign_launcher *xr_half_empty_pair_find(void);

/* If a launcher's process is an ancestor, but a wrapper has removed its variables: the name of one. Else
 * NULL. */
const char *xr_lost_variable(const xr_lineage *lineage);

#endif
