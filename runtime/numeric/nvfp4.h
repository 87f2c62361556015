/* NVFP4 blocks: 16 e2m1 codes in 8 bytes, the even one in the low nibble, and one unsigned e4m3 scale. */
#ifndef XR_NUMERIC_NVFP4_H
#define XR_NUMERIC_NVFP4_H

#include "numeric/floats.h"

#include <xrun/xrun.h>

enum {
    XR_NVFP4_BLOCK = 16,
    XR_NVFP4_BLOCK_BYTES = 8,
    XR_NVFP4_CODE_MAX = 6,
    XR_NVFP4_SCALE_MAX = 448,
    XR_SWIZZLE_ROWS = 128,
    XR_SWIZZLE_BLOCKS = 4,
};

/* The rows that a layout stores scales for, padding included. */
XR_SCALAR uint64_t xr_scale_rows(xrun_scale_layout layout, uint64_t rows)
{
    return layout == XRUN_SCALES_LINEAR ? rows
                                        : (rows + XR_SWIZZLE_ROWS - 1) & ~(uint64_t)(XR_SWIZZLE_ROWS - 1);
}

/* The scales that a layout stores for a row of this many blocks, padding included. */
XR_SCALAR uint64_t xr_scale_columns(xrun_scale_layout layout, uint64_t blocks)
{
    return layout == XRUN_SCALES_LINEAR
               ? blocks
               : (blocks + XR_SWIZZLE_BLOCKS - 1) & ~(uint64_t)(XR_SWIZZLE_BLOCKS - 1);
}

/* The swizzled layout is a row-major grid of 128x4 tiles. In a tile, rows 32 apart share 16 bytes. */
XR_SCALAR uint64_t xr_scale_offset(xrun_scale_layout layout, uint64_t blocks, uint64_t row, uint64_t block)
{
    if (layout == XRUN_SCALES_LINEAR)
        return row * blocks + block;
    uint64_t tiles_across = xr_scale_columns(layout, blocks) / XR_SWIZZLE_BLOCKS;
    uint64_t tile = row / XR_SWIZZLE_ROWS * tiles_across + block / XR_SWIZZLE_BLOCKS;
    return tile * XR_SWIZZLE_ROWS * XR_SWIZZLE_BLOCKS + row % 32 * 16 +
           row % XR_SWIZZLE_ROWS / 32 * XR_SWIZZLE_BLOCKS + block % XR_SWIZZLE_BLOCKS;
}

/* The sign bit is ignored, as tensor cores ignore it. */
XR_SCALAR float xr_nvfp4_scale(uint32_t scale)
{
    return xr_e4m3_to_f32(scale & 0x7F);
}

/* Element i of a block, without the global scale. The product has at most six bits, so it is exact. */
XR_SCALAR float xr_nvfp4_decode(const uint8_t *codes, int i, float scale)
{
    return xr_e2m1_to_f32((uint32_t)codes[i / 2] >> (i % 2 * 4)) * scale;
}

/* Writes one block's codes and returns its scale. A NaN makes the scale NaN, so that it is not lost. */
XR_SCALAR uint8_t xr_nvfp4_quantize_block(uint8_t *codes, const float *values, float global_scale)
{
    uint32_t largest = 0;
    for (int i = 0; i < XR_NVFP4_BLOCK; i++)
        largest = xr_u32_max(largest, xr_f32_magnitude(values[i]));
    uint8_t scale = xr_f32_to_e4m3(xr_f32_from_bits(largest) / (float)XR_NVFP4_CODE_MAX / global_scale);

    /* Dividing by infinity zeroes a block that is too small for any scale. */
    float step = scale == 0 ? xr_f32_from_bits(XR_F32_INFINITY) : xr_nvfp4_scale(scale) * global_scale;
    uint32_t nibbles[XR_NVFP4_BLOCK];
    for (int i = 0; i < XR_NVFP4_BLOCK; i++)
        nibbles[i] = xr_f32_to_e2m1(values[i] / step);
    for (int i = 0; i < XR_NVFP4_BLOCK; i += 2)
        codes[i / 2] = (uint8_t)(nibbles[i] | nibbles[i + 1] << 4);
    return scale;
}

#endif
