#include "files/safetensors.h"

#include "base/versioned.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static xrun_status map_and_parse(xrun_safetensors *file)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return xr_fail(XRUN_ERROR_FILE, "%s", strerror(errno));
    if (S_ISDIR(facts.st_mode))
        return xr_fail(XRUN_ERROR_FILE, "this is a directory: name a .safetensors file in it");
    if (!S_ISREG(facts.st_mode))
        return xr_fail(XRUN_ERROR_FILE, "this is not a regular file, so it cannot be memory-mapped");

    file->size = (uint64_t)facts.st_size;
    if (file->size != 0) {
        void *mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
        if (mapping == MAP_FAILED)
            return xr_fail(XRUN_ERROR_FILE, "cannot map the file: %s", strerror(errno));
        file->bytes = mapping;
    }
    return xr_safetensors_header_parse(file->bytes, file->size, &file->header);
}

xrun_status xrun_safetensors_open(const char *path, xrun_safetensors **file)
{
    XR_REQUIRE(path);
    XR_REQUIRE(file);
    size_t path_bytes = strlen(path) + 1;
    xrun_safetensors *opened = calloc(1, sizeof *opened + path_bytes);
    if (opened == NULL)
        return xr_fail(XRUN_ERROR_MEMORY, "out of memory while opening %s", path);
    memcpy(opened->path, path, path_bytes);

    xrun_status status = map_and_parse(opened);
    if (status != XRUN_OK) {
        (void)xr_safetensors_fail(opened, status);
        xrun_safetensors_close(opened);
        return status;
    }
    *file = opened;
    return XRUN_OK;
}

void xrun_safetensors_close(xrun_safetensors *file)
{
    if (file == NULL)
        return;
    xr_safetensors_header_free(&file->header);
    if (file->bytes != NULL)
        munmap(file->bytes, file->size);
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file);
}

const char *xrun_safetensors_name(const xrun_safetensors *file, size_t index)
{
    return file != NULL && index < file->header.count ? file->header.entries[index].name : NULL;
}

const char *xrun_safetensors_metadata(const xrun_safetensors *file, const char *key)
{
    return file != NULL && key != NULL ? xr_safetensors_header_metadata(&file->header, key) : NULL;
}

xrun_status xr_safetensors_get(const xrun_safetensors *file, const char *name, xrun_stored_tensor *tensor)
{
    const xr_safetensors_entry *entry = xr_safetensors_header_find(&file->header, name);
    if (entry == NULL)
        return xr_fail(XRUN_ERROR_FILE, "there is no tensor \"%.200s\"", name);
    /* Touching a mapping past the end of its file would kill the process. */
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0 || (uint64_t)facts.st_size < file->size)
        return xr_fail(XRUN_ERROR_FILE, "the file has been truncated since it was opened");
    *tensor = (xrun_stored_tensor){
        .struct_size = sizeof *tensor,
        .stored_dtype = entry->stored_dtype,
        .dtype = entry->dtype,
        .dimensions = entry->dimensions,
        .shape = entry->shape,
        .count = entry->count,
        .bytes = entry->end - entry->begin,
        .data = file->bytes + file->header.data_offset + entry->begin,
    };
    return XRUN_OK;
}

xrun_status xrun_safetensors_tensor(const xrun_safetensors *file, const char *name,
                                    xrun_stored_tensor *tensor)
{
    XR_REQUIRE(file);
    XR_REQUIRE(name);
    xrun_stored_tensor found;
    if (xr_safetensors_get(file, name, &found) != XRUN_OK)
        return xr_safetensors_fail(file, XRUN_ERROR_FILE);
    return XR_STRUCT_WRITE(xrun_stored_tensor, tensor, &found);
}
