/* Puts one network through every step, in a child process. */
#ifndef XR_NET_PROBE_H
#define XR_NET_PROBE_H

#include "net/child.h"
#include "net/network.h"

enum { XR_NET_GDR_ROWS_MAX = 512 };

typedef struct {
    xrun_net_verdict verdict;
    char why[1536];
    xr_net_facts facts;
    xrun_net_speed speeds[XR_NET_DEVICES_MAX];
    bool inside_cuda; /* a crash or hang at such a time is not the network's */
    int gdr_count;
    xrun_net_gdr gdr[XR_NET_GDR_ROWS_MAX];
    char gdr_why[384];
    xr_child_outcome outcome;
} xr_net_report;

/* Sets the verdict, with the current error as its cause. */
void xr_net_report_verdict(xr_net_report *report, xrun_net_verdict verdict);

/* Fails only if the probe could not be run. */
xrun_status xr_net_probe(const xr_net_source *source, const xr_net_options *options, bool with_gdr,
                         xr_net_report *report);

#endif
