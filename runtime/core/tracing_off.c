/* The tracing hooks in a build without the tracer. */
#include "core/tracing.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
void xr_tracing_begin(xrun_context *context, const xr_traced_work *work)
{
}
void xr_tracing_end(xrun_context *context, const xr_traced_work *work, xrun_status status)
{
}
void xr_tracing_window(xrun_context *context, struct xr_comm *comm, xr_window_event event, uint64_t id,
                       uint64_t bytes, const xrun_pool_stats *pool)
{
}
void xr_tracing_graph_closing(xrun_context *context, struct xr_graph *graph)
{
}
void xr_tracing_comm_closing(xrun_context *context, struct xr_comm *comm)
{
}
void xr_tracing_shutdown(xrun_context *context)
{
}
