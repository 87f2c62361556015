#include "backends/host/kernel/races.h"

#include "backends/host/kernel/order.h"
#include "backends/host/kernel/regions.h"
#include "job/channel/exchange.h"
#include "job/channel/verdict.h"

#include <string.h>

/* The more telling kinds come first. */
typedef enum { CONFLICT, BEFORE_START, AFTER_END, NO_RACE } race_kind;

typedef struct {
    race_kind kind;
    xr_logged_access accesses[2]; /* the second only in a conflict */
    int64_t offsets[2];           /* from the start of their arguments */
    bool has_flags;               /* the window's rank has made strong accesses */
} finding;

/* An access that later ones are compared with, and those of its bytes that nothing has superseded. */
typedef struct {
    const xr_logged_access *access;
    uint64_t bytes;
} live_access;

/* Accesses are of four classes, by these bits. */
enum { WRITING = 1, STRONG = 2, CLASSES = 4 };

typedef struct {
    const xr_run *run;
    const xr_order *order;
    finding found;
    const xr_logged_access *chunk, *chunk_end; /* the accesses to the chunk at hand */
    XR_VECTOR(live_access) live[CLASSES];
} judge;

static int class_of(const xr_logged_access *access)
{
    return (access->kind & XR_WRITES ? WRITING : 0) | (access->kind & XR_STRONG ? STRONG : 0);
}

/* By address, and then in an order that agrees with the kernel's own and owes nothing to timing. */
static int compare_accesses(const void *one, const void *other)
{
    const xr_logged_access *a = one;
    const xr_logged_access *b = other;
#define COMPARE(field)                                                                                       \
    if (a->field != b->field)                                                                                \
    return a->field < b->field ? -1 : 1
    COMPARE(window);
    COMPARE(chunk);
    COMPARE(depth);
    COMPARE(rank);
    COMPARE(block);
    COMPARE(site);
    COMPARE(kind);
    COMPARE(parameter);
    COMPARE(thread);
    COMPARE(width);
#undef COMPARE
    return 0;
}

static void report(judge *self, race_kind kind, const xr_logged_access *first, const xr_logged_access *second,
                   uint64_t bytes)
{
    finding *found = &self->found;
    if (kind > found->kind || (kind == found->kind && compare_accesses(first, &found->accesses[0]) >= 0))
        return;
    bool swaps = first->rank != second->rank ? first->rank > second->rank : first->block > second->block;
    *found =
        (finding){kind, {*(swaps ? second : first), *(swaps ? first : second)}, {0}, self->run->has_flags};
    for (int i = 0; i < 2; i++) {
        const xr_kernel_argument *argument = &self->run->op->arguments[found->accesses[i].parameter];
        found->offsets[i] = (int64_t)first->chunk * XR_CHUNK_BYTES + __builtin_ctzll(bytes) -
                            (argument->pointer - argument->memory->local);
    }
}

/*
 * The bytes of the chunk that a rank polls, in one block or with UINT32_MAX in any. A store to a flag is
 * taken to come before what its poller does next, though no fence covers that store itself.
 */
static uint64_t polled_bytes(const judge *self, int rank, uint32_t block)
{
    uint64_t bytes = 0;
    for (const xr_logged_access *access = self->chunk; access < self->chunk_end; access++) {
        if ((access->kind & XR_STRONG) && (access->kind & XR_READS) && access->rank == rank &&
            (block == UINT32_MAX || access->block == block))
            bytes |= access->bytes;
    }
    return bytes;
}

static uint64_t racing_bytes(const judge *self, const live_access *earlier, const xr_logged_access *later)
{
    const xr_logged_access *first = earlier->access;
    uint64_t bytes = earlier->bytes & later->bytes;
    if (bytes == 0 || (first->rank == later->rank && first->block == later->block))
        return 0;
    bytes = xr_order_not_before(self->order, first, bytes, later);
    const xr_logged_access *plain = first->kind & XR_STRONG ? later : first;
    const xr_logged_access *other = plain == first ? later : first;
    bool may_have_seen = class_of(other) == (STRONG | WRITING) && (plain->kind & XR_FOLLOWS_POLL);
    return bytes != 0 && may_have_seen ? bytes & ~polled_bytes(self, plain->rank, plain->block) : bytes;
}

/* A plain write supersedes the accesses that are ordered before it: whatever races with those, races with it.
 */
static xrun_status judge_access(judge *self, const xr_logged_access *access)
{
    int own = class_of(access);
    for (int class = 0; class < CLASSES; class ++) {
        if (!((class | own) & WRITING) || (class & own & STRONG))
            continue;
        size_t kept = 0;
        for (size_t i = 0; i < self->live[class].count; i++) {
            live_access earlier = self->live[class].items[i];
            uint64_t bytes = racing_bytes(self, &earlier, access);
            if (bytes != 0) {
                report(self, CONFLICT, earlier.access, access, bytes);
                return XRUN_OK;
            }
            earlier.bytes &= own == WRITING ? ~access->bytes : UINT64_MAX;
            if (earlier.bytes != 0)
                self->live[class].items[kept++] = earlier;
        }
        self->live[class].count = kept;
    }
    XR_TRY(XR_VECTOR_RESERVE(&self->live[own], 1));
    XR_VECTOR_PUSH(&self->live[own], ((live_access){access, access->bytes}));
    return XRUN_OK;
}

static xrun_status judge_chunk(judge *self)
{
    for (int class = 0; class < CLASSES; class ++)
        self->live[class].count = 0;
    uint64_t polled = polled_bytes(self, self->run->rank, UINT32_MAX);
    for (const xr_logged_access *access = self->chunk;
         access < self->chunk_end && self->found.kind != CONFLICT; access++) {
        uint64_t late =
            class_of(access) == (STRONG | WRITING) ? xr_order_not_before_end(self->order, access) : 0;
        if ((late & ~polled) != 0)
            report(self, AFTER_END, access, access, late & ~polled);
        XR_TRY(judge_access(self, access));
    }
    return XRUN_OK;
}

static size_t filter_bit(const xr_logged_access *access, size_t words)
{
    return (access->chunk + (size_t)access->window * 0x9E3779B1U) % (64 * words);
}

/* Most chunks are only read. This moves the accesses to the others, and by chance a few more, to the front.
 */
static xrun_status keep_written(xr_logged_access *accesses, size_t *count)
{
    size_t words = *count / 4 + 1;
    uint64_t *written = calloc(words, sizeof(uint64_t));
    if (written == NULL)
        return xr_out_of_memory();
    for (size_t i = 0; i < *count; i++) {
        size_t bit = filter_bit(&accesses[i], words);
        written[bit / 64] |= (uint64_t)(class_of(&accesses[i]) & WRITING) << bit % 64;
    }
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        size_t bit = filter_bit(&accesses[i], words);
        if (written[bit / 64] >> bit % 64 & 1)
            accesses[kept++] = accesses[i];
    }
    *count = kept;
    free(written);
    return XRUN_OK;
}

static xrun_status judge_accesses(judge *self, xr_logged_access *accesses, size_t count)
{
    for (xr_logged_access *access = accesses; access < accesses + count; access++) {
        access->depth = xr_order_depth(self->order, access);
        uint64_t late =
            class_of(access) != (STRONG | WRITING) ? xr_order_not_before_end(self->order, access) : 0;
        if (!xr_order_follows_start(self->order, access))
            report(self, BEFORE_START, access, access, access->bytes);
        else if (late != 0)
            report(self, AFTER_END, access, access, late);
    }
    XR_TRY(keep_written(accesses, &count));
    qsort(accesses, count, sizeof(*accesses), compare_accesses);
    for (self->chunk = accesses; self->chunk < accesses + count && self->found.kind != CONFLICT;
         self->chunk = self->chunk_end) {
        for (self->chunk_end = self->chunk; self->chunk_end < accesses + count &&
                                            self->chunk_end->chunk == self->chunk->chunk &&
                                            self->chunk_end->window == self->chunk->window;)
            self->chunk_end++;
        XR_TRY(judge_chunk(self));
    }
    return XRUN_OK;
}

static xrun_status find_race(xr_run *run, finding *found)
{
    xr_order *order = NULL;
    *found = (finding){.kind = NO_RACE};
    if (run->log.accesses.count == 0)
        return XRUN_OK;
    xrun_status status = xr_order_build(&run->log, run->size, xr_volume(run->op->blocks), &order);
    judge self = {.run = run, .order = order, .found = *found};
    if (status == XRUN_OK)
        status = judge_accesses(&self, run->log.accesses.items, run->log.accesses.count);
    *found = self.found;
    for (int class = 0; class < CLASSES; class ++)
        free(self.live[class].items);
    xr_order_free(order);
    return status;
}

static void describe_access(const xr_run *run, const finding *found, int index, xr_text *text)
{
    const xr_logged_access *access = &found->accesses[index];
    xr_text_add(text, "\n  rank %d", access->rank);
    xr_describe_index(text, ", block", access->block, run->op->blocks);
    xr_text_add(text, " %s ", access->kind & XR_WRITES ? "writes" : "reads");
    xr_describe_element(text, run->op, access->parameter, found->offsets[index]);
    xr_text_add(text, " at ");
    xr_module_describe_place(run->op->program, 0, access->site, text);
}

static void describe_remedy(const xr_run *run, const finding *found, xr_text *text)
{
    const xr_logged_access *a = &found->accesses[0];
    const xr_logged_access *b = &found->accesses[1];
    if (found->kind == BEFORE_START)
        xr_text_add(
            text,
            "\n  rank %d may not have started the kernel, and its earlier work may still be using the window"
            "\n  missing: comm.barrier() before the access, or a comm.wait(%d) that rank %d's "
            "comm.signal(%d) meets",
            a->owner, a->owner, a->owner, a->rank);
    else if (found->kind == AFTER_END)
        xr_text_add(text,
                    "\n  rank %d may have ended the kernel, and its later work may be using the window again"
                    "\n  missing: comm.barrier() after the access, or a comm.signal(%d) that rank %d's "
                    "comm.wait(%d) awaits",
                    a->owner, a->owner, a->owner, a->rank);
    else if (a->block == b->block)
        xr_text_add(text, "\n  missing: comm.barrier() between the two, or comm.signal after one and "
                          "comm.wait before the other");
    else
        xr_text_add(text,
                    "\n  missing: an order between different blocks, which %s: give each block its own "
                    "bytes, or use two launches",
                    run->channel != NULL ? "signals and barriers do not make" : "a launch does not make");
    if (found->kind == CONFLICT && ((a->kind | b->kind) & XR_IN_BLOCK))
        xr_text_add(text, "\n  an atomic whose name ends in _block is atomic only within its block");
    if (found->kind == CONFLICT && run->op->slots > 0)
        xr_text_add(
            text,
            "\n  a packet orders nothing but its own value, unless __threadfence_system() comes before it");
    if (found->kind == CONFLICT && found->has_flags)
        xr_text_add(
            text,
            "\n  a flag of your own orders only what comes before a __threadfence%s() ahead of its store",
            a->rank != b->rank ? "_system" : "");
    if (run->module->has_fences)
        xr_text_add(text,
                    "\n  a fence, flag or packet serves its own thread alone: the others need a "
                    "__syncthreads() before the fence, and after the flag is read or the packet received");
}

static xrun_status raise_race(const xr_run *run, finding *found)
{
    /* A rank-local launch knows itself as rank 0. Its race fails the communicator that the window belongs to.
     */
    xr_channel *channel = run->channel;
    for (int i = 0; i < 2 && run->channel == NULL; i++) {
        channel = &run->op->arguments[found->accesses[i].parameter].owner->channel;
        found->accesses[i].rank = found->accesses[i].owner = (uint8_t)channel->rank;
    }
    const xr_logged_access *first = &found->accesses[0];
    xr_verdict verdict = {.status = XRUN_ERROR_RACE};
    xr_text text = xr_text_over(verdict.text, sizeof(verdict.text));
    xr_text_add(&text, "kernel %s races on rank %d's window", run->op->program->name, first->owner);
    describe_access(run, found, 0, &text);
    if (found->kind == CONFLICT)
        describe_access(run, found, 1, &text);
    describe_remedy(run, found, &text);
    verdict.roles[first->rank] = XR_ROLE_BLAMED;
    verdict.roles[found->kind == CONFLICT ? found->accesses[1].rank : first->owner] = XR_ROLE_BLAMED;
    return xr_verdict_propose(channel, &verdict);
}

xrun_status xr_judge_launch(xr_run *run)
{
    finding found;
    if (run->channel != NULL)
        XR_TRY(xr_log_exchange(&run->log, run->channel));
    XR_TRY(find_race(run, &found));
    if (run->channel != NULL) {
        XR_TRY(xr_exchange(run->channel, &found, sizeof(found)));
        found.kind = NO_RACE;
        for (int rank = 0; rank < run->size; rank++) {
            const finding *theirs = xr_exchanged(run->channel, rank);
            found = theirs->kind < found.kind ? *theirs : found;
        }
    }
    return found.kind == NO_RACE ? XRUN_OK : raise_race(run, &found);
}
