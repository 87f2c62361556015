#include "outer.h"

#include "board.h"
#include "mps.h"
#include "output.h"
#include "rank.h"
#include "trace_file.h"

#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>

/* How long a rank that cannot start waits for the others, before it speaks for itself. */
#define REFUSAL_PATIENCE 10.0

/* What a rank tells the others so that each node can decide on MPS. */
typedef struct {
    int node;
    int gpu_count;
    char first_gpu[XR_BUS_ID_BYTES];
    char gpu[XR_BUS_ID_BYTES];
    xr_mps_folder daemon;
} gpu_card;

static char held_errors[1 << 14];
static xrun_job_info job = {.struct_size = sizeof job};

const char *xr_outer_detect(void)
{
    const char *name = xrun_launcher();
    if (name)
        setvbuf(stderr, held_errors, _IOFBF, sizeof held_errors);
    return name;
}

static void release_errors(void)
{
    fflush(stderr);
    setvbuf(stderr, NULL, _IONBF, 0);
}

/* An xrun that this process starts inherits the launcher's variables, but is no part of its job. */
void xr_outer_ignore(void)
{
    setenv("XRUN_LAUNCHER", "none", 1);
    release_errors();
}

static xrun_status join(double timeout)
{
    xrun_job *joined = NULL;
    xrun_status status = xrun_job_join(timeout, &joined);
    if (status != XRUN_OK)
        return status;
    xrun_job_get_info(joined, &job);
    xr_rank_set_place((xr_place){.rank = job.rank, .size = job.size, .job = joined, .is_joined = true});
    xr_board_join(joined, job.rank);
    return XRUN_OK;
}

int xr_outer_join(double timeout)
{
    xrun_status status = join(timeout);
    if (status == XRUN_OK)
        return job.size;
    fprintf(stderr, "xrun: cannot join the job (%s): %s\n", xrun_launcher(), xrun_last_error()->message);
    exit(status == XRUN_ERROR_ARGUMENT ? 2 : 1);
}

void xr_outer_refuse(int status)
{
    if (status != 0 && (xr_board_is_joined() || join(REFUSAL_PATIENCE) == XRUN_OK) && !xr_board_take_floor())
        __fpurge(stderr);
    release_errors();
    xr_outer_conclude(status);
    xr_outer_leave();
    exit(xr_board_get()->status ? xr_board_get()->status : status);
}

/* The missing rank has said why, unless it has died. */
static _Noreturn void lose_rank(void)
{
    fprintf(stderr, "xrun: cannot start: %s\n", xrun_last_error()->message);
    xr_board_sync();
    xr_outer_refuse(1);
}

/* Every rank gets the cards of its own node, in rank order. */
static void gather_by_node(const gpu_card *mine, gpu_card *local)
{
    xrun_job *mail = xr_rank_place().job;
    if (job.rank > 0) {
        if (xrun_job_send(mail, job.rank, 0, mine, sizeof *mine) != XRUN_OK ||
            xrun_job_recv(mail, 0, job.rank, local, (size_t)job.local_size * sizeof *local) != XRUN_OK)
            lose_rank();
        return;
    }
    gpu_card *all = local + job.local_size;
    all[0] = *mine;
    for (int rank = 1; rank < job.size; rank++)
        if (xrun_job_recv(mail, rank, 0, &all[rank], sizeof *all) != XRUN_OK)
            lose_rank();
    for (int rank = 0, count = 0; rank < job.size; rank++) {
        for (int other = 0; other < job.size; other++) {
            if (all[other].node != all[rank].node)
                continue;
            if (rank == 0)
                local[count++] = all[other];
            else if (xrun_job_send(mail, 0, rank, &all[other], sizeof *all) != XRUN_OK)
                lose_rank();
        }
    }
}

/* One daemon can serve ranks that see the same GPUs. A launcher may well show each rank its own. */
static void consider_mps(const gpu_card *local)
{
    bool same_view = true;
    bool shared = false;
    for (int i = 1; i < job.local_size; i++) {
        same_view &=
            local[i].gpu_count == local[0].gpu_count && !strcmp(local[i].first_gpu, local[0].first_gpu);
        for (int other = 0; other < i; other++)
            shared |= local[i].gpu_count > 0 && !strcmp(local[i].gpu, local[other].gpu);
    }
    if (shared && same_view)
        xr_mps_start(job.local_size, local[0].gpu_count);
    else if (shared && !xr_mps_is_users_choice())
        fprintf(stderr,
                "xrun: ranks share a GPU and will be time-sliced, which is slow. No MPS: the launcher "
                "shows them different GPUs\n");
}

/* No rank gets past this before all have come to it. */
static void share_gpus(const xr_gpus *gpus, const char *own_gpu)
{
    gpu_card *local = calloc((size_t)job.local_size + (job.rank == 0 ? (size_t)job.size : 0), sizeof *local);
    if (!local) {
        fprintf(stderr, "xrun: cannot start: out of memory\n");
        xr_outer_refuse(1);
    }
    gpu_card mine = {.node = job.node, .gpu_count = gpus ? gpus->count : 0};
    snprintf(mine.first_gpu, sizeof mine.first_gpu, "%s", gpus ? gpus->bus_ids[0] : "");
    snprintf(mine.gpu, sizeof mine.gpu, "%s", own_gpu);
    gather_by_node(&mine, local);
    if (job.local_rank == 0)
        consider_mps(local);
    mine.daemon = xr_mps_own_folder();
    gather_by_node(&mine, local);
    if (job.local_rank > 0 && local[0].daemon.path[0])
        xr_mps_use(&local[0].daemon);
    free(local);
}

void xr_outer_start(const xr_launch_options *options)
{
    xr_place place = xr_rank_place();
    place.trace = options->trace ? xr_trace_file_name(options->trace) : NULL;
    if (options->trace && job.local_rank == 0 && !xr_trace_file_hold())
        xr_outer_refuse(2);
    xr_rank_set_place(place);
    const xr_gpus *gpus = options->gpus;
    const char *own_gpu = gpus ? gpus->bus_ids[job.local_rank % gpus->count] : "";
    share_gpus(gpus, own_gpu);
    xr_outer_ignore();
    if (xr_output_share())
        xr_output_join(job.rank, job.size, options->tag);
    if (gpus && options->bind)
        xr_rank_bind(own_gpu);
}

void xr_outer_conclude(int status)
{
    if (!xr_board_is_joined())
        return;
    if (status != 0)
        xr_board_fail(job.rank, status);
    xr_board_sync();
    xr_board_explain_ending();
}

void xr_outer_leave(void)
{
    if (!xr_board_is_joined())
        return;
    xr_board_leave();
    if (!xr_trace_file_release(job.nodes > 1 && !xr_board_get()->status ? job.size : 0))
        xr_board_fail(job.rank, 1);
}
