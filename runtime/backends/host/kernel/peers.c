/*
 * A launch is deadlocked once every rank is done or has found nothing to do since the last progress of any.
 * That is reported at once. Only a thread that polls memory, which may change unannounced, runs into the
 * deadline.
 */
#include "backends/host/kernel/peers.h"

#include "job/channel/exchange.h"
#include "job/channel/verdict.h"
#include "job/node/patience.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>

#define RUNNING UINT64_C(0)
#define DONE UINT64_MAX
#define STUCK_AT(progress) (UINT64_C(1) << 32 | (progress))

typedef struct {
    _Atomic uint64_t launch; /* in which it was sent */
    uint64_t values[2];
    uint64_t started;
    uint32_t bytes;
    int line;
    uint32_t block, thread;
} packet;

/* One rank's part of the area. The packets from each rank follow the signals. */
typedef struct {
    /* Rank 0's serve all. */
    xr_counter progress, sleepers;
    xr_log_counters counters;

    _Alignas(XR_CACHE_LINE) _Atomic uint64_t state;
    xr_stall stall;
    uint64_t launch;
    _Alignas(XR_CACHE_LINE) xr_counter signals[]; /* by block, and then by sender */
} part;

static uint64_t packets_offset(int ranks)
{
    return sizeof(part) + (uint64_t)ranks * XR_HOST_BLOCKS_MAX * sizeof(xr_counter);
}

uint64_t xr_peers_area_bytes(int ranks, uint32_t slots)
{
    return packets_offset(ranks) + (uint64_t)ranks * slots * sizeof(packet);
}

static part *part_of(const xr_run *run, int rank)
{
    return (part *)run->op->area->memory.peers[rank];
}

static xr_counter *signals_of(const xr_run *run, int receiver, int sender)
{
    return &part_of(run, receiver)
                ->signals[run->block->history.block * (uint32_t)run->size + (uint32_t)sender];
}

static packet *packet_of(const xr_run *run, int receiver, int sender, int64_t slot)
{
    return (packet *)((char *)part_of(run, receiver) + packets_offset(run->size)) +
           (int64_t)sender * run->op->area->slots + slot;
}

/* The exchange that ended the last launch has shown that no peer still uses this part. */
xrun_status xr_peers_enter(xr_run *run)
{
    part *own = part_of(run, run->rank);
    own->launch++;
    own->state = RUNNING;
    own->stall.kind = XR_ASK_EXIT;
    own->counters.releases = 0;
    memset(own->signals, 0, xr_volume(run->op->blocks) * (uint64_t)run->size * sizeof(xr_counter));
    run->log.counters = &part_of(run, 0)->counters;
    return xr_exchange(run->channel, NULL, 0);
}

static xrun_status check_peer(const xr_run *run, const xr_thread *thread)
{
    int peer = thread->request.peer;
    if (peer >= 0 && peer < run->size)
        return XRUN_OK;
    return xr_run_fail(run, thread, XRUN_ERROR_ARGUMENT, "names the peer %d, but the ranks are 0 to %d", peer,
                       run->size - 1);
}

static xrun_status send_signal(xr_run *run, int peer)
{
    xr_block *block = run->block;
    if (run->is_logged)
        XR_TRY(xr_log_signal(&run->log, &block->history, XR_LOGGED_SIGNAL, peer, block->threads[0].started));
    ++*signals_of(run, peer, run->rank);
    return XRUN_OK;
}

static xrun_status take_signal(xr_run *run, int peer, bool *is_taken)
{
    xr_block *block = run->block;
    *is_taken = *signals_of(run, run->rank, peer) > block->waits[peer];
    if (!*is_taken)
        return XRUN_OK;
    block->waits[peer]++;
    block->threads[0].started |= UINT64_C(1) << peer;
    return run->is_logged ? xr_log_signal(&run->log, &block->history, XR_LOGGED_WAIT, peer, 0) : XRUN_OK;
}

xrun_status xr_peers_meet(xr_run *run, bool *is_over)
{
    xr_block *block = run->block;
    const xr_request *request = &block->threads[0].request;
    XR_TRY(check_peer(run, &block->threads[0]));
    *is_over = true;
    if (request->kind == XR_ASK_SIGNAL)
        return send_signal(run, request->peer);
    if (request->kind == XR_ASK_WAIT)
        return take_signal(run, block->awaited = request->peer, is_over);
    if (!block->has_signalled) {
        for (int peer = 0; peer < run->size; peer++) {
            if (peer != run->rank)
                XR_TRY(send_signal(run, peer));
        }
        block->awaited = 0;
    }
    for (; block->awaited < run->size; block->awaited++) {
        if (block->awaited != run->rank)
            XR_TRY(take_signal(run, block->awaited, is_over));
        if (!*is_over)
            break;
    }
    block->has_signalled = !*is_over;
    return XRUN_OK;
}

static xrun_status check_slot(const xr_run *run, const xr_thread *thread)
{
    XR_TRY(check_peer(run, thread));
    if (thread->request.operand >= 0 && thread->request.operand < run->op->slots)
        return XRUN_OK;
    return xr_run_fail(run, thread, XRUN_ERROR_ARGUMENT,
                       "uses slot %" PRId64 ", but the option `slots` is %" PRIu32, thread->request.operand,
                       run->op->slots);
}

static xrun_status refuse_second_send(const xr_run *run, const xr_thread *thread, const packet *first)
{
    const xr_request *request = &thread->request;
    xr_verdict verdict = {.status = XRUN_ERROR_RACE};
    xr_text text = xr_text_over(verdict.text, sizeof(verdict.text));
    xr_text_add(&text, "kernel %s sends twice to slot %" PRId64 " of rank %d", run->op->program->name,
                request->operand, request->peer);
    const packet sends[] = {*first,
                            {.line = request->line,
                             .block = run->block->history.block,
                             .thread = (uint32_t)(thread - run->block->threads)}};
    for (size_t i = 0; i < XR_COUNT_OF(sends); i++) {
        xr_text_add(&text, "\n  rank %d", run->rank);
        xr_describe_index(&text, ", block", sends[i].block, run->op->blocks);
        xr_describe_index(&text, ", thread", sends[i].thread, run->op->threads);
        xr_text_add(&text, " sends at %s:%d", XR_PLACE_OF(run->op->program, sends[i].line));
    }
    xr_text_add(
        &text,
        "\n  a slot takes one packet in a launch, so comm.recv could get either: give each its own slot");
    verdict.roles[run->rank] = verdict.roles[request->peer] = XR_ROLE_BLAMED;
    return xr_verdict_propose(run->channel, &verdict);
}

/* After a fence, a packet orders other memory as any flag does. Its location is no real address. */
static xrun_status log_packet(xr_run *run, const xr_thread *thread, int receiver, int sender, unsigned kind)
{
    if (!run->is_logged)
        return XRUN_OK;
    uintptr_t number = (uintptr_t)sender * XR_PACKET_SLOTS_MAX + (uintptr_t)thread->request.operand;
    XR_TRY(xr_log_flag(&run->log, &run->block->history, (uint32_t)(thread - run->block->threads),
                       xr_private_location(receiver, number), kind));
    return xr_log_settle(&run->log, &run->block->history);
}

xrun_status xr_peers_send(xr_run *run, xr_thread *thread)
{
    const xr_request *request = &thread->request;
    XR_TRY(check_slot(run, thread));
    packet *slot = packet_of(run, request->peer, run->rank, request->operand);
    uint64_t launch = part_of(run, run->rank)->launch;
    if (atomic_load_explicit(&slot->launch, memory_order_relaxed) == launch && run->is_logged)
        return refuse_second_send(run, thread, slot);
    XR_TRY(log_packet(run, thread, request->peer, run->rank, XR_WRITES));
    memcpy(slot->values, request->values, sizeof(slot->values));
    slot->started = thread->started | UINT64_C(1) << run->rank;
    slot->bytes = request->bytes;
    slot->line = request->line;
    slot->block = run->block->history.block;
    slot->thread = (uint32_t)(thread - run->block->threads);
    atomic_store_explicit(&slot->launch, launch, memory_order_release);
    return XRUN_OK;
}

xrun_status xr_peers_receive(xr_run *run, xr_thread *thread, bool *has_arrived)
{
    xr_request *request = &thread->request;
    XR_TRY(check_slot(run, thread));
    const packet *slot = packet_of(run, run->rank, request->peer, request->operand);
    *has_arrived =
        atomic_load_explicit(&slot->launch, memory_order_acquire) == part_of(run, run->rank)->launch;
    if (!*has_arrived)
        return XRUN_OK;
    if (request->bytes > slot->bytes)
        return xr_run_fail(run, thread, XRUN_ERROR_ARGUMENT,
                           "receives %" PRIu32 " bytes from slot %" PRId64 ", to which rank %d sent %" PRIu32
                           " at %s:%d",
                           request->bytes, request->operand, request->peer, slot->bytes,
                           XR_PLACE_OF(run->op->program, slot->line));
    memcpy(request->values, slot->values, sizeof(request->values));
    thread->started |= slot->started;
    return log_packet(run, thread, run->rank, request->peer, XR_READS);
}

void xr_peers_look(const xr_run *run, xr_idling *idling)
{
    uint32_t progress = run->channel == NULL ? idling->seen : part_of(run, 0)->progress;
    if (progress != idling->seen)
        idling->wait.started = idling->polling_since = 0;
    idling->seen = progress;
}

void xr_peers_note_progress(const xr_run *run, xr_idling *idling)
{
    idling->polling_since = 0;
    if (run->channel == NULL)
        return;
    part *shared = part_of(run, 0);
    part_of(run, run->rank)->stall.kind = XR_ASK_EXIT;
    shared->progress++;
    if (shared->sleepers != 0)
        xr_counter_wake(&shared->progress);
}

static const xr_stall *stall_of(const xr_idling *idling, int rank)
{
    return rank == idling->run->rank ? &idling->stall : &part_of(idling->run, rank)->stall;
}

static bool awaits_a_peer(const xr_stall *stall)
{
    return stall->kind == XR_ASK_WAIT || stall->kind == XR_ASK_BARRIER || stall->kind == XR_ASK_RECV;
}

static void describe_stall(const xr_run *run, const xr_stall *stall, xr_text *text)
{
    xr_describe_index(text, ", block", stall->block, run->op->blocks);
    if (stall->kind != XR_ASK_WAIT && stall->kind != XR_ASK_BARRIER)
        xr_describe_index(text, ", thread", stall->thread, run->op->threads);
    if (stall->kind == XR_ASK_RECV)
        xr_text_add(text, " waits for rank %d's packet in slot %" PRId64, stall->peer, stall->slot);
    else if (awaits_a_peer(stall))
        xr_text_add(text, " waits for rank %d in comm.%s", stall->peer,
                    stall->kind == XR_ASK_WAIT ? "wait" : "barrier");
    else
        xr_text_add(text, stall->kind == XR_ASK_YIELD ? " polls memory"
                                                      : " waits for lanes of its warp that do not come");
    xr_text_add(text, " at ");
    xr_module_describe_place(run->op->program, stall->line, stall->site, text);
}

static void describe_stalls(const xr_idling *idling, xr_text *text)
{
    const xr_run *run = idling->run;
    uint8_t done[XR_HOST_RANKS_MAX] = {0};
    bool any_done = false;
    for (int rank = 0; rank < run->size; rank++) {
        any_done |= done[rank] = run->channel != NULL && part_of(run, rank)->state == DONE;
        if (done[rank] || stall_of(idling, rank)->kind == XR_ASK_EXIT)
            continue;
        xr_text_add(text, run->channel != NULL ? "\n  rank %d" : "\n  on this rank", rank);
        describe_stall(run, stall_of(idling, rank), text);
    }
    if (!any_done)
        return;
    xr_text_add(text, "\n  the kernel has ended on ");
    xr_text_add_marked(text, done, run->size, 1);
}

/* Those that have ended while another waits for them; if there are none, all that are waited for. */
static void blame(const xr_idling *idling, uint8_t *roles)
{
    const xr_run *run = idling->run;
    bool found = false;
    for (int pass = 0; pass < 2 && !found; pass++) {
        for (int rank = 0; rank < run->size; rank++) {
            const xr_stall *stall = stall_of(idling, rank);
            int culprit = awaits_a_peer(stall) ? stall->peer : rank;
            if (stall->kind == XR_ASK_EXIT || (pass == 0 && part_of(run, culprit)->state != DONE))
                continue;
            roles[run->channel->peers[culprit].job_rank] = XR_ROLE_HOLDS_UP;
            found = true;
        }
    }
}

static xrun_status give_up(const xr_idling *idling, double seconds)
{
    const xr_run *run = idling->run;
    xr_verdict verdict = {.status = XRUN_ERROR_TIMEOUT};
    xr_text text = xr_text_over(verdict.text, sizeof(verdict.text));
    xr_text_add(&text, "kernel %s", run->op->program->name);
    if (seconds > 0)
        xr_text_add(&text, " has made no progress for %g s", seconds);
    else
        xr_text_add(&text, " has a wait that can never be met");
    describe_stalls(idling, &text);
    if (run->channel == NULL)
        return xr_fail(XRUN_ERROR_TIMEOUT, "%s", verdict.text);
    blame(idling, verdict.roles);
    return xr_verdict_propose(run->channel, &verdict);
}

/* The count is read again last: a rank that is not stuck raises it before it says anything else. */
static bool is_deadlocked(const xr_run *run, uint32_t progress)
{
    bool any_stuck = false;
    for (int rank = 0; rank < run->size; rank++) {
        uint64_t state = part_of(run, rank)->state;
        if (state != DONE && state != STUCK_AT(progress))
            return false;
        any_stuck |= state != DONE;
    }
    return any_stuck && part_of(run, 0)->progress == progress;
}

static bool is_behind(const xr_wait *wait, int rank)
{
    const xr_idling *idling = wait->subject;
    uint64_t state = part_of(idling->run, rank)->state;
    return state != DONE && (state != STUCK_AT(idling->seen) || xr_channel_peer_is_gone(wait->channel, rank));
}

static void name_call(const xr_wait *wait, xr_text *text, int rank)
{
    (void)rank;
    xr_text_add(text, "kernel %s", ((const xr_idling *)wait->subject)->run->op->program->name);
}

static void describe_wait(const xr_wait *wait, xr_text *text, int rank)
{
    xr_text_add(text, "its next step in ");
    name_call(wait, text, rank);
    describe_stalls(wait->subject, text);
}

static xrun_status keep_polling(xr_idling *idling, xr_rank *self)
{
    int64_t now = xr_job_clock_ns(self->job);
    if (idling->polling_since == 0)
        idling->wait.since = idling->polling_since = now;
    if (self->timeout_ns != 0 && now - idling->polling_since > self->timeout_ns)
        return give_up(idling, (double)self->timeout_ns / 1e9);
    sched_yield();
    return xr_run_check_job(idling->run);
}

xrun_status xr_peers_idle(const xr_run *run, xr_idling *idling)
{
    idling->run = run;
    bool is_polling = idling->stall.kind == XR_ASK_YIELD;
    if (run->channel == NULL)
        return is_polling ? keep_polling(idling, run->self) : give_up(idling, 0);
    part *own = part_of(run, run->rank);
    own->stall = idling->stall;
    if (own->state != DONE)
        own->state = is_polling ? RUNNING : STUCK_AT(idling->seen);
    if (is_polling)
        return keep_polling(idling, run->self);
    if (is_deadlocked(run, idling->seen))
        return give_up(idling, 0);
    idling->wait.channel = run->channel;
    idling->wait.is_behind = is_behind;
    idling->wait.describe = describe_wait;
    idling->wait.name_call = name_call;
    idling->wait.subject = idling;
    /* With no rank behind, the wait would not notice that another has failed. */
    if (xr_verdict_exists(run->channel))
        return xr_verdict_raise(run->channel);
    part *shared = part_of(run, 0);
    return xr_wait_pause(&idling->wait, &shared->progress, idling->seen, &shared->sleepers);
}

static bool all_are_done(const xr_run *run)
{
    int rank = 0;
    while (rank < run->size && part_of(run, rank)->state == DONE)
        rank++;
    return rank == run->size;
}

xrun_status xr_peers_leave(xr_run *run)
{
    xr_idling idling = {0};
    part_of(run, run->rank)->state = DONE;
    xr_peers_note_progress(run, &idling);
    for (xr_peers_look(run, &idling); !all_are_done(run); xr_peers_look(run, &idling))
        XR_TRY(xr_peers_idle(run, &idling));
    return xr_wait_over(run->self);
}
