#include "core/handles.h"

#define GENERATION_ONE (UINT64_C(1) << XR_HANDLE_INDEX_BITS)
#define LAST_GENERATION ((UINT64_C(1) << XR_HANDLE_GENERATION_BITS) - 1)

xrun_status xr_handle_reserve(xr_handles *handles, size_t count)
{
    if (handles->first_free != 0 && count == 1)
        return XRUN_OK;
    if (handles->slots.count + count > GENERATION_ONE)
        return xr_fail(XRUN_ERROR_MEMORY, "too many objects are open: the limit is %llu",
                       (unsigned long long)GENERATION_ONE);
    return XR_VECTOR_RESERVE(&handles->slots, count);
}

uint64_t xr_handle_add(xr_handles *handles, xr_kind kind, void *object)
{
    xr_handle_slot *slot = NULL;
    if (handles->first_free != 0) {
        slot = &handles->slots.items[handles->first_free - 1];
        handles->first_free = slot->next_free;
    } else {
        slot = &handles->slots.items[handles->slots.count];
        slot->handle = handles->slots.count++;
    }
    *slot = (xr_handle_slot){.object = object, .handle = slot->handle + GENERATION_ONE, .kind = kind};
    return slot->handle;
}

void xr_handle_remove(xr_handles *handles, uint64_t handle)
{
    uint32_t index = (uint32_t)(handle % GENERATION_ONE);
    xr_handle_slot *slot = &handles->slots.items[index];
    slot->kind = XR_KIND_NONE;
    if (handle / GENERATION_ONE == LAST_GENERATION)
        return; /* retired for good */
    slot->next_free = handles->first_free;
    handles->first_free = index + 1;
}
