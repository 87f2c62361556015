/*
 * A spool is one rank's latest events: a ring of fixed-size records in a mapped file. The kernel owns the
 * pages, so whatever a process had recorded is still there after SIGKILL.
 */
#ifndef XR_TRACE_SPOOL_H
#define XR_TRACE_SPOOL_H

#include "trace/call.h"

#include <stdatomic.h>

#define XR_SPOOL_SUFFIX ".spool"

typedef enum {
    XR_RECORD_CALL,
    XR_RECORD_GROUP, /* its members follow it */
    XR_RECORD_GRAPH, /* likewise */
    XR_RECORD_REGION,
    XR_RECORD_WINDOW,
} xr_record_kind;

typedef struct {
    uint64_t id;
    uint64_t bytes;
    uint64_t pool_reserved;
    uint64_t pool_in_use;
    uint8_t of_use; /* acquired or released, rather than allocated or freed */
    uint8_t begins;
    char comm[XR_TRACE_COMM_MAX];
} xr_trace_window;

/* Times are xr_clock_ns readings, and 0 until they are known. */
typedef struct {
    int64_t begin, end; /* on the host */
    int64_t device_begin, device_end;
    int64_t device_offset; /* to add to the device's times */
    uint32_t member;       /* position in a group or graph, whose times its members carry */
    uint32_t members;      /* 0 for a call on its own */
    uint8_t kind;
    uint8_t status;
    uint8_t stream;
    uint8_t stale_channels; /* how many of NCCL's first channels report another call's times */
    uint16_t busy_channels; /* NCCL's, which report one by one: device_end holds only once none is left */
    union {
        xr_trace_call call;
        xr_trace_window window;
        char name[sizeof(xr_trace_call)];
    };
} xr_record;

typedef struct {
    char magic[16]; /* with the layout's version */
    uint64_t capacity;
    _Atomic uint64_t written;
    uint64_t next_slot; /* `written`, modulo the number of slots */
    uint64_t rewritten; /* records that were overwritten and then appended again */
    int32_t rank;
    int32_t launcher_rank; /* from the environment, for when `rank` is only a guess; or -1 */
    int64_t opened, closed;
    int64_t wall_clock_offset;
    char boot_id[40]; /* equal where the monotonic clock is the same */
    char host[64];
    char device[128];
    uint8_t from_plugin;
    xr_trace_totals totals[XR_TRACE_OPS]; /* of every successful call, still in the ring or not */
} xr_spool_header;

/* There is one slot more than the capacity, so the one being filled never counts as a record. */
typedef struct {
    xr_spool_header header;
    _Alignas(64) xr_record slots[];
} xr_spool;

/* Resolves xrun_trace_options.events. */
xrun_status xr_spool_capacity(uint64_t requested, uint64_t *capacity);

/* Makes a spool with a name of its own in `directory`. One thread at a time may write to it. */
xrun_status xr_spool_create(const char *directory, uint64_t capacity, int rank, xr_spool **spool);

/* Notes the time and unmaps. The file stays. */
void xr_spool_close(xr_spool *spool);

/* Maps a spool for reading, or gives NULL for one whose process died before it had finished making it. */
xrun_status xr_spool_map(const char *path, const xr_spool **spool);
void xr_spool_unmap(const xr_spool *spool);

/* All zeros. Copying it is quicker than an initialiser, which compiles to a slow string instruction. */
extern const xr_record xr_blank_record;

/* The next record, blank, to be filled in and then committed. */
static inline xr_record *xr_spool_draft(xr_spool *spool)
{
    xr_record *record = &spool->slots[spool->header.next_slot];
    *record = xr_blank_record;
    return record;
}

/* Returns the record's index. */
static inline uint64_t xr_spool_commit(xr_spool *spool)
{
    xr_spool_header *header = &spool->header;
    uint64_t index = atomic_load_explicit(&header->written, memory_order_relaxed);
    header->next_slot = header->next_slot == header->capacity ? 0 : header->next_slot + 1;
    atomic_store_explicit(&header->written, index + 1, memory_order_release);
    return index;
}

static inline uint64_t xr_spool_append(xr_spool *spool, const xr_record *record)
{
    spool->slots[spool->header.next_slot] = *record;
    return xr_spool_commit(spool);
}

/* NULL once the ring has moved past the record. */
static inline xr_record *xr_spool_find(xr_spool *spool, uint64_t index)
{
    const xr_spool_header *header = &spool->header;
    uint64_t age = atomic_load_explicit(&header->written, memory_order_relaxed) - index;
    if (age == 0 || age > header->capacity)
        return NULL;
    return &spool->slots[header->next_slot + (age > header->next_slot ? header->capacity + 1 : 0) - age];
}

/* Copies a record out, with its text terminated. False if it makes no sense: its writer may still run. */
bool xr_spool_read(const xr_spool *spool, uint64_t index, xr_record *record);

#endif
