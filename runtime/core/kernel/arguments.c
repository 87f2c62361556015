#include "core/kernel/arguments.h"

#include "core/comm/comm.h"
#include "core/memory/workspace.h"

#include <inttypes.h>
#include <math.h>

static const char *kind_name(xrun_argument_kind kind)
{
    static const char *const names[] = {"of no known kind", "a tensor", "a communicator", "a number",
                                        "a number",         "a number", "a boolean"};
    return names[kind < 0 || kind > XRUN_ARGUMENT_BOOLEAN ? 0 : kind];
}

static xrun_status refuse_kind(const char *expected, const xrun_argument *given)
{
    return xr_fail(XRUN_ERROR_ARGUMENT, "it must be %s, not %s", expected, kind_name(given->kind));
}

static xr_kernel_argument describe_tensor(const xr_span *span)
{
    const xr_buffer *buffer = span->buffer;
    xr_kernel_argument argument = {{span->pointer}, span->count,  span->bytes,          span->dtype,
                                   buffer->window,  buffer->comm, 2 * buffer->window_id};
    if (buffer->kind == XR_BUFFER_WORKSPACE) {
        const xr_workspace *workspace = (const void *)((const char *)buffer - offsetof(xr_workspace, buffer));
        argument.memory = &workspace->memory;
        argument.memory_id = 2 * (uint64_t)workspace->id + 1;
    }
    return argument;
}

static xrun_status check_element(xr_parameter parameter, const xr_span *span)
{
    if (parameter.dtype != 0 && parameter.dtype != span->dtype)
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be a tensor of %s, not of %s",
                       xrun_dtype_name(parameter.dtype), xrun_dtype_name(span->dtype));
    if (parameter.dtype == 0 && parameter.bytes != 0 && parameter.bytes != xrun_dtype_size(span->dtype))
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be a tensor of a %d-bit dtype, not of %s",
                       8 * parameter.bytes, xrun_dtype_name(span->dtype));
    if (((uintptr_t)span->pointer & (parameter.alignment - 1U)) != 0)
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must start at a multiple of %d bytes", parameter.alignment);
    return XRUN_OK;
}

static xrun_status resolve_tensor(xrun_context *context, const xr_kernel_op *op, int index,
                                  const xrun_argument *given, xr_span *span)
{
    xr_parameter parameter = op->program->parameters[index];
    bool wants_window = parameter.kind == XR_PARAMETER_WINDOW;
    if (given->kind != XRUN_ARGUMENT_TENSOR)
        return refuse_kind(wants_window ? "a window" : "a tensor", given);
    XR_TRY(xr_span_resolve(context, given->tensor, "the tensor", span));
    XR_TRY(check_element(parameter, span));
    span->written = !parameter.is_const;
    const xr_buffer *buffer = span->buffer;
    op->arguments[index] = describe_tensor(span);
    const xr_symmetric *memory = op->arguments[index].memory;
    if (!wants_window)
        return XRUN_OK;
    if (memory == NULL)
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be a window, not a tensor that only this rank has");
    if (op->comm != NULL && buffer->comm != op->comm)
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be a window of %s, not of %s", op->comm->channel.name,
                       buffer->comm->channel.name);
    /* A tensor that wraps the address of a peer's part. */
    if ((uintptr_t)span->pointer - (uintptr_t)memory->local > memory->bytes)
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be this rank's part of a window, not a peer's");
    return XRUN_OK;
}

/* A long double holds every 64-bit integer and every double, on x86-64 and on aarch64. */
static long double value_of(const xrun_argument *given)
{
    if (given->kind == XRUN_ARGUMENT_NUMBER)
        return given->number;
    return given->kind == XRUN_ARGUMENT_SIGNED ? (long double)given->signed_integer
                                               : (long double)given->unsigned_integer;
}

static xrun_status encode_integer(xr_parameter parameter, long double value, uint64_t *bits)
{
    bool is_signed = parameter.kind == XR_PARAMETER_SIGNED;
    uint64_t most =
        parameter.kind == XR_PARAMETER_BOOL ? 1 : UINT64_MAX >> (64 - 8 * parameter.bytes + is_signed);
    int64_t least = is_signed ? -(int64_t)most - 1 : 0;
    if (value >= least && value <= most) {
        *bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
        if (value < 0 ? (int64_t)*bits == value : *bits == value)
            return XRUN_OK;
    }
    return xr_fail(XRUN_ERROR_ARGUMENT,
                   "it must be a whole number from %" PRId64 " to %" PRIu64 ", not %.*Lg", least, most,
                   value == floorl(value) ? 20 : 14, value);
}

static xrun_status encode_float(xrun_dtype dtype, double value, uint64_t *bits)
{
    /* Half a step above the largest finite value. */
    static const double limits[] = {
        [XRUN_E4M3] = 464,        [XRUN_E5M2] = 61440,         [XRUN_F16] = 65520,
        [XRUN_BF16] = 0x1.FFp127, [XRUN_F32] = 0x1.FFFFFFp127, [XRUN_F64] = INFINITY};
    if (isfinite(value) && fabs(value) >= limits[dtype])
        return xr_fail(XRUN_ERROR_ARGUMENT, "it must be within the range of %s, not %.14g",
                       xrun_dtype_name(dtype), value);
    return xrun_encode(dtype, &value, bits, 1);
}

static xrun_status resolve_scalar(xr_parameter parameter, const xrun_argument *given, uint64_t *bits)
{
    if (given->kind < XRUN_ARGUMENT_NUMBER ||
        given->kind > (parameter.kind == XR_PARAMETER_BOOL ? XRUN_ARGUMENT_BOOLEAN : XRUN_ARGUMENT_UNSIGNED))
        return refuse_kind("a number", given);
    if (parameter.kind != XR_PARAMETER_FLOAT)
        return encode_integer(parameter, value_of(given), bits);
    return encode_float(parameter.dtype, (double)value_of(given), bits);
}

static xrun_status name_parameter(const xr_program *program, int index, xrun_status status)
{
    const char *name = program->parameter_names[index];
    if (status == XRUN_OK)
        return XRUN_OK;
    return xr_fail(status, "parameter %d%s%s%s of %s: %s", index + 1, name[0] ? " (" : "", name,
                   name[0] ? ")" : "", program->name, xr_error_message());
}

static xrun_status refuse_count(const xr_program *program, int count)
{
    char names[1024];
    xr_text text = xr_text_over(names, sizeof(names));
    for (int i = 0; i < program->parameter_count; i++)
        xr_text_add(&text, "%s%s", i > 0 ? ", " : "", program->parameter_names[i]);
    return xr_fail(XRUN_ERROR_ARGUMENT, "%s(%s) takes %d argument%s, not %d", program->name, names,
                   program->parameter_count, program->parameter_count == 1 ? "" : "s", count);
}

xrun_status xr_arguments_resolve(xrun_context *context, xr_kernel_op *op, const xrun_argument *arguments,
                                 int count, xr_span *spans)
{
    const xr_program *program = op->program;
    if (count != program->parameter_count || (count > 0 && arguments == NULL))
        return refuse_count(program, arguments == NULL ? 0 : count);
    /* The communicator comes first, as the windows must be its own. */
    if (program->comm_index >= 0) {
        const xrun_argument *given = &arguments[program->comm_index];
        if (given->kind != XRUN_ARGUMENT_COMM)
            return name_parameter(program, program->comm_index, refuse_kind("a communicator", given));
        XR_TRY(xr_comm_begin(context, given->comm, &op->comm));
    }
    for (int i = 0; i < count; i++) {
        xr_parameter parameter = program->parameters[i];
        xrun_status status = XRUN_OK;
        spans[i] = (xr_span){0};
        op->arguments[i] = (xr_kernel_argument){0};
        if (parameter.kind == XR_PARAMETER_POINTER || parameter.kind == XR_PARAMETER_WINDOW)
            status = resolve_tensor(context, op, i, &arguments[i], &spans[i]);
        else if (parameter.kind != XR_PARAMETER_COMM)
            status = resolve_scalar(parameter, &arguments[i], &op->arguments[i].scalar);
        XR_TRY(name_parameter(program, i, status));
    }
    return XRUN_OK;
}
