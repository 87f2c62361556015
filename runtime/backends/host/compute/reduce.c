#include "backends/host/compute/compute.h"
#include "backends/host/compute/isa.h"
#include "base/dtype.h"
#include "base/size.h"

typedef struct {
    const xr_isa *isa;
    char *destination;
    const void *const *sources;
    int source_count;
    xrun_dtype dtype;
    xrun_reduction reduction;
} reduce_job;

static const void *source_at(const reduce_job *job, int source, uint64_t offset)
{
    return (const char *)job->sources[source] + offset;
}

/* Only the last step writes the destination, which may be a source; two sources take a single pass. */
static void reduce_directly(const reduce_job *job, uint64_t offset, size_t count)
{
    _Alignas(64) char partial[XR_CHUNK * sizeof(uint64_t)];
    const void *left = source_at(job, 0, offset);
    for (int i = 1; i < job->source_count; i++) {
        void *result = i == job->source_count - 1 ? job->destination + offset : partial;
        job->isa->combine(result, left, source_at(job, i, offset), count, job->dtype, job->reduction);
        left = result;
    }
    if (job->reduction == XRUN_AVG)
        job->isa->divide(job->destination + offset, count, job->dtype, job->source_count);
}

static void reduce_through_f32(const reduce_job *job, uint64_t offset, size_t count)
{
    _Alignas(64) float partial[XR_CHUNK];
    _Alignas(64) float next[XR_CHUNK];
    job->isa->widen(partial, source_at(job, 0, offset), job->dtype, count);
    for (int i = 1; i < job->source_count; i++) {
        job->isa->widen(next, source_at(job, i, offset), job->dtype, count);
        job->isa->combine(partial, partial, next, count, XRUN_F32, job->reduction);
    }
    if (job->reduction == XRUN_AVG)
        job->isa->divide(partial, count, XRUN_F32, job->source_count);
    job->isa->narrow(job->destination + offset, partial, job->dtype, count);
}

void xr_host_reduce(void *destination, const void *const *sources, int source_count, uint64_t count,
                    xrun_dtype dtype, xrun_reduction reduction)
{
    size_t size = xrun_dtype_size(dtype);
    if (source_count == 1) {
        if (count != 0 && destination != sources[0])
            memcpy(destination, sources[0], count * size);
        return;
    }
    reduce_job job = {xr_isa_best(), destination, sources, source_count, dtype, reduction};
    bool narrow = xr_dtype_is_float(dtype) && size < sizeof(float);
    for (uint64_t first = 0; first < count; first += XR_CHUNK) {
        if (narrow)
            reduce_through_f32(&job, first * size, xr_min(XR_CHUNK, count - first));
        else
            reduce_directly(&job, first * size, xr_min(XR_CHUNK, count - first));
    }
}
