#include "job/job.h"

#include "base/size.h"
#include "base/vector.h"
#include "base/versioned.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#define STATE_BYTES XR_MIB
#define ARENA_BYTES (UINT64_C(1) << 56)

_Static_assert(sizeof(xr_job_state) + XR_JOB_SIZE_MAX * sizeof(xr_job_member) <= STATE_BYTES,
               "the largest job's state must fit");

uint64_t xr_page_bytes(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

/* The first quarter of the arena holds the root channels, and the rest is handed out on request. */
static uint64_t root_region_end(const xr_job_state *state)
{
    return xr_round_up(state->arena_bytes / 4, STATE_BYTES);
}

static uint64_t largest_file(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? xr_min(limit.rlim_cur, ARENA_BYTES) : ARENA_BYTES;
}

static int usable_cpus(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

xrun_status xr_job_attach(int fd, xrun_job **job)
{
    xrun_job attached = {.fd = fd};
    void *state = NULL;
    *job = malloc(sizeof(**job));
    xrun_status status = *job == NULL ? xr_out_of_memory() : xr_arena_map(&attached, 0, STATE_BYTES, &state);
    if (status != XRUN_OK) {
        free(*job);
        *job = NULL;
        close(fd);
        return status;
    }
    attached.state = state;
    **job = attached;
    return XRUN_OK;
}

xrun_status xrun_job_create(int ranks, xrun_job **job)
{
    XR_REQUIRE(job);
    if (ranks < 1 || ranks > XR_JOB_SIZE_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a job has 1 to %d ranks, not %d", XR_JOB_SIZE_MAX, ranks);
    uint64_t arena_bytes = largest_file();
    if (arena_bytes < 64 * XR_MIB)
        return xr_fail(XRUN_ERROR_MEMORY, "the file size limit (ulimit -f) leaves no room for shared memory");
    uint64_t secret = 0;
    int fd = memfd_create("xrun", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)arena_bytes) != 0 || getrandom(&secret, sizeof(secret), 0) < 0) {
        int cause = errno;
        if (fd >= 0)
            close(fd);
        return xr_fail(XRUN_ERROR_MEMORY, "cannot make the job's shared memory: %s", strerror(cause));
    }
    XR_TRY(xr_job_attach(fd, job));
    xr_job_state *state = (*job)->state;
    state->size = ranks;
    state->has_launcher = true;
    state->crowded = ranks > usable_cpus();
    state->secret = secret;
    state->arena_bytes = arena_bytes;
    state->failed_rank = -1;
    state->arena_used = root_region_end(state);
    return XRUN_OK;
}

void xrun_job_destroy(xrun_job *job)
{
    if (job == NULL)
        return;
    munmap(job->state, STATE_BYTES);
    close(job->fd);
    free(job);
}

bool xr_job_mark_failed(xrun_job *job, int rank, xr_rank_state state)
{
    _Atomic uint32_t *current = &job->state->members[rank].state;
    if (*current != XR_RANK_FAILED)
        *current = state;
    int nobody = -1;
    return atomic_compare_exchange_strong(&job->state->failed_rank, &nobody, rank);
}

void xrun_job_rank_ended(xrun_job *job, int rank, bool failed)
{
    if (job == NULL || rank < 0 || rank >= job->state->size)
        return;
    if (failed)
        xr_job_mark_failed(job, rank, XR_RANK_DIED);
    else if (job->state->members[rank].state < XR_RANK_LEFT)
        job->state->members[rank].state = XR_RANK_LEFT;
}

int xrun_job_failed_rank(const xrun_job *job)
{
    return job == NULL ? -1 : job->state->failed_rank;
}

void xrun_job_interrupt(xrun_job *job)
{
    if (job != NULL)
        job->state->interrupts++;
}

static xrun_status arena_full(void)
{
    return xr_fail(XRUN_ERROR_MEMORY, "the job's shared memory has reached the file size limit (ulimit -f)");
}

xrun_status xr_arena_reserve(xrun_job *job, uint64_t bytes, uint64_t *offset)
{
    *offset = job->state->arena_used;
    do {
        if (*offset + bytes > job->state->arena_bytes)
            return arena_full();
    } while (!atomic_compare_exchange_weak(&job->state->arena_used, offset, *offset + bytes));
    return XRUN_OK;
}

xrun_status xr_arena_root_range(const xrun_job *job, uint64_t nth, uint64_t bytes, uint64_t *offset)
{
    *offset = STATE_BYTES + nth * bytes;
    return *offset + bytes > root_region_end(job->state) ? arena_full() : XRUN_OK;
}

xrun_status xr_arena_map(const xrun_job *job, uint64_t offset, uint64_t bytes, void **memory)
{
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, job->fd, (off_t)offset);
    if (mapped == MAP_FAILED)
        return xr_fail(XRUN_ERROR_MEMORY, "cannot map %s of shared memory: %s", xr_size_format(bytes).text,
                       strerror(errno));
    *memory = mapped;
    return XRUN_OK;
}

void xr_arena_discard(const xrun_job *job, uint64_t offset, uint64_t bytes)
{
    /* Where holes are not supported, the pages go when the job ends. */
    (void)fallocate(job->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}
