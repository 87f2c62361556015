/* What a public call needs to put rank-local work on a stream: the lock, its operands, and the queue. */
#ifndef XR_CORE_SUBMIT_H
#define XR_CORE_SUBMIT_H

#include "base/status.h"

struct xr_compute_op;

/* Takes the context's lock, which nests. Gives NULL, with an error recorded, if there is no open context. */
xrun_context *xr_enter(xrun_context *context);
void xr_leave(xrun_context *const *entered);

/* Holds the lock until the enclosing block ends. `entered_` is NULL if there is no open context. */
#define XR_LOCK(context) xrun_context *const entered_ __attribute__((cleanup(xr_leave))) = xr_enter(context)

/* The first statement of a public function that returns a status. */
#define XR_ENTER(context)                                                                                    \
    XR_LOCK(context);                                                                                        \
    if (entered_ == NULL)                                                                                    \
    return (context) == NULL ? XRUN_ERROR_ARGUMENT : XRUN_ERROR_CLOSED

/* A tensor that has been checked against its buffer. */
typedef struct {
    char *pointer;
    uint64_t count;
    uint64_t bytes;
    xrun_dtype dtype;
    struct xr_buffer *buffer;
} xr_span;

/* `role` names the tensor in errors: "the destination". */
xrun_status xr_span_resolve(xrun_context *context, const xrun_tensor *tensor, const char *role,
                            xr_span *span);

static inline bool xr_spans_overlap(const xr_span *a, const xr_span *b)
{
    uintptr_t start_a = (uintptr_t)a->pointer;
    uintptr_t start_b = (uintptr_t)b->pointer;
    return a->buffer != NULL && b->buffer != NULL && a->bytes != 0 && b->bytes != 0 &&
           start_a < start_b + b->bytes && start_b < start_a + a->bytes;
}

/* Queues or captures `op`. `spans` lists the memory that it touches; zeroed entries are skipped. */
xrun_status xr_submit_compute(xrun_context *context, xrun_stream stream, const struct xr_compute_op *op,
                              const xr_span *spans, int span_count);

/* Fails if a graph is being captured, for a call that is about to wait. `what` names the call. */
xrun_status xr_require_no_capture(const xrun_context *context, const char *what);

/* Passes a warning to the embedder's log, if there is one. */
void xr_log(const xrun_context *context, const char *format, ...) XR_PRINTF(2);

#endif
