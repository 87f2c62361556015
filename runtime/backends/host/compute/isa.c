#include "backends/host/compute/isa.h"

extern const xr_isa xr_isa_portable, xr_isa_avx2, xr_isa_avx512, xr_isa_neon;

/* Each test reads one word that the compiler's runtime has filled in, so no choice needs to be kept. */
int xr_isas_supported(const xr_isa *isas[XR_ISAS_MAX])
{
    int count = 0;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        isas[count++] = &xr_isa_avx512;
    /* F16C is older than both, and not every compiler can test for it. */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        isas[count++] = &xr_isa_avx2;
#elif defined(__aarch64__)
    isas[count++] = &xr_isa_neon;
#endif
    isas[count++] = &xr_isa_portable;
    return count;
}

const xr_isa *xr_isa_best(void)
{
    const xr_isa *isas[XR_ISAS_MAX];
    xr_isas_supported(isas);
    return isas[0];
}
