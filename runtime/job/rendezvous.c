#include "job/rendezvous.h"

#include "base/vector.h"
#include "base/versioned.h"

#include <sys/random.h>

typedef struct {
    xr_socket_address address;
    uint64_t tag;
    xrun_status status;
} card;

static xrun_status gather(const xrun_rendezvous *rendezvous, const card *mine, card *cards)
{
    if (rendezvous->all_gather(rendezvous->user, mine, cards, sizeof(card)) != 0)
        return xr_fail(XRUN_ERROR_PEER, "the rendezvous' all_gather failed");
    return XRUN_OK;
}

static xrun_status create_and_send(xr_rank *self, const card *cards, int size)
{
    XR_TRY(xrun_job_create(size, &self->job));
    self->job->state->has_launcher = false;
    for (int rank = 1; rank < size; rank++)
        XR_TRY(xr_descriptor_send(self->socket_fd, &cards[rank].address, cards[rank].tag, self->job->fd));
    return XRUN_OK;
}

static xrun_status meet(xr_rank *self, const xrun_rendezvous *rendezvous, card *cards)
{
    card mine = {.address.length = sizeof(mine.address.name)};
    getsockname(self->socket_fd, (struct sockaddr *)&mine.address.name, &mine.address.length);
    (void)!getrandom(&mine.tag, sizeof(mine.tag), 0);
    XR_TRY(gather(rendezvous, &mine, cards));
    if (self->rank == 0)
        mine.status = create_and_send(self, cards, rendezvous->size);
    XR_TRY(gather(rendezvous, &mine, cards));
    if (self->rank == 0)
        return mine.status;
    if (cards[0].status != XRUN_OK)
        return xr_fail(XRUN_ERROR_PEER, "rank 0 could not set up the job");
    int fd = -1;
    XR_TRY(xr_descriptor_receive(self->socket_fd, mine.tag, &fd));
    return xr_job_attach(fd, &self->job);
}

xrun_status xr_rendezvous_meet(xr_rank *self, const xrun_rendezvous *theirs)
{
    xrun_rendezvous rendezvous;
    XR_TRY(XR_STRUCT_READ(xrun_rendezvous, &rendezvous, theirs));
    XR_REQUIRE(rendezvous.all_gather);
    if (rendezvous.size > XR_JOB_SIZE_MAX || self->rank < 0 || self->rank >= rendezvous.size)
        return xr_fail(XRUN_ERROR_ARGUMENT, "rank %d of %d is not valid: a job has 1 to %d ranks", self->rank,
                       rendezvous.size, XR_JOB_SIZE_MAX);
    card *cards = calloc((size_t)rendezvous.size, sizeof(card));
    xrun_status status = cards == NULL ? xr_out_of_memory() : meet(self, &rendezvous, cards);
    free(cards);
    return status;
}
