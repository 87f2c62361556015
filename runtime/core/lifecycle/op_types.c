#include "core/lifecycle/op_types.h"
#include "core/gemm/types.h"
#include "core/kernel/launch.h"
#include "core/memory/types.h"
#include "core/ops/types.h"

#include <string.h>

/* A call without arguments, such as a barrier, needs no line. */
static const xr_op_type *const types[XR_OPERATION_COUNT] = {
    [XR_ALL_REDUCE] = &xr_collective_type,
    [XR_ALL_GATHER] = &xr_collective_type,
    [XR_REDUCE_SCATTER] = &xr_collective_type,
    [XR_BROADCAST] = &xr_collective_type,
    [XR_REDUCE] = &xr_collective_type,
    [XR_GATHER] = &xr_collective_type,
    [XR_SCATTER] = &xr_collective_type,
    [XR_ALL_TO_ALL] = &xr_collective_type,
    [XR_GEMM_ALLREDUCE] = &xr_gemm_type,
    [XR_GEMM_REDUCESCATTER] = &xr_gemm_type,
    [XR_ALLGATHER_GEMM] = &xr_gemm_type,
    [XR_CALL_UNEVEN_ALL_TO_ALL] = &xr_uneven_all_to_all_type,
    [XR_CALL_REPLAY] = &xr_replay_type,
    [XR_CALL_WINDOW] = &xr_window_type,
    [XR_CALL_RESERVE] = &xr_pool_size_type,
    [XR_CALL_LIMIT] = &xr_pool_size_type,
    [XR_CALL_FREEZE] = &xr_pool_freeze_type,
    [XR_CALL_TRIM] = &xr_pool_trim_type,
    [XR_CALL_WORKSPACE] = &xr_workspace_type,
    [XR_CALL_TUNE] = &xr_tune_type,
    [XR_CALL_TUNE_COLLECTIVES] = &xr_pool_size_type,
    [XR_KERNEL] = &xr_kernel_type,
};

void xr_signature_describe(xr_text *text, const void *signature)
{
    const xr_signature *call = signature;
    const xr_op_type *type = types[call->operation];
    if (call->operation == XR_CALL_WINDOW && call->pool.call[0] != '\0')
        xr_text_add(text, "%.*s(", (int)sizeof(call->pool.call), call->pool.call);
    else
        xr_text_add(text, "%s(", xr_operation_name(call->operation));
    if (type != NULL && type->describe != NULL)
        type->describe(text, call);
    xr_text_add(text, "%s%s%s", call->flags & XR_SIGNED_IN_PLACE ? ", in place" : "",
                call->flags & XR_SIGNED_BIAS ? ", bias" : "",
                call->flags & XR_SIGNED_F32_RESIDUAL ? ", f32 residual"
                : call->flags & XR_SIGNED_RESIDUAL   ? ", residual"
                                                     : "");
    if (call->flags & XR_SIGNED_NORM)
        xr_text_add(text, ", norm%s with eps %.7g",
                    call->flags & XR_SIGNED_NORM_TO_NVFP4  ? " to nvfp4"
                    : call->flags & XR_SIGNED_NORM_TO_E4M3 ? " to e4m3"
                                                           : "",
                    (double)call->norm_eps);
    xr_text_add(text, "%s)%s", call->flags & XR_SIGNED_REQUIRED ? ", required" : "",
                call->flags & XR_SIGNED_CAPTURED ? " in a graph" : "");
}

static const char *difference(const xr_signature *a, const xr_signature *b)
{
    if (a->operation != b->operation)
        return "op, or the order of calls does";
    if ((a->flags ^ b->flags) & XR_SIGNED_CAPTURED)
        return "graph capture";
    if (a->dtype != b->dtype)
        return "dtype";
    if ((a->flags ^ b->flags) & XR_SIGNED_BIAS)
        return "the bias, which all ranks pass, and which is added once";
    if ((a->flags ^ b->flags) & (XR_SIGNED_NORM | XR_SIGNED_NORM_TO_NVFP4 | XR_SIGNED_NORM_TO_E4M3))
        return "the norm";
    if ((a->flags & XR_SIGNED_NORM) && a->norm_eps != b->norm_eps)
        return "the norm's eps";
    xr_signature grown = *a;
    grown.flags ^= XR_SIGNED_GROWING;
    if (memcmp((const uint8_t *)&grown, (const uint8_t *)b, XR_SIGNATURE_BYTES) == 0)
        return "its need for more scratch memory, so in the plan or in what it has run before";
    const xr_op_type *type = types[a->operation];
    return type != NULL && type->difference != NULL ? type->difference(a, b) : "options";
}

void xr_signature_describe_difference(xr_text *text, const void *a, const void *b)
{
    xr_text_add(text, "%s", difference(a, b));
}
