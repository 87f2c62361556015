/*
 * The GEMM for few tokens, where reading the weights is all the cost; and for any size where there is no
 * wgmma.
 *
 * Weights are the 16-row operand of mma.sync and tokens the 8-wide one. Four warps stream both, in their
 * stored format, through a ring of stages. Crews of other warps take the stages in turn, decode them in
 * registers and multiply. A crew divides K rather than rows, so a narrow strip still fills an SM and each
 * activation is decoded once. Finished packets go straight to the peers' mailboxes; the sums, the residual
 * and the norm follow in the same launch.
 */
#pragma once

#include "backends/cuda/kernels/barrier.cuh"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/mailbox.cuh"
#include "backends/cuda/kernels/mma_panel.cuh"

namespace xr
{

template <int AFormat, int BFormat, int Rows, int Tokens> class MmaGemm
{
  public:
    using Barriers = RingBarriers<XR_MMA_STAGES_MAX>;

    XR_DEVICE MmaGemm(const xr_mma_params &params, char *stages, Barriers &barriers)
        : params_(params), stages_(keep_shared(stages)), barriers_(*keep_shared(&barriers))
    {
    }

    XR_DEVICE void run()
    {
        if (threadIdx.x == 0)
            barriers_.init(XR_MMA_LOADERS, XR_MMA_CREW_WARPS);

        __syncthreads();
        if (threadIdx.x < XR_BLOCK_THREADS)
            prefetch_weights();
        if (threadIdx.x < multipliers())
            multiply();
        else if (params_.product.k % XR_PIECE_DEPTH == 0 || BFormat != XRUN_NVFP4)
            load<true>();
        else
            load<false>();
    }

  private:
    static constexpr int math = AFormat == XRUN_BF16 ? XRUN_BF16 : XRUN_F16;
    static constexpr int crew_threads = 32 * XR_MMA_CREW_WARPS;
    static constexpr int depth_warps = xr_mma_depth_warps(BFormat, Rows);
    static constexpr int depth = depth_warps * XR_PIECE_DEPTH;
    static constexpr int warp_rows = Rows * depth_warps / XR_MMA_CREW_WARPS;
    static constexpr int row_packets = Rows / 8;
    static constexpr int round_tokens = xr_mma_round_tokens(Tokens);
    static constexpr int stage_bytes = xr_mma_stage_bytes(AFormat, BFormat, Rows, Tokens);
    /* With more, memory serves them in any order: the first comes late, and the crews never catch up. */
    static constexpr int stages_in_flight = Rows == 32 ? 4 : 3;

    using Weights = Panel<BFormat, Rows, depth_warps>;
    using Activations = Panel<AFormat, Tokens, depth_warps>;
    using Accumulators = float[warp_rows / 16][Tokens / 8][4];

    struct Readers {
        typename Weights::Reader weights{0, warp_first_row(), warp_piece()};
        typename Activations::Reader activations{Weights::bytes, 0, warp_piece()};
    };

    static XR_DEVICE uint32_t crew()
    {
        return threadIdx.x / crew_threads;
    }

    static XR_DEVICE uint32_t warp_piece()
    {
        return threadIdx.x / 32 % depth_warps;
    }

    static XR_DEVICE uint32_t warp_first_row()
    {
        return threadIdx.x % crew_threads / 32 / depth_warps * warp_rows;
    }

    XR_DEVICE uint32_t multipliers() const
    {
        return params_.crews * crew_threads;
    }

    XR_DEVICE bool is_fused() const
    {
        return params_.link.size > 1;
    }

    XR_DEVICE char *stage_at(uint32_t index) const
    {
        return stages_ + index * stage_bytes;
    }

    XR_DEVICE xr_strip_tile tile_at(uint32_t index) const
    {
        return xr_strip_tile_at(params_.map, Tokens, index);
    }

    XR_DEVICE uint32_t tile_packets() const
    {
        return min(params_.product.m, Tokens) * row_packets;
    }

    /* The offset in the result of one of a tile's packets. */
    XR_DEVICE uint64_t place(xr_strip_tile tile, uint32_t packet) const
    {
        uint32_t token = tile.first_token + packet / row_packets;
        uint32_t row = packet % row_packets * 8;
        bool exists = token < params_.product.m && row < tile.rows;
        return exists ? 2 * (uint64_t{token} * params_.product.n + tile.first_row + row) : nowhere;
    }

    /*
     * Draws the first stage into L2. The previous kernel may still be writing the weights, but L2 is
     * coherent: a prefetch cannot go stale.
     */
    XR_DEVICE void prefetch_weights() const
    {
        constexpr int row_threads = XR_BLOCK_THREADS / Rows;
        constexpr int bits = xr_format_bits(BFormat);
        const xr_matrix_view &b = params_.b;
        xr_strip_tile tile = tile_at(blockIdx.x);
        uint32_t row = tile.first_row + min(threadIdx.x / row_threads, tile.rows - 1);
        const char *values = b.values + uint64_t{row} * (params_.product.k / 8 * bits);
#pragma unroll
        for (uint32_t first = 0; first < depth_warps; first += row_threads) {
            uint32_t piece = first + threadIdx.x % row_threads;
            if (piece >= depth_warps || piece * XR_PIECE_DEPTH >= params_.product.k)
                break;
            prefetch_to_l2(values + piece * (XR_PIECE_DEPTH / 8 * bits));
            if constexpr (BFormat == XRUN_NVFP4)
                prefetch_to_l2(b.scales + xr_scale_row_offset(b.strides, row) + piece * b.strides.per_piece);
        }
    }

    template <bool WholePieces> XR_DEVICE void load()
    {
        RingCursor cursor;
#pragma unroll 1
        for (uint32_t index = blockIdx.x; index < params_.map.tiles; index += gridDim.x)
            load_tile<WholePieces>(tile_at(index), cursor);
        if (params_.release_early)
            release_next_kernel();
        for (uint32_t set = 0; set < 2 && is_fused(); set++)
            Mailbox(params_.link, params_.mailbox, set)
                .prefetch(threadIdx.x % XR_MMA_LOADERS, XR_MMA_LOADERS);
        pace_copies<0>();
    }

    template <bool WholePieces> XR_DEVICE void load_tile(xr_strip_tile tile, RingCursor &cursor)
    {
        const xr_product &product = params_.product;
        typename Weights::Loader weights(params_.b, product.k, tile.first_row, tile.rows);
        typename Activations::Loader activations(params_.a, product.k, tile.first_token,
                                                 min(product.m - tile.first_token, Tokens));
#pragma unroll 1
        for (auto left = static_cast<int>(product.k); left > 0; left -= depth) {
            barriers_.wait_until_empty(cursor);
            /* Outside the loop, the compiler would put all the address arithmetic after it. */
            wait_for_previous_kernel();
            weights.template copy<WholePieces>(stage_at(cursor.stage), left);
            activations.template copy<WholePieces>(stage_at(cursor.stage) + Weights::bytes, left);
            if constexpr (WholePieces)
                barriers_.full[cursor.stage].arrive_after_copies();
            else
                barriers_.full[cursor.stage].arrive_after_copies_and_stores();
            cursor.advance(params_.stages);
            pace_copies<stages_in_flight - 1>();
        }
    }

    XR_DEVICE void multiply()
    {

        __shared__ uint32_t mailbox_set;
        Readers readers;
        RingCursor cursor = {crew()};
        auto start = static_cast<int>(keep(crew() * depth));
        wait_for_previous_kernel();
        if (is_fused() && threadIdx.x == 0)
            mailbox_set = Mailbox::choose_set(params_.link);
        float alpha = full_alpha(params_.product);
        uint32_t first_packet = 0;
#pragma unroll 1
        for (uint32_t index = blockIdx.x; index < params_.map.tiles; index += gridDim.x) {
            xr_strip_tile tile = tile_at(index);
            Accumulators sums = {};
            multiply_tile(sums, readers, cursor, start);
            if (params_.release_early && index + gridDim.x >= params_.map.tiles)
                release_next_kernel();
            add_warps(sums, alpha, index == blockIdx.x, [&](uint32_t packet, uint4 partial) {
                uint64_t offset = place(tile, packet);
                if (offset == nowhere)
                    return;
                if (is_fused())
                    Mailbox(params_.link, params_.mailbox, mailbox_set).send(first_packet + packet, partial);
                else
                    deliver(params_.result, offset, params_.result.bytes, partial);
            });
            first_packet += tile_packets();
        }
        if (is_fused())
            receive(Mailbox(params_.link, params_.mailbox, mailbox_set));
        normalize_together(params_.link, params_.result, multipliers());
    }

    /* `start` is where along K the crew's first stage lies. Turns run on from one tile to the next. */
    XR_DEVICE void multiply_tile(Accumulators &sums, const Readers &readers, RingCursor &cursor, int &start)
    {
        auto end = static_cast<int>((params_.product.k + depth - 1) / depth * depth);
#pragma unroll 1
        for (; start < end; start += static_cast<int>(params_.crews * depth)) {
            barriers_.wait_until_full(cursor);
            multiply_stage(sums, readers, stage_at(cursor.stage));
            barriers_.empty[cursor.stage].arrive_as_warp();
            cursor.advance(params_.stages, params_.crews);
        }
        start -= end;
    }

    static XR_DEVICE void multiply_stage(Accumulators &sums, const Readers &readers, const char *stage)
    {
        Fragment tokens[Tokens / 8];
        readers.activations.template read<math, BFormat == XRUN_NVFP4>(tokens, stage, 0);
#pragma unroll
        for (int i = 0; i < warp_rows / 16; i++) {
            Fragment rows[2];
            readers.weights.template read<math, false>(rows, stage, 16 * i);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                uint4 a = {rows[0].low.at[j], rows[1].low.at[j], rows[0].high.at[j], rows[1].high.at[j]};
#pragma unroll
                for (int t = 0; t < Tokens / 8; t++)
                    mma<math == XRUN_BF16>(sums[i][t], a, {tokens[t].low.at[j], tokens[t].high.at[j]});
            }
        }
    }

    /* Where a warp leaves one sum for the others, after the ring; the flip keeps its stores in different
     * banks. */
    XR_DEVICE float *handover(uint32_t layer, uint32_t token, uint32_t row) const
    {
        return reinterpret_cast<float *>(stage_at(params_.stages)) + (layer * round_tokens + token) * Rows +
               (row ^ token % 8 / 2 * 8);
    }

    /* Adds the warps' sums in a fixed order. Each packet goes to `emit(packet, partial)`. */
    template <class Emit>
    XR_DEVICE void add_warps(const Accumulators &sums, float alpha, bool is_first, Emit emit) const
    {
        uint32_t layer = crew() * depth_warps + warp_piece();
        uint32_t lane = threadIdx.x % 32;
#pragma unroll
        for (int first = 0; first < Tokens; first += round_tokens) {
            if (first > 0 || !is_first)
                sync_group(multipliers());
#pragma unroll
            for (int i = 0; i < warp_rows / 16; i++)
#pragma unroll
                for (int t = 0; t < round_tokens / 8; t++)
#pragma unroll
                    for (int j = 0; j < 4; j++)
                        handover(layer, lane % 4 * 2,
                                 warp_first_row() + 16 * i + j / 2 * 8 + lane / 4)[(8 * t + j % 2) * Rows] =
                            sums[i][first / 8 + t][j];
            sync_group(multipliers());
#pragma unroll 1
            for (uint32_t half = threadIdx.x; half < 2 * round_tokens * row_packets; half += multipliers()) {
                uint4 partial = add_packet(half, alpha);
                if (half % 2 == 0)
                    emit(first * row_packets + half / 2, partial);
            }
        }
    }

    /* Two threads add half a packet each, and the first gets the whole. */
    XR_DEVICE uint4 add_packet(uint32_t half, float alpha) const
    {
        float4 sum = {};
#pragma unroll 1
        for (uint32_t layer = 0; layer < params_.crews * depth_warps; layer += depth_warps) {
            const float *terms = handover(layer, 4 * half / Rows, 4 * half % Rows);
#pragma unroll
            for (int i = 0; i < depth_warps; i++) {
                float4 term = *reinterpret_cast<const float4 *>(terms + i * round_tokens * Rows);
                sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
            }
        }
        uint32_t low = round_pair(alpha * sum.x, alpha * sum.y, params_.result.dtype);
        uint32_t high = round_pair(alpha * sum.z, alpha * sum.w, params_.result.dtype);
        return {low, high, __shfl_down_sync(~0U, low, 1), __shfl_down_sync(~0U, high, 1)};
    }

    XR_DEVICE void receive(Mailbox mailbox) const
    {
        mailbox.receive(
            multipliers(), params_.result.dtype,
            [&](uint32_t index) {
                uint32_t tile = blockIdx.x + index / tile_packets() * gridDim.x;
                return tile < params_.map.tiles ? place(tile_at(tile), index % tile_packets()) : nowhere;
            },
            [&](uint64_t offset, uint4 sum) { deliver(params_.result, offset, params_.result.bytes, sum); });
    }

    const xr_mma_params &params_;
    char *stages_;
    Barriers &barriers_;
};

} // namespace xr

#define XR_DEFINE_MMA_KERNEL(rows, tokens, name, a_format, b_format)                                         \
    extern "C" __global__ void __launch_bounds__(xr_mma_threads(xr_mma_crews_max(XR_ARCHITECTURE, tokens)),  \
                                                 1)                                                          \
        xr_mma_##name##_##rows##x##tokens(const __grid_constant__ xr_mma_params params)                      \
    {                                                                                                        \
        extern __shared__ __align__(128) char stages[];                                                      \
        __shared__ xr::RingBarriers<XR_MMA_STAGES_MAX> barriers;                                             \
        xr::MmaGemm<a_format, b_format, rows, tokens>(params, stages, barriers).run();                       \
    }
