#include "trace/spool.h"

#include "base/clock.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { CAPACITY_DEFAULT = 1 << 16, CAPACITY_MAX = 1 << 26 };

static const char magic[16] = "xrun spool 1";

const xr_record xr_blank_record = {0};

static size_t spool_size(uint64_t capacity)
{
    return sizeof(xr_spool) + (capacity + 1) * sizeof(xr_record);
}

xrun_status xr_spool_capacity(uint64_t requested, uint64_t *capacity)
{
    const char *text = getenv("XRUN_TRACE_EVENTS");
    *capacity = requested != 0 ? requested : CAPACITY_DEFAULT;
    if (requested == 0 && text != NULL && text[0] != '\0' && xrun_size_parse(text, capacity) != XRUN_OK)
        return xr_fail(XRUN_ERROR_ARGUMENT, "XRUN_TRACE_EVENTS is \"%.64s\", not a count such as 1M", text);
    if (*capacity == 0 || *capacity > CAPACITY_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a trace keeps from 1 to %d events for each rank, not %llu",
                       CAPACITY_MAX, (unsigned long long)*capacity);
    return XRUN_OK;
}

static void identify_clock(xr_spool_header *header)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    header->opened = xr_clock_ns();
    header->wall_clock_offset = wall.tv_sec * XR_SECOND + wall.tv_nsec - header->opened;
    gethostname(header->host, sizeof(header->host) - 1);
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0 || read(file, header->boot_id, sizeof(header->boot_id)) <= 0)
        memcpy(header->boot_id, header->host, sizeof(header->boot_id));
    if (file >= 0)
        close(file);
}

/* Returns an errno value. The blocks are reserved, because a full disk would otherwise be a SIGBUS later. */
static int map_new_file(int file, size_t size, xr_spool **spool)
{
    int error = posix_fallocate(file, 0, (off_t)size);
    if (error != 0)
        return error;
    *spool = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (*spool == MAP_FAILED)
        return errno;
#ifdef MADV_POPULATE_WRITE
    /* Page faults would otherwise cost more than the recording, for the ring's first lap. */
    madvise(*spool, size, MADV_POPULATE_WRITE);
#endif
    return 0;
}

xrun_status xr_spool_create(const char *directory, uint64_t capacity, int rank, xr_spool **spool)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%d-XXXXXX" XR_SPOOL_SUFFIX, directory, rank);
    int file = mkostemps(path, (int)strlen(XR_SPOOL_SUFFIX), O_CLOEXEC);
    if (file < 0)
        return xr_fail(XRUN_ERROR_FILE, "cannot record a trace in %s: %s", directory, strerror(errno));
    xr_spool *mapped = NULL;
    int error = map_new_file(file, spool_size(capacity), &mapped);
    close(file);
    if (error != 0 || mapped == NULL) {
        unlink(path);
        return xr_fail(XRUN_ERROR_FILE, "cannot reserve %zu bytes for trace events in %s: %s",
                       spool_size(capacity), directory, strerror(error));
    }
    mapped->header.capacity = capacity;
    mapped->header.rank = rank;
    mapped->header.launcher_rank = -1;
    identify_clock(&mapped->header);
    atomic_thread_fence(memory_order_release);
    memcpy(mapped->header.magic, magic, sizeof(magic));
    *spool = mapped;
    return XRUN_OK;
}

void xr_spool_close(xr_spool *spool)
{
    spool->header.closed = xr_clock_ns();
    xr_spool_unmap(spool);
}

void xr_spool_unmap(const xr_spool *spool)
{
    munmap((void *)spool, spool_size(spool->header.capacity));
}

static xrun_status map_existing_file(int file, const char *path, const xr_spool **spool)
{
    xr_spool_header header;
    struct stat info;
    if (read(file, &header, sizeof(header)) != sizeof(header) || header.magic[0] == '\0')
        return XRUN_OK;
    if (memcmp(header.magic, magic, sizeof(magic)) != 0 || header.capacity > CAPACITY_MAX ||
        fstat(file, &info) != 0 || (size_t)info.st_size != spool_size(header.capacity))
        return xr_fail(XRUN_ERROR_FILE, "%s is damaged, or from another release of xrun", path);
    const xr_spool *mapped = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        return xr_fail(XRUN_ERROR_FILE, "cannot map %s: %s", path, strerror(errno));
    *spool = mapped;
    return XRUN_OK;
}

xrun_status xr_spool_map(const char *path, const xr_spool **spool)
{
    *spool = NULL;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return xr_fail(XRUN_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    xrun_status status = map_existing_file(file, path, spool);
    close(file);
    return status;
}

bool xr_spool_read(const xr_spool *spool, uint64_t index, xr_record *record)
{
    *record = spool->slots[index % (spool->header.capacity + 1)];
    if (record->busy_channels != 0)
        record->device_end = 0;
    switch (record->kind) {
    case XR_RECORD_CALL:
        record->call.comm[sizeof(record->call.comm) - 1] = '\0';
        record->call.path[sizeof(record->call.path) - 1] = '\0';
        return record->call.op < XR_TRACE_OPS && (record->members == 0 || record->member < record->members);
    case XR_RECORD_REGION:
        record->name[sizeof(record->name) - 1] = '\0';
        return true;
    case XR_RECORD_WINDOW:
        record->window.comm[sizeof(record->window.comm) - 1] = '\0';
        return true;
    default:
        return record->kind == XR_RECORD_GROUP || record->kind == XR_RECORD_GRAPH;
    }
}
