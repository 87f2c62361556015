/*
 * A block runs until it ends or has to wait, and only then does the next one start. Within it, each warp goes
 * as far as it can. All threads use one stack, and the few hundred bytes of one that waits are copied aside.
 */
#include "backends/host/kernel/scheduler.h"

#include "backends/host/kernel/fiber.h"
#include "backends/host/kernel/peers.h"
#include "job/node/patience.h"

#include <string.h>

enum { MULTIPROCESSORS = 148, THREADS_PER_MULTIPROCESSOR = 2048 };

/* Shared memory starts as NaNs, so that reading it too early shows in the result. */
enum { UNWRITTEN_BYTE = 0xFF };

/* A thread that takes so many steps without a call counts as polling. The next ones get short turns,
 * or a pass over many such threads would outlast the deadline. */
enum { STEPS_BEFORE_SPINNING = 1 << 24, STEPS_WHILE_SPINNING = 1 << 12 };

/* A few milliseconds' worth. */
enum { CALLS_BETWEEN_CHECKS = 1 << 16 };

typedef struct {
    xr_run *run;
    XR_VECTOR(xr_block *) resident;
    xr_block *spare;
    uint64_t next_block;
    bool has_progressed, is_spinning;
    xr_idling idling;
    uint64_t calls;        /* since a thread last ended */
    int64_t calling_since; /* the time of the first check among them */
} scheduler;

uint64_t xr_resident_blocks(uint64_t threads)
{
    return xr_min(MULTIPROCESSORS * (THREADS_PER_MULTIPROCESSOR / xr_round_up(threads, XR_WARP)),
                  XR_HOST_BLOCKS_MAX);
}

static char *stack_top(const xr_run *run)
{
    return run->module->stack + XR_FIBER_STACK_BYTES;
}

static xrun_status save_stack(const xr_run *run, xr_thread *thread)
{
    const char *bottom = run->module->machine->thread_stack;
    thread->saved_bytes = (uint32_t)(stack_top(run) - bottom);
    if (thread->saved_bytes > thread->saved_capacity) {
        free(thread->saved);
        thread->saved_capacity = 0;
        if ((thread->saved = malloc(thread->saved_bytes + XR_CACHE_LINE)) == NULL)
            return xr_out_of_memory();
        thread->saved_capacity = thread->saved_bytes + XR_CACHE_LINE;
    }
    memcpy(thread->saved, bottom, thread->saved_bytes);
    return XRUN_OK;
}

/* Sets the thread's state, which stays READY if the request has been served on the spot. */
static xrun_status serve(xr_run *run, xr_thread *thread)
{
    xr_request *request = &thread->request;
    bool has_arrived = false;
    switch (request->kind) {
    case XR_ASK_EXIT:
        thread->state = XR_THREAD_DONE;
        run->block->alive--;
        return XRUN_OK;
    case XR_ASK_STOP:
        return run->failure;
    case XR_ASK_FAULT:
        return xr_run_fail(run, thread, XRUN_ERROR_ARGUMENT, "%s", request->text);
    case XR_ASK_YIELD:
        thread->state = XR_THREAD_POLLING;
        thread->polls = 0;
        return XRUN_OK;
    case XR_ASK_FENCE:
        atomic_thread_fence(memory_order_seq_cst);
        if (run->is_logged)
            xr_log_fence(&run->block->history, (uint32_t)(thread - run->block->threads),
                         (xr_scope)request->operand);
        return XRUN_OK;
    case XR_ASK_WARP:
    case XR_ASK_ACTIVE:
        thread->state = XR_THREAD_IN_WARP;
        return XRUN_OK;
    case XR_ASK_SEND:
        return xr_peers_send(run, thread);
    case XR_ASK_RECV:
        XR_TRY(xr_peers_receive(run, thread, &has_arrived));
        thread->state = has_arrived ? XR_THREAD_READY : XR_THREAD_RECEIVING;
        return XRUN_OK;
    default:
        thread->state = XR_THREAD_IN_BLOCK;
        run->block->in_block++;
        return XRUN_OK;
    }
}

/* A loop that has a barrier, vote or fence in it never looks idle, so it meets the deadline here. */
static xrun_status count_call(scheduler *self, const xr_thread *thread)
{
    const xr_rank *rank = self->run->self;
    self->calls = thread->request.kind == XR_ASK_EXIT ? 0 : self->calls + 1;
    if (self->calls == 0 || self->calls % CALLS_BETWEEN_CHECKS != 0)
        return XRUN_OK;
    int64_t now = xr_job_clock_ns(rank->job);
    if (self->calls == CALLS_BETWEEN_CHECKS)
        self->calling_since = now;
    if (rank->timeout_ns != 0 && now - self->calling_since > rank->timeout_ns)
        return xr_run_fail(self->run, thread, XRUN_ERROR_TIMEOUT,
                           "still loops after %g s in which no thread has ended",
                           (double)rank->timeout_ns / 1e9);
    return xr_run_check_job(self->run);
}

static xrun_status run_thread(scheduler *self, xr_thread *thread)
{
    xr_run *run = self->run;
    xr_kernel_machine *machine = run->module->machine;
    if (thread->state == XR_THREAD_NEW)
        machine->thread_stack = xr_fiber_prepare(stack_top(run), run->module->run_thread);
    else
        machine->thread_stack =
            memcpy(stack_top(run) - thread->saved_bytes, thread->saved, thread->saved_bytes);
    memcpy(run->module->place->thread, thread->place, sizeof(thread->place));
    machine->request = &thread->request;
    run->thread = thread;
    for (thread->state = XR_THREAD_READY; thread->state == XR_THREAD_READY;) {
        machine->steps_left = self->is_spinning ? STEPS_WHILE_SPINNING : STEPS_BEFORE_SPINNING;
        run->has_polled = false;
        xr_fiber_switch(&machine->scheduler_stack, machine->thread_stack);
        self->is_spinning = machine->steps_left == 0;
        if (run->log.polled != 0)
            XR_TRY(xr_log_settle(&run->log, &run->block->history));
        xr_ask kind = thread->request.kind;
        self->has_progressed |= kind == XR_ASK_EXIT || kind >= XR_ASK_SIGNAL;
        XR_TRY(serve(run, thread));
        if (kind != XR_ASK_YIELD)
            XR_TRY(count_call(self, thread));
    }
    return thread->state == XR_THREAD_DONE ? XRUN_OK : save_stack(run, thread);
}

typedef struct {
    xr_thread *lanes;
    uint32_t present, alive, waiting; /* a bit for each lane */
} warp;

/* The lanes that are in the same call as this one. */
static uint32_t companions(const warp *self, const xr_request *request)
{
    uint32_t found = 0;
    for (uint32_t left = self->waiting; left != 0; left &= left - 1) {
        const xr_request *other = &self->lanes[__builtin_ctz(left)].request;
        if (other->kind == request->kind && other->operand == request->operand &&
            (request->kind == XR_ASK_WARP || other->line == request->line))
            found |= left & -left;
    }
    return found;
}

/* What a lane outside the group gives is undefined in CUDA, and 0 here. */
static void answer_group(warp *self, uint32_t group)
{
    uint64_t values[XR_WARP] = {0};
    uint64_t started = 0;
    uint32_t votes = 0;
    for (uint32_t left = group; left != 0; left &= left - 1) {
        const xr_thread *lane = &self->lanes[__builtin_ctz(left)];
        values[__builtin_ctz(left)] = lane->request.values[0];
        votes |= lane->request.values[0] != 0 || lane->request.kind == XR_ASK_ACTIVE ? left & -left : 0;
        started |= lane->started;
    }
    for (uint32_t left = group; left != 0; left &= left - 1) {
        xr_thread *lane = &self->lanes[__builtin_ctz(left)];
        lane->request.values[0] = values[(unsigned)lane->request.peer % XR_WARP];
        lane->request.values[1] = votes;
        lane->started = started;
        lane->state = XR_THREAD_READY;
    }
    self->waiting &= ~group;
}

/* A mask may name lanes that have ended, or that the block does not have. */
static xrun_status answer_warp(xr_run *run, warp *self, bool *goes_on)
{
    *goes_on = false;
    for (uint32_t left = self->waiting, group; left != 0; left &= ~group) {
        const xr_request *request = &self->lanes[__builtin_ctz(left)].request;
        uint32_t named = (uint32_t)request->operand & self->present;
        group = companions(self, request);
        if ((named & self->alive & ~group) != 0)
            continue;
        if (request->kind == XR_ASK_WARP)
            XR_TRY(xr_log_warp_sync(&run->log, &run->block->history,
                                    (uint32_t)(self->lanes - run->block->threads), named | group));
        answer_group(self, group);
        *goes_on = true;
    }
    return XRUN_OK;
}

static xrun_status run_warp(scheduler *self, xr_thread *lanes, uint32_t count)
{
    warp state = {.lanes = lanes, .present = UINT32_MAX >> (XR_WARP - count)};
    /* A lane that polls gets one turn, or those of its warp that go on would keep it running. */
    xr_thread_state last_to_run = XR_THREAD_POLLING;
    for (bool goes_on = true; goes_on;) {
        state.alive = state.waiting = 0;
        for (uint32_t i = 0; i < count; i++) {
            xr_thread *lane = &lanes[i];
            bool can_run = lane->state <= last_to_run;
            if (lane->state == XR_THREAD_RECEIVING)
                XR_TRY(xr_peers_receive(self->run, lane, &can_run));
            if (can_run)
                XR_TRY(run_thread(self, lane));
            state.alive |= (uint32_t)(lane->state != XR_THREAD_DONE) << i;
            state.waiting |= (uint32_t)(lane->state == XR_THREAD_IN_WARP) << i;
        }
        last_to_run = XR_THREAD_READY;
        XR_TRY(answer_warp(self->run, &state, &goes_on));
    }
    return XRUN_OK;
}

static const char *call_name(xr_ask kind)
{
    return kind == XR_ASK_SYNC     ? "__syncthreads"
           : kind == XR_ASK_SIGNAL ? "comm.signal"
           : kind == XR_ASK_WAIT   ? "comm.wait"
                                   : "comm.barrier";
}

/* Threads that have ended count as having come to __syncthreads, but the communicator's calls need all. */
static xrun_status check_together(const xr_run *run, const xr_thread *caller)
{
    const xr_thread *threads = run->block->threads;
    for (const xr_thread *other = threads; other < threads + run->thread_count; other++) {
        bool has_ended = other->state == XR_THREAD_DONE;
        if (has_ended && caller->request.kind == XR_ASK_SYNC)
            continue;
        if (has_ended || other->request.kind != caller->request.kind ||
            other->request.line != caller->request.line || other->request.peer != caller->request.peer)
            return xr_run_fail(run, caller, XRUN_ERROR_ARGUMENT,
                               "calls %s, which all threads of the block must call alike, but thread %td %s",
                               call_name(caller->request.kind), other - threads,
                               has_ended ? "has ended"
                               : other->request.line != caller->request.line
                                   ? "is in another call"
                                   : "is in another call, or names another peer");
    }
    return XRUN_OK;
}

/* For a block whose threads have all come to a call for the whole block. */
static xrun_status answer_block(scheduler *self, bool *is_over)
{
    xr_run *run = self->run;
    xr_block *block = run->block;
    const xr_thread *caller = NULL;
    uint64_t votes = 0;
    uint64_t started = 0;
    for (xr_thread *thread = block->threads; thread < block->threads + run->thread_count; thread++) {
        if (thread->state == XR_THREAD_DONE)
            continue;
        if (caller == NULL || (caller->request.kind == XR_ASK_SYNC && thread->request.kind != XR_ASK_SYNC))
            caller = thread;
        votes += thread->request.values[0];
        started |= thread->started;
    }
    *is_over = true;
    if (caller == NULL)
        return XRUN_OK;
    XR_TRY(check_together(run, caller));
    if (run->is_logged && (caller->request.kind != XR_ASK_SYNC || run->module->has_fences))
        XR_TRY(xr_log_block_sync(&run->log, &block->history, run->thread_count));
    if (caller->request.kind != XR_ASK_SYNC) {
        block->threads[0].started = started;
        XR_TRY(xr_peers_meet(run, is_over));
        started = block->threads[0].started;
    }
    if (!*is_over)
        return XRUN_OK;
    for (xr_thread *thread = block->threads; thread < block->threads + run->thread_count; thread++) {
        thread->state = thread->state == XR_THREAD_DONE ? XR_THREAD_DONE : XR_THREAD_READY;
        thread->request.values[0] = votes;
        thread->started = started;
    }
    block->in_block = 0;
    return XRUN_OK;
}

/* Shared memory has one address, so it is copied when another block takes its turn. */
static xrun_status switch_to(xr_run *run, xr_block *block)
{
    size_t fixed = run->module->shared_bytes;
    char *dynamic = run->module->machine->dynamic_shared;
    xr_block *last = run->block;
    if (last == block)
        return XRUN_OK;
    if (last != NULL) {
        if (last->shared == NULL && (last->shared = malloc(fixed + run->op->shared)) == NULL)
            return xr_out_of_memory();
        memcpy(last->shared, run->shared, fixed);
        memcpy(last->shared + fixed, dynamic, run->op->shared);
    }
    if (block->threads[0].state == XR_THREAD_NEW) {
        memset(run->shared, UNWRITTEN_BYTE, fixed);
        memset(dynamic, UNWRITTEN_BYTE, run->op->shared);
    } else {
        memcpy(run->shared, block->shared, fixed);
        memcpy(dynamic, block->shared + fixed, run->op->shared);
    }
    memcpy(run->module->place->block, block->place, sizeof(block->place));
    run->block = block;
    return XRUN_OK;
}

static xrun_status run_block(scheduler *self, xr_block *block)
{
    xr_run *run = self->run;
    XR_TRY(switch_to(run, block));
    for (bool goes_on = true; goes_on;) {
        for (uint32_t first = 0; block->in_block < block->alive && first < run->thread_count;
             first += XR_WARP)
            XR_TRY(
                run_warp(self, block->threads + first, (uint32_t)xr_min(run->thread_count - first, XR_WARP)));
        goes_on = false;
        if (block->alive > 0 && block->in_block == block->alive)
            XR_TRY(answer_block(self, &goes_on));
    }
    return XRUN_OK;
}

static void place_at(uint32_t place[3], uint64_t index, const uint32_t extents[3])
{
    place[0] = (uint32_t)(index % extents[0]);
    place[1] = (uint32_t)(index / extents[0] % extents[1]);
    place[2] = (uint32_t)(index / extents[0] / extents[1]);
}

static xr_block *make_block(const xr_run *run)
{
    xr_block *block = calloc(1, sizeof(xr_block) + run->thread_count * sizeof(xr_thread));
    xr_thread *thread = block == NULL ? NULL : block->threads;
    for (uint32_t z = 0; thread != NULL && z < run->op->threads[2]; z++) {
        for (uint32_t y = 0; y < run->op->threads[1]; y++) {
            for (uint32_t x = 0; x < run->op->threads[0]; x++)
                memcpy(thread++->place, (uint32_t[]){x, y, z}, sizeof(thread->place));
        }
    }
    return block;
}

static void clear_history(xr_block_history *history)
{
    xr_range_map_clear(&history->polled);
    xr_range_map_clear(&history->released);
    free(history->threads);
}

static void free_block(const xr_run *run, xr_block *block)
{
    if (block == NULL)
        return;
    for (uint32_t i = 0; i < run->thread_count; i++)
        free(block->threads[i].saved);
    clear_history(&block->history);
    free(block->shared);
    free(block);
}

static xrun_status admit_block(scheduler *self)
{
    const xr_run *run = self->run;
    XR_TRY(XR_VECTOR_RESERVE(&self->resident, 1));
    xr_block *block = self->spare != NULL ? self->spare : make_block(run);
    if (block == NULL)
        return xr_out_of_memory();
    self->spare = NULL;
    clear_history(&block->history);
    *block = (xr_block){
        .alive = run->thread_count, .shared = block->shared, .history.block = (uint32_t)self->next_block};
    XR_VECTOR_PUSH(&self->resident, block);
    if (run->is_logged && run->module->has_fences &&
        (block->history.threads = calloc(run->thread_count, sizeof(xr_thread_history))) == NULL)
        return xr_out_of_memory();
    place_at(block->place, self->next_block++, run->op->blocks);
    for (uint32_t i = 0; i < run->thread_count; i++) {
        block->threads[i].state = XR_THREAD_NEW;
        block->threads[i].started = block->threads[i].polls = 0;
    }
    self->has_progressed = true;
    return XRUN_OK;
}

/* Gives each resident block a turn, and admits new ones while there is room. */
static xrun_status make_pass(scheduler *self)
{
    xr_run *run = self->run;
    uint64_t room = xr_resident_blocks(run->thread_count);
    for (size_t i = 0;;) {
        if (i == self->resident.count) {
            if (i == room || self->next_block == xr_volume(run->op->blocks))
                return XRUN_OK;
            XR_TRY(xr_run_check_job(run));
            XR_TRY(admit_block(self));
        }
        xr_block **block = &self->resident.items[i];
        XR_TRY(run_block(self, *block));
        if ((*block)->alive > 0) {
            i++;
            continue;
        }
        free_block(run, self->spare);
        self->spare = *block;
        run->block = NULL;
        memmove(block, block + 1, (--self->resident.count - i) * sizeof(xr_block *));
    }
}

/* A thread that polls may yet go on by itself, so it counts before all. Next is one that lacks a peer. */
static xr_stall find_stall(const scheduler *self)
{
    static const int weights[] = {[XR_THREAD_POLLING] = 4,
                                  [XR_THREAD_RECEIVING] = 3,
                                  [XR_THREAD_IN_BLOCK] = 2,
                                  [XR_THREAD_IN_WARP] = 1,
                                  [XR_THREAD_DONE] = 0};
    const xr_run *run = self->run;
    xr_stall stall = {XR_ASK_EXIT};
    int heaviest = 0;
    for (size_t i = 0; i < self->resident.count; i++) {
        const xr_block *block = self->resident.items[i];
        bool is_together = block->in_block == block->alive;
        for (uint32_t index = 0; index < (is_together ? 1 : run->thread_count); index++) {
            const xr_thread *thread = &block->threads[index];
            const xr_request *request = &thread->request;
            if (weights[thread->state] <= heaviest || (thread->state == XR_THREAD_IN_BLOCK && !is_together))
                continue;
            heaviest = weights[thread->state];
            stall = (xr_stall){request->kind,        is_together ? block->awaited : request->peer,
                               request->line,        (uint32_t)(request->site - run->module->start),
                               block->history.block, index,
                               request->operand};
        }
    }
    return stall;
}

static xrun_status run_all(scheduler *self)
{
    xr_run *run = self->run;
    do {
        self->has_progressed = false;
        xr_peers_look(run, &self->idling);
        XR_TRY(make_pass(self));
        if (self->has_progressed) {
            xr_peers_note_progress(run, &self->idling);
        } else {
            self->idling.stall = find_stall(self);
            XR_TRY(xr_peers_idle(run, &self->idling));
        }
    } while (self->resident.count > 0 || self->next_block < xr_volume(run->op->blocks));
    return XRUN_OK;
}

xrun_status xr_schedule(xr_run *run)
{
    scheduler self = {.run = run};
    memcpy(run->module->place->threads, run->op->threads, sizeof(run->op->threads));
    memcpy(run->module->place->blocks, run->op->blocks, sizeof(run->op->blocks));
    run->module->machine->switch_stacks = xr_fiber_switch;
    xrun_status status = run_all(&self);
    for (size_t i = 0; i < self.resident.count; i++)
        free_block(run, self.resident.items[i]);
    free_block(run, self.spare);
    free(self.resident.items);
    run->block = NULL;
    return status;
}
