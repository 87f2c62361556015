/* Small helpers for processes, signals and descriptors. */
#ifndef XR_CLI_PROCESS_H
#define XR_CLI_PROCESS_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>
#include <time.h>

#define XR_SIGNAL_STATUS(number) (128 + (number))

/* Zeroed memory that forked children share. It has no name, so nothing can be left behind. NULL on failure.
 */
void *xr_shared_memory(size_t bytes);

/* Forks, without leaving buffered output for both processes to write. */
pid_t xr_fork(void);

/* A child that cleans up after its parent: it shrugs off signals, and goes on when its socket closes. */
typedef struct {
    pid_t pid; /* 0 for none */
    int socket;
} xr_helper;

/* `body` gets the other end of the socket, and returns an exit status. */
bool xr_helper_start(xr_helper *helper, const char *name, int (*body)(int socket));

/* Returns its status as waitpid gives it, or 0 if there is no helper. */
int xr_helper_stop(xr_helper *helper);

/* Waits for a child, and kills it after `seconds`. Returns the status as waitpid gives it. */
int xr_wait_or_kill(pid_t child, double seconds);

/* Kills and reaps every child but `spared`. In a subreaper that takes all descendants. */
void xr_kill_children(pid_t spared);

/* Points a standard descriptor at /dev/null. */
void xr_silence(int fd);

/* Both carry on after a signal. False on an error, or at the end of the input. */
bool xr_write_all(int fd, const void *data, size_t bytes);
bool xr_read_all(int fd, void *data, size_t bytes);

/* Unlike SIG_IGN, this handler does not pass on to the programs that the process starts. */
void xr_ignore_signal(int number);

void xr_handle_signal(int number, void (*handler)(int), int flags);

/* SIGINT, SIGTERM and, unless nohup has turned it off, SIGHUP. */
sigset_t xr_ending_signals(void);
void xr_handle_ending_signals(void (*handler)(int), int flags);

struct timespec xr_duration(double seconds);

/* The CLOCK_REALTIME moment that timed waits of POSIX threads take. */
struct timespec xr_moment_after(double seconds);

/* May return early on a signal. */
void xr_pause(double seconds);

#endif
