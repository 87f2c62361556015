#include "backends/host/kernel/regions.h"

#include "job/channel/verdict.h"

#include <inttypes.h>
#include <string.h>

/* So many reads of unchanged flags mean that the thread is waiting for another. */
enum { POLLS_BEFORE_YIELD = 32 };

enum { STACK_REGION, CONSTANT_REGION };

static bool is_window(const xr_kernel_op *op, int parameter)
{
    return op->program->parameters[parameter].kind == XR_PARAMETER_WINDOW;
}

/* All ranks agree on the windows that they pass as such, but not on those that they pass as pointers. */
static int first_in_same_window(const xr_kernel_op *op, int parameter)
{
    int first = parameter;
    for (int i = op->program->parameter_count - 1; i >= 0; i--) {
        if (op->arguments[i].memory == op->arguments[parameter].memory &&
            (is_window(op, i) || !is_window(op, first)))
            first = i;
    }
    return first;
}

static xrun_status add_argument(xr_run *run, int parameter)
{
    const xr_kernel_argument *argument = &run->op->arguments[parameter];
    const xr_symmetric *memory = argument->memory;
    uintptr_t start = (uintptr_t)argument->pointer;
    xr_region region = {start, start + argument->bytes, parameter, .is_shared = false};
    XR_TRY(XR_VECTOR_RESERVE(&run->regions, XR_HOST_RANKS_MAX));
    if (memory == NULL || start - (uintptr_t)memory->local > memory->bytes) {
        XR_VECTOR_PUSH(&run->regions, region);
        return XRUN_OK;
    }
    const xr_channel *channel = &argument->owner->channel;
    region.window = first_in_same_window(run->op, parameter);
    for (region.rank = 0; region.rank < channel->size; region.rank++) {
        region.is_remote = region.rank != channel->rank;
        region.base = (uintptr_t)memory->peers[region.rank];
        region.start = region.base + (start - (uintptr_t)memory->local);
        region.end = region.start + argument->bytes;
        if (!region.is_remote || is_window(run->op, parameter))
            XR_VECTOR_PUSH(&run->regions, region);
    }
    return XRUN_OK;
}

xrun_status xr_regions_open(xr_run *run, bool checks_races)
{
    const xr_module *module = run->module;
    const xr_kernel_op *op = run->op;
    uintptr_t stack = (uintptr_t)module->stack;
    uintptr_t shared = (uintptr_t)run->shared;
    uintptr_t machine = (uintptr_t)module->machine;
    const xr_region own[] = {
        [STACK_REGION] = {stack, stack + XR_FIBER_STACK_BYTES, -1, .is_shared = false},
        [CONSTANT_REGION] = {module->start, module->variables, -1, .is_shared = false},
        {shared, shared + module->shared_bytes, -1, .is_shared = true},
        {machine, machine + op->shared, -1, .is_shared = true},
        {module->variables, machine, -1, .is_shared = false},
        {machine + sizeof(xr_kernel_machine), module->end, -1, .is_shared = false},
    };
    XR_TRY(XR_VECTOR_RESERVE(&run->regions, XR_COUNT_OF(own)));
    for (size_t i = 0; i < XR_COUNT_OF(own); i++)
        XR_VECTOR_PUSH(&run->regions, own[i]);
    bool has_windows = false;
    for (int i = 0; i < op->program->parameter_count; i++) {
        xr_parameter_kind kind = op->program->parameters[i].kind;
        if (kind == XR_PARAMETER_POINTER || kind == XR_PARAMETER_WINDOW)
            XR_TRY(add_argument(run, i));
        has_windows |= op->arguments[i].memory != NULL;
    }
    /* With a communicator, the peers may have windows where this rank has none, and they need its signals. */
    run->is_logged = checks_races && (op->comm != NULL || (has_windows && xr_volume(op->blocks) > 1));
    memset(module->machine->hints, 0, sizeof(module->machine->hints));
    return XRUN_OK;
}

void xr_describe_element(xr_text *text, const xr_kernel_op *op, int parameter, int64_t offset)
{
    const xr_kernel_argument *argument = &op->arguments[parameter];
    const char *name = op->program->parameter_names[parameter];
    int64_t size = (int64_t)xrun_dtype_size(argument->dtype);
    if (name[0] == '\0')
        xr_text_add(text, "parameter %d", parameter + 1);
    xr_text_add(text, "%s[%" PRId64 "] (byte %" PRId64 ")", name,
                (offset - (offset < 0 ? size - 1 : 0)) / size, offset);
}

static const char *verb(unsigned kind)
{
    return kind & XR_WRITES ? "writes" : "reads";
}

static uint64_t distance(const xr_region *region, uintptr_t address)
{
    return address < region->start ? region->start - address
           : address < region->end ? 0
                                   : address - region->end;
}

static void describe_address(const xr_run *run, const xr_region *region, uintptr_t address, xr_text *text)
{
    if (region->parameter < 0) {
        xr_text_add(text, "byte %" PRId64 " of shared memory", (int64_t)(address - region->start));
        return;
    }
    xr_describe_element(text, run->op, region->parameter, (int64_t)(address - region->start));
    if (region->is_remote)
        xr_text_add(text, " of rank %d", region->rank);
}

/* The access was most likely meant for the nearest region. An overrun is likelier than an underrun. */
static xrun_status refuse_stray(const xr_run *run, uintptr_t address, size_t bytes, unsigned kind)
{
    enum { UNDERRUN_PENALTY = 4 };
    if (address + bytes - run->regions.items[STACK_REGION].end < XR_FIBER_GAP_BYTES)
        return xr_run_fail(run, run->thread, XRUN_ERROR_ARGUMENT, "%s past the end of a local array",
                           verb(kind));
    const xr_region *nearest = NULL;
    uint64_t least = XR_GIB;
    for (const xr_region *region = run->regions.items; region < run->regions.items + run->regions.count;
         region++) {
        uint64_t away = distance(region, address) * (address < region->start ? UNDERRUN_PENALTY : 1);
        if ((region->parameter >= 0 || region->is_shared) && distance(region, address) < XR_GIB &&
            away < least) {
            nearest = region;
            least = away;
        }
    }
    if (nearest == NULL)
        return xr_run_fail(run, run->thread, XRUN_ERROR_ARGUMENT,
                           "%s the address %#" PRIxPTR ", which is outside all of its arguments", verb(kind),
                           address);
    char what[512];
    xr_text text = xr_text_over(what, sizeof(what));
    describe_address(run, nearest, address, &text);
    if (nearest->parameter >= 0)
        xr_text_add(&text,
                    ", out of bounds: the tensor has %" PRIu64 " elements, and is the nearest argument",
                    run->op->arguments[nearest->parameter].count);
    else if (nearest->start == (uintptr_t)run->module->machine)
        xr_text_add(&text, ", out of bounds: the option `shared` is %" PRIu32, run->op->shared);
    else
        xr_text_add(&text, ", out of bounds");
    return xr_run_fail(run, run->thread, XRUN_ERROR_ARGUMENT, "%s %zu byte%s at %s", verb(kind), bytes,
                       bytes == 1 ? "" : "s", what);
}

static xrun_status refuse_misaligned(const xr_run *run, const xr_region *region, uintptr_t address)
{
    char what[512] = "an address";
    if (region != NULL && (region->parameter >= 0 || region->is_shared)) {
        xr_text text = xr_text_over(what, sizeof(what));
        describe_address(run, region, address, &text);
    }
    return xr_run_fail(run, run->thread, XRUN_ERROR_ARGUMENT,
                       "accesses %s as a type that it is not aligned for", what);
}

/* Without a communicator, nothing can order an access to a peer's window. */
static xrun_status refuse_remote(const xr_run *run, const xr_region *region, uintptr_t address, unsigned kind)
{
    xr_channel *channel = &run->op->arguments[region->parameter].owner->channel;
    char what[512];
    xr_text text = xr_text_over(what, sizeof(what));
    describe_address(run, region, address, &text);
    xr_run_fail(run, run->thread, XRUN_ERROR_RACE, "%s %s", verb(kind), what);
    xr_verdict verdict = {.status = XRUN_ERROR_RACE};
    text = xr_text_over(verdict.text, sizeof(verdict.text));
    xr_text_add(
        &text,
        "rank %d of %s: %s\n  nothing orders that with rank %d's own work: give the kernel an xr::Comm, and "
        "call comm.barrier() before and after",
        channel->rank, channel->name, xr_error_message(), region->rank);
    verdict.roles[channel->rank] = verdict.roles[region->rank] = XR_ROLE_BLAMED;
    return xr_verdict_propose(channel, &verdict);
}

static bool holds(const xr_region *region, uintptr_t address, size_t bytes)
{
    return address >= region->start && address < region->end && region->end - address >= bytes;
}

static const xr_region *find_region(xr_run *run, uintptr_t address, size_t bytes, uintptr_t site)
{
    uint16_t *last = &run->last_region[site / 4 % XR_HINTS];
    if (holds(&run->regions.items[*last], address, bytes))
        return &run->regions.items[*last];
    for (size_t i = 0; i < run->regions.count; i++) {
        if (holds(&run->regions.items[i], address, bytes)) {
            *last = (uint16_t)i;
            return &run->regions.items[i];
        }
    }
    return NULL;
}

static xrun_status note_polling(xr_block_history *history, uintptr_t address, size_t bytes, unsigned *kind)
{
    const xr_range *earlier = xr_range_map_first(&history->polled, address, address + bytes);
    if (!(*kind & XR_STRONG))
        *kind |= earlier != NULL ? XR_FOLLOWS_POLL : 0;
    else if ((*kind & XR_READS) &&
             (earlier == NULL || earlier->start > address || earlier->end < address + bytes))
        return xr_range_map_set(&history->polled, (xr_range){address, address + bytes, 0});
    return XRUN_OK;
}

static xrun_status log_access(xr_run *run, const xr_region *region, uintptr_t address, size_t bytes,
                              unsigned kind, uintptr_t site)
{
    xr_block_history *history = &run->block->history;
    XR_TRY(xr_log_settle(&run->log, history));
    int owner = region->is_remote ? region->rank : run->rank;
    uint64_t offset = address - region->base;
    uint32_t thread = (uint32_t)(run->thread - run->block->threads);
    if (region->base != 0) {
        unsigned logged = kind | (run->thread->started >> owner & 1 ? XR_KNOWS_START : 0);
        if (kind & XR_IN_BLOCK)
            logged &= ~(unsigned)XR_STRONG;
        XR_TRY(note_polling(history, address, bytes, &logged));
        xr_logged_access access = {
            .site = (uint32_t)(site - run->module->start),
            .block = history->block,
            .rank = (uint8_t)run->rank,
            .owner = (uint8_t)owner,
            .window = (uint8_t)region->window,
            .parameter = (uint8_t)region->parameter,
            .kind = (uint8_t)logged,
        };
        XR_TRY(xr_log_access(&run->log, history, thread, &access, offset, bytes));
    }
    if (!(kind & XR_STRONG))
        return XRUN_OK;
    run->has_flags |= !region->is_shared && !(kind & XR_IN_BLOCK);
    return xr_log_flag(&run->log, history, thread,
                       region->base != 0 ? xr_window_location(owner, region->window, offset)
                                         : xr_private_location(run->rank, address),
                       kind | (region->is_shared ? XR_IN_BLOCK : 0));
}

static bool keeps_polling(xr_run *run, uintptr_t address, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, (const void *)address, xr_min(bytes, sizeof(value)));
    __typeof__(run->polled[0]) *seen =
        &run->polled[(address * UINT64_C(0x9E3779B97F4A7C15)) >> 32 & (XR_POLLED - 1)];
    /* A thread that votes between its reads takes turns with others, which crowd it out of the table. */
    run->thread->polls += !run->has_polled || (seen->address == address && seen->value == value);
    run->has_polled = true;
    seen->address = address;
    seen->value = value;
    return run->thread->polls > POLLS_BEFORE_YIELD;
}

static bool suspend(xr_run *run, xr_ask kind, xrun_status failure)
{
    run->thread->request.kind = kind;
    run->failure = failure;
    return false;
}

bool xr_regions_touch(xr_run *run, uintptr_t address, size_t bytes, unsigned kind, uintptr_t site)
{
    run->thread->request.line = 0;
    run->thread->request.site = site;
    const xr_region *region = find_region(run, address, bytes, site);
    /* A GPU's compiler aligns a local array for its uses. A CPU traps on no access below 16 bytes. */
    if (kind & XR_MISALIGNED)
        return (region == &run->regions.items[STACK_REGION] && bytes < 16) ||
               suspend(run, XR_ASK_STOP, refuse_misaligned(run, region, address));
    if (region == NULL)
        return suspend(run, XR_ASK_STOP, refuse_stray(run, address, bytes, kind));
    if (region == &run->regions.items[CONSTANT_REGION] && (kind & XR_WRITES))
        return suspend(run, XR_ASK_STOP,
                       xr_run_fail(run, run->thread, XRUN_ERROR_ARGUMENT, "writes to a constant"));
    if (region->is_remote && run->channel == NULL && run->op->context->checks)
        return suspend(run, XR_ASK_STOP, refuse_remote(run, region, address, kind));
    if ((kind & XR_STRONG) && (kind & XR_READS) && keeps_polling(run, address, bytes))
        return suspend(run, XR_ASK_YIELD, XRUN_OK);
    if (!run->is_logged || (region->base == 0 && !(kind & XR_STRONG))) {
        XR_HINT_OF(*run->module->machine, site) = (xr_hint){region->start, region->end};
        return true;
    }
    xrun_status status = log_access(run, region, address, bytes, kind, site);
    return status == XRUN_OK || suspend(run, XR_ASK_STOP, status);
}
