#include "files/safetensors_open.h"

#include "base/versioned.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#define SINGLE_FILE "model.safetensors"
#define INDEX_SUFFIX ".safetensors.index.json"
#define SHARD_SUFFIX "-00001-of-00009.safetensors"

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_PERIOD) == 0;
}

static bool is_shard(const char *name)
{
    return matches("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors", name);
}

static xrun_status add_file(xrun_safetensors *checkpoint, const char *name)
{
    XR_TRY(XR_VECTOR_RESERVE(&checkpoint->files, 1));
    char *copy = strdup(name);
    if (copy == NULL)
        return xr_out_of_memory();
    XR_VECTOR_PUSH(&checkpoint->files, (xr_checkpoint_file){.name = copy});
    return XRUN_OK;
}

static xrun_status list_file(xrun_safetensors *checkpoint, const char *name)
{
    size_t index = checkpoint->files.count;
    const xr_safetensors_file *file = NULL;
    XR_TRY(add_file(checkpoint, name));
    XR_TRY(xr_safetensors_file_at(checkpoint, index, &file));
    XR_TRY(XR_VECTOR_RESERVE(&checkpoint->tensors, file->header.count));
    for (size_t i = 0; i < file->header.count; i++)
        XR_VECTOR_PUSH(&checkpoint->tensors, ((xr_listed_tensor){file->header.entries[i].name, index}));
    return XRUN_OK;
}

/* `positions` goes from the name of each file so far to its position. */
static xrun_status list_mapped_tensor(xrun_safetensors *checkpoint, const char *tensor, const char *file,
                                      json_t *positions)
{
    if (file == NULL || file[0] == '/' || strstr(file, "../") != NULL)
        return xr_fail(XRUN_ERROR_FILE, "the index must name a file in its own folder for \"%.200s\"",
                       tensor);
    if (json_object_get(positions, file) == NULL) {
        if (json_object_set_new(positions, file, json_integer((json_int_t)checkpoint->files.count)) != 0)
            return xr_out_of_memory();
        XR_TRY(add_file(checkpoint, file));
    }
    size_t position = (size_t)json_integer_value(json_object_get(positions, file));
    XR_VECTOR_PUSH(&checkpoint->tensors, ((xr_listed_tensor){tensor, position}));
    return XRUN_OK;
}

static xrun_status list_index(xrun_safetensors *checkpoint, const char *name)
{
    XR_TRY(xr_json_read_file(xr_path_format("%s/%s", checkpoint->folder, name).text, &checkpoint->index));
    json_t *map = json_object_get(checkpoint->index, "weight_map");
    if (!json_is_object(map))
        return xr_fail(XRUN_ERROR_FILE, "this has no \"weight_map\", so it is not a checkpoint's index");
    XR_TRY(XR_VECTOR_RESERVE(&checkpoint->tensors, json_object_size(map)));
    json_t *positions = json_object();
    xrun_status status = XRUN_OK;
    for (void *at = json_object_iter(map); at != NULL && status == XRUN_OK;
         at = json_object_iter_next(map, at))
        status = list_mapped_tensor(checkpoint, json_object_iter_key(at),
                                    json_string_value(json_object_iter_value(at)), positions);
    json_decref(positions);
    return status;
}

static xrun_status list_file_or_index(xrun_safetensors *checkpoint, const char *name)
{
    return matches("*.json", name) ? list_index(checkpoint, name) : list_file(checkpoint, name);
}

static xrun_status list_in_folder(xrun_safetensors *checkpoint, const char *name)
{
    xrun_status status = list_file_or_index(checkpoint, name);
    return status == XRUN_OK ? status : xr_fail(status, "%s: %s", name, xr_error_message());
}

/* With no index, a missing file could hide a tensor that changes what a layer means. */
static xrun_status check_complete(const char *name, int present)
{
    if (!is_shard(name))
        return XRUN_OK;
    long total = strtol(strrchr(name, '-') + 1, NULL, 10);
    if (present < total)
        return xr_fail(XRUN_ERROR_FILE, "the folder has no index, and only %d of its %ld files", present,
                       total);
    return XRUN_OK;
}

static xrun_status list_found(xrun_safetensors *checkpoint, struct dirent *const *found, int count)
{
    const char *index = NULL;
    for (int i = 0; i < count; i++) {
        if (!matches("*" INDEX_SUFFIX, found[i]->d_name))
            continue;
        if (index != NULL)
            return xr_fail(XRUN_ERROR_FILE, "the folder has both %s and %s: open one of them", index,
                           found[i]->d_name);
        index = found[i]->d_name;
    }
    if (index != NULL)
        return list_in_folder(checkpoint, index);
    if (count == 0)
        return xr_fail(XRUN_ERROR_FILE, "the folder has no .safetensors file");
    for (int i = 0; i < count; i++) {
        XR_TRY(check_complete(found[i]->d_name, count));
        XR_TRY(list_in_folder(checkpoint, found[i]->d_name));
    }
    return XRUN_OK;
}

static int is_candidate(const struct dirent *entry)
{
    return matches("*.safetensors", entry->d_name) || matches("*" INDEX_SUFFIX, entry->d_name);
}

static xrun_status list_folder(xrun_safetensors *checkpoint)
{
    /* In the order that transformers tries them. */
    static const char *const usual[] = {SINGLE_FILE, "model" INDEX_SUFFIX};
    for (size_t i = 0; i < XR_COUNT_OF(usual); i++) {
        if (access(xr_path_format("%s/%s", checkpoint->folder, usual[i]).text, F_OK) == 0)
            return list_in_folder(checkpoint, usual[i]);
    }
    struct dirent **found = NULL;
    int count = scandir(checkpoint->folder, &found, is_candidate, alphasort);
    if (count < 0)
        return xr_fail(XRUN_ERROR_FILE, "%s", strerror(errno));
    xrun_status status = list_found(checkpoint, found, count);
    for (int i = 0; i < count; i++)
        free(found[i]);
    free(found);
    return status;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const xr_listed_tensor *)left)->name, ((const xr_listed_tensor *)right)->name);
}

static xrun_status sort_tensors(xrun_safetensors *checkpoint)
{
    xr_listed_tensor *tensors = checkpoint->tensors.items;
    if (checkpoint->tensors.count > 0)
        qsort(tensors, checkpoint->tensors.count, sizeof *tensors, by_name);
    for (size_t i = 1; i < checkpoint->tensors.count; i++) {
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return xr_fail(XRUN_ERROR_FILE, "both %s and %s hold \"%.200s\": open one of them",
                           checkpoint->files.items[tensors[i - 1].file].name,
                           checkpoint->files.items[tensors[i].file].name, tensors[i].name);
    }
    return XRUN_OK;
}

static xrun_status list_tensors(xrun_safetensors *checkpoint)
{
    struct stat facts;
    if (stat(checkpoint->path, &facts) != 0)
        return xr_fail(XRUN_ERROR_FILE, "%s", strerror(errno));
    /* Only the folder is resolved. In Hugging Face's cache each file is a link to a blob elsewhere. */
    xr_path copy = xr_path_format("%s", checkpoint->path);
    checkpoint->folder = realpath(S_ISDIR(facts.st_mode) ? copy.text : dirname(copy.text), NULL);
    if (checkpoint->folder == NULL)
        return xr_fail(XRUN_ERROR_FILE, "%s", strerror(errno));
    const char *slash = strrchr(checkpoint->path, '/');
    XR_TRY(S_ISDIR(facts.st_mode)
               ? list_folder(checkpoint)
               : list_file_or_index(checkpoint, slash == NULL ? checkpoint->path : slash + 1));
    return sort_tensors(checkpoint);
}

xrun_status xrun_safetensors_open(const char *path, xrun_safetensors **file)
{
    XR_REQUIRE(path);
    XR_REQUIRE(file);
    xrun_safetensors *opened = calloc(1, sizeof *opened);
    if (opened == NULL)
        return xr_out_of_memory();
    pthread_mutex_init(&opened->lock, NULL);
    opened->path = strdup(path);
    xrun_status status =
        opened->path == NULL ? xr_out_of_memory() : xr_safetensors_name_error(opened, list_tensors(opened));
    if (status != XRUN_OK) {
        xrun_safetensors_close(opened);
        return status;
    }
    *file = opened;
    return XRUN_OK;
}

xrun_status xr_safetensors_open_whole(const xrun_safetensors *shard, xrun_safetensors **whole)
{
    *whole = NULL;
    if (shard->index != NULL || shard->files.count != 1 || !is_shard(shard->files.items[0].name))
        return XRUN_OK;
    const char *name = shard->files.items[0].name;
    char index[NAME_MAX + 1];
    (void)snprintf(index, sizeof index, "%.*s" INDEX_SUFFIX, (int)(strlen(name) - strlen(SHARD_SUFFIX)),
                   name);
    xr_path path = xr_safetensors_find_beside(shard, index);
    return path.text[0] != '\0' ? xrun_safetensors_open(path.text, whole) : XRUN_OK;
}

static void release(xrun_safetensors *checkpoint)
{
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        xr_safetensors_file_close(checkpoint->files.items[i].file);
        free(checkpoint->files.items[i].name);
    }
    json_decref(checkpoint->index);
    json_decref(checkpoint->configs);
    pthread_mutex_destroy(&checkpoint->lock);
    free(checkpoint->files.items);
    free(checkpoint->tensors.items);
    free(checkpoint->folder);
    free(checkpoint->path);
    free(checkpoint);
}

void xrun_safetensors_close(xrun_safetensors *file)
{
    if (file == NULL)
        return;
    if (file->whole != NULL)
        release(file->whole);
    release(file);
}
