#include "link.h"

#include "board.h"
#include "process.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { ROOT_END, RANK_END };

static int pairs[XR_MAX_RANKS][2]; /* pairs[r] joins rank 0 and rank r */
static int size;
static int own_rank;

bool xr_links_create(int ranks)
{
    for (size = 1; size < ranks; size++)
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pairs[size]) != 0)
            return false;
    return true;
}

void xr_links_keep(int rank)
{
    own_rank = rank;
    for (int other = 1; other < size; other++) {
        if (rank != 0)
            close(pairs[other][ROOT_END]);
        if (rank != other)
            close(pairs[other][RANK_END]);
    }
}

static int socket_to(int peer)
{
    return own_rank == 0 ? pairs[peer][ROOT_END] : pairs[own_rank][RANK_END];
}

bool xr_link_send(int peer, const void *message, size_t bytes)
{
    return xr_write_all(socket_to(peer), &bytes, sizeof bytes) &&
           xr_write_all(socket_to(peer), message, bytes);
}

bool xr_link_wait(int peer, double seconds)
{
    struct pollfd link = {.fd = socket_to(peer), .events = POLLIN};
    return poll(&link, 1, seconds < 0 ? -1 : (int)(seconds * 1000)) > 0;
}

void *xr_link_receive(int peer, size_t *bytes)
{
    if (!xr_read_all(socket_to(peer), bytes, sizeof *bytes))
        return NULL;
    void *message = malloc(*bytes + 1);
    if (message && xr_read_all(socket_to(peer), message, *bytes))
        return message;
    free(message);
    return NULL;
}
