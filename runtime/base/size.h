/* Arithmetic on byte counts, and their text form. */
#ifndef XR_BASE_SIZE_H
#define XR_BASE_SIZE_H

#include <stdint.h>

#define XR_KIB (UINT64_C(1) << 10)
#define XR_MIB (UINT64_C(1) << 20)
#define XR_GIB (UINT64_C(1) << 30)

/* No buffer is larger, so a size times a rank count, or the sum of a few sizes, cannot overflow. */
#define XR_BYTES_MAX (UINT64_C(1) << 48)

static inline uint64_t xr_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t xr_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t xr_divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline uint64_t xr_round_up(uint64_t value, uint64_t multiple)
{
    return xr_divide_up(value, multiple) * multiple;
}

typedef struct {
    char text[32];
} xr_size_text;

/* For messages, as in xr_size_format(bytes).text: "128 MiB" if that is exact, or else "1000 bytes". */
xr_size_text xr_size_format(uint64_t bytes);

#endif
