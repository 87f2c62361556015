/* The C loop that call_overhead.lua holds a Lua loop against, in the same process and on the same tensor. */
#include <xrun/xrun.h>

xrun_status repeat_in_place(xrun_collective_fn *collective, xrun_context *context, xrun_comm comm,
                            const xrun_tensor *tensor, int calls);

xrun_status repeat_in_place(xrun_collective_fn *collective, xrun_context *context, xrun_comm comm,
                            const xrun_tensor *tensor, int calls)
{
    xrun_status status = XRUN_OK;
    for (int call = 0; call < calls && status == XRUN_OK; call++)
        status = collective(context, comm, tensor, NULL, NULL);
    return status;
}
