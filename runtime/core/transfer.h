/* A checked transfer, with what the core needs to start it. */
#ifndef XR_CORE_TRANSFER_H
#define XR_CORE_TRANSFER_H

#include "core/group.h"
#include "core/signature.h"
#include "core/submit.h"

struct xr_pending {
    xr_signature signature;
    bool is_signed; /* of an uneven all-to-all, only the first piece is */
    xrun_stream stream;
    struct xr_buffer *buffers[XR_CALL_BUFFERS];
};

/* Starts the transfer, or keeps it for the end of the open group. */
xrun_status xr_transfer_submit(xrun_context *context, xr_transfer *transfer, xr_pending *pending);

/* Checks an epilogue for `sum`, which may have no buffer yet. `spans` gets its tensors, zeroed if absent. */
xrun_status xr_epilogue_resolve(xrun_context *context, const xrun_epilogue *theirs, const xr_span *sum,
                                xr_epilogue *epilogue, xr_span spans[3]);

/* A tensor as an operand. If it lies in one of `comm`'s windows, that goes into the signature's fields. */
xr_operand xr_operand_sign(const struct xr_comm *comm, const xr_span *span, uint32_t *window,
                           uint64_t *offset);

#endif
