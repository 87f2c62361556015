/* Making communicators: the world, an embedder's, and splits. */
#include "base/versioned.h"
#include "core/comm/comm.h"
#include "core/context.h"
#include "core/lifecycle/cleanup.h"
#include "core/lifecycle/comm_close.h"
#include "core/lifecycle/op_types.h"
#include "core/memory/workspace.h"
#include "core/ops/group.h"
#include "core/tracing/hooks.h"
#include "core/tuning/table.h"
#include "job/channel/exchange.h"
#include "job/channel/verdict.h"

#include <stdio.h>

static void on_failure(void *user)
{
    xr_comm *comm = user;
    comm->failed_while_busy = comm->busy;
    if (comm->context->tracer != NULL)
        xr_tracing_comm_failed(comm);
    if (comm->native != NULL)
        comm->context->backend->comms.abort(comm);
}

static xrun_status add_comm(xrun_context *context, xr_comm *parent, xr_channel_plan plan, xr_comm **result)
{
    static const xr_channel_hooks hooks = {xr_signature_describe, xr_signature_describe_difference,
                                           on_failure};
    XR_TRY(xr_handle_reserve(&context->handles, 1));
    xr_comm *comm = calloc(1, sizeof(*comm));
    if (comm == NULL)
        return xr_out_of_memory();
    plan.hooks = &hooks;
    plan.user = comm;
    xrun_status status = xr_channel_open(&comm->channel, &context->self, &plan);
    if (status != XRUN_OK) {
        free(comm);
        return status;
    }
    comm->context = context;
    comm->parent = parent;
    comm->handle = xr_handle_add(&context->handles, XR_KIND_COMM, comm);
    xr_list_push(&context->comms, &comm->link);
    xr_list_push(parent == NULL ? &context->top_comms : &parent->children, &comm->sibling);
    *result = comm;
    return XRUN_OK;
}

static xrun_status connect_ranks(xr_comm *comm, void *borrowed)
{
    XR_TRY(xr_channel_begin_call(&comm->channel));
    XR_TRY(xr_comm_meet(comm, XR_CALL_OPEN));
    XR_TRY(comm->context->backend->comms.open(comm, borrowed));
    XR_TRY(xr_workspace_make_private(comm));
    return xr_tunings_load(comm);
}

static xrun_status destroy_and_return(xr_comm *comm, xrun_status status)
{
    xr_saved_error cause;
    xr_error_save(&cause);
    xr_comm_destroy(comm);
    xr_error_restore(&cause);
    return status;
}

static xrun_status open_comm(xr_comm *comm, void *borrowed, xrun_comm *handle)
{
    xrun_status status = connect_ranks(comm, borrowed);
    if (status != XRUN_OK)
        return destroy_and_return(comm, status);
    *handle = comm->handle;
    return XRUN_OK;
}

static xrun_status open_top_level(xrun_context *context, const char *name, void *borrowed, xrun_comm *handle)
{
    XR_TRY(xr_require_free_to_wait(context, "making a communicator"));
    xr_channel_plan plan = {.name = name, .rank = context->self.rank, .size = context->self.size};
    xr_comm *comm = NULL;
    XR_TRY(add_comm(context, NULL, plan, &comm));
    return open_comm(comm, borrowed, handle);
}

xrun_status xrun_world(xrun_context *context, xrun_comm *world)
{
    XR_ENTER(context);
    XR_REQUIRE(world);
    if (xr_handle_find(&context->handles, context->world, XR_KIND_COMM) == NULL)
        XR_TRY(open_top_level(context, "world", NULL, &context->world));
    *world = context->world;
    return XRUN_OK;
}

xrun_status xrun_comm_wrap(xrun_context *context, void *native, xrun_comm *comm)
{
    XR_ENTER(context);
    XR_REQUIRE(native);
    XR_REQUIRE(comm);
    return open_top_level(context, "wrapped", native, comm);
}

xrun_status xrun_reset(xrun_context *context, xrun_comm *world)
{
    XR_REQUIRE(world);
    xr_cleanups_run(context, 0);
    XR_ENTER(context);
    /* The lock was free for a moment, in which another thread may have opened either. */
    xr_group_discard(context);
    xrun_graph_cancel(context);
    xr_comms_close_all(context);
    context->unreported.status = XRUN_OK;
    context->self.interrupts_seen = context->self.job->state->interrupts;
    return xrun_world(context, world);
}

typedef struct {
    int color;
    int key;
    uint64_t offset; /* for the new channel, should this rank come first in it */
} split_request;

static const split_request *request_of(const xr_comm *parent, int rank)
{
    return xr_exchanged(&parent->channel, rank);
}

/* Orders the ranks of this rank's color. `job_ranks` has room for the parent's. */
static xr_channel_plan plan_split(const xr_comm *parent, int *job_ranks)
{
    const xr_channel *channel = &parent->channel;
    int color = request_of(parent, channel->rank)->color;
    xr_channel_plan plan = {.job_ranks = job_ranks};
    for (int rank = 0; rank < channel->size; rank++) {
        const split_request *request = request_of(parent, rank);
        if (request->color != color)
            continue;
        int position = 0;
        for (int other = 0; other < channel->size; other++) {
            const split_request *rival = request_of(parent, other);
            position += rival->color == color &&
                        (rival->key < request->key || (rival->key == request->key && other < rank));
        }
        job_ranks[position] = channel->peers[rank].job_rank;
        plan.size++;
        if (position == 0)
            plan.offset = request->offset;
        if (rank == channel->rank)
            plan.rank = position;
    }
    return plan;
}

static xrun_status add_child(xr_comm *parent, int color, xr_comm **child)
{
    int job_ranks[XR_JOB_SIZE_MAX];
    char name[2 * XR_CHANNEL_NAME_MAX];
    snprintf(name, sizeof(name), "%s/%u.%d", parent->channel.name, parent->splits, color);
    xr_channel_plan plan = plan_split(parent, job_ranks);
    plan.name = name;
    return add_comm(parent->context, parent, plan, child);
}

xrun_status xrun_comm_split(xrun_context *context, xrun_comm parent_handle, int color, int key,
                            xrun_comm *comm)
{
    XR_ENTER(context);
    XR_REQUIRE(comm);
    xr_comm *parent = NULL;
    XR_TRY(xr_comm_begin_waiting(context, parent_handle, "splitting a communicator", &parent));
    XR_TRY(xr_comm_meet(parent, XR_CALL_SPLIT));
    parent->splits++;
    split_request request = {.color = color, .key = key};
    xr_channel *channel = &parent->channel;
    xrun_status status =
        xr_arena_reserve(context->self.job, xr_channel_bytes(channel->size), &request.offset);
    XR_TRY(xr_vote(channel, status, "make the communicator"));
    XR_TRY(xr_exchange(channel, &request, sizeof(request)));
    xr_comm *child = NULL;
    status =
        xr_vote(channel, color < 0 ? XRUN_OK : add_child(parent, color, &child), "make the communicator");
    *comm = 0;
    if (child == NULL)
        return status;
    return status == XRUN_OK ? open_comm(child, NULL, comm) : destroy_and_return(child, status);
}
