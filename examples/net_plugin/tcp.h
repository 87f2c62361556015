/*
 * One-way, ordered messages over TCP, in the shape that NCCL wants: no call blocks, and one that cannot
 * finish yet succeeds with a NULL result and is made again. Each call returns 0 or an errno value.
 */
#ifndef TCP_H
#define TCP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tcp_listener tcp_listener;
typedef struct tcp_connection tcp_connection;
typedef struct tcp_request tcp_request;

/* What NCCL carries from the receiver to the sender. */
typedef struct {
    struct sockaddr_in address;
    uint64_t token; /* tells the sender from anything else that finds the port */
    int attempt;    /* the sender's socket while it connects, and else -1 */
} tcp_handle;

int tcp_listen(struct in_addr address, tcp_handle *handle, tcp_listener **listener);
int tcp_connect(tcp_handle *handle, tcp_connection **sender);
int tcp_accept(tcp_listener *listener, tcp_connection **receiver);

/* Queues a send or a receive, whichever the connection is for. NULL if the queue is full. */
tcp_request *tcp_post(tcp_connection *connection, void *data, size_t bytes);

/* Moves data. Once done, `bytes` is the message's size and the request is gone. */
int tcp_test(tcp_request *request, bool *done, size_t *bytes);

void tcp_close(tcp_connection *connection);
void tcp_close_listener(tcp_listener *listener);

#endif
