/*
 * The collectives in which each rank has a chunk for every other. All take one hop, small ones through the
 * mailboxes: an all-gather and an all-to-all keep the chunks that arrive, and a reduce-scatter adds them up.
 */
#include "backends/cuda/kernels/chunks/params.h"
#include "backends/cuda/kernels/comm/mailbox.cuh"
#include "backends/cuda/kernels/comm/meeting.cuh"
#include "backends/cuda/kernels/comm/windows.cuh"

namespace xr
{

/* One packet that this block trades with one rank. A block numbers these rank by rank. */
struct Parcel {
    uint32_t rank;
    uint32_t index;  /* among the block's packets */
    uint32_t offset; /* in the chunk */
    bool exists;

    XR_DEVICE Parcel(const xr_chunks_params &params, uint32_t number)
        : rank(number / params.block_packets), index(number % params.block_packets),
          offset((blockIdx.x * params.block_packets + index) * XR_PACKET_BYTES),
          exists(rank < params.link.size && offset < params.bytes)
    {
    }
};

/* Calls `send(mailbox, parcel, packet)` for this thread's parcels. */
template <class Send> XR_DEVICE Mailbox send_chunks(const xr_chunks_params &params, Send send)
{
    __shared__ uint32_t set;
    auto load = [&](const Parcel &parcel) {
        const char *address = params.send + parcel.rank * params.send_stride + parcel.offset;
        return parcel.exists ? load_packet<uint8_t>(address, params.bytes - parcel.offset) : uint4{};
    };

    wait_for_previous_kernel();
    if (params.release_early)
        release_next_kernel();
    /* The first load and the counter share one trip to L2. */
    Parcel parcel(params, threadIdx.x);
    uint4 packet = load(parcel);
    if (threadIdx.x == 0)
        set = Mailbox::choose_set(params.link);
    __syncthreads();

    Mailbox mailbox(params.link, {params.block_packets, false}, set);
#pragma unroll 1
    for (uint32_t number = threadIdx.x + XR_BLOCK_THREADS; parcel.rank < params.link.size;
         number += XR_BLOCK_THREADS) {
        Parcel next(params, number);
        uint4 next_packet = load(next);
        if (parcel.exists)
            send(mailbox, parcel, packet);
        parcel = next;
        packet = next_packet;
    }
    return mailbox;
}

extern "C" __global__ void __launch_bounds__(XR_BLOCK_THREADS, 3)
    xr_move_chunks(const __grid_constant__ xr_chunks_params params)
{
    Mailbox mailbox = send_chunks(params, [](const Mailbox &box, const Parcel &parcel, uint4 packet) {
        box.send_bits(parcel.rank, parcel.index, packet);
    });
    Waiter waiter(params.link.signals);
#pragma unroll 1
    for (uint32_t number = threadIdx.x; number < params.link.size * params.block_packets;
         number += XR_BLOCK_THREADS) {
        Parcel parcel(params, number);
        if (parcel.exists)
            store_packet<uint8_t>(params.recv + parcel.rank * params.recv_stride + parcel.offset,
                                  params.bytes - parcel.offset,
                                  mailbox.receive_bits(waiter, parcel.rank, parcel.index));
    }
}

extern "C" __global__ void __launch_bounds__(XR_BLOCK_THREADS, 3)
    xr_sum_chunks(const __grid_constant__ xr_chunks_params params)
{
    Mailbox mailbox = send_chunks(params, [](const Mailbox &box, const Parcel &parcel, uint4 packet) {
        box.send_to(parcel.rank, parcel.index, packet);
    });
    mailbox.receive(
        threadIdx.x, XR_BLOCK_THREADS, params.dtype,
        [&](uint32_t index) {
            uint64_t offset = (blockIdx.x * params.block_packets + index) * XR_PACKET_BYTES;
            return offset < params.bytes ? offset : nowhere;
        },
        [&](uint64_t offset, uint4 sum) { store_packet(params.recv + offset, params.bytes - offset, sum); });
}

/* Large chunks go straight to or from the peers' windows. */
extern "C" __global__ void __launch_bounds__(XR_EXCHANGE_THREADS, 1)
    xr_sum_window_chunks(const __grid_constant__ xr_window_chunks_params params)
{
    auto store = [&](uint64_t offset, uint4 sum) { store_packet(params.own + offset, XR_PACKET_BYTES, sum); };
    between_meetings<false>(params.link, [&] {
        with_ranks(params.link, [&](auto bound) {
            sum_windows<decltype(bound)::ranks>(params.link, params.chunks, 0, params.packets, params.dtype,
                                                store);
        });
    });
}

/* Each block takes one stretch of the chunk, and each rank starts with the next, so that links fill evenly.
 */
extern "C" __global__ void __launch_bounds__(XR_EXCHANGE_THREADS, 1)
    xr_spread_window_chunk(const __grid_constant__ xr_window_chunks_params params)
{
    const xr_peers &link = params.link;
    uint64_t runs = (params.packets + XR_PACKET_RUN - 1) / XR_PACKET_RUN;
    uint64_t stretch = (runs + gridDim.x - 1) / gridDim.x * XR_PACKET_RUN;
    uint64_t first = min(blockIdx.x * stretch, params.packets);
    auto place = [&](uint32_t index) { return (first + index) * XR_PACKET_BYTES; };
    between_meetings<true>(link, [&] {
        move_packets<XR_EXCHANGE_THREADS, 4>(
            threadIdx.x, static_cast<uint32_t>(min(stretch, params.packets - first)),
            [&](uint32_t index) { return load_packet<uint8_t>(params.own + place(index), XR_PACKET_BYTES); },
            [&](uint32_t index, uint4 packet) {
#pragma unroll 1
                for (uint32_t step = 1; step <= link.size; step++) {
                    uint32_t rank = link.rank + step - (link.rank + step < link.size ? 0 : link.size);
                    __stcg(reinterpret_cast<uint4 *>(params.chunks.peers[rank] + place(index)), packet);
                }
            });
    });
}

/* One warp; see stamps.h. A peer's call that is no stamp sends data to the same place, or leaves it to time
 * out. */
extern "C" __global__ void xr_trade_stamps(const __grid_constant__ xr_stamp_params params)
{
    constexpr uint32_t mark = 0x7FC5A3E1; /* a NaN in f32 and bf16 that no arithmetic makes */
    const uint4 stamp = {mark, mark, mark, params.number};
    const xr_peers &link = params.link;
    wait_for_previous_kernel();
    uint32_t set = __shfl_sync(~0U, threadIdx.x == 0 ? Mailbox::choose_set(link) : 0, 0);
    Mailbox mailbox(link, {XR_PACKET_RUN, false}, set);
    uint4 theirs = stamp;
    if (threadIdx.x < link.size) {
        Waiter waiter(link.signals);
        mailbox.send_to(threadIdx.x, 0, stamp);
        theirs = mailbox.receive_from(waiter, threadIdx.x, 0);
    }
    bool differs = theirs.x != mark || theirs.y != mark || theirs.z != mark || theirs.w != stamp.w;
    uint32_t strangers = __ballot_sync(~0U, differs);
    /* A thread that gave up waiting was sent nothing. */
    if (threadIdx.x == 0 && strangers != 0 && link.signals->timed_out == 0 && link.signals->abort == 0)
        link.signals->strangers = strangers;
}

} // namespace xr
