#include "backends/host/kernel/order.h"

#include "backends/host/kernel/clock.h"
#include "base/range_map.h"
#include "base/search.h"

/* An agent of a clock is a part of a block. Its accesses below its step are known to be over. */
typedef struct {
    xr_clock known;
    uint64_t started; /* ranks */
} moment;

struct xr_order {
    int rank, ranks;
    uint64_t blocks;
    uint32_t *first; /* for each block of each rank, where its moments start */
    moment *moments;
    moment end; /* of this rank's kernel, which comes after all that its threads have learnt */
    xr_clocks clocks;
};

typedef struct {
    uint32_t head, tail; /* indices of events plus one */
} queue;

typedef struct {
    xr_order *order;
    const xr_logged_event *events;
    queue *signals; /* that no wait has taken yet, by the receiving block and then the sending rank */
    uint32_t *next_signal;
    xr_range_map flags; /* from a location to an index of `released` */
    XR_VECTOR(moment) released;
} replay;

static const moment beginning;

static size_t index_of(const xr_order *order, int rank, uint32_t block)
{
    return (size_t)rank * order->blocks + block;
}

static uint64_t agent_of(const xr_order *order, int rank, uint32_t block, uint16_t part)
{
    return (uint64_t)index_of(order, rank, block) << 16 | part;
}

static const moment *moment_of(const xr_order *order, int rank, uint32_t block, uint32_t step)
{
    return step == 0 ? &beginning : &order->moments[order->first[index_of(order, rank, block)] + step - 1];
}

static void learn(xr_order *order, moment *learner, const moment *source)
{
    learner->started |= source->started;
    learner->known = xr_clock_join(&order->clocks, learner->known, source->known);
}

static queue *signals_between(const replay *self, int sender, int receiver, uint32_t block)
{
    return &self->signals[index_of(self->order, receiver, block) * (size_t)self->order->ranks +
                          (size_t)sender];
}

/* What has been released to a location, or NULL. */
static moment *released_to(const replay *self, uint64_t location)
{
    const xr_range *flag = xr_range_map_first(&self->flags, location, location + 1);
    return flag == NULL || self->released.items == NULL ? NULL : &self->released.items[flag->value];
}

static xrun_status release(replay *self, uint64_t location, const moment *source)
{
    moment *known = released_to(self, location);
    if (known != NULL) {
        learn(self->order, known, source);
        return XRUN_OK;
    }
    XR_TRY(XR_VECTOR_RESERVE(&self->released, 1));
    XR_VECTOR_PUSH(&self->released, *source);
    return xr_range_map_set(&self->flags, (xr_range){location, location + 1, self->released.count - 1});
}

static xrun_status apply(replay *self, uint32_t index)
{
    xr_order *order = self->order;
    const xr_logged_event *event = &self->events[index];
    moment *now = &order->moments[order->first[index_of(order, event->rank, event->block)] + event->step - 1];
    *now = *moment_of(order, event->rank, event->block, event->previous);
    now->started |= event->started | UINT64_C(1) << event->rank;
    const moment *news = NULL;
    if (event->kind == XR_LOGGED_MARK) {
        uint64_t agent = agent_of(order, event->rank, event->block, (uint16_t)event->subject);
        now->known = xr_clock_tick(&order->clocks, now->known, agent, event->step);
    } else if (event->kind == XR_LOGGED_JOIN) {
        learn(order, now, moment_of(order, event->rank, event->block, (uint32_t)event->subject));
    } else if (event->kind == XR_LOGGED_SIGNAL) {
        queue *pending = signals_between(self, event->rank, (int)event->subject, event->block);
        *(pending->head == 0 ? &pending->head : &self->next_signal[pending->tail - 1]) = index + 1;
        pending->tail = index + 1;
    } else if (event->kind == XR_LOGGED_WAIT) {
        queue *pending = signals_between(self, (int)event->subject, event->rank, event->block);
        const xr_logged_event *signal = &self->events[pending->head - 1];
        pending->head = self->next_signal[pending->head - 1];
        news = moment_of(order, signal->rank, signal->block, signal->step);
    } else if (event->kind == XR_LOGGED_RELEASE) {
        XR_TRY(release(self, event->subject, now));
    } else {
        news = released_to(self, event->subject);
    }
    if (news != NULL)
        learn(order, now, news);
    if (news != NULL && event->rank == order->rank)
        learn(order, &order->end, news);
    return order->clocks.status;
}

static int compare_tickets(const void *one, const void *other)
{
    return XR_COMPARE(((const xr_logged_event *)one)->ticket, ((const xr_logged_event *)other)->ticket);
}

static xrun_status replay_events(replay *self, xr_log_state *log)
{
    xr_order *order = self->order;
    size_t blocks = (size_t)order->ranks * order->blocks;
    size_t count = log->events.count;
    order->first = calloc(blocks + 1, sizeof(uint32_t));
    order->moments = calloc(count, sizeof(moment));
    self->signals = calloc(blocks * (size_t)order->ranks, sizeof(queue));
    self->next_signal = calloc(count, sizeof(uint32_t));
    if (order->first == NULL || order->moments == NULL || self->signals == NULL || self->next_signal == NULL)
        return xr_out_of_memory();
    qsort(log->events.items, count, sizeof(xr_logged_event), compare_tickets);
    for (size_t i = 0; i < count; i++)
        order->first[index_of(order, self->events[i].rank, self->events[i].block) + 1]++;
    for (size_t i = 0; i < blocks; i++)
        order->first[i + 1] += order->first[i];
    for (uint32_t i = 0; i < count; i++)
        XR_TRY(apply(self, i));
    return XRUN_OK;
}

xrun_status xr_order_build(xr_log_state *log, int ranks, uint64_t blocks, xr_order **order)
{
    if ((*order = malloc(sizeof(xr_order))) == NULL)
        return xr_out_of_memory();
    **order = (xr_order){.rank = log->rank, .ranks = ranks, .blocks = blocks};
    replay self = {.order = *order, .events = log->events.items};
    xrun_status status = log->events.count == 0 ? XRUN_OK : replay_events(&self, log);
    free(self.signals);
    free(self.next_signal);
    free(self.released.items);
    xr_range_map_clear(&self.flags);
    return status;
}

void xr_order_free(xr_order *order)
{
    if (order == NULL)
        return;
    free(order->clocks.nodes.items);
    free(order->first);
    free(order->moments);
    free(order);
}

static const moment *moment_at(const xr_order *order, const xr_logged_access *access)
{
    return moment_of(order, access->rank, access->block, access->step);
}

/* It depends on what the thread knows, and not on how many polls it took to learn that. */
uint32_t xr_order_depth(const xr_order *order, const xr_logged_access *access)
{
    return xr_clock_ticks(&order->clocks, moment_at(order, access)->known);
}

static bool knows(const xr_order *order, const moment *at, const xr_logged_access *access, uint16_t part)
{
    return access->step <
           xr_clock_step(&order->clocks, at->known, agent_of(order, access->rank, access->block, part));
}

static uint64_t unknown_bytes(const xr_order *order, const moment *at, const xr_logged_access *access,
                              uint64_t bytes)
{
    if (knows(order, at, access, XR_ALL_THREADS))
        return 0;
    for (uint64_t left = bytes; left != 0;) {
        int element = __builtin_ctzll(left) / access->width;
        uint64_t its_bytes = UINT64_MAX >> (XR_CHUNK_BYTES - access->width) << element * access->width;
        uint16_t thread = (uint16_t)(access->thread + element);
        if (knows(order, at, access, thread) || knows(order, at, access, XR_FIRST_WARP + thread / XR_WARP))
            bytes &= ~its_bytes;
        left &= ~its_bytes;
    }
    return bytes;
}

uint64_t xr_order_not_before(const xr_order *order, const xr_logged_access *first, uint64_t bytes,
                             const xr_logged_access *second)
{
    return unknown_bytes(order, moment_at(order, second), first, bytes);
}

bool xr_order_follows_start(const xr_order *order, const xr_logged_access *access)
{
    return access->rank == order->rank || (access->kind & XR_KNOWS_START) ||
           (moment_at(order, access)->started >> order->rank & 1);
}

uint64_t xr_order_not_before_end(const xr_order *order, const xr_logged_access *access)
{
    return access->rank == order->rank ? 0 : unknown_bytes(order, &order->end, access, access->bytes);
}
