#include "job/channel.h"

#include "base/size.h"

#include <stdio.h>
#include <sys/mman.h>

uint64_t xr_channel_bytes(int size)
{
    uint64_t ranks = (uint64_t)size;
    uint64_t pair_rings = ranks * ranks * 2 * XR_PAIR_RING * sizeof(xr_pair_entry);
    return xr_round_up(sizeof(xr_channel_memory) + ranks * sizeof(xr_member) + pair_rings, xr_page_bytes());
}

xrun_status xr_channel_open(xr_channel *channel, xr_rank *self, const xr_channel_plan *plan)
{
    uint64_t bytes = xr_channel_bytes(plan->size);
    uint64_t offset = plan->offset;
    if (plan->job_ranks == NULL)
        XR_TRY(xr_arena_root_range(self->job, self->root_channels++, bytes, &offset));
    void *memory = NULL;
    XR_TRY(xr_arena_map(self->job, offset, bytes, &memory));
    xr_peer *peers = calloc((size_t)plan->size, sizeof(xr_peer));
    if (peers == NULL) {
        munmap(memory, bytes);
        return xr_out_of_memory();
    }
    for (int rank = 0; rank < plan->size; rank++)
        peers[rank].job_rank = plan->job_ranks == NULL ? rank : plan->job_ranks[rank];
    *channel = (xr_channel){
        .self = self,
        .rank = plan->rank,
        .size = plan->size,
        .peers = peers,
        .memory = memory,
        .offset = offset,
        .hooks = plan->hooks,
        .user = plan->user,
    };
    snprintf(channel->name, sizeof(channel->name), "%s", plan->name);
    return XRUN_OK;
}

void xr_channel_close(xr_channel *channel)
{
    if (channel->memory == NULL)
        return;
    uint64_t bytes = xr_channel_bytes(channel->size);
    xr_channel_member(channel, channel->rank)->closed = true;
    bool last = ++channel->memory->closed_members == (uint32_t)channel->size;
    munmap(channel->memory, bytes);
    if (last)
        xr_arena_discard(channel->self->job, channel->offset, bytes);
    for (int rank = 0; rank < channel->size; rank++) {
        free(channel->peers[rank].pairs[0].backlog.items);
        free(channel->peers[rank].pairs[1].backlog.items);
    }
    free(channel->peers);
    channel->memory = NULL;
}

bool xr_channel_peer_is_gone(const xr_channel *channel, int rank)
{
    return xr_channel_member(channel, rank)->closed ||
           xr_rank_member(channel->self, channel->peers[rank].job_rank)->state >= XR_RANK_LEFT;
}

int xr_channel_node(const xr_channel *channel, int rank)
{
    return xr_rank_member(channel->self, channel->peers[rank].job_rank)->node;
}
