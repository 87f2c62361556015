/* The file of --trace, which is held open from before the ranks start until after they have ended. */
#ifndef XR_CLI_TRACE_FILE_H
#define XR_CLI_TRACE_FILE_H

#include <stdbool.h>

/* Made absolute, as a script may change its directory. */
const char *xr_trace_file_name(const char *path);

/* For a launcher. Both return false after printing why. Whoever closes last writes the file. */
bool xr_trace_file_open(void);
bool xr_trace_file_close(void);

/*
 * For a rank, whose own trace would take over the process's lock on the file: a child holds it open instead.
 * Releasing it says so if the file lacks any of `ranks`. Closing and releasing do nothing unless it is open.
 */
bool xr_trace_file_hold(void);
bool xr_trace_file_release(int ranks);

#endif
