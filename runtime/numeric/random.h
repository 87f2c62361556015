/* Counter-based random numbers: element i of a stream is SplitMix64's output number i. */
#ifndef XR_NUMERIC_RANDOM_H
#define XR_NUMERIC_RANDOM_H

#include "numeric/floats.h"

#include <xrun/xrun.h>

XR_SCALAR uint64_t xr_random_bits(uint64_t state, uint64_t i)
{
    uint64_t bits = state + (i + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

/* Hashing the seed keeps the streams of related seeds from being shifted copies of each other. */
XR_SCALAR uint64_t xr_random_state(uint64_t seed)
{
    return xr_random_bits(seed, 0);
}

/* Uniform in [-1, 1), in steps of 2^-23. Every floating-point dtype holds this value, rounded. */
XR_SCALAR float xr_random_f32(uint64_t state, uint64_t i)
{
    return (float)((int32_t)(xr_random_bits(state, i) >> 40) - (1 << 23)) * 0x1p-23F;
}

/* From -8 to 7, or from 0 to 15 for an unsigned dtype: sums over a node's ranks fit even 8 bits. */
XR_SCALAR int xr_random_integer(xrun_dtype dtype, uint64_t state, uint64_t i)
{
    bool is_signed = dtype == XRUN_I8 || dtype == XRUN_I32 || dtype == XRUN_I64;
    return (int)(xr_random_bits(state, i) >> 60) - (is_signed ? 8 : 0);
}

#endif
