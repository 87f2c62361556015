/* What the launcher and its ranks share: who is launching, and how the job has ended. */
#ifndef XR_CLI_BOARD_H
#define XR_CLI_BOARD_H

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#define XR_MAX_RANKS 64

#define XR_SIGNAL_STOP (SIGRTMIN + 0)     /* to a rank: end in good order */
#define XR_SIGNAL_CANCEL (SIGRTMIN + 1)   /* to a rank: give up the prompt's current chunk */
#define XR_SIGNAL_NUDGE (SIGRTMIN + 2)    /* to a rank's main thread: raise an error in Lua */
#define XR_SIGNAL_RANK_HIT (SIGRTMIN + 3) /* to the launcher: the sender got the signal in the value */

typedef struct {
    pid_t launcher;          /* 0 in a process that has none */
    atomic_int status;       /* of the first failure, and so of the job */
    atomic_int failed_rank;  /* whose failure that was; -1 for a signal to the launcher */
    atomic_bool explained;   /* the job's one message has been printed */
    atomic_bool cut_short;   /* the failure ended other ranks early */
    atomic_bool grace_spent; /* ranks that are told to stop have had their time already */
    atomic_bool at_prompt;   /* Ctrl-C cancels a chunk instead of ending the job */
} xr_board;

/* Private to the process until xr_board_share. */
xr_board *xr_board_get(void);

/* Makes the calling process the launcher, and the board common to the children that it forks. */
bool xr_board_share(void);

/* True in a rank whose launcher is still there. Async-signal-safe, as is xr_board_fail. */
bool xr_board_has_launcher(void);

/* Records a failure unless one came earlier, and wakes the launcher. True if this one is the first. */
bool xr_board_fail(int rank, int status);

/* Prints "xrun: MESSAGE" unless the job's ending has been explained already. */
void xr_board_explain(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
