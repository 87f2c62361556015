/* Turns processes that something else started into a job. */
#ifndef XR_JOB_RENDEZVOUS_H
#define XR_JOB_RENDEZVOUS_H

#include "job/rank.h"

/* Collective. Sets self->job; only self->rank and self->socket_fd need to be set before. */
xrun_status xr_rendezvous_meet(xr_rank *self, const xrun_rendezvous *rendezvous);

#endif
