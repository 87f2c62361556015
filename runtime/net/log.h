/* The logger that plugins are given. It also keeps their warnings, to say why a call failed. */
#ifndef XR_NET_LOG_H
#define XR_NET_LOG_H

#include "base/status.h"

void xr_net_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
    XR_PRINTF(5);

/* Forgets this thread's warnings. Call it before each call into a plugin. */
void xr_net_log_begin(void);

/* Turns a plugin's result into a status, with the warnings since xr_net_log_begin as the cause. */
xrun_status xr_net_log_result(const char *call, int result);

#endif
