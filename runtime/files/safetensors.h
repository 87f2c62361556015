/* An open safetensors file. */
#ifndef XR_FILES_SAFETENSORS_H
#define XR_FILES_SAFETENSORS_H

#include "files/safetensors_header.h"

struct xrun_safetensors {
    int descriptor;
    uint8_t *bytes; /* NULL for an empty file */
    uint64_t size;
    xr_safetensors_header header;
    char path[];
};

/* Puts the file's path in front of the current error. */
#define xr_safetensors_fail(file, status) xr_fail(status, "%s: %s", (file)->path, xr_error_message())

/* xrun_safetensors_tensor for our own struct. Errors do not name the file. */
xrun_status xr_safetensors_get(const xrun_safetensors *file, const char *name, xrun_stored_tensor *tensor);

#endif
