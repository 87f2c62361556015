/* Sets of CPUs, and their text forms. */
#ifndef XR_TOPOLOGY_CPUS_H
#define XR_TOPOLOGY_CPUS_H

#include "base/text.h"

#include <limits.h>

enum { XR_CPUS_MAX = 8192, XR_CPUS_WORD_BITS = sizeof(unsigned long) * CHAR_BIT };

/* Laid out as the kernel's affinity calls expect. */
typedef struct {
    unsigned long words[XR_CPUS_MAX / XR_CPUS_WORD_BITS];
} xr_cpus;

xr_cpus xr_cpus_all(void);
xr_cpus xr_cpus_and(const xr_cpus *a, const xr_cpus *b);
xr_cpus xr_cpus_or(const xr_cpus *a, const xr_cpus *b);
xr_cpus xr_cpus_without(const xr_cpus *a, const xr_cpus *b);
int xr_cpus_count(const xr_cpus *cpus);
bool xr_cpus_overlap(const xr_cpus *a, const xr_cpus *b);
bool xr_cpus_within(const xr_cpus *part, const xr_cpus *whole);

/* Reads "0-23,48-71". An empty text is the empty set. */
bool xr_cpus_parse_list(const char *text, xr_cpus *cpus);

/* Reads 32-bit groups, highest first: "000000ff,ffff0000" from sysfs or NCCL, "0xff,,0x1" from hwloc. */
bool xr_cpus_parse_mask(const char *text, xr_cpus *cpus);

void xr_text_add_cpus(xr_text *text, const xr_cpus *cpus);

/* The list in new memory, or NULL. */
char *xr_cpus_to_string(const xr_cpus *cpus);

/* The affinity mask of a thread; 0 is the calling one. False, with errno set, on failure. */
bool xr_cpus_of_thread(int thread, xr_cpus *cpus);
bool xr_cpus_set_thread(int thread, const xr_cpus *cpus);

#endif
