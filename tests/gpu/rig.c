#include "rig.h"

#include "base/clock.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MARGIN = 256, POISON = 0xFF };

#define STAGING_BYTES (64 * XR_MIB)

xr_device rig_device;
int rig_wrong_results;

void rig_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED at %s:%d: ", file, line);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    exit(1);
}

bool rig_wrong(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("WRONG: ");
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    rig_wrong_results++;
    return false;
}

bool rig_start(void)
{
    /* Streams that shared a hardware queue would wait for each other. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    xrun_status status = xr_driver_load(&rig_device.driver);
    if (status == XRUN_ERROR_UNSUPPORTED)
        return false;
    OK(status);
    int major = 0;
    int minor = 0;
    CU(cuDeviceGet, &rig_device.id, 0);
    CU(cuDevicePrimaryCtxRetain, &rig_device.context, rig_device.id);
    CU(cuCtxSetCurrent, rig_device.context);
    CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, rig_device.id);
    CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, rig_device.id);
    CU(cuDeviceGetAttribute, &rig_device.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
       rig_device.id);
    rig_device.compute_capability = 10 * major + minor;
    return true;
}

static char *allocate(uint64_t bytes)
{
    char *pointer = NULL;
    CU(cuMemAlloc, (CUdeviceptr *)(void *)&pointer, bytes);
    return pointer;
}

static void open_rank(test_rig *rig, int index, uint64_t arena_bytes)
{
    rig_rank *rank = &rig->ranks[index];
    uint64_t control_bytes = xr_kernels_control_bytes(rig->size);
    rig->controls[index] = allocate(control_bytes + STAGING_BYTES);
    rig->arenas[index] = allocate(arena_bytes);
    CU(cuStreamCreate, &rank->stream, CU_STREAM_NON_BLOCKING);
    CU(cuMemsetD8Async, (CUdeviceptr)rig->controls[index], 0, control_bytes, rank->stream);
    CU(cuMemsetD8Async, (CUdeviceptr)rig->controls[index] + control_bytes, POISON, STAGING_BYTES,
       rank->stream);
    rank->team = (xr_team){index, rig->size, rig->device.multiprocessor_share, rig->signals};
    rank->memory = (xr_symmetric){.local = rig->controls[index], .peers = rig->controls};
    /* The emulation never follows the address. */
    rank->memory.multicast = rig_emulates_multicast ? rig->arenas[index] : NULL;
    rank->workspace = (xr_workspace_memory){&rank->memory, control_bytes, STAGING_BYTES};
    rank->arena = (xr_symmetric){.bytes = arena_bytes, .local = rig->arenas[index], .peers = rig->arenas};
}

void rig_open(test_rig *rig, int size, int multiprocessors, uint64_t arena_bytes)
{
    memset(rig, 0, sizeof(*rig));
    rig->size = size;
    rig->device = rig_device;
    rig->device.ranks = size;
    rig->device.multiprocessor_share =
        multiprocessors > 0 ? multiprocessors : rig_device.multiprocessors / size;
    OK(xr_kernels_load(&rig->device, &rig->kernels));
    CU(cuMemHostAlloc, (void **)&rig->signals, sizeof(*rig->signals), CU_MEMHOSTALLOC_DEVICEMAP);
    *rig->signals = (xr_team_signals){.timeout_ns = 3 * XR_SECOND};
    for (int rank = 0; rank < size; rank++)
        open_rank(rig, rank, arena_bytes);
    rig_sync(rig, "opening");
}

void rig_close(test_rig *rig)
{
    for (int rank = 0; rank < rig->size; rank++) {
        CU(cuStreamDestroy, rig->ranks[rank].stream);
        CU(cuMemFree, (CUdeviceptr)rig->controls[rank]);
        CU(cuMemFree, (CUdeviceptr)rig->arenas[rank]);
    }
    CU(cuMemFreeHost, rig->signals);
    xr_kernels_unload(rig->kernels);
}

const xr_team *rig_team(const test_rig *rig, int rank)
{
    return rig->size > 1 ? &rig->ranks[rank].team : NULL;
}

uint64_t rig_take(test_rig *rig, uint64_t bytes)
{
    uint64_t start = rig->used;
    uint64_t length = xr_round_up(bytes, MARGIN) + 2 * (uint64_t)MARGIN;
    rig->used += length;
    REQUIRE(rig->used <= rig->ranks[0].arena.bytes, "the arena is full");
    for (int rank = 0; rank < rig->size; rank++)
        CU(cuMemsetD8Async, (CUdeviceptr)rig->arenas[rank] + start, POISON, length, rig->ranks[rank].stream);
    return start + MARGIN;
}

void rig_write(const test_rig *rig, int rank, uint64_t offset, const void *data, uint64_t bytes)
{
    CU(cuMemcpyHtoDAsync, (CUdeviceptr)rig->arenas[rank] + offset, data, bytes, rig->ranks[rank].stream);
}

void *rig_read_result(const test_rig *rig, uint64_t offset, uint64_t bytes, const char *label)
{
    enum { GUARD = MARGIN / 2 };
    uint64_t length = bytes + 2 * (uint64_t)GUARD;
    uint8_t *first = calloc(2, length);
    REQUIRE(first != NULL, "out of memory");
    for (int rank = 0; rank < rig->size; rank++) {
        uint8_t *copy = rank == 0 ? first : first + length;
        CU(cuMemcpyDtoHAsync, copy, (CUdeviceptr)rig->arenas[rank] + offset - GUARD, length,
           rig->ranks[rank].stream);
        CU(cuStreamSynchronize, rig->ranks[rank].stream);
        REQUIRE(memcmp(first, copy, length) == 0, "%s: ranks 0 and %d differ", label, rank);
    }
    for (int i = 0; i < GUARD; i++)
        REQUIRE(first[i] == POISON && first[GUARD + bytes + i] == POISON, "%s: wrote outside the result",
                label);
    return memmove(first, first + GUARD, bytes);
}

void rig_sync(const test_rig *rig, const char *label)
{
    for (int rank = 0; rank < rig->size; rank++)
        REQUIRE(XR_CU(&rig_device.driver, cuStreamSynchronize, rig->ranks[rank].stream) == XRUN_OK, "%s: %s",
                label, xr_error_message());
    REQUIRE(!rig->signals->timed_out, "%s: a rank passed its deadline", label);
}
