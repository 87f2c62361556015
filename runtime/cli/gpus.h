/* Looks at the GPUs from a child process, because an initialised CUDA driver does not survive fork. */
#ifndef XR_CLI_GPUS_H
#define XR_CLI_GPUS_H

#include "board.h"

enum { XR_BUS_ID_BYTES = 32 };

typedef struct {
    int count;
    char bus_ids[XR_MAX_RANKS][XR_BUS_ID_BYTES];
    char problem[1024]; /* empty if all is well */
} xr_gpus;

/* Finding no GPU is a problem only if one is `required`. */
void xr_gpus_probe(bool required, xr_gpus *gpus);

#endif
