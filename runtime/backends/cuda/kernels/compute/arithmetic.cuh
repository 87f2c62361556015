// The bodies of the elementwise, norm and fold kernels.
#pragma once

#include "backends/cuda/kernels/compute/access.cuh"

namespace xr
{

using Floats = float[XR_COMPUTE_RUN];

// `second` is `right`, or for a number `left` again, which costs less than a branch between the loads.
template <class Access>
__device__ void apply_in_f32(const xr_arithmetic_op &op, const xr_array &second, Access access)
{
    const auto number = static_cast<float>(op.number.real);
    const bool by_number = op.right.pointer == nullptr;
    const auto whole = [&](uint64_t first) {
        Floats left;
        Floats right;
        access.load(left, op.left, first);
        access.load(right, second, first);
        if (op.kind == XR_SILU_MULTIPLY) {
#pragma unroll
            for (float &value : left)
                value = xr_silu(value);
        }
#pragma unroll
        for (int i = 0; i < XR_COMPUTE_RUN; i++)
            left[i] = xr_apply_f32(op.kind == XR_ADD ? XR_ADD : XR_MULTIPLY, left[i],
                                   by_number ? number : right[i]);
        access.store(op.destination, first, left);
    };
    for_each_run(op.destination.count, whole, [&](uint64_t i) {
        const float left = xr_load_f32(op.left.dtype, op.left.pointer, i);
        const float right = by_number ? number : xr_load_f32(op.right.dtype, op.right.pointer, i);
        xr_store_f32(op.destination.dtype, op.destination.pointer, i, xr_apply_f32(op.kind, left, right));
    });
}

__device__ inline void apply_to_floats(const xr_arithmetic_op &op)
{
    xr_array second = op.right;
    if (second.pointer == nullptr)
        second = op.left;
    with_access([&](auto access) { apply_in_f32(op, second, access); }, XR_COMPUTE_RUN, op.destination,
                op.left, second);
}

// For the integers and f64, whose operands all have the type T.
template <class T, class Apply>
__device__ void apply_in_own_type(const xr_arithmetic_op &op, T number, Apply apply)
{
    constexpr int width = 32 / sizeof(T) < 16 ? 32 / sizeof(T) : 16;
    const auto step = [&](auto run, uint64_t first) {
        using Elements = decltype(run);
        Elements left = Elements::load(op.left.pointer, first);
        const Elements right = op.right.pointer == nullptr ? run : Elements::load(op.right.pointer, first);
#pragma unroll
        for (size_t i = 0; i < sizeof(Elements) / sizeof(T); i++)
            left.elements[i] =
                T(apply(op.kind, left.elements[i], op.right.pointer == nullptr ? number : right.elements[i]));
        left.store(op.destination.pointer, first);
    };
    const uint64_t runs = op.destination.count / width;
    for_each_index(runs, [&](uint64_t run) { step(Run<T, width>{}, run * width); });
    for_each_index(op.destination.count % width, [&](uint64_t i) { step(Run<T, 1>{}, runs * width + i); });
}

template <class T> __device__ void apply_to_integers(const xr_arithmetic_op &op)
{
    apply_in_own_type(op, T(op.number.integer), [](xr_arithmetic kind, T left, T right) {
        return xr_apply_integer(kind, left, right);
    });
}

// Every thread of the block calls it, and gets the result. The order is fixed.
template <class T, class Combine> __device__ T across_block(T value, Combine combine)
{
    constexpr int warps = XR_COMPUTE_THREADS / 32;
    __shared__ T of_warp[warps];
    value = across_warp(value, combine);
    __syncthreads(); // the last call's readers are done
    if (threadIdx.x % warpSize == 0)
        of_warp[threadIdx.x / warpSize] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < warps; warp++)
        value = combine(value, of_warp[warp]);
    return value;
}

// `Team` threads share a row. Each keeps its first runs in registers, and reads the rest again from the
// cache.
template <unsigned Team, class Access>
__device__ void normalize_row(const xr_rmsnorm_op &op, uint64_t row, Access access)
{
    constexpr unsigned held_runs = 2;
    constexpr unsigned stride = Team * XR_COMPUTE_RUN;
    const uint64_t width = op.weight.count;
    const uint64_t in_runs = width - width % XR_COMPUTE_RUN;
    const unsigned first = threadIdx.x % Team * XR_COMPUTE_RUN;
    const uint64_t odd_column = in_runs + threadIdx.x % Team;

    const float odd =
        odd_column < width ? xr_load_f32(op.source.dtype, op.source.pointer, row + odd_column) : 0;
    float squares = odd * odd;
    const auto add_squares = [&](const Floats &values) {
#pragma unroll
        for (float value : values)
            squares = fmaf(value, value, squares);
    };
    Floats held[held_runs] = {};
    if (first < in_runs) {
        // A run past the end loads the first one again, so that no branch comes between the loads.
#pragma unroll
        for (unsigned run = 0; run < held_runs; run++)
            access.load(held[run], op.source,
                        row + first + (first + run * stride < in_runs ? run * stride : 0));
    }
#pragma unroll 2
    for (uint64_t column = first + held_runs * stride; column < in_runs; column += stride) {
        Floats values;
        access.load(values, op.source, row + column);
        add_squares(values);
    }
#pragma unroll
    for (unsigned run = 0; run < held_runs; run++) {
        if (first + run * stride < in_runs)
            add_squares(held[run]);
    }

    const auto add = [](float a, float b) { return a + b; };
    squares = Team == XR_COMPUTE_THREADS ? across_block(squares, add) : across_warp(squares, add);
    const float factor = rsqrtf(squares / static_cast<float>(width) + op.eps);
    const auto finish = [&](Floats &values, uint64_t column) {
        Floats weights;
        access.load(weights, op.weight, column);
#pragma unroll
        for (int i = 0; i < XR_COMPUTE_RUN; i++)
            values[i] = values[i] * factor * weights[i];
        access.store(op.destination, row + column, values);
    };
#pragma unroll
    for (unsigned run = 0; run < held_runs; run++) {
        if (first + run * stride < in_runs)
            finish(held[run], first + run * stride);
    }
    for (uint64_t column = first + held_runs * stride; column < in_runs; column += stride) {
        Floats values;
        access.load(values, op.source, row + column);
        finish(values, column);
    }
    if (odd_column < width) {
        const float weight = xr_load_f32(op.weight.dtype, op.weight.pointer, odd_column);
        xr_store_f32(op.destination.dtype, op.destination.pointer, row + odd_column, odd * factor * weight);
    }
}

template <unsigned Team> __device__ void normalize_rows(const xr_rmsnorm_op &op)
{
    constexpr unsigned teams = XR_COMPUTE_THREADS / Team;
    const uint64_t width = op.weight.count;
    const auto all_rows = [&](auto access) {
        uint64_t row = (uint64_t{blockIdx.x} * teams + threadIdx.x / Team) * width;
        for (; row < op.source.count; row += uint64_t{gridDim.x} * teams * width)
            normalize_row<Team>(op, row, access);
    };
    with_access(all_rows, width, op.source, op.weight, op.destination);
}

// The block adds up the row that starts at element `row`. An absent term loads the sum again, and drops it.
__device__ inline void add_to_row(const xr_finish_op &op, uint64_t row)
{
    const bool has_bias = op.bias.pointer != nullptr;
    const bool has_residual = op.residual.pointer != nullptr;
    const xr_array &bias = has_bias ? op.bias : op.sum;
    const xr_array &residual = has_residual ? op.residual : op.sum;
    const auto add = [&](auto access) {
        for (uint64_t column = threadIdx.x * XR_COMPUTE_RUN; column < op.width;
             column += XR_COMPUTE_THREADS * XR_COMPUTE_RUN) {
            Floats values;
            Floats biases;
            Floats residuals;
            access.load(values, op.sum, row + column);
            access.load(biases, bias, has_bias ? column : row + column);
            access.load(residuals, residual, row + column);
#pragma unroll
            for (int i = 0; i < XR_COMPUTE_RUN; i++) {
                values[i] = has_bias ? values[i] + biases[i] : values[i];
                values[i] = has_residual ? values[i] + residuals[i] : values[i];
            }
            access.store(op.out, row + column, values);
        }
    };
    with_access(add, op.width, op.sum, bias, residual, op.out);
}

// Block b writes part b.
template <xrun_reduction Reduction, class Access>
__device__ void fold_part(const xr_fold_op &op, Access access)
{
    const xr_array &source = op.source;
    const auto fold = [](double total, double value) { return xr_fold(Reduction, total, value); };
    double total = xr_fold_identity(Reduction);
    double high = 0;
    const bool by_halves = Reduction == XRUN_SUM && xr_is_integer64(source.dtype);
    const auto single = [&](uint64_t i) {
        if (by_halves) {
            const uint64_t bits = static_cast<const uint64_t *>(source.pointer)[i];
            total += static_cast<uint32_t>(bits);
            high += source.dtype == XRUN_I64 ? double(int32_t(bits >> 32)) : double(uint32_t(bits >> 32));
        } else {
            total = fold(total, xr_load_f64(source.dtype, source.pointer, i));
        }
    };
    // Two runs at a time, since a thread that only reads has to keep more bytes in flight.
    constexpr int width = 2 * XR_COMPUTE_RUN;
    const uint64_t runs = xr_is_float(source.dtype) && source.dtype != XRUN_F64 ? source.count / width : 0;
    for_each_index(runs, [&](uint64_t run) {
        float values[width];
        access.load(values, source, run * width);
        if constexpr (Reduction == XRUN_SUM) {
            // Four short chains, as no load is in flight while they add.
            double parts[] = {values[0], values[1], values[2], values[3]};
#pragma unroll
            for (int i = 4; i < width; i++)
                parts[i % 4] += values[i];
            total += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        } else {
            float extreme = values[0];
#pragma unroll
            for (float value : values) {
                if constexpr (Reduction == XRUN_MIN)
                    asm("min.NaN.f32 %0, %0, %1;" : "+f"(extreme) : "f"(value));
                else
                    asm("max.NaN.f32 %0, %0, %1;" : "+f"(extreme) : "f"(value));
            }
            total = fold(total, extreme);
        }
    });
    for_each_index(source.count - runs * width, [&](uint64_t i) { single(runs * width + i); });
    total = across_block(total, fold);
    if (by_halves)
        high = across_block(high, fold);
    if (threadIdx.x == 0)
        op.result[blockIdx.x] = {total, high};
}

} // namespace xr
