/*
 * What a compiled kernel and the host backend share. For both C and C++.
 *
 * A thread of the kernel is a fiber. For anything that involves other threads it fills in a request and
 * switches to the scheduler, so no code of the library is ever suspended.
 */
#ifndef XR_HOST_KERNEL_DIALECT_MACHINE_H
#define XR_HOST_KERNEL_DIALECT_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    XR_WARP = 32,
    XR_HINTS = 128,
    XR_SHARED_BYTES_MAX = 227 << 10, /* as on Hopper */
    XR_PACKET_VALUE_BYTES = 16,
};

typedef enum { XR_SCOPE_BLOCK, XR_SCOPE_GPU, XR_SCOPE_SYSTEM, XR_SCOPES } xr_scope;

typedef enum {
    XR_ASK_EXIT,
    XR_ASK_STOP,  /* the launch has failed, and the error is recorded */
    XR_ASK_YIELD, /* it keeps polling memory */
    XR_ASK_FAULT, /* `text` says what it did */
    XR_ASK_FENCE, /* `operand` is the scope */
    /* For the lanes in `operand`. It gives the value of the lane `peer`, and the lanes whose value is not 0.
     */
    XR_ASK_WARP,
    XR_ASK_ACTIVE, /* gives the lanes that have come to the same line */
    XR_ASK_SYNC,   /* gives the number of threads whose value is not 0, and of all */
    XR_ASK_SIGNAL, /* from here on, the communicator's calls */
    XR_ASK_WAIT,
    XR_ASK_BARRIER,
    XR_ASK_SEND, /* `operand` is the slot */
    XR_ASK_RECV,
} xr_ask;

typedef struct {
    xr_ask kind;
    int peer;
    int line;       /* or 0, and then: */
    uintptr_t site; /* a return address in the kernel */
    int64_t operand;
    uint32_t bytes;
    union {
        uint64_t values[2];
        const char *text;
    };
} xr_request;

/*
 * An access is strong if it is atomic or volatile. An atomic is announced as a write. If its result is used,
 * it is announced again afterwards, as both. With XR_IN_BLOCK, it is strong only for its own block.
 */
enum { XR_READS = 1, XR_WRITES = 2, XR_STRONG = 4, XR_MISALIGNED = 8, XR_IN_BLOCK = 16 };

/* Addresses that one instruction of the kernel has been found to be free to touch. */
typedef struct {
    uintptr_t start, end;
} xr_hint;

#define XR_HINT_OF(machine, site) (machine).hints[(site) / 4 % XR_HINTS]

typedef struct {
    int rank, size;
} xr_host_comm_parameter;

typedef struct {
    long count;
    char *const *parts;
    uint64_t offset;
    int rank, size;
} xr_host_window_parameter;

struct xr_run;

typedef struct {
    __attribute__((aligned(128))) char dynamic_shared[XR_SHARED_BYTES_MAX];
    xr_hint hints[XR_HINTS];
    int most_threads; /* by its __launch_bounds__, or 0 */
    void *const *arguments;
    xr_request *request; /* the running thread's */
    void *thread_stack, *scheduler_stack;
    uint64_t steps_left; /* basic blocks, until the thread yields */
    void *stack_limit;   /* a frame below it has overflowed */
    void (*switch_stacks)(void **from, void *to);
    /* Comes before an access. After false it has filled in the request, and is to be asked again. */
    bool (*touch)(struct xr_run *run, uintptr_t address, size_t bytes, unsigned kind, uintptr_t site);
    struct xr_run *run;
} xr_kernel_machine;

#endif
