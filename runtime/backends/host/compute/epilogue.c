/* The residual add and RMSNorm that may follow a sum. */
#include "backends/host/compute/compute.h"
#include "backends/host/compute/isa.h"
#include "base/size.h"

static float inverse_rms(const xr_isa *isa, const char *row, xrun_dtype dtype, const xr_epilogue *epilogue)
{
    _Alignas(64) float values[XR_CHUNK];
    double squares = 0;
    for (uint64_t first = 0; first < epilogue->norm_width; first += XR_CHUNK) {
        size_t count = xr_min(XR_CHUNK, epilogue->norm_width - first);
        isa->widen(values, row + first * xrun_dtype_size(dtype), dtype, count);
        for (size_t i = 0; i < count; i++)
            squares += (double)values[i] * values[i];
    }
    return (float)(1 / sqrt(squares / (double)epilogue->norm_width + epilogue->norm_eps));
}

static void normalize_row(const xr_isa *isa, char *out, const char *row, xrun_dtype dtype,
                          const xr_epilogue *epilogue)
{
    _Alignas(64) float values[XR_CHUNK];
    _Alignas(64) float weights[XR_CHUNK];
    float factor = inverse_rms(isa, row, dtype, epilogue);
    for (uint64_t first = 0; first < epilogue->norm_width; first += XR_CHUNK) {
        size_t count = xr_min(XR_CHUNK, epilogue->norm_width - first);
        uint64_t offset = first * xrun_dtype_size(dtype);
        isa->widen(values, row + offset, dtype, count);
        isa->widen(weights, (const char *)epilogue->norm_weight + offset, dtype, count);
        for (size_t i = 0; i < count; i++)
            values[i] = values[i] * factor * weights[i];
        isa->narrow(out + offset, values, dtype, count);
    }
}

void xr_host_epilogue(void *sum, uint64_t count, xrun_dtype dtype, const xr_epilogue *epilogue)
{
    if (epilogue->residual != NULL)
        xr_host_reduce(sum, (const void *[]){sum, epilogue->residual}, 2, count, dtype, XRUN_SUM);
    if (epilogue->norm_weight == NULL)
        return;
    for (uint64_t first = 0; first < count; first += epilogue->norm_width) {
        uint64_t offset = first * xrun_dtype_size(dtype);
        normalize_row(xr_isa_best(), (char *)epilogue->norm_out + offset, (const char *)sum + offset, dtype,
                      epilogue);
    }
}
