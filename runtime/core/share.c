/* Collectives of the hosts alone: barrier and share. */
#include "base/size.h"
#include "base/versioned.h"
#include "core/comm.h"
#include "core/context.h"
#include "job/exchange.h"

#define SHARE_MAX XR_GIB

xrun_status xrun_barrier(xrun_context *context, xrun_comm comm_handle)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin_waiting(context, comm_handle, "a barrier", &comm));
    return xr_comm_agree(comm, &(xr_signature){.call = XR_CALL_BARRIER});
}

static xrun_status make_room(xr_comm *comm, uint64_t *longest)
{
    const xr_channel *channel = &comm->channel;
    if (comm->shared_sizes == NULL)
        comm->shared_sizes = calloc((size_t)channel->size, sizeof(uint64_t));
    if (comm->shared_sizes == NULL)
        return xr_out_of_memory();
    uint64_t total = 0;
    for (int rank = 0; rank < channel->size; rank++) {
        comm->shared_sizes[rank] = *(const uint64_t *)xr_exchanged(channel, rank);
        total += xr_min(comm->shared_sizes[rank], SHARE_MAX + 1);
        *longest = xr_max(*longest, comm->shared_sizes[rank]);
    }
    if (total > SHARE_MAX)
        return xr_fail(XRUN_ERROR_MEMORY, "the ranks' values add up to more than %s",
                       xr_size_format(SHARE_MAX).text);
    return XR_VECTOR_RESERVE(&comm->shared, total + 1);
}

static uint64_t piece_bytes(uint64_t bytes, uint64_t done)
{
    return bytes > done ? xr_min(bytes - done, XR_EXCHANGE_MAX) : 0;
}

static xrun_status exchange_piece(xr_comm *comm, const char *mine, uint64_t done)
{
    xr_channel *channel = &comm->channel;
    uint64_t own = piece_bytes(comm->shared_sizes[channel->rank], done);
    XR_TRY(xr_exchange(channel, own == 0 ? NULL : mine + done, own));
    unsigned char *value = comm->shared.items;
    for (int rank = 0; rank < channel->size; value += comm->shared_sizes[rank++]) {
        uint64_t piece = piece_bytes(comm->shared_sizes[rank], done);
        if (piece > 0)
            memcpy(value + done, xr_exchanged(channel, rank), piece);
    }
    return XRUN_OK;
}

xrun_status xrun_share(xrun_context *context, xrun_comm comm_handle, const void *mine, uint64_t bytes,
                       const void **all, const uint64_t **sizes)
{
    XR_ENTER(context);
    XR_REQUIRE(all);
    XR_REQUIRE(sizes);
    if (bytes > 0)
        XR_REQUIRE(mine);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin_waiting(context, comm_handle, "sharing a value", &comm));
    XR_TRY(xr_comm_agree(comm, &(xr_signature){.call = XR_CALL_SHARE}));
    XR_TRY(xr_exchange(&comm->channel, &bytes, sizeof(bytes)));
    uint64_t longest = 0;
    XR_TRY(xr_vote(&comm->channel, make_room(comm, &longest), "hold the shared values"));
    for (uint64_t done = 0; done < longest; done += XR_EXCHANGE_MAX)
        XR_TRY(exchange_piece(comm, mine, done));
    *all = comm->shared.items;
    *sizes = comm->shared_sizes;
    return XRUN_OK;
}
