#include "net/log.h"

#include "net/abi.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The plugin ABI gives the logger no pointer of ours, so its state has to be static. */
static xrun_log_fn sink;
static void *sink_user;
static _Thread_local char warnings[384];

void xrun_net_set_log(xrun_log_fn log, void *user)
{
    sink = log;
    sink_user = user;
}

void xr_net_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    (void)subsystems, (void)file, (void)line;
    if (format == NULL || level == XR_ABI_LOG_TRACE)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    if (sink != NULL)
        sink(sink_user, message);
    if (level == XR_ABI_LOG_WARN) {
        /* When they do not all fit, the first ones stay: they tend to hold the root cause. */
        size_t used = strlen(warnings);
        snprintf(warnings + used, sizeof(warnings) - used, "%s%.*s", used ? "; " : ": ",
                 (int)strcspn(message, "\n"), message);
    }
}

void xr_net_log_begin(void)
{
    warnings[0] = '\0';
}

xrun_status xr_net_log_result(const char *call, int result)
{
    static const char *const names[] = {
        "ncclSuccess",         "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError",
        "ncclInvalidArgument", "ncclInvalidUsage",       "ncclRemoteError", "ncclInProgress",
    };
    if (result == 0)
        return XRUN_OK;
    if ((size_t)result >= XR_COUNT_OF(names))
        return xr_fail(XRUN_ERROR_BACKEND, "%s returned %d%s", call, result, warnings);
    return xr_fail(XRUN_ERROR_BACKEND, "%s returned %s%s", call, names[result], warnings);
}
