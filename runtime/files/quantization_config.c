#include "files/quantization_config.h"

#include "numeric/nvfp4.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_listed(const char *name, const char *const *names)
{
    while (name != NULL && *names != NULL && strcmp(name, *names) != 0)
        names++;
    return name != NULL && *names != NULL;
}

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) != 0 ||
           json_array_size(value) != 0 || json_object_size(value) != 0;
}

static xrun_status refuse(const char *key, const json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    (void)xr_fail(XRUN_ERROR_FILE, "has \"%.80s\": %.120s, which xrun cannot apply", key,
                  text != NULL ? text : "null");
    free(text);
    return XRUN_ERROR_FILE;
}

static xrun_status check_keys(json_t *object, const char *const *known)
{
    for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at)) {
        if (is_set(json_object_iter_value(at)) && !is_listed(json_object_iter_key(at), known))
            return refuse(json_object_iter_key(at), json_object_iter_value(at));
    }
    return XRUN_OK;
}

static xrun_status check_choice(const json_t *object, const char *key, const char *const *choices)
{
    const json_t *value = json_object_get(object, key);
    return !is_set(value) || is_listed(json_string_value(value), choices) ? XRUN_OK : refuse(key, value);
}

static xrun_status check_number(const json_t *object, const char *key, double expected)
{
    const json_t *value = json_object_get(object, key);
    return !is_set(value) || json_number_value(value) == expected ? XRUN_OK : refuse(key, value);
}

static xrun_status check_unset(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return is_set(value) ? refuse(key, value) : XRUN_OK;
}

static xrun_status check_group(json_t *group)
{
    json_t *weights = json_object_get(group, "weights");
    XR_TRY(check_keys(group, NAMES("weights", "input_activations", "output_activations", "targets", "format",
                                   "pre_quant_scale")));
    XR_TRY(check_choice(weights, "type", NAMES("float")));
    XR_TRY(check_number(weights, "num_bits", 4));
    XR_TRY(check_number(weights, "group_size", XR_NVFP4_BLOCK));
    XR_TRY(check_choice(weights, "scale_dtype", NAMES("torch.float8_e4m3fn")));
    /* An asymmetric or reordered layer shows in its tensors. */
    return check_keys(weights, NAMES("type", "num_bits", "group_size", "scale_dtype", "strategy", "dynamic",
                                     "symmetric", "actorder", "zp_dtype", "observer", "observer_kwargs"));
}

/* Groups name their layers by Python class, which a checkpoint does not record, so any NVFP4 group will do.
 */
static xrun_status check_groups(json_t *groups)
{
    xrun_status status = XRUN_OK;
    for (void *at = json_object_iter(groups); at != NULL; at = json_object_iter_next(groups, at)) {
        status = check_group(json_object_iter_value(at));
        if (status == XRUN_OK)
            break;
    }
    return status;
}

/* ModelOpt's settings are either for the whole model or, with mixed precision, for each layer. */
static xrun_status check_modelopt_scheme(json_t *scheme)
{
    /* AWQ's factor is either folded into an earlier layer or stored as a tensor, which is refused. */
    XR_TRY(check_choice(scheme, "quant_algo", NAMES("NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "MIXED_PRECISION")));
    XR_TRY(check_number(scheme, "group_size", XR_NVFP4_BLOCK));
    return check_keys(scheme, NAMES("quant_method", "quant_algo", "group_size", "pre_quant_scale", "producer",
                                    "exclude_modules", "ignore", "config_groups", "quantized_layers",
                                    "kv_cache_quant_algo", "kv_cache_scheme", "kv_cache_quantized_layers",
                                    "kv_cache_schema_version"));
}

static xrun_status check_modelopt(json_t *config, const char *layer)
{
    /* The layout of hf_quant_config.json, which some config.json files repeat. */
    if (json_is_object(json_object_get(config, "quantization"))) {
        XR_TRY(check_keys(config, NAMES("quantization", "producer", "quant_method")));
        config = json_object_get(config, "quantization");
    }
    XR_TRY(check_modelopt_scheme(config));
    XR_TRY(check_modelopt_scheme(json_object_get(json_object_get(config, "quantized_layers"), layer)));
    return check_groups(json_object_get(config, "config_groups"));
}

/* A target is a class, a layer's name, or a Python pattern. All but the plainest patterns count as a match.
 */
static bool may_target(const char *target, const char *layer)
{
    if (target == NULL || isupper((unsigned char)target[0]))
        return true;
    if (strncmp(target, "re:", 3) != 0)
        return strstr(layer, target) != NULL;
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
    const char *word = target + (strncmp(target, "re:.*", 5) == 0 ? 5 : 3);
    size_t length = strspn(word, plain);
    bool only_a_word = is_listed(word + length, NAMES("", "$", ".*"));
    return !only_a_word || memmem(layer, strlen(layer), word, length) != NULL;
}

/* Rotations at these places are in the weights already, or belong to attention. */
static bool needs_rotation(const json_t *transform, const char *layer)
{
    const char *location = json_string_value(json_object_get(transform, "location"));
    if (is_listed(location, NAMES("weight_input", "weight_output", "k_cache", "q_attn")))
        return false;
    const json_t *targets = json_object_get(transform, "targets");
    bool targeted = !json_is_array(targets);
    for (size_t i = 0; i < json_array_size(targets) && !targeted; i++)
        targeted = may_target(json_string_value(json_array_get(targets, i)), layer);
    return targeted;
}

static xrun_status check_transforms(json_t *transforms, const char *layer)
{
    XR_TRY(check_keys(transforms, NAMES("config_groups")));
    json_t *groups = json_object_get(transforms, "config_groups");
    for (void *at = json_object_iter(groups); at != NULL; at = json_object_iter_next(groups, at)) {
        const json_t *applied = json_object_get(json_object_iter_value(at), "apply");
        if (!json_is_array(applied))
            return refuse("transform_config", transforms);
        for (size_t i = 0; i < json_array_size(applied); i++) {
            if (needs_rotation(json_array_get(applied, i), layer))
                return refuse("transform_config", json_array_get(applied, i));
        }
    }
    return XRUN_OK;
}

static xrun_status check_compressed_tensors(json_t *config, const char *layer)
{
    XR_TRY(check_keys(config, NAMES("quant_method", "format", "config_groups", "transform_config", "ignore",
                                    "sparsity_config", "kv_cache_scheme", "quantization_status",
                                    "global_compression_ratio", "version", "producer")));
    XR_TRY(check_choice(config, "format", NAMES("nvfp4-pack-quantized", "mixed-precision")));
    XR_TRY(check_transforms(json_object_get(config, "transform_config"), layer));
    return check_groups(json_object_get(config, "config_groups"));
}

/* In Quark's own order: by name, by type, and then for the whole model. */
static json_t *quark_scheme(json_t *config, const char *layer)
{
    json_t *by_name = json_object_get(config, "layer_quant_config");
    for (void *at = json_object_iter(by_name); at != NULL; at = json_object_iter_next(by_name, at)) {
        if (fnmatch(json_object_iter_key(at), layer, 0) == 0)
            return json_object_iter_value(at);
    }
    json_t *by_type = json_object_get(json_object_get(config, "layer_type_quant_config"), "Linear");
    return by_type != NULL ? by_type : json_object_get(config, "global_quant_config");
}

static xrun_status check_quark_algorithm(const json_t *algorithm)
{
    XR_TRY(check_choice(
        algorithm, "name",
        NAMES("smooth", "autosmoothquant", "awq", "gptq", "gptaq", "autoround", "qronos", "rotation")));
    /* The other rotations are folded into the weights, or belong to attention. */
    XR_TRY(check_unset(algorithm, "online_r1_rotation"));
    return check_unset(algorithm, "r4");
}

static xrun_status check_quark(json_t *config, const char *layer)
{
    XR_TRY(check_keys(config,
                      NAMES("quant_method", "global_quant_config", "layer_quant_config",
                            "layer_type_quant_config", "algo_config", "exclude", "export", "quant_mode",
                            "kv_cache_quant_config", "kv_cache_post_rope", "softmax_quant_spec", "version")));
    const json_t *algorithms = json_object_get(config, "algo_config");
    for (size_t i = 0; i < json_array_size(algorithms); i++)
        XR_TRY(check_quark_algorithm(json_array_get(algorithms, i)));
    /* The first stage quantises the values, and the second their scales. */
    const json_t *stages = json_object_get(quark_scheme(config, layer), "weight");
    if (is_set(stages) && json_array_size(stages) != 2)
        return refuse("weight", stages);
    XR_TRY(check_choice(json_array_get(stages, 0), "dtype", NAMES("fp4")));
    XR_TRY(check_number(json_array_get(stages, 0), "group_size", XR_NVFP4_BLOCK));
    return check_choice(json_array_get(stages, 1), "dtype", NAMES("fp8_e4m3"));
}

static xrun_status check_config(json_t *config, const char *layer)
{
    const json_t *method = json_object_get(config, "quant_method");
    if (!json_is_object(config))
        return refuse("quantization_config", config);
    if (xr_json_is(method, "compressed-tensors"))
        return check_compressed_tensors(config, layer);
    if (xr_json_is(method, "quark"))
        return check_quark(config, layer);
    XR_TRY(check_choice(config, "quant_method", NAMES("modelopt", "modelopt_fp4", "modelopt_mixed")));
    return check_modelopt(config, layer);
}

xrun_status xr_quantization_config_check(json_t *config, const char *source, const char *layer)
{
    if (check_config(config, layer) != XRUN_OK)
        return xr_fail(XRUN_ERROR_FILE, "cannot load \"%.200s\": %s %s", layer, source, xr_error_message());
    return XRUN_OK;
}

xrun_status xr_comfy_marker_check(json_t *marker, const char *source)
{
    const json_t *format = json_object_get(marker, "format");
    xrun_status status = xr_json_is(format, "nvfp4")
                             ? check_keys(marker, NAMES("format", "full_precision_matrix_mult"))
                             : refuse("format", format);
    return status == XRUN_OK ? status : xr_fail(status, "\"%s\" %s", source, xr_error_message());
}

static xrun_status read_if_present(const xrun_safetensors *checkpoint, const char *name, json_t **json)
{
    xr_path path = xr_safetensors_find_beside(checkpoint, name);
    if (path.text[0] != '\0' && xr_json_read_file(path.text, json) != XRUN_OK)
        return xr_fail(XRUN_ERROR_FILE, "%s: %s", path.text, xr_error_message());
    return XRUN_OK;
}

xrun_status xr_quantization_configs_read(const xrun_safetensors *checkpoint, json_t **configs)
{
    json_t *model = NULL;
    json_t *modelopt = NULL;
    xrun_status status = read_if_present(checkpoint, "config.json", &model);
    if (status == XRUN_OK)
        status = read_if_present(checkpoint, "hf_quant_config.json", &modelopt);
    const struct {
        const char *source;
        json_t *config;
    } found[] = {
        {"config.json", json_object_get(model, "quantization_config")},
        {"config.json's compression_config", json_object_get(model, "compression_config")},
        {"config.json's text_config",
         json_object_get(json_object_get(model, "text_config"), "quantization_config")},
        {"hf_quant_config.json", modelopt},
    };
    json_t *all = json_object();
    for (size_t i = 0; i < XR_COUNT_OF(found) && status == XRUN_OK; i++) {
        if (is_set(found[i].config) && json_object_set(all, found[i].source, found[i].config) != 0)
            status = xr_out_of_memory();
    }
    *configs = status == XRUN_OK ? json_incref(all) : NULL;
    json_decref(all);
    json_decref(model);
    json_decref(modelopt);
    return status;
}
