/*
 * The GEMM for few tokens, where reading the weights is all the cost; and for any size where there is no
 * wgmma.
 *
 * Weights are the 16-row operand of mma.sync and tokens the 8-wide one. Four warps stream both, in their
 * stored format, through a ring of stages; the others decode them in registers and multiply. Those divide K
 * rather than rows, so a narrow strip still fills an SM and each activation is decoded once. Finished packets
 * go straight to the peers' mailboxes, and the sums, the residual and the norm follow in the same launch.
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
        if (threadIdx.x == multipliers)
            barriers_.init(XR_MMA_LOADERS / 32, warps);
        __syncthreads();
        if (threadIdx.x < multipliers) {
            prefetch_weights();
            multiply();
        } else if (params_.product.k % XR_PIECE_DEPTH == 0 || BFormat != XRUN_NVFP4) {
            load<true>();
        } else {
            load<false>();
        }
    }

  private:
    static constexpr int math = AFormat == XRUN_BF16 ? XRUN_BF16 : XRUN_F16;
    static constexpr int warps = xr_mma_warps(Tokens);
    static constexpr int multipliers = 32 * warps;
    static constexpr int depth_warps = xr_mma_depth_warps(BFormat, Rows, Tokens);
    static constexpr int depth = depth_warps * XR_PIECE_DEPTH;
    static constexpr int warp_rows = Rows * depth_warps / warps;
    static constexpr int row_packets = Rows / 8;
    static constexpr int stage_bytes = xr_mma_stage_bytes(AFormat, BFormat, Rows, Tokens);

    using Weights = Panel<BFormat, Rows, depth_warps>;
    using Activations = Panel<AFormat, Tokens, depth_warps>;
    using Accumulators = float[warp_rows / 16][Tokens / 8][4];

    struct Readers {
        typename Weights::Reader weights{0, warp_first_row(), warp_piece()};
        typename Activations::Reader activations{Weights::bytes, 0, warp_piece()};
    };

    static XR_DEVICE uint32_t warp_piece()
    {
        return threadIdx.x / 32 % depth_warps;
    }

    static XR_DEVICE uint32_t warp_first_row()
    {
        return threadIdx.x / 32 / depth_warps * warp_rows;
    }

    XR_DEVICE bool is_fused() const
    {
        return params_.link.size > 1;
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

    /* The previous kernel may still be writing the weights, but L2 is coherent: a prefetch cannot go stale.
     */
    XR_DEVICE void prefetch_weights() const
    {
        constexpr int row_threads = multipliers / Rows;
        xr_strip_tile tile = tile_at(blockIdx.x);
        uint32_t row = tile.first_row + threadIdx.x / row_threads;
        if (params_.prefetch_depth == 0 || threadIdx.x / row_threads >= tile.rows)
            return;
        constexpr int bits = xr_format_bits(BFormat);
        if (threadIdx.x % row_threads == 0)
            prefetch_range_to_l2(params_.b.values + uint64_t{row} * (params_.product.k / 8 * bits),
                                 params_.prefetch_depth / 8 * bits);
        if constexpr (BFormat == XRUN_NVFP4) {
            const char *scales = params_.b.scales + xr_scale_row_offset(params_.b.strides, row);
            uint32_t stride = max(params_.b.strides.per_piece, 32U);
            uint32_t end = params_.prefetch_depth / XR_PIECE_DEPTH * params_.b.strides.per_piece;
#pragma unroll 1
            for (uint32_t offset = threadIdx.x % row_threads * stride; offset < end;
                 offset += row_threads * stride)
                prefetch_to_l2(scales + offset);
        }
    }

    template <bool WholePieces> XR_DEVICE void load()
    {
        const xr_product &product = params_.product;
        RingCursor cursor;
        /* It starts in the lap before the first, whose stages count as full. */
        RingCursor landed = {params_.stages - params_.in_flight, 1};
#pragma unroll 1
        for (uint32_t index = blockIdx.x; index < params_.map.tiles; index += gridDim.x) {
            xr_strip_tile tile = tile_at(index);
            typename Weights::Loader weights(params_.b, product.k, tile.first_row, tile.rows);
            typename Activations::Loader activations(params_.a, product.k, tile.first_token,
                                                     min(product.m - tile.first_token, Tokens));
            wait_for_previous_kernel();
#pragma unroll 1
            for (int left = product.k; left > 0; left -= depth, cursor.advance(params_.stages)) {
                barriers_.wait_until_full(landed);
                landed.advance(params_.stages);
                barriers_.wait_until_empty(cursor);
                weights.template copy<WholePieces>(stage_at(cursor), left);
                activations.template copy<WholePieces>(stage_at(cursor) + Weights::bytes, left);
                barriers_.full[cursor.stage].expect_copies();
                barriers_.full[cursor.stage].arrive_as_warp();
            }
        }
        if (params_.release_early)
            release_next_kernel();
        wait_for_copies();
    }

    XR_DEVICE void multiply()
    {
        __shared__ uint32_t mailbox_set;
        wait_for_previous_kernel();
        if (threadIdx.x == 0)
            mailbox_set = is_fused() ? Mailbox::choose_set(params_.link) : 0;
        float alpha = full_alpha(params_.product);
        Readers readers;
        RingCursor cursor;
        uint32_t first_packet = 0;
#pragma unroll 1
        for (uint32_t index = blockIdx.x; index < params_.map.tiles; index += gridDim.x) {
            Accumulators sums = {};
            multiply_tile(sums, readers, cursor);
            if (params_.release_early && index + gridDim.x >= params_.map.tiles)
                release_next_kernel();
            add_warps(sums, alpha, tile_at(index), reinterpret_cast<float *>(stage_at(cursor)),
                      [&](uint32_t packet, uint64_t offset, uint4 partial) {
                          if (is_fused())
                              Mailbox(params_.link, params_.mailbox, mailbox_set)
                                  .send(first_packet + packet, partial);
                          else
                              deliver(params_.result, offset, params_.result.bytes, partial);
                      });
            free_stage(cursor);
            first_packet += tile_packets();
        }
        if (threadIdx.x >= XR_BLOCK_THREADS)
            return;
        if (is_fused())
            receive(Mailbox(params_.link, params_.mailbox, mailbox_set));
        normalize_together(params_.link, params_.result);
    }

    XR_DEVICE char *stage_at(RingCursor cursor) const
    {
        return stages_ + cursor.stage * stage_bytes;
    }

    XR_DEVICE void free_stage(RingCursor &cursor)
    {
        barriers_.empty[cursor.stage].arrive_as_warp();
        cursor.advance(params_.stages);
    }

    /* Keeps the last stage, in which the warps then add their sums. */
    XR_DEVICE void multiply_tile(Accumulators &sums, const Readers &readers, RingCursor &cursor)
    {
        int piece_start = static_cast<int>(keep(warp_piece() * XR_PIECE_DEPTH));
#pragma unroll 1
        for (int left = params_.product.k;; left -= depth) {
            barriers_.wait_until_full(cursor);
            if (piece_start < left)
                multiply_stage(sums, readers, stage_at(cursor));
            if (left <= depth)
                return;
            free_stage(cursor);
        }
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

    /* Where a warp leaves one sum for the others; the flip keeps a warp's stores in different banks. */
    static XR_DEVICE uint32_t handover_index(uint32_t piece, uint32_t token, uint32_t row)
    {
        return (piece * 8 + token) * Rows + (row ^ token / 2 * 8);
    }

    /* Adds in a fixed order, eight tokens at a time. Each packet goes to `emit(packet, offset, partial)`. */
    template <class Emit>
    XR_DEVICE void add_warps(const Accumulators &sums, float alpha, xr_strip_tile tile, float *handover,
                             Emit emit) const
    {
        static_assert(depth_warps * 8 * Rows * sizeof(float) <= stage_bytes);
        uint32_t lane = threadIdx.x % 32;
#pragma unroll
        for (int t = 0; t < Tokens / 8; t++) {
            sync_group<multipliers>();
#pragma unroll
            for (int i = 0; i < warp_rows / 16; i++)
#pragma unroll
                for (int j = 0; j < 4; j++)
                    handover[handover_index(warp_piece(), lane % 4 * 2 + j % 2,
                                            warp_first_row() + 16 * i + j / 2 * 8 + lane / 4)] =
                        sums[i][t][j];
            sync_group<multipliers>();
#pragma unroll 1
            for (uint32_t pair = threadIdx.x; pair < 4 * Rows; pair += multipliers) {
                uint4 partial = add_packet(handover, pair, alpha);
                uint32_t packet = t * Rows + pair / 4;
                uint64_t offset = place(tile, packet);
                if (pair % 4 == 0 && offset != nowhere)
                    emit(packet, offset, partial);
            }
        }
    }

    /* Four threads add a pair of values each, and the first of them gets the packet. */
    XR_DEVICE uint4 add_packet(const float *handover, uint32_t pair, float alpha) const
    {
        float2 sum = {};
#pragma unroll
        for (int piece = 0; piece < depth_warps; piece++) {
            float2 term = *reinterpret_cast<const float2 *>(
                handover + handover_index(piece, 2 * pair / Rows, 2 * pair % Rows));
            sum = {sum.x + term.x, sum.y + term.y};
        }
        uint32_t word = round_pair(alpha * sum.x, alpha * sum.y, params_.result.dtype);
        return {word, __shfl_down_sync(~0U, word, 1), __shfl_down_sync(~0U, word, 2),
                __shfl_down_sync(~0U, word, 3)};
    }

    XR_DEVICE void receive(Mailbox mailbox) const
    {
        mailbox.receive(
            params_.result.dtype,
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
    extern "C" __global__ void __launch_bounds__(xr_mma_threads(tokens), 1)                                  \
        xr_mma_##name##_##rows##x##tokens(const __grid_constant__ xr_mma_params params)                      \
    {                                                                                                        \
        extern __shared__ __align__(128) char stages[];                                                      \
        __shared__ xr::RingBarriers<XR_MMA_STAGES_MAX> barriers;                                             \
        xr::MmaGemm<a_format, b_format, rows, tokens>(params, stages, barriers).run();                       \
    }
