#include "files/safetensors.h"

#include "base/search.h"
#include "base/versioned.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINKS_MAX = 40 /* as in Linux */ };

xrun_status xr_safetensors_name_error(const xrun_safetensors *checkpoint, xrun_status status)
{
    return status == XRUN_OK ? status : xr_fail(status, "%s: %s", checkpoint->path, xr_error_message());
}

static int to_name(const void *name, const void *tensor)
{
    return strcmp(name, ((const xr_listed_tensor *)tensor)->name);
}

size_t xr_safetensors_seek(const xrun_safetensors *checkpoint, const char *name)
{
    return xr_lower_bound(name, checkpoint->tensors.items, checkpoint->tensors.count,
                          sizeof(xr_listed_tensor), to_name);
}

static const xr_listed_tensor *find(const xrun_safetensors *checkpoint, const char *name)
{
    size_t at = xr_safetensors_seek(checkpoint, name);
    bool found = at < checkpoint->tensors.count && strcmp(checkpoint->tensors.items[at].name, name) == 0;
    return found ? &checkpoint->tensors.items[at] : NULL;
}

bool xr_safetensors_has(const xrun_safetensors *checkpoint, const char *name)
{
    return find(checkpoint, name) != NULL;
}

static bool is_listed(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0 || errno != ENOENT;
}

static xr_path sibling(xr_path path, const char *name)
{
    return xr_path_format("%s/%s", dirname(path.text), name);
}

/* One link at a time: in Hugging Face's cache the last leads to a blob, with nothing of the model by it. */
xr_path xr_safetensors_find_beside(const xrun_safetensors *checkpoint, const char *name)
{
    xr_path found = xr_path_format("%s/%s", checkpoint->folder, name);
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        xr_path file = xr_path_format("%s/%s", checkpoint->folder, checkpoint->files.items[i].name);
        for (int links = 0; links < LINKS_MAX && !is_listed(found.text); links++) {
            xr_path target = {0};
            if (readlink(file.text, target.text, sizeof target.text - 1) < 0)
                break;
            file = target.text[0] == '/' ? target : sibling(file, target.text);
            found = sibling(file, name);
        }
    }
    return is_listed(found.text) ? found : (xr_path){0};
}

xrun_status xr_safetensors_file_at(const xrun_safetensors *checkpoint, size_t index,
                                   const xr_safetensors_file **file)
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&checkpoint->lock;
    xr_checkpoint_file *slot = &checkpoint->files.items[index];
    xrun_status status = XRUN_OK;
    pthread_mutex_lock(lock);
    if (slot->file == NULL)
        status = xr_safetensors_file_open(xr_path_format("%s/%s", checkpoint->folder, slot->name).text,
                                          &slot->file);
    *file = slot->file;
    pthread_mutex_unlock(lock);
    return status;
}

xrun_status xr_safetensors_get(const xrun_safetensors *checkpoint, const char *name, xr_stored *tensor)
{
    const xr_listed_tensor *listed = find(checkpoint, name);
    if (listed == NULL)
        return xr_fail(XRUN_ERROR_FILE, "there is no tensor \"%.200s\"", name);
    const xr_safetensors_file *file = NULL;
    xrun_status status = xr_safetensors_file_at(checkpoint, listed->file, &file);
    if (status == XRUN_OK)
        status = xr_safetensors_file_get(file, name, tensor);
    if (status != XRUN_OK)
        return xr_fail(status, "cannot read \"%.200s\" from %s: %s", name,
                       checkpoint->files.items[listed->file].name, xr_error_message());
    return XRUN_OK;
}

const char *xrun_safetensors_name(const xrun_safetensors *file, size_t index)
{
    return file != NULL && index < file->tensors.count ? file->tensors.items[index].name : NULL;
}

static const json_t *find_metadata(const xrun_safetensors *checkpoint, const char *key)
{
    for (size_t i = 0; checkpoint != NULL && key != NULL && i < checkpoint->files.count; i++) {
        const xr_safetensors_file *file = NULL;
        if (xr_safetensors_file_at(checkpoint, i, &file) != XRUN_OK)
            continue;
        const json_t *value = xr_safetensors_header_metadata(&file->header, key);
        if (value != NULL)
            return value;
    }
    return NULL;
}

const char *xrun_safetensors_metadata(const xrun_safetensors *file, const char *key)
{
    return json_string_value(find_metadata(file, key));
}

size_t xrun_safetensors_metadata_length(const xrun_safetensors *file, const char *key)
{
    return json_string_length(find_metadata(file, key));
}

xrun_status xrun_safetensors_tensor(const xrun_safetensors *file, const char *name,
                                    xrun_stored_tensor *tensor)
{
    XR_REQUIRE(file);
    XR_REQUIRE(name);
    xr_stored stored;
    xrun_status status = xr_safetensors_get(file, name, &stored);
    if (status != XRUN_OK)
        return xr_safetensors_name_error(file, status);
    xrun_stored_tensor found = {
        .stored_dtype = stored.entry->stored_dtype,
        .dtype = stored.entry->dtype,
        .dimensions = stored.entry->dimensions,
        .shape = stored.entry->shape,
        .count = stored.entry->count,
        .bytes = stored.entry->end - stored.entry->begin,
        .data = stored.data,
    };
    return XR_STRUCT_WRITE(xrun_stored_tensor, tensor, &found);
}
