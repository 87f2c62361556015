/*
 * Messages between rank 0 and each other rank, for the prompt and the test runner. They do not depend on a
 * communicator, so they still flow when one has failed, and waiting for them never times out by itself.
 */
#ifndef XR_CLI_LINK_H
#define XR_CLI_LINK_H

#include <stdbool.h>
#include <stddef.h>

/* False if the peer has gone. */
bool xr_link_send(int peer, const void *message, size_t bytes);

/* True once xr_link_receive has something to do; false after `seconds` or a moment, whichever is less. */
bool xr_link_wait(int peer, double seconds);

/* A message for the caller to free, or NULL if the peer has gone. */
void *xr_link_receive(int peer, size_t *bytes);

#endif
