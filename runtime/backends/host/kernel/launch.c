#include "backends/host/kernel/launch.h"

#include "backends/host/kernel/compiler.h"
#include "backends/host/kernel/peers.h"
#include "backends/host/kernel/races.h"
#include "backends/host/kernel/regions.h"
#include "backends/host/kernel/scheduler.h"
#include "job/channel/exchange.h"
#include "job/channel/verdict.h"

typedef union {
    xr_host_comm_parameter comm;
    xr_host_window_parameter window;
} parameter_value;

static xrun_status check(xr_backend *backend, const xr_kernel_op *op, uint64_t *resident)
{
    (void)backend;
    *resident = xr_resident_blocks(xr_volume(op->threads));
    int most = ((const xr_module *)op->program->native)->machine->most_threads;
    if (most > 0 && xr_volume(op->threads) > (uint64_t)most)
        return xr_fail(XRUN_ERROR_ARGUMENT, "the launch bounds of %s allow %d threads in a block, not %d",
                       op->program->name, most, (int)xr_volume(op->threads));
    if (op->shared > XR_SHARED_BYTES_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a block has at most %s of shared memory, not %s",
                       xr_size_format(XR_SHARED_BYTES_MAX).text, xr_size_format(op->shared).text);
    return XRUN_OK;
}

xr_program_ops xr_host_program_ops(void)
{
    return (xr_program_ops){.identify = xr_host_identify_compiler,
                            .compile = xr_host_compile,
                            .load = xr_module_load,
                            .unload = xr_module_unload,
                            .check = check,
                            .area_bytes = xr_peers_area_bytes};
}

static void *address_of_argument(const xr_run *run, int index, parameter_value *value)
{
    xr_kernel_argument *argument = &run->op->arguments[index];
    switch (run->op->program->parameters[index].kind) {
    case XR_PARAMETER_COMM:
        value->comm = (xr_host_comm_parameter){run->rank, run->size};
        return value;
    case XR_PARAMETER_WINDOW:
        value->window =
            (xr_host_window_parameter){(long)argument->count, argument->memory->peers,
                                       (uint64_t)(argument->pointer - argument->memory->local),
                                       argument->owner->channel.rank, argument->owner->channel.size};
        return value;
    default:
        return &argument->scalar;
    }
}

static xrun_status run_and_judge(xr_run *run)
{
    XR_TRY(xr_regions_open(run, run->op->context->checks));
    if (run->channel != NULL)
        XR_TRY(xr_peers_enter(run));
    XR_TRY(xr_schedule(run));
    if (run->channel != NULL)
        XR_TRY(xr_peers_leave(run));
    if (run->is_logged)
        return xr_judge_launch(run);
    return run->channel == NULL ? XRUN_OK : xr_exchange(run->channel, NULL, 0);
}

xrun_status xr_host_run_kernel(const xr_kernel_op *op)
{
    const xr_module *module = op->program->native;
    xr_channel *channel = op->comm == NULL ? NULL : &op->comm->channel;
    xr_run run = {
        .op = op,
        .module = module,
        .self = &op->context->self,
        .channel = channel,
        .rank = channel == NULL ? 0 : channel->rank,
        .size = channel == NULL ? 1 : channel->size,
        .thread_count = (uint32_t)xr_volume(op->threads),
        .shared = xr_module_shared(module),
    };
    run.log.rank = run.rank;
    run.log.counters = &run.log.own_counters;
    parameter_value values[XR_PARAMETERS_MAX];
    void *arguments[XR_PARAMETERS_MAX];
    for (int i = 0; i < op->program->parameter_count; i++)
        arguments[i] = address_of_argument(&run, i, &values[i]);
    module->machine->arguments = arguments;
    module->machine->touch = xr_regions_touch;
    module->machine->run = &run;
    xrun_status status = run_and_judge(&run);
    module->machine->run = NULL;
    free(run.regions.items);
    xr_log_free(&run.log);
    /* The peers are part-way through the kernel, and would wait for this rank. */
    if (status != XRUN_OK && channel != NULL && channel->failure == XRUN_OK)
        return xr_verdict_from_error(channel, status);
    return status;
}
