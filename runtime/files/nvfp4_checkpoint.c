/* The two conventions by which checkpoints store an NVFP4 layer as safetensors. */
#include "base/versioned.h"
#include "files/safetensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { PREFIX_MAX = 1000, CODE_BYTES_PER_SCALE = 8 };

typedef struct {
    const char *name;
    const char *codes;
    const char *global_scale;
    const char *input_global_scale;
    bool stores_reciprocals;
} convention;

static const convention conventions[] = {
    {"compressed-tensors", "weight_packed", "weight_global_scale", "input_global_scale", true},
    {"modelopt", "weight", "weight_scale_2", "input_scale", false},
};

typedef struct {
    char text[PREFIX_MAX + 32];
} member_name;

static member_name member(const char *prefix, const char *suffix)
{
    member_name name;
    (void)snprintf(name.text, sizeof name.text, "%s%s%s", prefix, prefix[0] == '\0' ? "" : ".", suffix);
    return name;
}

static bool has_member(const xrun_safetensors *file, const char *prefix, const char *suffix)
{
    return xr_safetensors_header_find(&file->header, member(prefix, suffix).text) != NULL;
}

static xrun_status find_convention(const xrun_safetensors *file, const char *prefix, const convention **found)
{
    for (size_t i = 0; i < XR_COUNT_OF(conventions); i++) {
        *found = &conventions[i];
        if (has_member(file, prefix, conventions[i].codes))
            return XRUN_OK;
    }
    if (xr_safetensors_header_find(&file->header, prefix) != NULL)
        return xr_fail(XRUN_ERROR_FILE,
                       "\"%s\" is a tensor; an NVFP4 layer goes by the name before \".weight\"", prefix);
    return xr_fail(XRUN_ERROR_FILE, "there is no NVFP4 layer \"%s\": neither \"%s\" nor \"%s\" exists",
                   prefix, member(prefix, conventions[0].codes).text,
                   member(prefix, conventions[1].codes).text);
}

static xrun_status read_codes(const xrun_safetensors *file, const char *name, xrun_stored_nvfp4 *layer)
{
    xrun_stored_tensor codes;
    XR_TRY(xr_safetensors_get(file, name, &codes));
    if (strcmp(codes.stored_dtype, "U8") != 0)
        return xr_fail(XRUN_ERROR_FILE, "the layer is not NVFP4: \"%s\" is %s, not U8", name,
                       codes.stored_dtype);
    if (codes.dimensions != 2 || codes.count == 0 || codes.shape[1] % CODE_BYTES_PER_SCALE != 0)
        return xr_fail(XRUN_ERROR_FILE, "\"%s\" must be a matrix whose rows are whole blocks of 8 bytes",
                       name);
    layer->rows = codes.shape[0];
    layer->columns = codes.shape[1] * 2;
    layer->codes = codes.data;
    return XRUN_OK;
}

static xrun_status read_scales(const xrun_safetensors *file, const char *name, xrun_stored_nvfp4 *layer)
{
    xrun_stored_tensor scales;
    XR_TRY(xr_safetensors_get(file, name, &scales));
    if (scales.dtype != XRUN_E4M3 && strcmp(scales.stored_dtype, "U8") != 0)
        return xr_fail(XRUN_ERROR_FILE, "the layer is not NVFP4: \"%s\" is %s, not F8_E4M3", name,
                       scales.stored_dtype);
    uint64_t blocks = layer->columns / 2 / CODE_BYTES_PER_SCALE;
    if (scales.dimensions != 2 || scales.shape[0] != layer->rows || scales.shape[1] != blocks)
        return xr_fail(XRUN_ERROR_FILE,
                       "\"%s\" must have the shape [%" PRIu64 ", %" PRIu64 "], one scale for 16 codes", name,
                       layer->rows, blocks);
    layer->scales = scales.data;
    return XRUN_OK;
}

static xrun_status read_global_scale(const xrun_safetensors *file, const char *name, bool reciprocal,
                                     float *scale)
{
    xrun_stored_tensor tensor;
    XR_TRY(xr_safetensors_get(file, name, &tensor));
    if (tensor.dtype != XRUN_F32 || tensor.count != 1)
        return xr_fail(XRUN_ERROR_FILE, "\"%s\" must be one F32, not %" PRIu64 " of %s", name, tensor.count,
                       tensor.stored_dtype);
    float stored;
    memcpy(&stored, tensor.data, sizeof stored);
    *scale = reciprocal && stored > 0 ? 1 / stored : stored;
    if (!isfinite(*scale) || *scale <= 0)
        return xr_fail(XRUN_ERROR_FILE, "\"%s\" is %g, which gives no positive, finite scale", name, stored);
    return XRUN_OK;
}

static xrun_status read_layer(const xrun_safetensors *file, const char *prefix, xrun_stored_nvfp4 *layer)
{
    const convention *names;
    XR_TRY(find_convention(file, prefix, &names));
    layer->convention = names->name;
    XR_TRY(read_codes(file, member(prefix, names->codes).text, layer));
    XR_TRY(read_scales(file, member(prefix, "weight_scale").text, layer));
    XR_TRY(read_global_scale(file, member(prefix, names->global_scale).text, names->stores_reciprocals,
                             &layer->global_scale));
    if (!has_member(file, prefix, names->input_global_scale))
        return XRUN_OK;
    return read_global_scale(file, member(prefix, names->input_global_scale).text, names->stores_reciprocals,
                             &layer->input_global_scale);
}

xrun_status xrun_safetensors_nvfp4(const xrun_safetensors *file, const char *prefix, xrun_stored_nvfp4 *layer)
{
    XR_REQUIRE(file);
    XR_REQUIRE(prefix);
    if (strlen(prefix) > PREFIX_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a layer's name has at most %d bytes", PREFIX_MAX);
    xrun_stored_nvfp4 found = {0};
    if (read_layer(file, prefix, &found) != XRUN_OK)
        return xr_safetensors_fail(file, XRUN_ERROR_FILE);
    return XR_STRUCT_WRITE(xrun_stored_nvfp4, layer, &found);
}
