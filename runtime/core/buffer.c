#include "core/buffer.h"

#include "base/size.h"
#include "base/versioned.h"
#include "core/context.h"
#include "core/graph.h"
#include "core/pool.h"
#include "core/sync.h"

static void destroy(xrun_context *context, xr_buffer *buffer, bool drained)
{
    xr_backend *backend = context->backend;
    if (buffer->kind == XR_BUFFER_LOCAL && drained) {
        backend->memory.free(backend, buffer->pointer, buffer->bytes);
        context->allocated_bytes -= buffer->bytes;
    } else if (buffer->kind == XR_BUFFER_PINNED && drained) {
        if (backend->memory.unpin != NULL)
            backend->memory.unpin(backend, buffer->pointer);
        if (buffer->release != NULL)
            buffer->release(buffer->release_user);
    }
    xr_list_remove(&buffer->link);
    free(buffer);
}

void xr_buffers_reap(xrun_context *context)
{
    bool idle = false;
    if (context->retired.first == NULL || context->capture != NULL ||
        xr_streams_query(context, &idle) != XRUN_OK || !idle)
        return;
    XR_LIST_FOR_EACH (xr_buffer, buffer, &context->retired)
        destroy(context, buffer, true);
}

void xr_buffers_close_all(xrun_context *context, bool drained)
{
    XR_LIST_FOR_EACH (xr_buffer, buffer, &context->retired)
        destroy(context, buffer, drained);
    XR_LIST_FOR_EACH (xr_buffer, buffer, &context->buffers)
        destroy(context, buffer, drained);
}

/* Nothing names the buffer any more, but queued work may still touch it. */
static void retire(xrun_context *context, xr_buffer *buffer)
{
    if (buffer->kind == XR_BUFFER_WINDOW) {
        xr_pool_take_back(buffer);
        return;
    }
    xr_list_remove(&buffer->link);
    xr_list_push(&context->retired, &buffer->link);
    xr_buffers_reap(context);
}

static void remove_handle(xrun_context *context, xr_buffer *buffer)
{
    xr_handle_remove(&context->handles, buffer->handle);
    buffer->handle = 0;
}

void xr_buffer_unpin(xrun_context *context, xr_buffer *buffer)
{
    if (--buffer->pins > 0 || buffer->kind == XR_BUFFER_WORKSPACE)
        return;
    if (buffer->dropped && buffer->handle != 0)
        remove_handle(context, buffer);
    if (buffer->handle == 0)
        retire(context, buffer);
}

xrun_status xrun_buffer_close(xrun_context *context, xrun_buffer buffer_handle)
{
    XR_ENTER(context);
    xr_buffer *buffer = xr_handle_find(&context->handles, buffer_handle, XR_KIND_BUFFER);
    if (buffer == NULL)
        return XRUN_OK;
    if (buffer->kind == XR_BUFFER_WORKSPACE)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a workspace's buffer closes with the workspace");
    if (buffer->pins > 0 && buffer->kind != XR_BUFFER_WINDOW) {
        buffer->dropped = false;
        xr_graphs_orphan(context, buffer_handle);
    }
    remove_handle(context, buffer);
    if (buffer->pins == 0)
        retire(context, buffer);
    return XRUN_OK;
}

void xrun_buffer_drop(xrun_context *context, xrun_buffer buffer_handle)
{
    XR_LOCK(context);
    xr_buffer *buffer =
        entered_ == NULL ? NULL : xr_handle_find(&context->handles, buffer_handle, XR_KIND_BUFFER);
    if (buffer == NULL || buffer->comm != NULL)
        return;
    buffer->dropped = true;
    buffer->pins++;
    xr_buffer_unpin(context, buffer);
}

xrun_status xr_require_size(const char *what, uint64_t bytes)
{
    if (bytes > XR_BYTES_MAX)
        return xr_fail(XRUN_ERROR_MEMORY, "%s of %s is beyond the largest, %s", what,
                       xr_size_format(bytes).text, xr_size_format(XR_BYTES_MAX).text);
    return XRUN_OK;
}

/* Borrowed, until the caller says otherwise. */
static xrun_status add_buffer(xrun_context *context, void *pointer, uint64_t bytes, xr_buffer **result)
{
    XR_TRY(xr_require_size("a buffer", bytes));
    XR_TRY(xr_handle_reserve(&context->handles, 1));
    xr_buffer *buffer = malloc(sizeof(*buffer));
    if (buffer == NULL)
        return xr_out_of_memory();
    *buffer = (xr_buffer){.kind = XR_BUFFER_BORROWED, .pointer = pointer, .bytes = bytes};
    buffer->handle = xr_handle_add(&context->handles, XR_KIND_BUFFER, buffer);
    xr_list_push(&context->buffers, &buffer->link);
    *result = buffer;
    return XRUN_OK;
}

static xrun_status allocate(xrun_context *context, uint64_t bytes, void **pointer)
{
    xr_backend *backend = context->backend;
    void *stream = context->streams.slots[0].native;
    xr_buffers_reap(context);
    xrun_status status = backend->memory.allocate(backend, bytes, stream, pointer);
    if (status != XRUN_ERROR_MEMORY || context->retired.first == NULL || context->capture != NULL)
        return status;
    XR_TRY(xr_await_all(context));
    xr_buffers_reap(context);
    return backend->memory.allocate(backend, bytes, stream, pointer);
}

xrun_status xr_buffer_create(xrun_context *context, uint64_t bytes, xr_buffer **buffer_out)
{
    xr_buffer *buffer = NULL;
    void *pointer = NULL;
    XR_TRY(add_buffer(context, NULL, bytes, &buffer));
    xrun_status status = allocate(context, bytes, &pointer);
    if (status != XRUN_OK) {
        remove_handle(context, buffer);
        destroy(context, buffer, true);
        return status;
    }
    buffer->kind = XR_BUFFER_LOCAL;
    buffer->pointer = pointer;
    buffer->users = xr_stream_bit(&context->streams.slots[0]); /* which zeroes it */
    xr_buffer_renew(context, buffer);
    context->allocated_bytes += bytes;
    *buffer_out = buffer;
    return XRUN_OK;
}

xrun_status xrun_buffer_create(xrun_context *context, uint64_t bytes, xrun_buffer *buffer_handle)
{
    XR_ENTER(context);
    XR_REQUIRE(buffer_handle);
    xr_buffer *buffer = NULL;
    XR_TRY(xr_buffer_create(context, bytes, &buffer));
    *buffer_handle = buffer->handle;
    return XRUN_OK;
}

xrun_status xrun_buffer_wrap(xrun_context *context, void *pointer, uint64_t bytes, xrun_buffer *buffer_handle)
{
    XR_ENTER(context);
    XR_REQUIRE(pointer);
    XR_REQUIRE(buffer_handle);
    xr_buffer *buffer = NULL;
    XR_TRY(add_buffer(context, pointer, bytes, &buffer));
    *buffer_handle = buffer->handle;
    return XRUN_OK;
}

xrun_status xrun_buffer_wrap_host(xrun_context *context, void *pointer, uint64_t bytes,
                                  xrun_release_fn release, void *user, xrun_buffer *buffer_handle)
{
    XR_ENTER(context);
    XR_REQUIRE(pointer);
    XR_REQUIRE(buffer_handle);
    xr_buffer *buffer = NULL;
    xr_backend *backend = context->backend;
    XR_TRY(add_buffer(context, pointer, bytes, &buffer));
    xrun_status status = backend->memory.pin == NULL ? XRUN_OK : backend->memory.pin(backend, pointer, bytes);
    if (status != XRUN_OK) {
        remove_handle(context, buffer);
        destroy(context, buffer, true);
        return status;
    }
    buffer->kind = XR_BUFFER_PINNED;
    buffer->release = release;
    buffer->release_user = user;
    *buffer_handle = buffer->handle;
    return XRUN_OK;
}
