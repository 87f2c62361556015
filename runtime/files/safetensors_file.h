/* One safetensors file, memory-mapped. Errors do not name it. */
#ifndef XR_FILES_SAFETENSORS_FILE_H
#define XR_FILES_SAFETENSORS_FILE_H

#include "files/safetensors_header.h"

#include <time.h>

typedef struct {
    int descriptor;
    uint8_t *bytes; /* NULL for an empty file */
    uint64_t size;
    struct timespec modified;
    xr_safetensors_header header;
} xr_safetensors_file;

/* A tensor of an open file. */
typedef struct {
    const xr_safetensors_file *file;
    const xr_safetensors_entry *entry;
    const uint8_t *data;
} xr_stored;

xrun_status xr_safetensors_file_open(const char *path, xr_safetensors_file **file);

/* NULL is ignored. */
void xr_safetensors_file_close(xr_safetensors_file *file);

xrun_status xr_safetensors_file_get(const xr_safetensors_file *file, const char *name, xr_stored *tensor);

#endif
