/* One operand's part of a stage of the mma kernel: how it gets into shared memory, and from there to
 * registers. */
#pragma once

#include "backends/cuda/kernels/decode.cuh"

namespace xr
{

/* A thread's 16 consecutive values of a row. Instruction j of four takes pair j of both halves. */
struct Fragment {
    Pairs low, high;
};

/*
 * Copies a piece that starts `left` values before the end of its row; scales beyond the end become zeros. If
 * K is not `Whole` pieces, the last has two scales, and linear rows are too misaligned for cp.async.
 */
template <bool Whole> XR_DEVICE void copy_piece(char *shared, const char *global, int left)
{
    if constexpr (Whole) {
        copy_async<4>(shared, global, left > 0, true);
    } else {
        const auto *halves = reinterpret_cast<const uint16_t *>(global);
        uint32_t low = left > 0 ? __ldcg(halves) : 0;
        uint32_t high = left > XR_PIECE_DEPTH / 2 ? __ldcg(halves + 1) : 0;
        *reinterpret_cast<uint32_t *>(shared) = low | high << 16;
    }
}

/* `Rows` rows by `Pieces` pieces of 64 values. */
template <int Format, int Rows, int Pieces> class Panel
{
    static __host__ __device__ constexpr uint32_t bytes_of(uint32_t values)
    {
        return values / 2 * (xr_format_bits(Format) / 4);
    }

    static constexpr int row_bytes = bytes_of(Pieces * XR_PIECE_DEPTH);
    static constexpr int scale_row_bytes = 4 * (Pieces + 1);
    static constexpr int swizzle_rows = Format == XRUN_NVFP4 ? 4 : 2;
    static_assert(row_bytes % 128 == 0);

    /* Moves the rows that one shared-memory transaction reads into different banks. */
    static XR_DEVICE uint32_t swizzled(uint32_t row, uint32_t byte)
    {
        constexpr uint32_t shift = Format == XRUN_NVFP4 ? 32 : Format == XRUN_E4M3 ? 64 : 16;
        return row * row_bytes + (byte ^ row % swizzle_rows * shift);
    }

  public:
    static constexpr int bytes = xr_mma_panel_bytes(Format, Rows, Pieces);

    /*
     * A loading thread's share of the copies for one tile. What lies beyond K arrives as zeros. Rows beyond
     * `rows` keep whatever they held, which reaches only results that are not stored.
     */
    class Loader
    {
      public:
        XR_DEVICE Loader(const xr_matrix_view &matrix, uint32_t k, uint32_t first_row, uint32_t rows)
            : row_stride_(bytes_of(k)), step_stride_(Pieces * matrix.strides.per_piece), rows_(rows)
        {
            values_ = matrix.values + uint64_t{first_row + thread() / 8} * row_stride_ + thread() % 8 * 16;
            if constexpr (Format == XRUN_NVFP4) {
                scales_ = matrix.scales + xr_scale_row_offset(matrix.strides, first_row / 128 * 128) +
                          thread() % Pieces * matrix.strides.per_piece;
#pragma unroll
                for (int i = 0; i < scale_passes; i++)
                    scale_offsets_[i] = static_cast<uint32_t>(
                        xr_scale_row_offset(matrix.strides, first_row % 128 + min(scale_row(i), rows - 1)));
            }
        }

        /* Starts the copies of the next step, which begins `left` values before the end of K. */
        template <bool WholePieces> XR_DEVICE void copy(char *panel, int left)
        {
            if constexpr (Format == XRUN_NVFP4 && WholePieces)
                copy_scales<true>(panel + Rows * row_bytes, left);
            copy_values(panel, left);
            /* These loads block, so they come last. */
            if constexpr (Format == XRUN_NVFP4 && !WholePieces)
                copy_scales<false>(panel + Rows * row_bytes, left);
        }

      private:
        static constexpr int pass_rows = XR_MMA_LOADERS / 8;
        static constexpr int scale_passes = (Rows * Pieces + XR_MMA_LOADERS - 1) / XR_MMA_LOADERS;

        static XR_DEVICE uint32_t thread()
        {
            return threadIdx.x % XR_MMA_LOADERS;
        }

        static XR_DEVICE uint32_t scale_row(int pass)
        {
            return thread() / Pieces + pass * (XR_MMA_LOADERS / Pieces);
        }

        /* Eight threads take a row, a cache line at a time. */
        XR_DEVICE void copy_values(char *panel, int left)
        {
            constexpr int chunk_values = 128 / xr_format_bits(Format);
            char *first = panel + swizzled(thread() / 8, thread() % 8 * 16);
            left -= static_cast<int>(thread() % 8 * chunk_values);
#pragma unroll
            for (int skip = 0; skip < Rows; skip += pass_rows) {
                const char *row = values_ + uint64_t{row_stride_} * skip;
#pragma unroll
                for (int byte = 0; byte < row_bytes; byte += 128)
                    copy_async<16>(first + skip * row_bytes + byte, row + byte,
                                   byte / 16 * chunk_values < left, thread() / 8 + skip < rows_);
            }
            values_ += row_bytes;
        }

        template <bool WholePieces> XR_DEVICE void copy_scales(char *panel, int left)
        {
            uint32_t piece = thread() % Pieces;
#pragma unroll
            for (int i = 0; i < scale_passes; i++)
                if (Rows * Pieces >= XR_MMA_LOADERS || scale_row(i) < Rows)
                    copy_piece<WholePieces>(panel + scale_row(i) * scale_row_bytes + 4 * piece,
                                            scales_ + scale_offsets_[i],
                                            left - static_cast<int>(piece * XR_PIECE_DEPTH));
            scales_ += step_stride_;
        }

        const char *values_;
        const char *scales_;
        uint32_t scale_offsets_[scale_passes];
        uint32_t row_stride_;
        uint32_t step_stride_;
        uint32_t rows_;
    };

    /* A multiplying thread's place in the panel at `offset` of every stage: one piece, from `first_row` on.
     */
    class Reader
    {
      public:
        XR_DEVICE Reader(uint32_t offset, uint32_t first_row, uint32_t piece)
        {
            uint32_t row = first_row + threadIdx.x % 32 / 4;
            uint32_t block = 4 * piece + threadIdx.x % 4;
            values_ = keep(offset + swizzled(row, block * bytes_of(XR_SCALE_BLOCK)));
            if constexpr (Format == XRUN_NVFP4)
                scales_ = keep(offset + Rows * row_bytes + row * scale_row_bytes + block);
        }

        /*
         * Reads `Count` fragments, eight rows apart from `row` on, in the format `Math`. With `LikeNvfp4`,
         * 16-bit values are paired to match decoded weights.
         */
        template <int Math, bool LikeNvfp4, int Count>
        XR_DEVICE void read(Fragment (&fragments)[Count], const char *stage, int row) const
        {
            if constexpr (Format == XRUN_NVFP4) {
                read_nvfp4<Math>(fragments, stage + values_ + row * row_bytes,
                                 reinterpret_cast<const uint8_t *>(stage) + scales_ + row * scale_row_bytes);
            } else {
#pragma unroll
                for (int i = 0; i < Count; i++)
                    fragments[i] = read_dense<LikeNvfp4>(stage + (row + 8 * i) * row_bytes, values_);
            }
        }

      private:
        uint32_t values_;
        uint32_t scales_;
    };

  private:
    template <int Math, int Count>
    static XR_DEVICE void read_nvfp4(Fragment (&fragments)[Count], const char *codes, const uint8_t *scales)
    {
        using Decoder = Nvfp4Decoder<Math>;
#pragma unroll
        for (int first = 0; first < Count; first += 2) {
            uint32_t bytes = scales[8 * first * scale_row_bytes];
            if (first + 1 < Count)
                bytes += 256 * scales[8 * (first + 1) * scale_row_bytes];
            auto prepared = Decoder::prepare(bytes);
#pragma unroll
            for (int i = first; i < first + 2 && i < Count; i++) {
                uint2 words = *reinterpret_cast<const uint2 *>(codes + 8 * i * row_bytes);
                fragments[i] = {Decoder::decode(words.x, prepared, i % 2),
                                Decoder::decode(words.y, prepared, i % 2)};
            }
        }
    }

    template <bool LikeNvfp4> static XR_DEVICE Fragment read_dense(const char *rows, uint32_t offset)
    {
        uint4 low = *reinterpret_cast<const uint4 *>(rows + offset);
        if constexpr (Format == XRUN_E4M3) {
            auto widen = [](uint32_t a, uint32_t b) {
                return Pairs{e4m3_to_f16(a), e4m3_to_f16(a >> 16), e4m3_to_f16(b), e4m3_to_f16(b >> 16)};
            };
            return {widen(low.x, low.y), widen(low.z, low.w)};
        } else {
            uint4 high = *reinterpret_cast<const uint4 *>(rows + (offset ^ 16));
            return LikeNvfp4 ? Fragment{pair_like_nvfp4(low), pair_like_nvfp4(high)}
                             : Fragment{bit_cast<Pairs>(low), bit_cast<Pairs>(high)};
        }
    }
};

} // namespace xr
