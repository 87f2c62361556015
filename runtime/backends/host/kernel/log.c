#include "backends/host/kernel/log.h"

#include "base/hash.h"
#include "base/size.h"
#include "job/channel/exchange.h"

#include <string.h>

enum { TABLE_SIZE_MIN = 256 };

/*
 * A location is an address, or a window and an offset; then its owner; and last who may acquire from it: one
 * rank, or all.
 */
enum { WINDOW_SHIFT = 42, OWNER_SHIFT = 50, AUDIENCE_SHIFT = 57, PRIVATE_BIT = 56, ALL_RANKS = 64 };

/* Everything but the bytes and the depth. */
#define KEY_START offsetof(xr_logged_access, chunk)
#define KEY_BYTES (offsetof(xr_logged_access, depth) - KEY_START)

static uint32_t *find_entry(const xr_log_state *log, const xr_logged_access *access)
{
    uint64_t hash =
        xr_hash_word((uint64_t)access->site << 32 | access->chunk,
                     ((uint64_t)access->block << 40) + ((uint64_t)access->step << 20) * 0x9E3779B1U);
    hash = xr_hash_word(hash, (uint64_t)access->thread << 16 | (uint64_t)access->owner << 8 | access->window);
    for (size_t i = hash;; i++) {
        uint32_t *entry = &log->table[i & (log->table_size - 1)];
        if (*entry == 0 || memcmp((const char *)&log->accesses.items[*entry - 1] + KEY_START,
                                  (const char *)access + KEY_START, KEY_BYTES) == 0)
            return entry;
    }
}

static xrun_status grow_table(xr_log_state *log)
{
    size_t size = xr_max(TABLE_SIZE_MIN, 4 * log->table_size);
    uint32_t *table = size > UINT32_MAX ? NULL : calloc(size, sizeof(uint32_t));
    if (table == NULL)
        return xr_out_of_memory();
    free(log->table);
    log->table = table;
    log->table_size = size;
    for (size_t i = 0; i < log->accesses.count; i++)
        *find_entry(log, &log->accesses.items[i]) = (uint32_t)i + 1;
    return XRUN_OK;
}

static xrun_status add_access(xr_log_state *log, const xr_logged_access *access)
{
    if (2 * log->accesses.count >= log->table_size)
        XR_TRY(grow_table(log));
    uint32_t *entry = find_entry(log, access);
    if (*entry != 0) {
        log->accesses.items[*entry - 1].bytes |= access->bytes;
        return XRUN_OK;
    }
    XR_TRY(XR_VECTOR_RESERVE(&log->accesses, 1));
    XR_VECTOR_PUSH(&log->accesses, *access);
    *entry = (uint32_t)log->accesses.count;
    return XRUN_OK;
}

/* Moves `*step` on to the event's moment. */
static xrun_status add_event(xr_log_state *log, xr_block_history *block, uint32_t *step, xr_logged_kind kind,
                             uint64_t subject)
{
    XR_TRY(XR_VECTOR_RESERVE(&log->events, 1));
    xr_logged_event event = {.ticket = log->counters->tickets++,
                             .subject = subject,
                             .block = block->block,
                             .step = ++block->step,
                             .previous = *step,
                             .rank = (uint8_t)log->rank,
                             .kind = (uint8_t)kind};
    XR_VECTOR_PUSH(&log->events, event);
    *step = event.step;
    return XRUN_OK;
}

static xr_thread_history *history_of(xr_block_history *block, uint32_t thread)
{
    xr_thread_history *own = &block->threads[thread];
    own->steps[XR_NOW] = (uint32_t)xr_max(own->steps[XR_NOW], block->joint);
    return own;
}

/* It is logged only when the thread goes on, because often all threads fence and then meet. */
void xr_log_fence(xr_block_history *block, uint32_t thread, xr_scope scope)
{
    block->threads[thread].fenced = (uint8_t)xr_max(block->threads[thread].fenced, scope + 1);
    /* That the kernel has started is worth releasing too. */
    if (block->joint == 0)
        block->has_news = block->threads[thread].has_news = true;
}

static xrun_status finish_fence(xr_log_state *log, xr_block_history *block, uint32_t thread)
{
    xr_thread_history *own = history_of(block, thread);
    if (own->fenced > 0 && own->has_news) {
        XR_TRY(add_event(log, block, &own->steps[XR_NOW], XR_LOGGED_MARK, thread));
        own->has_news = false;
    }
    while (own->fenced > 0)
        own->steps[--own->fenced] = own->steps[XR_NOW];
    return XRUN_OK;
}

xrun_status xr_log_access(xr_log_state *log, xr_block_history *block, uint32_t thread,
                          xr_logged_access *access, uint64_t offset, uint64_t bytes)
{
    block->has_news = true;
    access->step = block->joint;
    access->width = XR_CHUNK_BYTES;
    if (block->threads != NULL) {
        XR_TRY(finish_fence(log, block, thread));
        block->threads[thread].has_news = true;
        access->step = block->threads[thread].steps[XR_NOW];
        if (XR_CHUNK_BYTES % bytes == 0 && offset % bytes == 0)
            access->width = (uint8_t)bytes;
        access->thread = (uint16_t)(thread - offset % XR_CHUNK_BYTES / access->width);
    }
    for (uint64_t at = offset, end = offset + bytes, length; at < end; at += length) {
        length = xr_min(end - at, XR_CHUNK_BYTES - at % XR_CHUNK_BYTES);
        access->chunk = (uint32_t)(at / XR_CHUNK_BYTES);
        access->bytes = UINT64_MAX >> (XR_CHUNK_BYTES - length) << at % XR_CHUNK_BYTES;
        XR_TRY(add_access(log, access));
    }
    return XRUN_OK;
}

/* The threads from `first` up to `end` whose lane has its bit in `lanes`. */
typedef struct {
    uint32_t first, end, lanes;
} group;

#define FOR_EACH_THREAD(thread, members)                                                                     \
    for (uint32_t thread = (members).first; (thread) < (members).end; (thread)++)                            \
        if ((members).lanes >> (thread) % XR_WARP & 1)

/* Gives a moment that knows what any of the threads does at its `steps[which]`. */
static xrun_status join_steps(xr_log_state *log, xr_block_history *block, group members, int which,
                              uint32_t *joined)
{
    uint32_t first = *joined = history_of(block, members.first)->steps[which];
    uint32_t last = first;
    FOR_EACH_THREAD (thread, members) {
        uint32_t step = history_of(block, thread)->steps[which];
        if (step != first && step != last)
            XR_TRY(add_event(log, block, joined, XR_LOGGED_JOIN, step));
        last = step;
    }
    return XRUN_OK;
}

static void set_steps(xr_block_history *block, group members, int which, uint32_t step)
{
    FOR_EACH_THREAD (thread, members)
        block->threads[thread].steps[which] = step;
}

/* Threads that meet share their fences too: one may raise the flag for what the others have fenced. */
static xrun_status meet(xr_log_state *log, xr_block_history *block, group members, int least_scope)
{
    FOR_EACH_THREAD (thread, members)
        XR_TRY(finish_fence(log, block, thread));
    for (int which = least_scope; which <= XR_NOW; which++) {
        uint32_t joined = 0;
        XR_TRY(join_steps(log, block, members, which, &joined));
        set_steps(block, members, which, joined);
    }
    return XRUN_OK;
}

xrun_status xr_log_warp_sync(xr_log_state *log, xr_block_history *block, uint32_t first, uint32_t lanes)
{
    if (block->threads == NULL)
        return XRUN_OK;
    group members = {first + (uint32_t)__builtin_ctz(lanes), first + XR_WARP - (uint32_t)__builtin_clz(lanes),
                     lanes};
    XR_TRY(meet(log, block, members, 0));
    uint32_t now = block->threads[members.first].steps[XR_NOW];
    bool is_whole = lanes == UINT32_MAX;
    bool is_marked = false;
    FOR_EACH_THREAD (thread, members) {
        if (block->threads[thread].has_news && !is_marked) {
            XR_TRY(add_event(log, block, &now, XR_LOGGED_MARK,
                             is_whole ? XR_FIRST_WARP + first / XR_WARP : thread));
            is_marked = is_whole;
        }
        block->threads[thread].has_news = false;
    }
    set_steps(block, members, XR_NOW, now);
    return XRUN_OK;
}

/* The number of scopes in which the threads' last fences cover all that the block has done and learnt. */
static uint8_t wholly_fenced(const xr_block_history *block, uint32_t threads)
{
    uint8_t widest = 0;
    uint8_t needed = XR_SCOPES;
    for (const xr_thread_history *own = block->threads; own < block->threads + threads; own++) {
        widest = (uint8_t)xr_max(widest, own->fenced);
        if (own->has_news || own->steps[XR_NOW] > block->joint)
            needed = (uint8_t)xr_min(needed, own->fenced);
    }
    return (uint8_t)xr_min(widest, needed);
}

xrun_status xr_log_block_sync(xr_log_state *log, xr_block_history *block, uint32_t threads)
{
    group all = {0, block->threads == NULL ? 0 : threads, UINT32_MAX};
    uint8_t fenced = 0;
    if (block->threads != NULL) {
        fenced = wholly_fenced(block, threads);
        FOR_EACH_THREAD (thread, all)
            block->threads[thread].fenced *= block->threads[thread].fenced > fenced;
        XR_TRY(meet(log, block, all, fenced));
        block->joint = block->threads[0].steps[XR_NOW];
    }
    if (block->has_news)
        XR_TRY(add_event(log, block, &block->joint, XR_LOGGED_MARK, XR_ALL_THREADS));
    block->has_news = false;
    FOR_EACH_THREAD (thread, all)
        block->threads[thread].has_news = false;
    for (int scope = 0; scope < fenced; scope++)
        set_steps(block, all, scope, block->joint);
    return XRUN_OK;
}

xrun_status xr_log_signal(xr_log_state *log, xr_block_history *block, xr_logged_kind kind, int peer,
                          uint64_t started)
{
    XR_TRY(add_event(log, block, &block->joint, kind, (uint64_t)peer));
    log->events.items[log->events.count - 1].started = started;
    return XRUN_OK;
}

uint64_t xr_window_location(int owner, int window, uint64_t offset)
{
    return (uint64_t)owner << OWNER_SHIFT | (uint64_t)(window + 1) << WINDOW_SHIFT | offset;
}

uint64_t xr_private_location(int rank, uintptr_t address)
{
    return UINT64_C(1) << PRIVATE_BIT | (uint64_t)rank << OWNER_SHIFT | address;
}

static uint64_t for_audience(const xr_log_state *log, uint64_t location, xr_scope scope)
{
    return (uint64_t)(scope == XR_SCOPE_SYSTEM ? ALL_RANKS : log->rank) << AUDIENCE_SHIFT | location;
}

/* Only moments since the threads last met can be news to one of them, so this gives 0 for older ones. */
static uint32_t released_in_block(const xr_block_history *block, uint64_t location)
{
    const xr_range *flag = xr_range_map_first(&block->released, location, location + 1);
    return flag != NULL && flag->value > block->joint ? (uint32_t)flag->value : 0;
}

static xrun_status release_in_block(xr_log_state *log, xr_block_history *block, uint64_t location,
                                    uint32_t step)
{
    uint32_t earlier = released_in_block(block, location);
    if (earlier != 0 && earlier != step)
        XR_TRY(add_event(log, block, &step, XR_LOGGED_JOIN, earlier));
    log->counters->releases++;
    return xr_range_map_set(&block->released, (xr_range){location, location + 1, step});
}

xrun_status xr_log_flag(xr_log_state *log, xr_block_history *block, uint32_t thread, uint64_t location,
                        unsigned kind)
{
    if (block->threads == NULL)
        return XRUN_OK;
    XR_TRY(finish_fence(log, block, thread));
    if (kind & XR_READS) {
        log->polled = location;
        log->poller = thread;
        log->is_polled_in_block = kind & XR_IN_BLOCK;
        return XRUN_OK;
    }
    const uint32_t *fences = block->threads[thread].steps;
    if (fences[XR_SCOPE_BLOCK] > block->joint)
        XR_TRY(release_in_block(log, block, location, fences[XR_SCOPE_BLOCK]));
    for (xr_scope scope = XR_SCOPE_GPU; scope < XR_SCOPES && !(kind & XR_IN_BLOCK) && fences[scope] != 0;
         scope++) {
        XR_TRY(add_event(log, block, &(uint32_t){fences[scope]}, XR_LOGGED_RELEASE,
                         for_audience(log, location, scope)));
        /* After the ticket: whoever finds this count changed then draws a later one. */
        log->counters->releases++;
    }
    return XRUN_OK;
}

/* The ticket is drawn after the read, so it is later than that of any release which the read has seen. */
xrun_status xr_log_settle(xr_log_state *log, xr_block_history *block)
{
    uint64_t location = log->polled;
    if (location == 0)
        return XRUN_OK;
    log->polled = 0;
    atomic_thread_fence(memory_order_seq_cst);
    uint64_t releases = log->counters->releases;
    xr_thread_history *own = &block->threads[log->poller];
    if (releases == 0 || (location == own->acquired && releases == own->acquired_after))
        return XRUN_OK;
    own->acquired = location;
    own->acquired_after = releases;
    uint32_t released = released_in_block(block, location);
    if (released != 0)
        XR_TRY(add_event(log, block, &own->steps[XR_NOW], XR_LOGGED_JOIN, released));
    for (xr_scope scope = XR_SCOPE_GPU; scope < XR_SCOPES && !log->is_polled_in_block; scope++)
        XR_TRY(add_event(log, block, &own->steps[XR_NOW], XR_LOGGED_ACQUIRE,
                         for_audience(log, location, scope)));
    return XRUN_OK;
}

typedef union {
    xr_logged_access access;
    xr_logged_event event;
} record;

/* One rank's share of a round of the exchange: events, and then accesses. */
typedef struct {
    uint32_t events, count;
    bool is_last;
    record records[(XR_EXCHANGE_MAX - 16) / sizeof(record)];
} parcel;

typedef struct {
    size_t event, events; /* the next to send, and the end of this rank's own */
    size_t access, accesses;
} progress;

static void pack(const xr_log_state *log, progress *sent, parcel *mine)
{
    mine->count = 0;
    for (; mine->count < XR_COUNT_OF(mine->records) && sent->event < sent->events; sent->event++)
        mine->records[mine->count++].event = log->events.items[sent->event];
    mine->events = mine->count;
    for (; mine->count < XR_COUNT_OF(mine->records) && sent->access < sent->accesses; sent->access++) {
        if (log->accesses.items[sent->access].owner != log->rank)
            mine->records[mine->count++].access = log->accesses.items[sent->access];
    }
    mine->is_last = sent->event == sent->events && sent->access == sent->accesses;
}

static xrun_status unpack(xr_log_state *log, const parcel *theirs)
{
    XR_TRY(XR_VECTOR_RESERVE(&log->events, theirs->events));
    XR_TRY(XR_VECTOR_RESERVE(&log->accesses, theirs->count - theirs->events));
    for (uint32_t i = 0; i < theirs->count; i++) {
        if (i < theirs->events)
            XR_VECTOR_PUSH(&log->events, theirs->records[i].event);
        else if (theirs->records[i].access.owner == log->rank)
            XR_VECTOR_PUSH(&log->accesses, theirs->records[i].access);
    }
    return XRUN_OK;
}

xrun_status xr_log_exchange(xr_log_state *log, xr_channel *channel)
{
    progress sent = {.events = log->events.count, .accesses = log->accesses.count};
    for (bool is_over = false; !is_over;) {
        parcel mine;
        pack(log, &sent, &mine);
        XR_TRY(xr_exchange(channel, &mine, offsetof(parcel, records) + mine.count * sizeof(record)));
        is_over = true;
        for (int rank = 0; rank < channel->size; rank++) {
            const parcel *theirs = xr_exchanged(channel, rank);
            is_over &= theirs->is_last;
            if (rank != channel->rank)
                XR_TRY(unpack(log, theirs));
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < log->accesses.count; i++) {
        if (log->accesses.items[i].owner == log->rank)
            log->accesses.items[kept++] = log->accesses.items[i];
    }
    log->accesses.count = kept;
    return XRUN_OK;
}

void xr_log_free(xr_log_state *log)
{
    free(log->accesses.items);
    free(log->events.items);
    free(log->table);
}
