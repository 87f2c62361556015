/* An open checkpoint: the tensors of one safetensors file or of several, by name. */
#ifndef XR_FILES_SAFETENSORS_H
#define XR_FILES_SAFETENSORS_H

#include "base/file.h"
#include "base/vector.h"
#include "files/safetensors_file.h"

#include <limits.h>
#include <pthread.h>

typedef struct {
    char *name;                /* relative to the folder */
    xr_safetensors_file *file; /* NULL until it is needed, so the other files of an index may be absent */
} xr_checkpoint_file;

typedef struct {
    const char *name;
    size_t file;
} xr_listed_tensor;

struct xrun_safetensors {
    char *path;    /* as given, for messages */
    char *folder;  /* absolute, since files are opened after the process may have changed its own */
    json_t *index; /* owns the names, if there is one */
    XR_VECTOR(xr_checkpoint_file) files;
    XR_VECTOR(xr_listed_tensor) tensors; /* sorted by name */

    pthread_mutex_t lock;    /* for what is read on first use: the files, and the following */
    json_t *configs;         /* from a file's name to its quantisation settings */
    xrun_safetensors *whole; /* the sharded checkpoint that this is one file of, if any */
};

/* Puts the checkpoint's path in front of the current error, if `status` is one, and returns `status`. */
xrun_status xr_safetensors_name_error(const xrun_safetensors *checkpoint, xrun_status status);

/* The position of the first tensor whose name is not before `name`. */
size_t xr_safetensors_seek(const xrun_safetensors *checkpoint, const char *name);

bool xr_safetensors_has(const xrun_safetensors *checkpoint, const char *name);

/*
 * The path of the entry `name`, readable or not, in the checkpoint's folder or else in the nearest that its
 * files link into. Empty if there is none.
 */
xr_path xr_safetensors_find_beside(const xrun_safetensors *checkpoint, const char *name);

/* Errors of these do not name the checkpoint. */
xrun_status xr_safetensors_file_at(const xrun_safetensors *checkpoint, size_t index,
                                   const xr_safetensors_file **file);
xrun_status xr_safetensors_get(const xrun_safetensors *checkpoint, const char *name, xr_stored *tensor);

#endif
