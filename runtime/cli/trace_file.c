#include "trace_file.h"

#include "board.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <xrun/xrun.h>

static xrun_trace_collector *_Atomic collector;
static char absolute_path[2 * PATH_MAX];

const char *xr_trace_file_open(const char *path)
{
    char directory[PATH_MAX];
    bool is_relative = path[0] != '/' && getcwd(directory, sizeof directory);
    snprintf(absolute_path, sizeof absolute_path, "%s%s%s", is_relative ? directory : "",
             is_relative ? "/" : "", path);
    xrun_trace_collector *opened = NULL;
    if (xrun_trace_collector_open(absolute_path, &opened) != XRUN_OK) {
        fprintf(stderr, "xrun: --trace: %s\n", xrun_last_error()->message);
        return NULL;
    }
    collector = opened;
    return absolute_path;
}

void xr_trace_file_close(int ranks)
{
    xrun_trace_collector *closing = atomic_exchange(&collector, NULL);
    int written = -1;
    if (closing && xrun_trace_collector_close(closing, &written) != XRUN_OK) {
        fprintf(stderr, "xrun: --trace: %s\n", xrun_last_error()->message);
        xr_board_fail(-1, 1);
    } else if (written > 0 && written < ranks) {
        fprintf(
            stderr,
            "xrun: --trace: %s has %d of the %d ranks. Nodes that do not share its folder each write their "
            "own, and 'xrun trace summary' takes several\n",
            absolute_path, written, ranks);
    }
}
