/*
 * A spool is one rank's latest events: a ring of fixed-size records in a mapped file. The kernel owns the
 * pages, so whatever a process had recorded is still there after SIGKILL.
 */
#ifndef XR_TRACE_RECORD_SPOOL_H
#define XR_TRACE_RECORD_SPOOL_H

#include "trace/record/call.h"

#include <stdatomic.h>

#define XR_SPOOL_SUFFIX ".spool"
#define XR_SPOOL_MAGIC "xrun spool 2"

enum { XR_SPOOL_CAPACITY_MAX = 1 << 26 };

/* A spool numbers operations by a list of its own, so a release with other operations can still read it. */
enum { XR_SPOOL_OPS = 64, XR_SPOOL_OP_NAME_MAX = 32 };
_Static_assert(XR_TRACE_OPS <= XR_SPOOL_OPS, "a spool has no room for more operations");

/* Spools store these by number. */
typedef enum {
    XR_RECORD_CALL,
    XR_RECORD_GROUP, /* its members follow it */
    XR_RECORD_GRAPH, /* a replay; what it ran follows it */
    XR_RECORD_REGION,
    XR_RECORD_WINDOW,
    XR_RECORD_MEETING, /* a wait for the other ranks that moves no data; `call.path` says what for */
    XR_RECORD_NAME,    /* of the call before it, if that has one of its own */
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
    uint32_t member;       /* a call's position in its group, whose times it carries */
    uint32_t members;      /* the calls of that group, or the records inside a replay or a replayed region */
    uint8_t kind;
    uint8_t status;
    uint8_t stream;
    uint8_t stale_channels; /* how many of NCCL's first channels report another call's times */
    uint16_t busy_channels; /* NCCL's, which report one by one: device_end holds only once none is left */
    uint8_t replayed;       /* inside a replay, where the host's times are those of the whole */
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
    xr_trace_totals totals[XR_SPOOL_OPS]; /* of every successful call, still in the ring or not */
    char op_names[XR_SPOOL_OPS][XR_SPOOL_OP_NAME_MAX];
    uint32_t first_failed;             /* one more than the first rank of the job that failed, or 0 */
    char blamed_in[XR_TRACE_COMM_MAX]; /* the latest communicator whose mismatch named this rank */
} xr_spool_header;

/* There is one slot more than the capacity, so the one being filled never counts as a record. */
typedef struct {
    xr_spool_header header;
    _Alignas(64) xr_record slots[];
} xr_spool;

static inline size_t xr_spool_size(uint64_t capacity)
{
    return sizeof(xr_spool) + (capacity + 1) * sizeof(xr_record);
}

/* Resolves xrun_trace_options.events. */
xrun_status xr_spool_capacity(uint64_t requested, uint64_t *capacity);

/* Makes a spool with a name of its own in `directory`. One thread at a time may write to it. */
xrun_status xr_spool_create(const char *directory, uint64_t capacity, int rank, xr_spool **spool);

/* Notes the time and unmaps. The file stays. */
void xr_spool_close(xr_spool *spool);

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

#endif
