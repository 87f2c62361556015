#include "base/clock.h"

#include <time.h>
#include <xrun/xrun.h>

int64_t xr_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * XR_SECOND + now.tv_nsec;
}

void xr_sleep_ns(int64_t duration)
{
    struct timespec span = {.tv_sec = duration / XR_SECOND, .tv_nsec = duration % XR_SECOND};
    nanosleep(&span, NULL);
}

double xrun_now(void)
{
    return (double)xr_clock_ns() / (double)XR_SECOND;
}
