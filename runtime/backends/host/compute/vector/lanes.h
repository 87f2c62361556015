/* One vector of floats, and the few operations on it that a compiler does not find by itself. */
#ifndef XR_HOST_VECTOR_LANES_H
#define XR_HOST_VECTOR_LANES_H

#include "numeric/nvfp4.h"

#if defined(XR_ISA_AVX512)

#include <immintrin.h>

enum { LANES = 16, REGISTERS = 32 };
typedef __m512 floats;

XR_SCALAR floats multiply_add(floats a, floats b, floats sum)
{
    return _mm512_fmadd_ps(a, b, sum);
}

XR_SCALAR float add_lanes(floats values)
{
    return _mm512_reduce_add_ps(values);
}

XR_SCALAR floats load_f16(const uint16_t *source)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)source));
}

XR_SCALAR void store_f16(uint16_t *destination, floats values)
{
    _mm256_storeu_si256((void *)destination, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

XR_SCALAR floats load_e2m1(const uint8_t *codes)
{
    __m512i bytes = _mm512_cvtepu8_epi32(_mm_unpacklo_epi8(_mm_loadu_si64(codes), _mm_loadu_si64(codes)));
    __m512i nibbles = _mm512_srlv_epi32(bytes, _mm512_set1_epi64(INT64_C(4) << 32));
    return _mm512_permutexvar_ps(
        nibbles, (floats){0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6});
}

#elif defined(XR_ISA_AVX2)

#include <immintrin.h>

enum { LANES = 8, REGISTERS = 16 };
typedef __m256 floats;

XR_SCALAR floats multiply_add(floats a, floats b, floats sum)
{
    return _mm256_fmadd_ps(a, b, sum);
}

XR_SCALAR float add_lanes(floats values)
{
    __m128 half = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

XR_SCALAR floats load_f16(const uint16_t *source)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)source));
}

XR_SCALAR void store_f16(uint16_t *destination, floats values)
{
    _mm_storeu_si128((void *)destination, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

XR_SCALAR floats load_e2m1(const uint8_t *codes)
{
    int32_t word;
    memcpy(&word, codes, sizeof word);
    __m256i nibbles =
        _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    floats magnitudes = _mm256_permutevar8x32_ps((floats){0, 0.5F, 1, 1.5F, 2, 3, 4, 6}, nibbles);
    return _mm256_or_ps(magnitudes,
                        _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_srli_epi32(nibbles, 3), 31)));
}

#else

#if defined(XR_ISA_NEON)

#include <arm_neon.h>

enum { LANES = 4, REGISTERS = 32 };
typedef float32x4_t floats;

XR_SCALAR floats multiply_add(floats a, floats b, floats sum)
{
    return vfmaq_f32(sum, a, b);
}

XR_SCALAR floats load_f16(const uint16_t *source)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
}

XR_SCALAR void store_f16(uint16_t *destination, floats values)
{
    vst1_u16(destination, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}

#else

enum { LANES = 4, REGISTERS = 16 };
typedef float floats __attribute__((vector_size(LANES * sizeof(float))));

XR_SCALAR floats multiply_add(floats a, floats b, floats sum)
{
    return a * b + sum;
}

XR_SCALAR floats load_f16(const uint16_t *source)
{
    return (floats){xr_f16_to_f32(source[0]), xr_f16_to_f32(source[1]), xr_f16_to_f32(source[2]),
                    xr_f16_to_f32(source[3])};
}

XR_SCALAR void store_f16(uint16_t *destination, floats values)
{
    for (int lane = 0; lane < LANES; lane++)
        destination[lane] = xr_f32_to_f16(values[lane]);
}

#endif

XR_SCALAR float add_lanes(floats values)
{
    return (values[0] + values[2]) + (values[1] + values[3]);
}

XR_SCALAR floats load_e2m1(const uint8_t *codes)
{
    static const float values[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return (floats){values[codes[0] & 15], values[codes[0] >> 4], values[codes[1] & 15],
                    values[codes[1] >> 4]};
}

#endif

XR_SCALAR floats load_f32(const float *source)
{
    floats values;
    memcpy(&values, source, sizeof values);
    return values;
}

XR_SCALAR void store_f32(float *destination, floats values)
{
    memcpy(destination, &values, sizeof values);
}

#endif
