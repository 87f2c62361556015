#ifndef XR_BASE_CLOCK_H
#define XR_BASE_CLOCK_H

#include <stdint.h>

#define XR_MICROSECOND INT64_C(1000)
#define XR_MILLISECOND INT64_C(1000000)
#define XR_SECOND INT64_C(1000000000)

/* Nanoseconds on CLOCK_MONOTONIC. */
int64_t xr_clock_ns(void);

/* May return early on a signal. */
void xr_sleep_ns(int64_t duration);

/* One step of a busy wait. */
static inline void xr_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
