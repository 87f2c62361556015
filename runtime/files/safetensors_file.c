#include "files/safetensors_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static xrun_status map_and_parse(const char *path, xr_safetensors_file *file)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return xr_fail(XRUN_ERROR_FILE, "%s", strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return xr_fail(XRUN_ERROR_FILE, "this is not a regular file, so it cannot be memory-mapped");

    file->size = (uint64_t)facts.st_size;
    file->modified = facts.st_mtim;
    if (file->size != 0) {
        void *mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
        if (mapping == MAP_FAILED)
            return xr_fail(XRUN_ERROR_FILE, "cannot map the file: %s", strerror(errno));
        file->bytes = mapping;
    }
    return xr_safetensors_header_parse(file->bytes, file->size, &file->header);
}

xrun_status xr_safetensors_file_open(const char *path, xr_safetensors_file **file)
{
    xr_safetensors_file *opened = calloc(1, sizeof *opened);
    if (opened == NULL)
        return xr_out_of_memory();
    xrun_status status = map_and_parse(path, opened);
    if (status != XRUN_OK) {
        xr_safetensors_file_close(opened);
        return status;
    }
    *file = opened;
    return XRUN_OK;
}

void xr_safetensors_file_close(xr_safetensors_file *file)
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

xrun_status xr_safetensors_file_get(const xr_safetensors_file *file, const char *name, xr_stored *tensor)
{
    const xr_safetensors_entry *entry = xr_safetensors_header_find(&file->header, name);
    if (entry == NULL)
        return xr_fail(XRUN_ERROR_FILE, "the file does not hold it");
    /* Touching a mapping past the end of its file would kill the process. */
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0 || (uint64_t)facts.st_size < file->size)
        return xr_fail(XRUN_ERROR_FILE, "the file has been truncated since it was opened");
    /* The mapping shows the new bytes, which the header that was parsed does not describe. */
    if ((uint64_t)facts.st_size != file->size || facts.st_mtim.tv_sec != file->modified.tv_sec ||
        facts.st_mtim.tv_nsec != file->modified.tv_nsec)
        return xr_fail(XRUN_ERROR_FILE, "the file has been modified since it was opened: open it again");
    *tensor = (xr_stored){file, entry, file->bytes + file->header.data_offset + entry->begin};
    return XRUN_OK;
}
