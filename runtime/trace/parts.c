#include "trace/parts.h"

#include "base/clock.h"
#include "base/versioned.h"
#include "trace/export.h"
#include "trace/spool.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_FILE "lock"
#define DRAFT_FILE "draft.json"

/* Bytes of the lock file. A process joins or leaves only while it has the turn. */
enum { PRESENCE_BYTE, TURN_BYTE };

enum { JOIN_ATTEMPTS = 100, NAME_ROOM = 64 };

static const int64_t failed_job_patience = 500 * XR_MILLISECOND;

struct xrun_trace_collector {
    char path[PATH_MAX - 2 * NAME_ROOM];
    char directory[PATH_MAX - NAME_ROOM];
    char lock_path[PATH_MAX];
    int lock;
};

/* These are POSIX locks because forked children, which may outlive the job, do not inherit them. */
static bool set_lock(int file, int command, short type, int byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result;
    do
        result = fcntl(file, command, &range);
    while (result != 0 && errno == EINTR);
    return result == 0;
}

static bool is_alone(const xrun_trace_collector *collector)
{
    return set_lock(collector->lock, F_SETLK, F_WRLCK, PRESENCE_BYTE);
}

/* True if another process has merged the folder since this one opened it. */
static bool was_removed(const xrun_trace_collector *collector)
{
    struct stat ours;
    struct stat named;
    return fstat(collector->lock, &ours) != 0 || stat(collector->lock_path, &named) != 0 ||
           ours.st_ino != named.st_ino;
}

static xrun_status cannot_write(const char *path, const char *cause)
{
    return xr_fail(XRUN_ERROR_FILE, "cannot write the trace %s: %s", path, cause);
}

/* The path becomes absolute, since a script may change directory, and a link is followed, not replaced. */
static xrun_status locate(xrun_trace_collector *collector, const char *path)
{
    char base[PATH_MAX] = "";
    struct stat info;
    int length;
    if (path[0] == '\0')
        return xr_fail(XRUN_ERROR_ARGUMENT, "the trace's file name is empty");
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return cannot_write(path, S_ISDIR(info.st_mode) ? "it is a directory" : "it is not a regular file");
    if (realpath(path, base) != NULL)
        length = snprintf(collector->path, sizeof(collector->path), "%s", base);
    else if (path[0] == '/')
        length = snprintf(collector->path, sizeof(collector->path), "%s", path);
    else if (getcwd(base, sizeof(base)) != NULL)
        length = snprintf(collector->path, sizeof(collector->path), "%s/%s", base, path);
    else
        return cannot_write(path, strerror(errno));
    if ((size_t)length >= sizeof(collector->path))
        return cannot_write(path, strerror(ENAMETOOLONG));
    snprintf(collector->directory, sizeof(collector->directory), "%s.parts", collector->path);
    snprintf(collector->lock_path, sizeof(collector->lock_path), "%s/" LOCK_FILE, collector->directory);
    return XRUN_OK;
}

static int is_spool(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');
    return suffix != NULL && strcmp(suffix, XR_SPOOL_SUFFIX) == 0;
}

/* Touches only files of ours, in case the folder is someone else's. */
static void remove_spools(const char *directory)
{
    DIR *listing = opendir(directory);
    if (listing == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        if (is_spool(entry) || strcmp(entry->d_name, DRAFT_FILE) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
}

static xrun_status map_spools(const char *directory, struct dirent **entries, int entry_count,
                              const xr_spool **spools, int *count)
{
    for (int i = 0; i < entry_count; i++) {
        char path[PATH_MAX + sizeof(entries[i]->d_name)];
        snprintf(path, sizeof(path), "%s/%s", directory, entries[i]->d_name);
        XR_TRY(xr_spool_map(path, &spools[*count]));
        *count += spools[*count] != NULL;
    }
    return XRUN_OK;
}

static xrun_status write_atomically(const xrun_trace_collector *collector, const xr_spool **spools, int count)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof(draft), "%s/" DRAFT_FILE, collector->directory);
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    int error = file < 0 ? errno : xr_trace_export(file, spools, count);
    if (file >= 0 && close(file) != 0 && error == 0)
        error = errno;
    if (error == 0 && rename(draft, collector->path) != 0)
        error = errno;
    if (error == 0)
        return XRUN_OK;
    unlink(draft);
    return xr_fail(XRUN_ERROR_FILE,
                   "cannot write the trace %s: %s; `xrun trace recover` can try again from %s",
                   collector->path, strerror(error), collector->directory);
}

static xrun_status merge(const xrun_trace_collector *collector, int *count)
{
    struct dirent **entries = NULL;
    int entry_count = scandir(collector->directory, &entries, is_spool, alphasort);
    if (entry_count < 0)
        return cannot_write(collector->path, strerror(errno));
    *count = 0;
    const xr_spool **spools = calloc((size_t)entry_count + 1, sizeof(const xr_spool *));
    xrun_status status = spools == NULL
                             ? cannot_write(collector->path, strerror(ENOMEM))
                             : map_spools(collector->directory, entries, entry_count, spools, count);
    if (status == XRUN_OK)
        status = write_atomically(collector, spools, *count);
    for (int i = 0; i < *count; i++)
        xr_spool_unmap(spools[i]);
    for (int i = 0; i < entry_count; i++)
        free(entries[i]);
    free(entries);
    free(spools);
    return status;
}

static void release(xrun_trace_collector *collector)
{
    if (collector->lock >= 0)
        close(collector->lock);
    collector->lock = -1;
}

static xrun_status merge_and_remove(xrun_trace_collector *collector, int *ranks)
{
    XR_TRY(merge(collector, ranks));
    remove_spools(collector->directory);
    unlink(collector->lock_path);
    release(collector); /* NFS keeps an open file, and with it the folder */
    rmdir(collector->directory);
    return XRUN_OK;
}

/* Takes the turn. The last process of an earlier trace may be removing the folder just then. */
static xrun_status enter(xrun_trace_collector *collector)
{
    for (int attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
        if (mkdir(collector->directory, 0777) != 0 && errno != EEXIST)
            return cannot_write(collector->path, strerror(errno));
        collector->lock = open(collector->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (collector->lock < 0 && errno == ENOENT)
            continue;
        if (collector->lock < 0 || !set_lock(collector->lock, F_SETLKW, F_WRLCK, TURN_BYTE))
            return xr_fail(XRUN_ERROR_FILE, "cannot lock %s: %s", collector->lock_path, strerror(errno));
        if (!was_removed(collector))
            return XRUN_OK;
        release(collector);
    }
    return cannot_write(collector->path, "its .parts folder keeps disappearing");
}

static xrun_status join(xrun_trace_collector *collector, const char *path)
{
    XR_TRY(locate(collector, path));
    XR_TRY(enter(collector));
    if (is_alone(collector))
        remove_spools(collector->directory);
    set_lock(collector->lock, F_SETLK, F_RDLCK, PRESENCE_BYTE);
    set_lock(collector->lock, F_SETLK, F_UNLCK, TURN_BYTE);
    return XRUN_OK;
}

static xrun_status leave(xrun_trace_collector *collector, bool job_failed, int *ranks)
{
    int64_t deadline = xr_clock_ns() + failed_job_patience;
    set_lock(collector->lock, F_SETLK, F_UNLCK, PRESENCE_BYTE);
    set_lock(collector->lock, F_SETLKW, F_WRLCK, TURN_BYTE);
    if (was_removed(collector))
        return XRUN_OK;
    while (job_failed && !is_alone(collector) && xr_clock_ns() < deadline)
        xr_sleep_ns(XR_MILLISECOND);
    return job_failed || is_alone(collector) ? merge_and_remove(collector, ranks) : XRUN_OK;
}

static xrun_status close_collector(xrun_trace_collector *collector, bool job_failed, int *ranks)
{
    int written = -1;
    xrun_status status = XRUN_OK;
    if (collector != NULL) {
        status = leave(collector, job_failed, &written);
        release(collector);
        free(collector);
    }
    if (ranks != NULL)
        *ranks = written;
    return status;
}

xrun_status xrun_trace_collector_open(const char *path, xrun_trace_collector **collector)
{
    XR_REQUIRE(path);
    XR_REQUIRE(collector);
    uint64_t capacity; /* a bad XRUN_TRACE_EVENTS is refused before anything starts */
    XR_TRY(xr_spool_capacity(0, &capacity));
    xrun_trace_collector *opened = malloc(sizeof(*opened));
    if (opened == NULL)
        return xr_fail(XRUN_ERROR_MEMORY, "out of memory for a trace");
    opened->lock = -1;
    xrun_status status = join(opened, path);
    if (status != XRUN_OK) {
        release(opened);
        free(opened);
        return status;
    }
    *collector = opened;
    return XRUN_OK;
}

const char *xrun_trace_collector_directory(const xrun_trace_collector *collector)
{
    return collector == NULL ? NULL : collector->directory;
}

const char *xr_collector_path(const xrun_trace_collector *collector)
{
    return collector->path;
}

xrun_status xrun_trace_collector_close(xrun_trace_collector *collector, int *ranks)
{
    return close_collector(collector, false, ranks);
}

xrun_status xr_collector_close_now(xrun_trace_collector *collector)
{
    return close_collector(collector, true, NULL);
}

static xrun_status recover(xrun_trace_collector *collector, const char *path, int *ranks)
{
    XR_TRY(locate(collector, path));
    if (access(collector->lock_path, F_OK) != 0)
        return xr_fail(XRUN_ERROR_FILE, "nothing to recover in %s: %s", collector->directory,
                       strerror(errno));
    XR_TRY(enter(collector));
    if (!is_alone(collector))
        return xr_fail(XRUN_ERROR_FILE, "a running job is still recording %s", collector->path);
    return merge_and_remove(collector, ranks);
}

xrun_status xrun_trace_recover(const char *path, int *ranks)
{
    XR_REQUIRE(path);
    XR_REQUIRE(ranks);
    xrun_trace_collector collector = {.lock = -1};
    xrun_status status = recover(&collector, path, ranks);
    release(&collector);
    return status;
}
