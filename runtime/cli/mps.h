/*
 * A private MPS daemon, which lets ranks that share a GPU run at the same time. A keeper process starts it,
 * and stops it when the launcher and the ranks are gone, however they went.
 */
#ifndef XR_CLI_MPS_H
#define XR_CLI_MPS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    char path[80]; /* empty for none */
} xr_mps_folder;

/* Whether the user has turned MPS off, or runs a daemon. */
bool xr_mps_is_users_choice(void);

/* Starts the daemon if it is wanted, and sets the environment for the ranks. Warns if that fails. */
void xr_mps_start(int ranks, int gpus);

/* For ranks that another launcher has started: where this process's daemon is, and how the others use it. */
xr_mps_folder xr_mps_own_folder(void);
void xr_mps_use(const xr_mps_folder *folder);

/* The keeper's process, or 0. */
pid_t xr_mps_keeper(void);

/* Returns when the daemon and its folders are gone. */
void xr_mps_stop(void);

#endif
