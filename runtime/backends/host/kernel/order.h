/* Which accesses of a launch are ordered before which: vector clocks, replayed from the log. */
#ifndef XR_HOST_KERNEL_ORDER_H
#define XR_HOST_KERNEL_ORDER_H

#include "backends/host/kernel/log.h"

typedef struct xr_order xr_order;

/* Sorts the log's events. Free the result after a failure too. */
xrun_status xr_order_build(xr_log_state *log, int ranks, uint64_t blocks, xr_order **order);
void xr_order_free(xr_order *order);

/* See xr_logged_access. */
uint32_t xr_order_depth(const xr_order *order, const xr_logged_access *access);

/* Those of `bytes` in the first access that are not ordered before the second, which is another block's. */
uint64_t xr_order_not_before(const xr_order *order, const xr_logged_access *first, uint64_t bytes,
                             const xr_logged_access *second);

/* These two are for an access to the windows of the log's own rank. */
bool xr_order_follows_start(const xr_order *order, const xr_logged_access *access);
uint64_t xr_order_not_before_end(const xr_order *order, const xr_logged_access *access);

#endif
