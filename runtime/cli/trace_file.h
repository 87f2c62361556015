/* The file of --trace, which is held open from before the ranks start until after they have ended. */
#ifndef XR_CLI_TRACE_FILE_H
#define XR_CLI_TRACE_FILE_H

#include <stdbool.h>

/* Returns the absolute path, as a script may change its directory. NULL after printing why not. */
const char *xr_trace_file_open(const char *path);

/* Does nothing unless it is open. Whoever closes last writes the file, and says if it lacks any of `ranks`.
 */
void xr_trace_file_close(int ranks);

#endif
