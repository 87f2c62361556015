#include "link.h"

#include "rank.h"

#include <math.h>
#include <stdlib.h>

/* The caller looks for signals in between. */
#define LONGEST_WAIT 0.05

bool xr_link_send(int peer, const void *message, size_t bytes)
{
    xr_place place = xr_rank_place();
    return xrun_job_send(place.job, place.rank, peer, &bytes, sizeof bytes) == XRUN_OK &&
           xrun_job_send(place.job, place.rank, peer, message, bytes) == XRUN_OK;
}

bool xr_link_wait(int peer, double seconds)
{
    xr_place place = xr_rank_place();
    return xrun_job_poll(place.job, peer, place.rank, fmin(seconds, LONGEST_WAIT));
}

void *xr_link_receive(int peer, size_t *bytes)
{
    xr_place place = xr_rank_place();
    if (xrun_job_recv(place.job, peer, place.rank, bytes, sizeof *bytes) != XRUN_OK)
        return NULL;
    void *message = malloc(*bytes + 1);
    if (message && xrun_job_recv(place.job, peer, place.rank, message, *bytes) == XRUN_OK)
        return message;
    free(message);
    return NULL;
}
