/* The operations of core/compute.h. */
#include "backends/host/compute/compute.h"
#include "backends/host/compute/nvfp4_ops.h"
#include "base/dtype.h"
#include "base/size.h"
#include "numeric/random.h"

static char *element_at(const xr_array *array, uint64_t i)
{
    return (char *)array->pointer + i * xrun_dtype_size(array->dtype);
}

static void fill(const xr_fill_op *op)
{
    uint64_t line[8];
    for (size_t i = 0; i < sizeof line / sizeof line[0]; i++)
        line[i] = op->pattern;
    char *next = op->destination;
    for (uint64_t lines = op->bytes / sizeof line; lines > 0; lines--, next += sizeof line)
        memcpy(next, line, sizeof line);
    memcpy(next, line, op->bytes % sizeof line);
}

static void randomize(const xr_random_op *op)
{
    const xr_array *array = &op->destination;
    uint64_t state = xr_random_state(op->seed);
    if (!xr_dtype_is_float(array->dtype)) {
        for (uint64_t i = 0; i < array->count; i++)
            xr_store_f64(array->dtype, array->pointer, i, xr_random_integer(array->dtype, state, i));
        return;
    }
    const xr_isa *isa = xr_isa_best();
    _Alignas(64) float values[XR_CHUNK];
    for (uint64_t first = 0; first < array->count; first += XR_CHUNK) {
        size_t count = xr_min(XR_CHUNK, array->count - first);
        isa->random(values, state, first, count);
        isa->narrow(element_at(array, first), values, array->dtype, count);
    }
}

static void convert(const xr_convert_op *op)
{
    const xr_array *to = &op->destination;
    const xr_array *from = &op->source;
    if (!xr_converts_through_f32(to->dtype, from->dtype)) {
        for (uint64_t i = 0; i < to->count; i++)
            xr_convert_element(to->dtype, to->pointer, from->dtype, from->pointer, i);
        return;
    }
    const xr_isa *isa = xr_isa_best();
    _Alignas(64) float values[XR_CHUNK];
    for (uint64_t first = 0; first < to->count; first += XR_CHUNK) {
        size_t count = xr_min(XR_CHUNK, to->count - first);
        isa->widen(values, element_at(from, first), from->dtype, count);
        isa->narrow(element_at(to, first), values, to->dtype, count);
    }
}

static void copy_rows(const xr_copy_rows_op *op)
{
    for (uint64_t row = 0; row < op->rows; row++)
        memcpy((char *)op->destination + row * op->row_bytes,
               (const char *)op->source + row * op->source_pitch, op->row_bytes);
}

/* Works in bands of source rows, so that each cache line of either side is fetched once. */
XR_SCALAR void transpose_elements(const xr_transpose_op *op, size_t size)
{
    enum { BAND = 32 };
    for (uint64_t first = 0; first < op->rows; first += BAND) {
        for (uint64_t column = 0; column < op->columns; column++) {
            for (uint64_t row = first; row < xr_min(first + BAND, op->rows); row++)
                memcpy((char *)op->destination + (column * op->rows + row) * size,
                       (const char *)op->source + (row * op->columns + column) * size, size);
        }
    }
}

static void transpose(const xr_transpose_op *op)
{
    if (op->element_bytes == 1)
        transpose_elements(op, 1);
    else if (op->element_bytes == 2)
        transpose_elements(op, 2);
    else if (op->element_bytes == 4)
        transpose_elements(op, 4);
    else
        transpose_elements(op, 8);
}

static void find_largest(const xr_largest_op *op)
{
    const xr_isa *isa = xr_isa_best();
    _Alignas(64) float values[XR_CHUNK];
    uint32_t largest = 0;
    for (uint64_t first = 0; first < op->source.count; first += XR_CHUNK) {
        size_t count = xr_min(XR_CHUNK, op->source.count - first);
        isa->widen(values, element_at(&op->source, first), op->source.dtype, count);
        largest = xr_u32_max(largest, isa->largest(values, count));
    }
    *op->result = largest;
}

static void compare(const xr_compare_op *op)
{
    xr_comparison total = {0};
    for (uint64_t i = 0; i < op->count; i++)
        xr_compare_element(&total, &op->arrays, i);
    *op->result = total;
}

void xr_host_compute(const xr_compute_op *op)
{
    switch (op->kind) {
    case XR_COMPUTE_FILL:
        fill(&op->fill);
        break;
    case XR_COMPUTE_RANDOM:
        randomize(&op->random);
        break;
    case XR_COMPUTE_CONVERT:
        convert(&op->convert);
        break;
    case XR_COMPUTE_COPY_ROWS:
        copy_rows(&op->copy_rows);
        break;
    case XR_COMPUTE_TRANSPOSE:
        transpose(&op->transpose);
        break;
    case XR_COMPUTE_QUANTIZE:
        xr_host_quantize(&op->quantize);
        break;
    case XR_COMPUTE_DEQUANTIZE:
        xr_host_dequantize(&op->dequantize);
        break;
    case XR_COMPUTE_COPY_BLOCKS:
        xr_host_copy_blocks(&op->copy_blocks);
        break;
    case XR_COMPUTE_LARGEST:
        find_largest(&op->largest);
        break;
    case XR_COMPUTE_COMPARE:
        compare(&op->compare);
        break;
    }
}
