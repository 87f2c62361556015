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
    int a_format, b_format;
    problem_shape shape;
    placed_matrix a, b;
    uint64_t half; /* an f32 0.5, for alpha */
    expectation expected;
} test_problem;

test_problem problem_make(test_rig *rig, int a_format, int b_format, problem_shape shape);

/* The choices of one call. Each bit of `variant` picks a layout, a dtype, a window or a part of the epilogue.
 */
typedef struct {
    const test_problem *problem;
    int config;
    uint32_t variant;
    uint64_t scratch;
    test_result result;
    char label[160];
} problem_call;

problem_call call_make(test_rig *rig, const test_problem *problem, int config, uint32_t variant);
void call_launch(const test_rig *rig, int rank, const problem_call *call);
void call_check(const test_rig *rig, problem_call *call);

/* Makes, launches and checks a call, and gives its memory back. */
void call_run(test_rig *rig, const test_problem *problem, int config, uint32_t variant);

#endif
