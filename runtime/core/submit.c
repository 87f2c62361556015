/* From a public tensor to queued work: bounds, the order between streams, and copies to and from the host. */
#include "core/submit.h"

#include "base/dtype.h"
#include "base/size.h"
#include "base/versioned.h"
#include "core/buffer.h"
#include "core/context.h"
#include "core/graph.h"
#include "core/sync.h"

#include <inttypes.h>

xrun_status xr_span_resolve(xrun_context *context, const xrun_tensor *given_tensor, const char *role,
                            xr_span *span)
{
    if (given_tensor == NULL)
        return xr_fail(XRUN_ERROR_ARGUMENT, "%s is missing", role);
    xrun_tensor tensor;
    XR_TRY(XR_STRUCT_READ(xrun_tensor, &tensor, given_tensor));
    xr_buffer *buffer = xr_handle_find(&context->handles, tensor.buffer, XR_KIND_BUFFER);
    if (buffer == NULL)
        return xr_closed(role);
    if (!xr_dtype_is_valid(tensor.dtype))
        return xr_fail(XRUN_ERROR_ARGUMENT, "%s has no valid dtype (%d)", role, tensor.dtype);
    uint64_t element = xrun_dtype_size(tensor.dtype);
    uint64_t bytes = tensor.count * element;
    if (tensor.count > XR_BYTES_MAX || tensor.offset > buffer->bytes || bytes > buffer->bytes - tensor.offset)
        return xr_fail(
            XRUN_ERROR_ARGUMENT, "%s (%" PRIu64 " x %s at byte %" PRIu64 ") overruns its buffer of %s", role,
            tensor.count, xrun_dtype_name(tensor.dtype), tensor.offset, xr_size_format(buffer->bytes).text);
    *span = (xr_span){buffer->pointer + tensor.offset, tensor.count, bytes, tensor.dtype, buffer};
    if (((uintptr_t)span->pointer & (element - 1)) != 0)
        return xr_fail(XRUN_ERROR_ARGUMENT, "%s is not aligned for %s", role, xrun_dtype_name(tensor.dtype));
    return XRUN_OK;
}

xrun_status xr_require_no_capture(const xrun_context *context, const char *what)
{
    if (context->capture != NULL)
        return xr_fail(XRUN_ERROR_ARGUMENT, "%s is not possible during graph capture", what);
    return XRUN_OK;
}

void xr_buffer_renew(const xrun_context *context, xr_buffer *buffer)
{
    /* Every user came after the predecessors, so the users alone can stand for both. */
    if (buffer->users != 0) {
        buffer->predecessors = buffer->users;
        buffer->predecessors_since = context->streams.syncs;
    }
    buffer->users = 0;
}

xrun_status xr_buffer_order(xrun_context *context, xr_buffer *buffer, const xr_stream *stream)
{
    const xr_streams *streams = &context->streams;
    xr_stream_set bit = xr_stream_bit(stream);
    if (buffer->users & bit)
        return XRUN_OK;
    if (buffer->exclusive)
        xr_buffer_renew(context, buffer);
    xr_stream_set earlier = buffer->predecessors_since == streams->syncs ? buffer->predecessors & ~bit : 0;
    for (; earlier != 0; earlier &= earlier - 1) {
        int slot = __builtin_ctzll(earlier);
        const xr_stream *before = &streams->slots[streams->open >> slot & 1 ? slot : 0];
        XR_TRY(xr_stream_link(context, stream->native, before->native));
    }
    buffer->users |= bit;
    return XRUN_OK;
}

xrun_status xr_buffer_use(xrun_context *context, xr_buffer *buffer, const xr_stream *stream)
{
    return context->capture != NULL ? xr_capture_hold(context, buffer, stream)
                                    : xr_buffer_order(context, buffer, stream);
}

xrun_status xr_spans_use(xrun_context *context, const xr_span *spans, int count, xrun_stream stream_handle,
                         void **target)
{
    xr_stream *stream = NULL;
    XR_TRY(xr_stream_find(context, stream_handle, &stream));
    XR_TRY(xr_pace_launch(context));
    for (int i = 0; i < count; i++) {
        if (spans[i].buffer != NULL)
            XR_TRY(xr_buffer_use(context, spans[i].buffer, stream));
    }
    return xr_stream_target(context, stream, target);
}

xrun_status xr_submit_compute(xrun_context *context, xrun_stream stream, const struct xr_compute_op *op,
                              const xr_span *spans, int span_count)
{
    void *target = NULL;
    XR_TRY(xr_spans_use(context, spans, span_count, stream, &target));
    return context->backend->work.compute(context->backend, op, target);
}

xrun_status xrun_tensor_pointer(xrun_context *context, const xrun_tensor *tensor, void **pointer)
{
    XR_ENTER(context);
    XR_REQUIRE(pointer);
    xr_span span;
    XR_TRY(xr_span_resolve(context, tensor, "the tensor", &span));
    *pointer = span.pointer;
    /* Outside code that takes the pointer is expected to work behind the default stream. */
    return xr_buffer_use(context, span.buffer, &context->streams.slots[0]);
}

static xrun_status write_now(xrun_context *context, const xr_span *span, const void *source, void *stream)
{
    /* The driver would block on a busy stream, with no deadline. */
    if (span->bytes > XR_SMALL_WRITE_MAX)
        XR_TRY(xr_await_stream(context, stream));
    return context->backend->memory.write(context->backend, span->pointer, source, span->bytes, stream);
}

/* A replay has to find the data again, so the graph keeps a copy of it. */
static xrun_status write_captured(xrun_context *context, const xrun_tensor *tensor, const xr_span *span,
                                  const void *source, xrun_stream stream)
{
    xr_buffer *copy = NULL;
    XR_TRY(xr_buffer_create(context, span->bytes, &copy));
    xr_span whole = xr_span_of(copy);
    xrun_tensor kept = {sizeof(kept), .buffer = copy->handle, .count = span->count, .dtype = span->dtype};
    xrun_status status = write_now(context, &whole, source, context->streams.slots[0].native);
    if (status == XRUN_OK)
        status = xrun_tensor_copy(context, tensor, &kept, stream);
    xrun_buffer_drop(context, kept.buffer);
    return status;
}

xrun_status xrun_tensor_write(xrun_context *context, const xrun_tensor *tensor, const void *source,
                              xrun_stream stream)
{
    XR_ENTER(context);
    xr_span span;
    XR_TRY(xr_span_resolve(context, tensor, "the tensor", &span));
    if (span.bytes == 0)
        return XRUN_OK;
    XR_REQUIRE(source);
    if (context->capture != NULL)
        return write_captured(context, tensor, &span, source, stream);
    void *target = NULL;
    XR_TRY(xr_spans_use(context, &span, 1, stream, &target));
    return write_now(context, &span, source, target);
}

xrun_status xrun_tensor_read(xrun_context *context, const xrun_tensor *tensor, void *destination)
{
    XR_ENTER(context);
    xr_span span;
    XR_TRY(xr_span_resolve(context, tensor, "the tensor", &span));
    XR_TRY(xr_require_free_to_wait(context, "reading a tensor"));
    XR_TRY(xrun_sync(context));
    if (span.bytes == 0)
        return XRUN_OK;
    XR_REQUIRE(destination);
    return context->backend->memory.read(context->backend, destination, span.pointer, span.bytes,
                                         context->streams.slots[0].native);
}
