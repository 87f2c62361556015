/* The ends of connections over a plugin, their registered memory, and the requests queued on them. */
#ifndef XR_NET_ENDPOINT_H
#define XR_NET_ENDPOINT_H

#include "net/network.h"

struct xrun_net_request {
    TAILQ_ENTRY(xrun_net_request) link;
    xrun_net_region *region;
    xr_plugin_message message; /* once received, its size is what arrived */
    enum { XR_QUEUED, XR_MOVING, XR_FLUSHING, XR_DONE } state;
    void *native;
};

struct xrun_net_region {
    LIST_ENTRY(xrun_net_region) link;
    xrun_net_endpoint *endpoint;
    xrun_net_buffer buffer;
    void *native;
    int requests;
};

struct xrun_net_endpoint {
    TAILQ_ENTRY(xrun_net_endpoint) link;
    xrun_net *net;
    xr_plugin_role role;
    int device;
    void *native;                /* NULL until it is connected */
    xrun_net_endpoint *listener; /* of a receiver that is not connected yet */
    /* A sender's own copy, since plugins keep the state of a connection attempt in it. */
    _Alignas(16) unsigned char handle[XRUN_NET_HANDLE_BYTES];
    LIST_HEAD(, xrun_net_region) regions;
    TAILQ_HEAD(, xrun_net_request) unfinished; /* oldest first */
    TAILQ_HEAD(, xrun_net_request) finished;   /* until the caller has been told */
    char failure[512];                         /* once it is set, the endpoint can only be closed */
};

/* Gives each endpoint a turn. A failure stays with its endpoint, for whoever waits on that one. */
void xr_net_progress(xrun_net *net);
xrun_status xr_endpoint_status(const xrun_net_endpoint *endpoint);

/* One step of a wait that began at `start`: XRUN_ERROR_TIMEOUT, naming `what`, once it has been too long. */
xrun_status xr_net_keep_waiting(const xrun_net *net, double start, const char *what);

/* Posts and tests a connected endpoint's requests, in order. */
xrun_status xr_requests_progress(xrun_net_endpoint *endpoint);
void xr_requests_discard(xrun_net_endpoint *endpoint);

/* xrun_net_wait, which also ends if `partner` fails: the other end, where this process has it. */
xrun_status xr_request_wait(xrun_net_request *request, const xrun_net_endpoint *partner, uint64_t *bytes);

/* Both ends of a device's connection to itself. */
typedef struct {
    xrun_net_endpoint *listener;
    xrun_net_endpoint *sender;
    xrun_net_endpoint *receiver;
} xr_net_loop;

/* Waits until it is connected. Close it after a failure too. */
xrun_status xr_net_loop_open(xrun_net *net, int device, xr_net_loop *loop);

/* Returns `status`, with its message, if that is a failure, and else how closing went. */
xrun_status xr_net_loop_close(xr_net_loop *loop, xrun_status status);

#endif
