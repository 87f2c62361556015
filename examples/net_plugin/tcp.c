#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

enum { REQUESTS = 32, CALLERS = 8, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

struct tcp_listener {
    int socket;
    uint64_t token;
    int callers[CALLERS]; /* accepted, but yet to show the token; -1 for a free place */
    unsigned arrivals;
};

/* On the wire, a message is its length and then its data. */
struct tcp_request {
    tcp_connection *connection; /* NULL while the place is free */
    char *data;
    size_t room;
    uint64_t length;
    size_t moved; /* of length and data together */
};

struct tcp_connection {
    int socket;
    bool sends;
    unsigned posted;
    unsigned completed;
    tcp_request requests[REQUESTS];
};

static bool must_retry(int error)
{
    return error == EAGAIN || error == EINTR;
}

static int close_after_error(int socket)
{
    int error = errno;
    close(socket);
    return error;
}

int tcp_listen(struct in_addr address, tcp_handle *handle, tcp_listener **listener)
{
    *handle = (tcp_handle){.address = {.sin_family = AF_INET, .sin_addr = address}, .attempt = -1};
    struct sockaddr *local = (struct sockaddr *)&handle->address;
    socklen_t length = sizeof(handle->address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0)
        return errno;
    if (bind(fd, local, length) != 0 || getsockname(fd, local, &length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getrandom(&handle->token, sizeof(handle->token), 0) < 0)
        return close_after_error(fd);
    tcp_listener *self = malloc(sizeof(*self));
    if (self == NULL)
        return close_after_error(fd);
    *self = (tcp_listener){.socket = fd, .token = handle->token};
    for (int i = 0; i < CALLERS; i++)
        self->callers[i] = -1;
    *listener = self;
    return 0;
}

static int adopt(int socket, bool sends, tcp_connection **connection)
{
    *connection = calloc(1, sizeof(**connection));
    if (*connection == NULL)
        return close_after_error(socket);
    (*connection)->socket = socket;
    (*connection)->sends = sends;
    return 0;
}

int tcp_connect(tcp_handle *handle, tcp_connection **sender)
{
    *sender = NULL;
    int fd = handle->attempt;
    handle->attempt = -1;
    if (fd < 0) {
        fd = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
        if (fd < 0)
            return errno;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (connect(fd, (struct sockaddr *)&handle->address, sizeof(handle->address)) != 0 &&
            errno != EINPROGRESS)
            return close_after_error(fd);
    }
    /* The token goes out whole as soon as the connection stands, since the socket's buffer is empty. */
    if (send(fd, &handle->token, sizeof(handle->token), MSG_NOSIGNAL) >= 0)
        return adopt(fd, true, sender);
    if (!must_retry(errno))
        return close_after_error(fd);
    handle->attempt = fd;
    return 0;
}

static void drop_caller(int *caller)
{
    if (*caller >= 0)
        close(*caller);
    *caller = -1;
}

/* Drops a caller that hangs up or shows another token. */
static bool has_shown_token(int *caller, uint64_t token)
{
    uint64_t shown = 0;
    ssize_t count = recv(*caller, &shown, sizeof(shown), MSG_PEEK);
    if (count < 0 ? must_retry(errno) : count > 0 && count < (ssize_t)sizeof(shown))
        return false;
    if (count > 0 && shown == token && recv(*caller, &shown, sizeof(shown), 0) == count)
        return true;
    drop_caller(caller);
    return false;
}

int tcp_accept(tcp_listener *listener, tcp_connection **receiver)
{
    *receiver = NULL;
    int arrival = accept4(listener->socket, NULL, NULL, SOCKET_FLAGS);
    if (arrival >= 0) {
        int *place = &listener->callers[listener->arrivals++ % CALLERS];
        drop_caller(place);
        *place = arrival;
    } else if (!must_retry(errno) && errno != ECONNABORTED) {
        return errno;
    }
    for (int *caller = listener->callers; caller < listener->callers + CALLERS; caller++) {
        if (*caller >= 0 && has_shown_token(caller, listener->token)) {
            int fd = *caller;
            *caller = -1;
            return adopt(fd, false, receiver);
        }
    }
    return 0;
}

tcp_request *tcp_post(tcp_connection *connection, void *data, size_t bytes)
{
    tcp_request *request = &connection->requests[connection->posted % REQUESTS];
    if (request->connection != NULL)
        return NULL;
    *request = (tcp_request){connection, data, bytes, .length = connection->sends ? bytes : 0};
    connection->posted++;
    return request;
}

static bool is_complete(const tcp_request *request)
{
    return request->moved >= sizeof(request->length) &&
           request->moved - sizeof(request->length) == request->length;
}

/* One system call's worth. A receiver asks for no data until it knows how much belongs to this message. */
static int move_some(tcp_request *request)
{
    const tcp_connection *connection = request->connection;
    const size_t header = sizeof(request->length);
    size_t header_moved = request->moved < header ? request->moved : header;
    size_t data_moved = request->moved - header_moved;
    bool length_known = connection->sends || header_moved == header;
    if (length_known && request->length > request->room)
        return EMSGSIZE;
    struct iovec parts[] = {
        {(char *)&request->length + header_moved, header - header_moved},
        {request->data + data_moved, length_known ? request->length - data_moved : 0},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    ssize_t count = connection->sends ? sendmsg(connection->socket, &message, MSG_NOSIGNAL)
                                      : recvmsg(connection->socket, &message, 0);
    if (count <= 0)
        return count == 0 ? ECONNRESET : errno;
    request->moved += (size_t)count;
    return 0;
}

int tcp_test(tcp_request *request, bool *done, size_t *bytes)
{
    tcp_connection *connection = request->connection;
    int error = 0;
    while (error == 0 && connection->completed != connection->posted) {
        tcp_request *oldest = &connection->requests[connection->completed % REQUESTS];
        error = move_some(oldest);
        connection->completed += is_complete(oldest);
    }
    *done = is_complete(request);
    if (!*done)
        return must_retry(error) ? 0 : error;
    *bytes = request->length;
    request->connection = NULL;
    return 0;
}

void tcp_close(tcp_connection *connection)
{
    close(connection->socket);
    free(connection);
}

void tcp_close_listener(tcp_listener *listener)
{
    for (int i = 0; i < CALLERS; i++)
        drop_caller(&listener->callers[i]);
    close(listener->socket);
    free(listener);
}
