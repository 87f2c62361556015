#include "core/memory/pool.h"

#include "base/size.h"
#include "base/versioned.h"
#include "core/comm/comm.h"
#include "core/context.h"
#include "core/memory/displaced.h"
#include "core/memory/symmetric.h"
#include "core/queue/addresses.h"
#include "core/queue/races.h"
#include "core/tracing/hooks.h"
#include "job/channel/calls.h"
#include "job/channel/exchange.h"

/* With no limit set, idle windows are still evicted once the pool would pass this share of the memory. */
enum { UNLIMITED_SHARE = 4 };

/* A request takes an idle window of up to this many times its size, plus the slack. */
enum { OVERSIZE_FACTOR = 3 };
#define OVERSIZE_SLACK (8 * XR_MIB)

static void trace(xr_comm *comm, xr_window_event event, const xr_window *window)
{
    if (comm->context->tracer != NULL)
        xr_tracing_window(comm->context, comm, event, window->buffer.window_id, window->memory.bytes,
                          &comm->pool.stats);
}

static void free_window(xr_comm *comm, xr_window *window, bool drained)
{
    xr_pool *pool = &comm->pool;
    xr_window_set_remove(&pool->windows, window);
    pool->stats.buffers--;
    pool->stats.reserved_bytes -= window->memory.bytes;
    trace(comm, XR_WINDOW_FREED, window);
    xr_symmetric_destroy(comm, &window->memory, drained);
    free(window->why);
    free(window);
}

xrun_status xr_pool_find_held(xr_comm *comm, const xr_graph *graph)
{
    const xr_window_set *windows = &comm->pool.windows;
    for (size_t first = 0; first < windows->entries.count; first += XR_EXCHANGE_MAX) {
        const xr_window_entry *entries = windows->entries.items + first;
        size_t count = xr_min(windows->entries.count - first, XR_EXCHANGE_MAX);
        bool held[XR_EXCHANGE_MAX];
        for (size_t i = 0; i < count; i++) {
            const xr_hold *newest = (xr_hold *)entries[i].window->buffer.holds.first;
            held[i] = newest != NULL && (graph == NULL || newest->graph == graph);
        }
        XR_TRY(xr_exchange(&comm->channel, held, count));
        for (size_t i = 0; i < count; i++) {
            for (int rank = 0; rank < comm->channel.size; rank++)
                held[i] |= ((const bool *)xr_exchanged(&comm->channel, rank))[i];
            entries[i].window->is_held = held[i];
        }
    }
    return XRUN_OK;
}

/* Frees idle windows that no graph uses, smallest first, until the pool holds at most `bytes`. */
static xrun_status evict_down_to(xr_comm *comm, uint64_t bytes)
{
    xr_pool *pool = &comm->pool;
    if (pool->stats.reserved_bytes <= bytes || pool->stats.in_use == pool->stats.buffers)
        return XRUN_OK;
    XR_TRY(xr_comm_await_idle(comm));
    XR_TRY(xr_pool_find_held(comm, NULL));
    for (size_t i = 0; i < pool->windows.entries.count && pool->stats.reserved_bytes > bytes;) {
        xr_window *window = pool->windows.entries.items[i].window;
        if (xr_window_set_is_idle(&pool->windows, i) && !window->is_held) {
            free_window(comm, window, true);
            pool->stats.evictions++;
        } else {
            i++;
        }
    }
    return XRUN_OK;
}

static xrun_status refuse_at_limit(const xr_comm *comm, uint64_t bytes, uint64_t used)
{
    return xr_fail(
        XRUN_ERROR_MEMORY,
        "a window of %s (sizes round up to %s) does not fit the pool's limit of %s, with %s in use",
        xr_size_format(bytes).text, xr_size_format(comm->layout.granularity).text,
        xr_size_format(comm->pool.stats.limit).text, xr_size_format(used).text);
}

static xrun_status make_room(xr_comm *comm, uint64_t bytes)
{
    const xrun_pool_stats *stats = &comm->pool.stats;
    if (stats->frozen)
        return xr_fail(XRUN_ERROR_MEMORY,
                       "the pool is frozen, and has no idle window of %s: reserve one first",
                       xr_size_format(bytes).text);
    if (stats->limit != 0 && stats->in_use_bytes + bytes > stats->limit)
        return refuse_at_limit(comm, bytes, stats->in_use_bytes);
    uint64_t ceiling = stats->limit != 0 ? stats->limit : comm->layout.memory_bytes / UNLIMITED_SHARE;
    if (bytes > comm->layout.memory_bytes)
        return XRUN_OK; /* it is going to fail, and should not empty the pool first */
    XR_TRY(evict_down_to(comm, ceiling > bytes ? ceiling - bytes : 0));
    if (stats->limit != 0 && stats->reserved_bytes + bytes > stats->limit)
        return refuse_at_limit(comm, bytes, stats->reserved_bytes);
    return XRUN_OK;
}

static xrun_status create_memory(xr_comm *comm, uint64_t bytes, xr_symmetric *memory)
{
    const xrun_pool_stats *stats = &comm->pool.stats;
    xrun_status status = xr_symmetric_create(comm, bytes, true, memory);
    if (!comm->ran_out_of_memory || stats->in_use == stats->buffers || bytes > comm->layout.memory_bytes)
        return status;
    XR_TRY(evict_down_to(comm, 0));
    XR_TRY(xr_exchange(&comm->channel, NULL, 0)); /* ranks that share memory need each other's back too */
    return xr_symmetric_create(comm, bytes, false, memory);
}

static xrun_status allocate(xr_comm *comm, xr_window *window, uint64_t bytes, bool require)
{
    XR_TRY(create_memory(comm, bytes, &window->memory));
    xrun_status status = xr_symmetric_register(comm, &window->memory);
    if (status == XRUN_OK)
        return XRUN_OK;
    if (status != XRUN_ERROR_UNSUPPORTED || require)
        return xr_symmetric_abandon(comm, &window->memory);
    window->why = strdup(xr_error_message());
    if (!comm->pool.warned_unregistered && comm->channel.rank == 0 && comm->parent == NULL &&
        comm->channel.size > 1)
        xr_log(comm->context, "windows are plain buffers to NCCL: %s", xr_error_message());
    comm->pool.warned_unregistered = true;
    return XRUN_OK;
}

/* Makes a closed window that nothing pins idle again. */
static void take_back(void *user)
{
    xr_window *window = user;
    xr_buffer *buffer = &window->buffer;
    xr_pool *pool = &buffer->comm->pool;
    xr_list_remove(&buffer->link);
    xr_window_set_mark(&pool->windows, window->position, true);
    pool->stats.in_use--;
    pool->stats.in_use_bytes -= window->memory.bytes;
    trace(buffer->comm, XR_WINDOW_RELEASED, window);
}

/* Adds an idle window. All ranks have agreed on the size and on which windows are idle. */
static xrun_status grow(xr_comm *comm, uint64_t requested, bool require, xr_window **result)
{
    xr_pool *pool = &comm->pool;
    uint64_t bytes = xr_round_up(xr_max(requested, 1), comm->layout.granularity);
    XR_TRY(make_room(comm, bytes));
    xr_window *window = calloc(1, sizeof(*window));
    xrun_status status = window == NULL ? xr_out_of_memory() : xr_window_set_reserve(&pool->windows);
    status = xr_vote(&comm->channel, status, "add a window");
    if (window != NULL && status == XRUN_OK)
        status = allocate(comm, window, bytes, require);
    if (window == NULL || status != XRUN_OK) {
        free(window);
        return status == XRUN_OK ? XRUN_ERROR_MEMORY : status;
    }
    window->buffer = (xr_buffer){
        .kind = XR_BUFFER_WINDOW,
        .pointer = window->memory.local,
        .window = &window->memory,
        .window_id = ++pool->windows_made,
        .comm = comm,
        .release = take_back,
        .release_user = window,
    };
    /* If it fails, only the check on wrapping this window is lost. */
    (void)xr_addresses_claim(comm->context, window->memory.local, bytes, &window->buffer);
    xr_window_set_insert(&pool->windows, window);
    pool->stats.buffers++;
    pool->stats.reserved_bytes += bytes;
    trace(comm, XR_WINDOW_ALLOCATED, window);
    *result = window;
    return XRUN_OK;
}

/* Out of line, because a usual hit has nothing to do here. */
__attribute__((cold, noinline)) static void end_last_life(xrun_context *context, xr_window *window)
{
    if (window->buffer.holds.first != NULL)
        xr_displace_graphs(context, &window->buffer);
    xr_races_forget(context, window->memory.local, window->memory.bytes);
}

void xr_pool_take_out(xr_window *window)
{
    xr_comm *comm = window->buffer.comm;
    xr_pool *pool = &comm->pool;
    if (window->buffer.holds.first != NULL || comm->context->streams.races != NULL)
        end_last_life(comm->context, window);
    window->buffer.pointer_given = false;
    xr_buffer_renew(comm->context, &window->buffer);
    xr_list_push(&pool->in_use, &window->buffer.link);
    xr_window_set_mark(&pool->windows, window->position, false);
    pool->stats.in_use++;
    pool->stats.in_use_bytes += window->memory.bytes;
    trace(comm, XR_WINDOW_ACQUIRED, window);
}

static xrun_status describe(const xr_window *window, xrun_window *result)
{
    xrun_window described = {0};
    if (window != NULL)
        described = (xrun_window){
            .buffer = window->buffer.handle,
            .id = window->buffer.window_id,
            .capacity = window->memory.bytes,
            .pointer = window->memory.local,
            .native = window->memory.window,
            .registered = window->memory.registered,
            .why = window->why,
        };
    return XR_STRUCT_WRITE(xrun_window, result, &described);
}

static xr_signature sign(xr_operation operation, uint64_t bytes)
{
    xr_signature signature = xr_signature_for(operation);
    signature.pool.bytes = bytes;
    return signature;
}

static xrun_status agree_on_change(xr_comm *comm, xr_signature signature)
{
    signature.pool.idle_hash = xr_window_set_idle_hash(&comm->pool.windows);
    return xr_comm_agree(comm, &signature);
}

static xrun_status acquire_new(xr_comm *comm, const xr_signature *signature, xr_window **window)
{
    xrun_context *context = comm->context;
    if (xr_is_capturing(context))
        return xr_fail(XRUN_ERROR_ARGUMENT,
                       "the pool cannot grow during graph capture: reserve a window of %s before it, as in "
                       "comm:pool():reserve(%llu)",
                       xr_size_format(signature->pool.bytes).text, (unsigned long long)signature->pool.bytes);
    XR_TRY(agree_on_change(comm, *signature));
    XR_TRY(grow(comm, signature->pool.bytes, signature->flags & XR_SIGNED_REQUIRED, window));
    comm->pool.stats.misses++;
    return XRUN_OK;
}

static xrun_status acquire_idle(xr_comm *comm, xr_signature *signature, const xr_window *window)
{
    signature->pool.reused_window = (uint32_t)window->buffer.window_id;
    xr_channel *channel = &comm->channel;
    XR_TRY(xr_calls_post(channel, signature, true));
    /* Looking at the peers costs a cache miss, which a run of hits skips while each repeats its window's last
     * size. */
    if (comm->pool.last_hit + 1 != channel->calls_posted || signature->pool.bytes != window->buffer.bytes)
        XR_TRY(xr_calls_poll(channel));
    comm->pool.last_hit = channel->calls_posted;
    if ((signature->flags & XR_SIGNED_REQUIRED) && !window->memory.registered)
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "%s", window->why != NULL ? window->why : "not registered");
    comm->pool.stats.hits++;
    return XRUN_OK;
}

/* A much larger window is left for a larger request, unless the pool cannot add one that fits better. */
static xr_window *choose_idle(const xr_comm *comm, uint64_t bytes)
{
    xr_window *window = xr_window_set_best_fit(&comm->pool.windows, bytes);
    bool is_oversized = window != NULL && window->memory.bytes > OVERSIZE_FACTOR * bytes + OVERSIZE_SLACK;
    return is_oversized && !comm->pool.stats.frozen && !xr_is_capturing(comm->context) ? NULL : window;
}

static xrun_status acquire(xrun_context *context, xrun_comm comm_handle, xr_signature *signature,
                           xrun_window *window_out)
{
    uint64_t bytes = signature->pool.bytes;
    XR_TRY(xr_struct_check(window_out, "xrun_window"));
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin(context, comm_handle, &comm));
    XR_TRY(xr_require_size("a window", bytes));
    XR_TRY(xr_handle_reserve(&context->handles, 1));
    xr_window *window = choose_idle(comm, bytes);
    XR_TRY(window != NULL ? acquire_idle(comm, signature, window) : acquire_new(comm, signature, &window));
    xr_pool_take_out(window); /* while the buffer has the size of its last life */
    window->buffer.bytes = bytes;
    window->buffer.handle = xr_handle_add(&context->handles, XR_KIND_BUFFER, &window->buffer);
    return describe(window, window_out);
}

xrun_status xrun_window_acquire(xrun_context *context, xrun_comm comm, uint64_t bytes, bool require,
                                xrun_window *window)
{
    XR_ENTER(context);
    xr_signature signature = sign(XR_CALL_WINDOW, bytes);
    signature.flags = require ? XR_SIGNED_REQUIRED : 0;
    return acquire(context, comm, &signature, window);
}

xrun_status xrun_window_acquire_for(xrun_context *context, xrun_comm comm, uint64_t bytes, const char *call,
                                    uint64_t rows, xrun_window *window)
{
    XR_ENTER(context);
    XR_REQUIRE(call);
    xr_signature signature = sign(XR_CALL_WINDOW, bytes);
    memcpy(signature.pool.call, call, strnlen(call, sizeof(signature.pool.call)));
    signature.pool.rows = rows;
    return acquire(context, comm, &signature, window);
}

xrun_status xrun_pool_reserve(xrun_context *context, xrun_comm comm_handle, uint64_t bytes)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    xr_window *window = NULL;
    XR_TRY(xr_comm_begin_waiting(context, comm_handle, "reserving a window", &comm));
    XR_TRY(xr_require_size("a window", bytes));
    XR_TRY(agree_on_change(comm, sign(XR_CALL_RESERVE, bytes)));
    return grow(comm, bytes, false, &window);
}

xrun_status xrun_pool_limit(xrun_context *context, xrun_comm comm_handle, uint64_t bytes)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin_waiting(context, comm_handle, "limiting the pool", &comm));
    XR_TRY(agree_on_change(comm, sign(XR_CALL_LIMIT, bytes)));
    comm->pool.stats.limit = bytes;
    return bytes == 0 ? XRUN_OK : evict_down_to(comm, bytes);
}

xrun_status xrun_pool_freeze(xrun_context *context, xrun_comm comm_handle, bool frozen)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin(context, comm_handle, &comm));
    xr_signature signature = xr_signature_for(XR_CALL_FREEZE);
    signature.pool.frozen = frozen;
    XR_TRY(xr_calls_post(&comm->channel, &signature, true));
    comm->pool.stats.frozen = frozen;
    return XRUN_OK;
}

static xrun_status release_from_foreign_graphs(xr_comm *comm)
{
    xr_foreign_graphs_release(comm->context);
    XR_TRY(xr_pool_find_held(comm, NULL));
    for (size_t i = 0; i < comm->pool.windows.entries.count; i++) {
        xr_window *window = comm->pool.windows.entries.items[i].window;
        if (window->buffer.in_foreign_graph && !window->is_held) {
            window->buffer.in_foreign_graph = false;
            xr_buffer_unpin(comm->context, &window->buffer);
        }
    }
    return XRUN_OK;
}

xrun_status xrun_pool_trim(xrun_context *context, xrun_comm comm_handle)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_begin_waiting(context, comm_handle, "trimming the pool", &comm));
    XR_TRY(agree_on_change(comm, sign(XR_CALL_TRIM, 0)));
    XR_TRY(release_from_foreign_graphs(comm));
    return evict_down_to(comm, 0);
}

xrun_status xrun_pool_find(xrun_context *context, xrun_comm comm_handle, const void *pointer,
                           xrun_window *window_out)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_find(context, comm_handle, &comm));
    const xr_window_set *windows = &comm->pool.windows;
    for (size_t i = 0; i < windows->entries.count; i++) {
        const xr_window *window = windows->entries.items[i].window;
        if ((uintptr_t)pointer - (uintptr_t)window->memory.local < window->memory.bytes)
            return describe(window, window_out);
    }
    return describe(NULL, window_out);
}

xrun_status xrun_pool_get_stats(xrun_context *context, xrun_comm comm_handle, xrun_pool_stats *stats)
{
    XR_ENTER(context);
    xr_comm *comm = NULL;
    XR_TRY(xr_comm_find(context, comm_handle, &comm));
    return XR_STRUCT_WRITE(xrun_pool_stats, stats, &comm->pool.stats);
}

void xr_pool_destroy(xr_comm *comm, bool drained)
{
    xr_pool *pool = &comm->pool;
    XR_LIST_FOR_EACH (xr_buffer, buffer, &pool->in_use)
        (void)xrun_buffer_close(comm->context, buffer->handle);
    while (pool->windows.entries.count > 0)
        free_window(comm, pool->windows.entries.items[pool->windows.entries.count - 1].window, drained);
    xr_window_set_free(&pool->windows);
}
