/*
 * Reading safetensors files. A file is memory-mapped, so only the tensors that are used are read; pass their
 * data to xrun_tensor_write. Nothing here needs a context, and several threads may read one file.
 */

typedef struct xrun_safetensors xrun_safetensors;

/*
 * Checks the whole header against the file. Anything truncated or inconsistent is XRUN_ERROR_FILE, as is a
 * header above 32 MiB or a tensor with more than 16 dimensions.
 */
xrun_status xrun_safetensors_open(const char *path, xrun_safetensors **file);

/* Ends the life of every pointer that the calls below have given. NULL is ignored. */
void xrun_safetensors_close(xrun_safetensors *file);

/* The tensors' names, in byte order; NULL past the last. */
const char *xrun_safetensors_name(const xrun_safetensors *file, size_t index);

/* A value of the header's `__metadata__`, or NULL. */
const char *xrun_safetensors_metadata(const xrun_safetensors *file, const char *key);

typedef struct xrun_stored_tensor {
    size_t struct_size;
    const char *stored_dtype; /* as the file spells it: "BF16", "F8_E8M0" */
    xrun_dtype dtype;         /* 0 if xrun has no such dtype; BOOL is XRUN_U8 */
    int dimensions;           /* 0 for a scalar */
    const uint64_t *shape;
    uint64_t count;
    uint64_t bytes;
    const void *data; /* not aligned */
} xrun_stored_tensor;

xrun_status xrun_safetensors_tensor(const xrun_safetensors *file, const char *name,
                                    xrun_stored_tensor *tensor);

/* The global scales are factors, as in xrun_matrix, whichever way round the file stores them. */
typedef struct xrun_stored_nvfp4 {
    size_t struct_size;
    const char *convention; /* "modelopt" or "compressed-tensors" */
    uint64_t rows;
    uint64_t columns;
    const void *codes;
    const void *scales; /* in the linear layout */
    float global_scale;
    float input_global_scale; /* calibrated for the layer's activations; 0 if the file has none */
} xrun_stored_nvfp4;

/* Finds the weights of the layer `prefix`, such as "model.layers.0.mlp.down_proj", in either convention. */
xrun_status xrun_safetensors_nvfp4(const xrun_safetensors *file, const char *prefix,
                                   xrun_stored_nvfp4 *layer);
