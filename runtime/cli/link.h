/*
 * Messages between rank 0 and each other rank, for the prompt and the test runner. They do not depend on a
 * communicator, so they still flow when one has failed, and waiting for them never times out by itself.
 */
#ifndef XR_CLI_LINK_H
#define XR_CLI_LINK_H

#include <stdbool.h>
#include <stddef.h>

/* In the launcher, before it forks. */
bool xr_links_create(int ranks);

/* Closes the ends that belong to other ranks; with -1, all of them. */
void xr_links_keep(int rank);

/* False if the peer has gone. */
bool xr_link_send(int peer, const void *message, size_t bytes);

/* True once xr_link_receive will not block; false after `seconds` (never, if negative) or on a signal. */
bool xr_link_wait(int peer, double seconds);

/* A message for the caller to free, or NULL if the peer has gone. */
void *xr_link_receive(int peer, size_t *bytes);

#endif
