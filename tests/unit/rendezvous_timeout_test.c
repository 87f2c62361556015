/* An embedder's own rendezvous keeps to the configured timeout. */
#include "support/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    int rank;
    int socket;
} line;

static int gather_pair(void *user, const void *mine, void *all, size_t bytes)
{
    const line *own = user;
    memcpy((char *)all + (size_t)own->rank * bytes, mine, bytes);
    char *theirs = (char *)all + (size_t)(1 - own->rank) * bytes;
    return write(own->socket, mine, bytes) != (ssize_t)bytes ||
           recv(own->socket, theirs, bytes, MSG_WAITALL) != (ssize_t)bytes;
}

/* With another secret, the second node is turned away, and the first waits for it in vain. */
static void join_with_own_secret(int rank, void *user)
{
    const int *sockets = user;
    setenv("XRUN_NODE", rank == 0 ? "a" : "b", 1);
    setenv("XRUN_SECRET", rank == 0 ? "a" : "b", 1);
    xrun_rendezvous rendezvous = {sizeof(rendezvous), 2, gather_pair, &(line){rank, sockets[rank]}};
    xrun_config config = {sizeof(config), "host", rank, .rendezvous = &rendezvous, .timeout = 5.5};
    xrun_context *context = NULL;
    xrun_status status = xrun_init(&config, &context);
    if (rank == 0)
        assert_fails(status, XRUN_ERROR_TIMEOUT, "rank 1 did not connect within 5.5 s");
    else
        assert_fails(status, XRUN_ERROR_PEER, "another XRUN_SECRET");
}

static void a_node_that_never_connects_costs_one_timeout(void **state)
{
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    run_processes(2, join_with_own_secret, sockets);
    close(sockets[0]);
    close(sockets[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_node_that_never_connects_costs_one_timeout)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
