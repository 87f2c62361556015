/* NCCL's settings, read as NCCL reads them: a line that it would ignore must not count here either. */
#ifndef XR_NET_SETTINGS_H
#define XR_NET_SETTINGS_H

#include "base/text.h"

typedef struct {
    bool is_set;
    char value[4096];
} xr_setting;

xr_setting xr_setting_read(const char *name);

/* Adds a line to `notes` for each line of NCCL's files that does not do what its author will have meant. */
void xr_settings_review(int nccl_version, xr_text *notes);

#endif
