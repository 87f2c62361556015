/* What ranks compare about a collective call. Signatures are equal exactly if their bytes are. */
#ifndef XR_CORE_SIGNATURE_H
#define XR_CORE_SIGNATURE_H

#include "core/op.h"
#include "job/channel/channel.h"

enum {
    XR_SIGNED_CAPTURED = 1,
    XR_SIGNED_IN_PLACE = 2, /* an operand is this rank's chunk of the other, or a residual is `out` */
    XR_SIGNED_RESIDUAL = 4,
    XR_SIGNED_NORM = 8,
    XR_SIGNED_REQUIRED = 16,
    XR_SIGNED_GROWING = 32, /* a call's first part, where its scratch memory has to grow */
    XR_SIGNED_BIAS = 64,
    XR_SIGNED_F32_RESIDUAL = 128, /* beside a sum of 16 bits */
    XR_SIGNED_NORM_TO_NVFP4 = 256,
    XR_SIGNED_NORM_TO_E4M3 = 512,
};

/* In all of these, a window of 0 stands for plain memory. */
typedef struct {
    uint64_t count;
    uint64_t send_offset, recv_offset;
    union {
        uint64_t norm_width;
        uint64_t unit;    /* of an uneven all-to-all whose counts are in tensors; 0 for counts in lists */
        char bytes_of[8]; /* where there is no reduction and the counts are even; the name may fill this */
    };
    uint32_t send_window, recv_window;
    int32_t root;
    uint8_t reduction;
    uint8_t algo;
    bool batch_invariant;
    bool needs_windows; /* of a gather or scatter, whose operands lie elsewhere on each rank */
} xr_collective_signature;

/* Tuning uses the shape and `tuned` alone. */
typedef struct {
    uint64_t offset;
    uint32_t window; /* of `a` if that is gathered, else of `out` */
    uint32_t m, n, k;
    float a_scale; /* the global scale of an `a` that is gathered */
    uint32_t workspace;
    uint16_t config;
    uint8_t a_format, b_format;
    uint8_t out_dtype; /* which a residual may widen */
    uint8_t math;
    bool batch_invariant;
    uint8_t tuned; /* the plan's operation */
} xr_gemm_signature;

typedef struct {
    uint64_t collectives;
    uint64_t hash; /* of their signatures */
} xr_replay_signature;

typedef struct {
    uint64_t bytes;
    uint64_t idle_hash;     /* of the idle windows, in a call that changes which windows the pool has */
    uint32_t reused_window; /* the idle one that a request takes */
    bool frozen;
    char call[19]; /* the start of the name of the call whose result it is for, which may fill this */
    uint64_t rows; /* of that call's input */
} xr_pool_signature;

typedef struct {
    uint64_t bytes;
    uint8_t multicast;
    bool becomes_default;
} xr_workspace_signature;

typedef struct {
    uint32_t source, windows; /* hashes */
    uint32_t slots;
    uint16_t blocks[3], threads[3];
    char name[24]; /* its start, which may fill this */
} xr_kernel_signature;

enum { XR_SIGNATURE_HEAD_BYTES = 8 };

typedef struct {
    uint8_t operation; /* says which member of the union counts */
    uint8_t dtype;
    uint16_t flags;
    float norm_eps;
    union {
        uint8_t bytes[XR_SIGNATURE_BYTES - XR_SIGNATURE_HEAD_BYTES];
        xr_collective_signature collective;
        xr_gemm_signature gemm;
        xr_kernel_signature kernel;
        xr_replay_signature replay;
        xr_pool_signature pool;
        xr_workspace_signature workspace;
    };
} xr_signature;

_Static_assert(sizeof(xr_signature) == XR_SIGNATURE_BYTES, "a kind of work has outgrown the signature");

/* Start from this and assign single fields: initialising a member of the union need not zero its padding. */
static inline xr_signature xr_signature_for(xr_operation operation)
{
    return (xr_signature){.operation = (uint8_t)operation, .bytes = {0}};
}

const char *xr_algo_name(xrun_algo algo);

/* An operation takes the algorithms up to this one. */
xrun_algo xr_last_algo(xr_operation operation);

void xr_signature_add_epilogue(xr_signature *signature, const xr_epilogue *epilogue);

/* Adds ", into window 3 at byte 0", or nothing for plain memory. */
void xr_describe_window(xr_text *text, const char *direction, uint32_t window, uint64_t offset);

#endif
