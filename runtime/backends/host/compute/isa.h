/* The inner loops of the host's arithmetic, compiled from vector/ once for each instruction set. */
#ifndef XR_HOST_ISA_H
#define XR_HOST_ISA_H

#include <xrun/xrun.h>

enum {
    XR_ISAS_MAX = 3,
    XR_CHUNK = 1024,       /* elements that a loop stages at a time: a few such arrays fit the L1 cache */
    XR_PANEL_ROWS = 4,     /* rows of `b` in one call of `multiply` */
    XR_DEPTH_MULTIPLE = 16 /* the floats in the widest vector */
};

/* Between a floating-point dtype and f32. */
typedef void xr_widen_fn(float *destination, const void *source, xrun_dtype dtype, size_t count);
typedef void xr_narrow_fn(void *destination, const float *source, xrun_dtype dtype, size_t count);

typedef void xr_random_fn(float *destination, uint64_t state, uint64_t first, size_t count);

/* The largest xr_f32_magnitude. */
typedef uint32_t xr_largest_fn(const float *values, size_t count);

/* Between f32 and NVFP4 blocks with consecutive scales. Decoding leaves out the global scale. */
typedef void xr_quantize_fn(uint8_t *codes, uint8_t *scales, const float *source, size_t blocks,
                            float global_scale);
typedef void xr_decode_fn(float *destination, const uint8_t *codes, const uint8_t *scales, size_t blocks);

/* For integers, f32 and f64. `destination` may be `left` or `right`. An average is summed. */
typedef void xr_combine_fn(void *destination, const void *left, const void *right, size_t count,
                           xrun_dtype dtype, xrun_reduction reduction);

/* Turns such sums into averages. As in NCCL, an integer sum has wrapped by now, and rounds towards zero. */
typedef void xr_divide_fn(void *sums, size_t count, xrun_dtype dtype, int divisor);

/* Decoded rows of both operands, `pitch` floats apart. `depth` is a multiple of XR_DEPTH_MULTIPLE. */
typedef struct {
    const float *a;
    const float *b;
    size_t a_rows;
    size_t depth;
    size_t pitch;
} xr_panels;

/* Adds a[row] . b[column] to sums[row * XR_PANEL_ROWS + column]. */
typedef void xr_multiply_fn(float *sums, const xr_panels *panels);

typedef struct {
    const char *name;
    xr_widen_fn *widen;
    xr_narrow_fn *narrow;
    xr_random_fn *random;
    xr_largest_fn *largest;
    xr_quantize_fn *quantize;
    xr_decode_fn *decode;
    xr_combine_fn *combine;
    xr_divide_fn *divide;
    xr_multiply_fn *multiply;
} xr_isa;

/* Lists those that this CPU can run, best first, and returns their number. The last is "portable". */
int xr_isas_supported(const xr_isa *isas[XR_ISAS_MAX]);

const xr_isa *xr_isa_best(void);

#endif
