/*
 * What a launch did to windows, and how its blocks synchronised. Races are judged from this afterwards, so
 * the verdict does not depend on how the ranks happened to interleave.
 *
 * A block numbers its events in steps. Each event makes a moment, which knows all that an earlier one of the
 * block does, and something more. An access has the step of the moment that its thread is at.
 *
 * Without fences, only calls of the whole block order anything, so its threads need not be told apart.
 */
#ifndef XR_HOST_KERNEL_LOG_H
#define XR_HOST_KERNEL_LOG_H

#include "backends/host/kernel/dialect/machine.h"
#include "base/range_map.h"
#include "base/vector.h"
#include "job/channel/channel.h"

enum { XR_CHUNK_BYTES = 64 };

/* The parts of a block are its threads, and then its warps, and the whole. */
enum { XR_FIRST_WARP = 1024, XR_ALL_THREADS = XR_FIRST_WARP + 1024 / XR_WARP };

/* Flags beside those of machine.h. */
enum {
    XR_KNOWS_START = 32, /* the thread has had a packet or signal from the window's rank */
    XR_FOLLOWS_POLL = 64 /* the block has read one of the bytes strongly before */
};

/* The bytes of one chunk that one instruction has touched in one step of a block. */
typedef struct {
    uint64_t bytes; /* a bit for each */
    uint32_t chunk; /* of the owner's part */
    uint32_t site;  /* from the start of the module */
    uint32_t block, step;
    uint8_t rank, owner;
    uint8_t window, parameter;
    uint8_t kind;
    /* Byte b is that of thread `thread + b / width`, modulo 2^16, so that neighbours share an entry. */
    uint8_t width;
    uint16_t thread;
    uint32_t depth; /* set by the judge: it is greater than that of every access that is ordered before */
} xr_logged_access;

typedef enum {
    XR_LOGGED_MARK,   /* learns of the accesses so far of the block's part `subject` */
    XR_LOGGED_JOIN,   /* learns from the block's moment `subject` */
    XR_LOGGED_SIGNAL, /* these two with the peer `subject` */
    XR_LOGGED_WAIT,
    XR_LOGGED_RELEASE, /* these two with the flag at the location `subject` */
    XR_LOGGED_ACQUIRE
} xr_logged_kind;

typedef struct {
    uint64_t ticket; /* greater than that of any event that it has waited for */
    uint64_t subject;
    uint64_t started; /* as in xr_thread */
    uint32_t block, step;
    uint32_t previous; /* the moment that it adds to, or publishes */
    uint8_t rank;
    uint8_t kind;
} xr_logged_event;

/* Counters that the ranks of a launch share. */
typedef struct {
    _Atomic uint64_t tickets;
    _Atomic uint64_t releases;
} xr_log_counters;

enum { XR_NOW = XR_SCOPES };

typedef struct {
    /* For each scope, the moment that fences have made fit to release; and then the one that it is at. */
    uint32_t steps[XR_NOW + 1];
    uint8_t fenced;                    /* the number of scopes of a fence that is not logged yet */
    bool has_news;                     /* accesses that its moment does not know of */
    uint64_t acquired, acquired_after; /* the latest location, and the count of releases then */
} xr_thread_history;

typedef struct {
    uint32_t block, step;
    uint32_t joint;             /* the moment that all its threads have come to */
    bool has_news;              /* accesses since then */
    xr_thread_history *threads; /* NULL for a kernel without fences */
    xr_range_map polled;        /* the addresses in windows that it has read strongly */
    xr_range_map released;      /* from a location to the moment that the block's own threads acquire there */
} xr_block_history;

typedef struct {
    XR_VECTOR(xr_logged_access) accesses;
    XR_VECTOR(xr_logged_event) events;
    uint32_t *table; /* a hash table of accesses, as indices plus one */
    size_t table_size;
    int rank;
    xr_log_counters *counters;
    xr_log_counters own_counters; /* of a rank-local launch */
    /* A strong read that is under way. */
    uint64_t polled; /* its location, or 0 */
    uint32_t poller;
    bool is_polled_in_block;
} xr_log_state;

/* Completes the access with its step and thread. It is to `bytes` bytes at `offset` in the owner's part. */
xrun_status xr_log_access(xr_log_state *log, xr_block_history *block, uint32_t thread,
                          xr_logged_access *access, uint64_t offset, uint64_t bytes);

/* Orders the past of the threads `first` plus each bit of `lanes` before the future of them all. */
xrun_status xr_log_warp_sync(xr_log_state *log, xr_block_history *block, uint32_t first, uint32_t lanes);

/* The same for the whole block. It comes before a signal or wait too. */
xrun_status xr_log_block_sync(xr_log_state *log, xr_block_history *block, uint32_t threads);

/* Log a signal before it is sent, and a wait after it is over. */
xrun_status xr_log_signal(xr_log_state *log, xr_block_history *block, xr_logged_kind kind, int peer,
                          uint64_t started);

void xr_log_fence(xr_block_history *block, uint32_t thread, xr_scope scope);

/* Names a byte of a window for all ranks, or of this rank's other memory. */
uint64_t xr_window_location(int owner, int window, uint64_t offset);
uint64_t xr_private_location(int rank, uintptr_t address);

/* Comes before a strong access, which may release what the thread's fences cover, and acquire. */
xrun_status xr_log_flag(xr_log_state *log, xr_block_history *block, uint32_t thread, uint64_t location,
                        unsigned kind);

/* Call before anything else is logged for the block, once the strong access has been made. */
xrun_status xr_log_settle(xr_log_state *log, xr_block_history *block);

/* Collective: leaves the log with the events of all ranks, and their accesses to this rank's windows. */
xrun_status xr_log_exchange(xr_log_state *log, xr_channel *channel);

void xr_log_free(xr_log_state *log);

#endif
