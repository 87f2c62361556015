#include "board.h"

#include "process.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static xr_board private_board;
static xr_board *board = &private_board;

xr_board *xr_board_get(void)
{
    return board;
}

bool xr_board_share(void)
{
    xr_board *shared = xr_shared_memory(sizeof *shared);
    if (!shared)
        return false;
    shared->launcher = getpid();
    board = shared;
    return true;
}

bool xr_board_has_launcher(void)
{
    return board->launcher && board->launcher == getppid();
}

bool xr_board_fail(int rank, int status)
{
    int none = 0;
    if (!atomic_compare_exchange_strong(&board->status, &none, status))
        return false;
    board->failed_rank = rank;
    if (xr_board_has_launcher())
        kill(board->launcher, SIGCHLD);
    return true;
}

void xr_board_explain(const char *format, ...)
{
    if (atomic_exchange(&board->explained, true))
        return;
    va_list arguments;
    va_start(arguments, format);
    char *message = NULL;
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    fprintf(stderr, "xrun: %s\n", message);
    free(message);
}
