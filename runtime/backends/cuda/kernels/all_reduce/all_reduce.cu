/* The all-reduce kernels, and the epilogue on its own. */
#include "backends/cuda/kernels/all_reduce/params.h"
#include "backends/cuda/kernels/comm/epilogue.cuh"
#include "backends/cuda/kernels/comm/exchange.cuh"
#include "backends/cuda/kernels/comm/mailbox.cuh"
#include "backends/cuda/kernels/comm/windows.cuh"

namespace xr
{

XR_DEVICE uint4 load_source(const char *source, uint64_t offset, uint64_t end)
{
    return load_packet(source + offset, end - offset);
}

/* A run of the message, as a tile of the exchange. */
struct Chunk {
    const xr_exchange_params &params;
    uint64_t start;

    XR_DEVICE uint32_t packets() const
    {
        uint64_t left = (params.result.bytes - start + XR_PACKET_BYTES - 1) / XR_PACKET_BYTES;
        return left < params.tile_packets ? static_cast<uint32_t>(left) : params.tile_packets;
    }

    XR_DEVICE uint4 partial(uint32_t index) const
    {
        return load_source(params.source, place(index), params.result.bytes);
    }

    XR_DEVICE void release() const
    {
    }

    XR_DEVICE uint64_t place(uint32_t index) const
    {
        return start + index * XR_PACKET_BYTES;
    }

    XR_DEVICE void deliver(uint64_t offset, uint4 sum) const
    {
        xr::deliver(params.result, offset, params.result.bytes, sum);
    }

    XR_DEVICE void store(char *result, uint64_t offset, uint4 sum) const
    {
        store_packet(result + offset, params.result.bytes - offset, sum);
    }
};

extern "C" __global__ void __launch_bounds__(XR_BLOCK_THREADS, 3)
    xr_all_reduce_mailbox(const __grid_constant__ xr_mailbox_params params)
{
    __shared__ uint32_t set;
    const xr_result &result = params.result;
    auto place = [&](uint32_t index) {
        uint64_t offset = (blockIdx.x * params.mailbox.block_packets + index) * XR_PACKET_BYTES;
        return index < params.mailbox.block_packets && offset < result.bytes ? offset : nowhere;
    };
    auto load = [&](uint64_t offset) {
        return offset == nowhere ? uint4{} : load_source(params.source, offset, result.bytes);
    };

    wait_for_previous_kernel();
    if (params.release_early)
        release_next_kernel();
    /* The first load and the counter share one trip to L2. */
    uint4 partial = load(place(threadIdx.x));
    if (threadIdx.x == 0)
        set = Mailbox::choose_set(params.link);
    __syncthreads();

    Mailbox mailbox(params.link, params.mailbox, set);
#pragma unroll 1
    for (uint32_t index = threadIdx.x; place(index) != nowhere; index += XR_BLOCK_THREADS) {
        uint4 next = load(place(index + XR_BLOCK_THREADS));
        mailbox.send(index, partial);
        partial = next;
    }
    mailbox.receive(threadIdx.x, XR_BLOCK_THREADS, result.dtype, place,
                    [&](uint64_t offset, uint4 sum) { deliver(result, offset, result.bytes, sum); });
    normalize_together(params.link, result, XR_BLOCK_THREADS);
}

extern "C" __global__ void __launch_bounds__(XR_EXCHANGE_THREADS, 1)
    xr_all_reduce_exchange(const __grid_constant__ xr_exchange_params params)
{
    wait_for_previous_kernel();
    TileExchange<XR_EXCHANGE_THREADS> exchange(params.link, params.destinations, params.result.dtype,
                                               threadIdx.x);
    uint64_t tile_bytes = params.tile_packets * XR_PACKET_BYTES;
    for (uint64_t start = blockIdx.x * tile_bytes; start < params.result.bytes;
         start += gridDim.x * tile_bytes)
        exchange.all_reduce(Chunk{params, start});
}

/* Sums this rank's slice of at most `Ranks` windows, and stores it in all of them. */
template <int Ranks> XR_DEVICE void sum_slice(const xr_windows_params &params)
{
    const xr_peers &link = params.link;
    uint64_t runs = (params.packets + XR_PACKET_RUN - 1) / XR_PACKET_RUN;
    uint64_t slice = (runs + link.size - 1) / link.size * XR_PACKET_RUN;
    sum_windows<Ranks>(link, params.sources, link.rank * slice, min((link.rank + 1) * slice, params.packets),
                       params.dtype, [&](uint64_t offset, uint4 sum) {
#pragma unroll
                           for (int rank = 0; rank < Ranks; rank++)
                               if (rank < link.size)
                                   __stcg(reinterpret_cast<uint4 *>(params.destinations.peers[rank] + offset),
                                          sum);
                       });
}

/*
 * Two-shot between windows, which needs no copy: each packet's owner reads it from all ranks and writes it to
 * all.
 */
extern "C" __global__ void __launch_bounds__(XR_EXCHANGE_THREADS, 1)
    xr_all_reduce_windows(const __grid_constant__ xr_windows_params params)
{
    between_meetings<true>(params.link, [&] {
        with_ranks(params.link, [&](auto bound) { sum_slice<decltype(bound)::ranks>(params); });
    });
}

extern "C" __global__ void __launch_bounds__(XR_BLOCK_THREADS)
    xr_sum_parts(const __grid_constant__ xr_parts_params params)
{
    const xr_result &result = params.result;
    uint64_t offset = (uint64_t{blockIdx.x} * XR_BLOCK_THREADS + threadIdx.x) * XR_PACKET_BYTES;
    if (offset >= result.bytes)
        return;
    Values sum;
#pragma unroll 4
    for (uint32_t rank = 0; rank < params.ranks; rank++)
        sum.add(load_packet(params.parts + rank * result.bytes + offset, result.bytes - offset),
                result.dtype);
    store_packet(result.sum + offset, result.bytes - offset, sum.round(result.dtype));
}

/* A block takes whole rows. Without a norm, `row_bytes` only divides the work. A NULL source skips to the
 * norm. */
extern "C" __global__ void __launch_bounds__(XR_BLOCK_THREADS, 3)
    xr_finish_rows(const __grid_constant__ xr_epilogue_params params)
{
    const xr_result &result = params.result;
    /* A model's step reads each norm's weight once, so it comes from memory. */
    constexpr uint32_t line_bytes = 128;
    if (result.norm_weight != nullptr && blockIdx.x == 0 && threadIdx.x * line_bytes < result.row_bytes)
        prefetch_to_l2(result.norm_weight + threadIdx.x * line_bytes);
    wait_for_previous_kernel();
    release_next_kernel();
    for (uint64_t start = blockIdx.x * result.row_bytes; start < result.bytes;
         start += gridDim.x * result.row_bytes) {
        uint64_t end = start + result.row_bytes < result.bytes ? start + result.row_bytes : result.bytes;
        auto place = [&](uint32_t index) { return start + uint64_t{index} * XR_PACKET_BYTES; };
        if (params.source != nullptr)
            move_packets<XR_BLOCK_THREADS, 2>(
                threadIdx.x, static_cast<uint32_t>((end - start + XR_PACKET_BYTES - 1) / XR_PACKET_BYTES),
                [&](uint32_t index) { return load_source(params.source, place(index), end); },
                [&](uint32_t index, uint4 sum) { deliver(result, place(index), end, sum); });
        if (result.norm_weight != nullptr) {
            __syncthreads();
            normalize_row(result, start);
        }
    }
}

/* Test values for the multicast self-check: small integers, whose sums are exact in any order and dtype. */
extern "C" __global__ void xr_check_fill(uint4 *packets, uint32_t count, xrun_dtype dtype, uint32_t seed)
{
    for (uint32_t index = threadIdx.x; index < count; index += blockDim.x) {
        Values values;
#pragma unroll
        for (uint32_t i = 0; i < 8; i++)
            values.at[i] = static_cast<float>((8 * index + i + 1) * (2 * seed + 1) * 0x9E3779B1U >> 28) - 8;
        packets[index] = values.round(dtype);
    }
}

extern "C" __global__ void xr_check_equal(const uint32_t *a, const uint32_t *b, uint32_t words,
                                          volatile uint32_t *differ)
{
    for (uint32_t index = threadIdx.x; index < words; index += blockDim.x)
        if (a[index] != b[index])
            *differ = 1;
}

} // namespace xr
