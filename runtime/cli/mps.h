/*
 * A private MPS daemon, which lets ranks that share a GPU run at the same time. A keeper process starts it,
 * and stops it when the launcher and the ranks are gone, however they went.
 */
#ifndef XR_CLI_MPS_H
#define XR_CLI_MPS_H

#include <sys/types.h>

/* Starts the daemon if it is wanted, and sets the environment for the ranks. Warns if that fails. */
void xr_mps_start(int ranks, int gpus);

/* The keeper's process, or 0. */
pid_t xr_mps_keeper(void);

/* Returns when the daemon and its folders are gone. */
void xr_mps_stop(void);

#endif
