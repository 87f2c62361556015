/* A compiled kernel, loaded into this process. */
#ifndef XR_HOST_KERNEL_MODULE_H
#define XR_HOST_KERNEL_MODULE_H

#include "backends/host/kernel/dialect/machine.h"
#include "base/size.h"
#include "base/text.h"
#include "core/program.h"

/* Twice what CUDA lets a thread have. */
#define XR_FIBER_STACK_BYTES XR_MIB

/* Kept free above the stack, so that a local array's overrun lands in nothing else that a kernel may touch.
 */
#define XR_FIBER_GAP_BYTES XR_MIB

/* threadIdx, blockIdx, blockDim and gridDim. */
typedef struct {
    uint32_t thread[3], block[3], threads[3], blocks[3];
} xr_thread_place;

typedef struct {
    void *library;
    char *code; /* kept for its source lines */
    size_t code_bytes;
    uintptr_t start, end; /* of its segments */
    uintptr_t variables;  /* what comes before them cannot be written */
    size_t shared_bytes;  /* of its __shared__ variables */
    char *stack;          /* on which each thread runs in its turn */
    bool has_fences;

    xr_kernel_machine *machine;
    xr_thread_place *place;
    void (*run_thread)(void);
} xr_module;

/* These two are xr_program_ops. */
xrun_status xr_module_load(struct xr_backend *backend, xr_program *program, const char *code, size_t bytes);
void xr_module_unload(struct xr_backend *backend, xr_program *program);

/* Where the __shared__ variables are for the calling thread of this process. */
char *xr_module_shared(const xr_module *module);

/* Adds "script.lua:12". With a `line` of 0, it looks up the return address at the offset `site`: that is
 * slow. */
void xr_module_describe_place(const xr_program *program, int line, uint32_t site, xr_text *text);

#endif
