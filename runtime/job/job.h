/*
 * What the ranks of a node share: one anonymous, sparse file. It starts with the job's state; the rest is an
 * arena for channels and host windows. It has no name, so nothing is left behind however the job ends.
 */
#ifndef XR_JOB_JOB_H
#define XR_JOB_JOB_H

#include "base/status.h"
#include "job/descriptor.h"

#include <stdatomic.h>

enum { XR_JOB_SIZE_MAX = 4096, XR_CACHE_LINE = 64 };

typedef enum {
    XR_RANK_STARTING,
    XR_RANK_RUNNING,
    XR_RANK_LEFT,   /* ended cleanly */
    XR_RANK_FAILED, /* said so itself */
    XR_RANK_DIED,
} xr_rank_state;

typedef struct {
    _Atomic uint32_t state;
    _Atomic uint32_t is_starting; /* inside a library's start-up, which can take many seconds */
    int node;
    xr_socket_address address; /* where it receives descriptors */
} xr_job_member;

typedef struct {
    int size;
    bool has_launcher; /* which reports deaths; without one, ranks look for them */
    bool crowded;      /* more ranks than CPUs */
    uint64_t secret;
    uint64_t arena_bytes;
    _Atomic int failed_rank;
    _Atomic uint32_t interrupts;
    _Alignas(XR_CACHE_LINE) _Atomic uint64_t arena_used;
    xr_job_member members[];
} xr_job_state;

struct xrun_job {
    int fd;
    xr_job_state *state;
};

/* Maps a job that another process made. Takes over `fd`, on failure too. */
xrun_status xr_job_attach(int fd, xrun_job **job);

/* True for the first rank to fail. */
bool xr_job_mark_failed(xrun_job *job, int rank, xr_rank_state state);

/* Reserves a range of the arena. Ranges are never reused, so a fresh one reads as zeros. */
xrun_status xr_arena_reserve(xrun_job *job, uint64_t bytes, uint64_t *offset);

/* The range of the nth channel that spans the whole job, which ranks must find without talking. */
xrun_status xr_arena_root_range(const xrun_job *job, uint64_t nth, uint64_t bytes, uint64_t *offset);

xrun_status xr_arena_map(const xrun_job *job, uint64_t offset, uint64_t bytes, void **memory);

/* Gives a range's pages back to the system. */
void xr_arena_discard(const xrun_job *job, uint64_t offset, uint64_t bytes);

/* Offsets and sizes in the arena are multiples of this. */
uint64_t xr_page_bytes(void);

#endif
