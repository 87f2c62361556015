/* A fused product, placed in a rig's arenas. */
#ifndef XR_TESTS_PROBLEM_H
#define XR_TESTS_PROBLEM_H

#include "reference.h"

typedef struct {
    uint64_t m, n, k;
} problem_shape;

typedef struct {
    uint64_t values;
    uint64_t scales[2];
} placed_matrix;

typedef struct {
    xr_gemm_class class;
    problem_shape shape;
    placed_matrix a, b;
    uint64_t packed; /* `b` again, if the class says so */
    uint64_t half;   /* an f32 0.5, for alpha */
    expectation expected;
} test_problem;

test_problem problem_make(test_rig *rig, xr_gemm_class class, problem_shape shape);
const xr_gemm_family *problem_family(const test_rig *rig, const test_problem *problem);

/* The choices of one call. Each bit of `variant` picks a layout, a dtype, a window or a part of the epilogue.
 */
typedef struct {
    const test_problem *problem;
    int config;
    xr_cut cut; /* of a wgmma configuration; without a width, the launcher chooses */
    uint32_t variant;
    bool has_scratch;
    uint64_t scratch;
    test_result result;
    char label[192];
} problem_call;

problem_call call_make(test_rig *rig, const test_problem *problem, int config, uint32_t variant);
/* Gives the name of the path. */
const char *call_launch(const test_rig *rig, int rank, const problem_call *call);
void call_check(const test_rig *rig, problem_call *call);

/* Makes, launches and checks a call, and gives its memory back. */
void call_run(test_rig *rig, const test_problem *problem, int config, uint32_t variant);

/* The same for each way in which a wgmma configuration can cut the problem, which has exact math. */
void call_run_every_cut(test_rig *rig, const test_problem *problem, int config);

#endif
