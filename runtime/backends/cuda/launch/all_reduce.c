#include "backends/cuda/launch/all_reduce.h"

#include "backends/cuda/kernels/compute/grid.h"
#include "base/size.h"

#include <float.h>
#include <stddef.h>

uint64_t xr_kernels_control_bytes(int ranks)
{
    if (ranks == 1 || ranks > XR_TEAM_SIZE_MAX)
        return offsetof(xr_control, check);
    return xr_round_up(sizeof(xr_control) + 2 * ((uint64_t)ranks + 1) * XR_MAILBOX_BYTES, XR_MIB);
}

xr_result xr_result_of(void *sum, uint64_t count, xrun_dtype dtype, const xr_epilogue *epilogue)
{
    uint64_t size = xrun_dtype_size(dtype);
    return (xr_result){.sum = sum,
                       .bytes = count * size,
                       .residual = epilogue->residual,
                       .norm_weight = epilogue->norm_weight,
                       .norm_out = epilogue->norm_out,
                       .row_bytes = epilogue->norm_width * size,
                       .norm_eps = epilogue->norm_eps,
                       .dtype = dtype};
}

static xr_destinations on_every_rank(const xr_site *site, char *const *peers, uint64_t offset)
{
    xr_destinations places = {0};
    for (uint32_t rank = 0; rank < site->link.size; rank++)
        places.peers[rank] = peers[rank] + offset;
    return places;
}

xr_destinations xr_destinations_of(const xr_site *site, const xr_operand *out, const xr_result *result)
{
    if (out->window == NULL || out->window->peers == NULL || result->residual != NULL ||
        site->link.multicast != NULL)
        return (xr_destinations){0};
    return on_every_rank(site, out->window->peers, out->offset);
}

static xrun_status finish_rows(const xr_site *site, const char *source, xr_result result)
{
    if (result.norm_weight == NULL)
        result.row_bytes = (uint64_t)XR_BLOCK_THREADS * XR_PACKET_BYTES;
    xr_epilogue_params params = {source, result};
    xr_grid grid = {.function = site->kernels->finish_rows,
                    .blocks = xr_min(xr_divide_up(result.bytes, result.row_bytes), 1 << 16),
                    .threads = XR_BLOCK_THREADS,
                    .overlaps = true};
    return xr_launch(site, grid, (void *[]){&params});
}

xrun_status xr_apply_norm(const xr_site *site, const xr_result *result)
{
    return result->norm_weight != NULL ? finish_rows(site, NULL, *result) : XRUN_OK;
}

xrun_status xr_apply_epilogue(const xr_site *site, const xr_result *result)
{
    if (result->residual == NULL)
        return xr_apply_norm(site, result);
    return finish_rows(site, result->sum, *result);
}

static xrun_status launch_mailbox(const xr_site *site, const char *source, xr_result result, xrun_algo algo)
{
    xr_reduce_plan plan = xr_plan_mailbox(&site->machine, result.bytes);
    xr_mailbox_params params = {.link = site->link,
                                .source = source,
                                .result = result,
                                .mailbox = {plan.packets, algo == XRUN_ALGO_TWOSHOT},
                                .release_early = plan.release_early};
    xr_grid grid = {.function = site->kernels->all_reduce_mailbox,
                    .blocks = plan.blocks,
                    .threads = XR_BLOCK_THREADS,
                    .overlaps = true};
    return xr_launch(site, grid, (void *[]){&params});
}

static xrun_status launch_mailboxes(const xr_site *site, const char *source, xr_result result, xrun_algo algo)
{
    for (uint64_t left = result.bytes; left > 0; left -= result.bytes) {
        result.bytes = xr_min(left, XR_MAILBOX_BYTES);
        XR_TRY(launch_mailbox(site, source, result, algo));
        source += result.bytes;
        result.sum += result.bytes;
        if (result.residual != NULL)
            result.residual += result.bytes;
    }
    return XRUN_OK;
}

static xrun_status launch_exchange(const xr_site *site, const char *source, xr_result result,
                                   const xr_destinations *destinations)
{
    xr_reduce_plan plan = xr_plan_exchange(&site->machine, result.bytes);
    xr_exchange_params params = {site->link, source, result, *destinations, plan.packets};
    xr_grid grid = {.function = site->kernels->all_reduce_exchange,
                    .blocks = plan.blocks,
                    .threads = XR_EXCHANGE_THREADS,
                    .overlaps = true};
    return xr_launch(site, grid, (void *[]){&params});
}

/* Sums `source` over the site's ranks, of which there may be one, and applies the epilogue. */
static xrun_status reduce(const xr_site *site, const char *source, const xr_result *result,
                          const xr_destinations *destinations, xrun_algo algo)
{
    bool by_mail = algo == XRUN_ALGO_ONESHOT || xr_plan_uses_mailbox(&site->machine, result->bytes);
    if (site->link.size == 1)
        return finish_rows(site, source, *result);
    if (by_mail && result->bytes <= XR_MAILBOX_BYTES && xr_plan_fuses_norm(result))
        return launch_mailbox(site, source, *result, algo);

    xr_result sum = *result;
    sum.norm_weight = NULL;
    if (by_mail)
        XR_TRY(launch_mailboxes(site, source, sum, algo));
    else
        XR_TRY(launch_exchange(site, source, sum, destinations));
    return xr_apply_norm(site, result);
}

/* Offsets into windows are the same on all ranks, so all decide alike. */
bool xr_can_sum_in_windows(const xr_transfer *sum)
{
    uint64_t bytes = sum->count * xrun_dtype_size(sum->dtype);
    return sum->send.window != NULL && sum->recv.window != NULL && sum->epilogue.residual == NULL &&
           (sum->send.offset | sum->recv.offset | bytes) % XR_PACKET_BYTES == 0;
}

/* A mailbox is quicker while it holds the message, and so is the switch. */
static bool prefers_windows(const xr_site *site, const xr_result *result)
{
    return !xr_plan_uses_mailbox(&site->machine, result->bytes) && site->link.multicast == NULL;
}

static xrun_status sum_in_windows(const xr_site *site, xr_destinations sources, const xr_result *result,
                                  const xr_destinations *destinations)
{
    xr_windows_params params = {site->link, .sources = sources, .destinations = *destinations,
                                .packets = result->bytes / XR_PACKET_BYTES, .dtype = result->dtype};
    xr_grid grid = {
        .function = site->kernels->all_reduce_windows,
        .blocks = xr_plan_exchange(&site->machine, xr_divide_up(result->bytes, site->machine.ranks)).blocks,
        .threads = XR_EXCHANGE_THREADS,
        .overlaps = true};
    return xr_launch(site, grid, (void *[]){&params});
}

xrun_status xr_reduce_staged(const xr_site *site, const char *product, const xr_result *result,
                             const xr_destinations *destinations)
{
    if (!prefers_windows(site, result))
        return reduce(site, product, result, destinations, xr_plan_algo(&site->machine, result->bytes));
    xr_destinations products = product == result->sum ? *destinations
                                                      : on_every_rank(site, site->link.peers,
                                                                      (uint64_t)(product - site->link.local));
    if (destinations->peers[0] != NULL) {
        XR_TRY(sum_in_windows(site, products, result, destinations));
        return xr_apply_norm(site, result);
    }
    XR_TRY(sum_in_windows(site, products, result, &products));
    return finish_rows(site, product, *result);
}

xrun_status xr_all_reduce_launch(xr_kernels *kernels, const xr_team *team,
                                 const xr_workspace_memory *workspace, const xr_transfer *transfer,
                                 xrun_algo algo, const char **path)
{
    xr_site site = xr_site_of(kernels, team, workspace, transfer->stream);
    /* The switch adds in an order of its own. */
    if (transfer->batch_invariant)
        site.link.multicast = NULL;
    if (site.link.multicast != NULL)
        *path = algo == XRUN_ALGO_ONESHOT ? "oneshot multicast" : "twoshot multicast";
    else
        *path = algo == XRUN_ALGO_ONESHOT ? "oneshot" : "twoshot";
    if (transfer->count == 0)
        return XRUN_OK;
    xr_result result =
        xr_result_of(transfer->recv.pointer, transfer->count, transfer->dtype, &transfer->epilogue);
    xr_destinations destinations = xr_destinations_of(&site, &transfer->recv, &result);
    if (algo != XRUN_ALGO_TWOSHOT || !prefers_windows(&site, &result) || !xr_can_sum_in_windows(transfer))
        return reduce(&site, transfer->send.pointer, &result, &destinations, algo);
    xr_destinations sources = on_every_rank(&site, transfer->send.window->peers, transfer->send.offset);
    XR_TRY(sum_in_windows(&site, sources, &result, &destinations));
    return xr_apply_norm(&site, &result);
}

xrun_status xr_sum_parts_launch(xr_kernels *kernels, const void *parts, int ranks, xr_array sum,
                                CUstream stream)
{
    xr_site site = xr_site_of(kernels, NULL, NULL, stream);
    xr_parts_params params = {parts, (uint32_t)ranks,
                              xr_result_of(sum.pointer, sum.count, sum.dtype, &(xr_epilogue){0})};
    xr_grid grid = {.function = kernels->sum_parts,
                    .blocks = xr_divide_up(params.result.bytes, (uint64_t)XR_BLOCK_THREADS * XR_PACKET_BYTES),
                    .threads = XR_BLOCK_THREADS};
    return xr_launch(&site, grid, (void *[]){&params});
}

xrun_status xr_average_launch(xr_kernels *kernels, xr_array sums, double divisor, CUstream stream)
{
    static const double largest[] = {[XRUN_F16] = 65504,   [XRUN_BF16] = 0x1.FEp127, [XRUN_F32] = FLT_MAX,
                                     [XRUN_F64] = DBL_MAX, [XRUN_E4M3] = 448,        [XRUN_E5M2] = 57344};
    xr_site site = xr_site_of(kernels, NULL, NULL, stream);
    xr_grid grid = {
        .function = kernels->finish_average,
        .blocks = xr_min(xr_divide_up(sums.count, (uint64_t)XR_COMPUTE_THREADS * XR_COMPUTE_RUN), 1 << 16),
        .threads = XR_COMPUTE_THREADS};
    return xr_launch(&site, grid, (void *[]){&sums, &divisor, (void *)&largest[sums.dtype]});
}

xrun_status xr_epilogue_launch(xr_kernels *kernels, void *sum, uint64_t count, xrun_dtype dtype,
                               const xr_epilogue *epilogue, CUstream stream)
{
    xr_site site = xr_site_of(kernels, NULL, NULL, stream);
    xr_result result = xr_result_of(sum, count, dtype, epilogue);
    return count > 0 ? xr_apply_epilogue(&site, &result) : XRUN_OK;
}

/* Uses the exchange, whose flags do not pass through the switch: broken multicast gives a difference, not a
 * hang. */
static xrun_status check_multicast(const xr_site *site, xrun_dtype dtype)
{
    xr_control *control = (xr_control *)site->link.local;
    void *input = control->check[0];
    void *sums[2] = {control->check[1], control->check[2]};
    uint32_t packets = XR_CHECK_PACKETS;
    uint32_t seed = site->link.rank + XR_TEAM_SIZE_MAX * (uint32_t)dtype;
    xr_grid grid = {.function = site->kernels->check_fill, .blocks = 1, .threads = XR_BLOCK_THREADS};
    XR_TRY(xr_launch(site, grid, (void *[]){&input, &packets, &dtype, &seed}));

    xr_site through = *site;
    for (int i = 0; i < 2; i++, through.link.multicast = NULL) {
        xr_result result = {.sum = sums[i], .bytes = sizeof(control->check[0]), .dtype = dtype};
        XR_TRY(launch_exchange(&through, input, result, &(xr_destinations){0}));
    }
    uint32_t words = 4 * packets;
    volatile uint32_t *failed = &site->link.signals->check_failed;
    grid.function = site->kernels->check_equal;
    return xr_launch(site, grid, (void *[]){&sums[0], &sums[1], &words, &failed});
}

xrun_status xr_multicast_check_launch(xr_kernels *kernels, const xr_team *team,
                                      const xr_workspace_memory *workspace, CUstream stream)
{
    xr_site site = xr_site_of(kernels, team, workspace, stream);
    if (site.link.multicast == NULL)
        return xr_fail(XRUN_ERROR_UNSUPPORTED,
                       "multicast needs two ranks or more, and kernels built for sm_90 or newer");
    XR_TRY(check_multicast(&site, XRUN_F32));
    XR_TRY(check_multicast(&site, XRUN_F16));
    return check_multicast(&site, XRUN_BF16);
}
