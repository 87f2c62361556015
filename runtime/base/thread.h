#ifndef XR_BASE_THREAD_H
#define XR_BASE_THREAD_H

#include <pthread.h>

/* pthread_create, but signals are the program's: neither the thread nor those that it starts take any. */
int xr_thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

#endif
