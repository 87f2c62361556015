#include "problem.h"

#include <inttypes.h>

enum {
    A_SWIZZLED = 1,
    B_SWIZZLED = 2,
    F16_OUTPUT = 4,
    WINDOW = 8,
    RESIDUAL = 16,
    NORM = 32,
    DEVICE_ALPHA = 64
};

/* Keeps the products of the largest scales within f16. */
static const float alpha = 0x1.8p-13F;

static void place_matrix(test_rig *rig, int rank, const test_matrix *matrix, placed_matrix *placed)
{
    if (rank == 0)
        *placed =
            (placed_matrix){rig_take(rig, matrix->value_bytes),
                            {rig_take(rig, matrix->scale_bytes[0]), rig_take(rig, matrix->scale_bytes[1])}};
    rig_write(rig, rank, placed->values, matrix->values, matrix->value_bytes);
    for (int layout = 0; matrix->format == XRUN_NVFP4 && layout < 2; layout++)
        rig_write(rig, rank, placed->scales[layout], matrix->scales[layout], matrix->scale_bytes[layout]);
}

test_problem problem_make(test_rig *rig, int a_format, int b_format, problem_shape shape)
{
    test_problem made = {a_format, b_format, shape, .half = rig_take(rig, sizeof(float)),
                         .expected = expectation_make(shape.m * shape.n)};
    for (int rank = 0; rank < rig->size; rank++) {
        test_matrix a = matrix_make(a_format, shape.m, shape.k);
        test_matrix b = matrix_make(b_format, shape.n, shape.k);
        place_matrix(rig, rank, &a, &made.a);
        place_matrix(rig, rank, &b, &made.b);
        rig_write(rig, rank, made.half, &(float){0.5F}, sizeof(float));
        expectation_add_product(&made.expected, &a, &b);
        matrix_free(&a);
        matrix_free(&b);
    }
    return made;
}

static xr_gemm_operand operand_of(const char *arena, int format, placed_matrix placed, bool swizzled)
{
    const uint8_t *scales = format == XRUN_NVFP4 ? (const uint8_t *)arena + placed.scales[swizzled] : NULL;
    return (xr_gemm_operand){format, arena + placed.values, scales,
                             swizzled ? XRUN_SCALES_SWIZZLED : XRUN_SCALES_LINEAR};
}

static float alpha_of(const test_problem *problem)
{
    return problem->a_format == XRUN_NVFP4 ? alpha : 1024 * alpha;
}

static xr_gemm_op op_of(const test_rig *rig, int rank, const problem_call *call)
{
    const test_problem *problem = call->problem;
    char *arena = rig->arenas[rank];
    bool on_device = call->variant & DEVICE_ALPHA;
    return (xr_gemm_op){.workspace = rig->ranks[rank].workspace,
                        .m = problem->shape.m,
                        .n = problem->shape.n,
                        .k = problem->shape.k,
                        .a = operand_of(arena, problem->a_format, problem->a, call->variant & A_SWIZZLED),
                        .b = operand_of(arena, problem->b_format, problem->b, call->variant & B_SWIZZLED),
                        .output = call->result.dtype,
                        .out = result_operand(rig, rank, &call->result, call->variant & WINDOW),
                        .alpha = on_device ? 2 * alpha_of(problem) : alpha_of(problem),
                        .alpha_pointer = on_device ? (const float *)(arena + problem->half) : NULL,
                        .config = call->config,
                        .scratch = arena + call->scratch,
                        .epilogue = result_epilogue(rig, rank, &call->result)};
}

/* Loading a cuBLASLt kernel waits for the whole process, where other ranks may already be spinning. */
static void load_blas_kernels(const test_rig *rig, const problem_call *call)
{
    xr_gemm_op op = op_of(rig, 0, call);
    xr_site site = xr_site_of(rig->kernels, rig_team(rig, 0), NULL, NULL);
    uint64_t tokens = xr_plan_chunk_tokens(&site.machine, &op);
    uint64_t sizes[2] = {xr_min(tokens, op.m), (op.m - 1) % tokens + 1};
    for (int i = 0; i < 2 * rig->size; i++) {
        const char *path = NULL;
        op = op_of(rig, i / 2, call);
        op.m = sizes[i % 2];
        op.out.pointer = xr_gemm_staging(&op);
        op.epilogue = (xr_epilogue){0};
        OK(xr_gemm_launch(rig->kernels, NULL, &op, rig->ranks[i / 2].stream, &path));
    }
    REQUIRE(op.a.format != op.output || xr_chunked_uses_blas(rig->kernels, &op),
            "cuBLASLt failed its self-check: %s", xr_error_message());
}

problem_call call_make(test_rig *rig, const test_problem *problem, int config, uint32_t variant)
{
    const xr_gemm_family *family = xr_kernels_family(rig->kernels, problem->a_format, problem->b_format);
    problem_shape shape = problem->shape;
    problem_call call = {.problem = problem, .config = config, .variant = variant};
    snprintf(call.label, sizeof(call.label),
             "%s, formats %d x %d, %" PRIu64 " x %" PRIu64 " x %" PRIu64 ", %d ranks, variant %u",
             family->names[config], problem->a_format, problem->b_format, shape.m, shape.n, shape.k,
             rig->size, variant % 128);
    call.result = result_make(rig, variant & F16_OUTPUT ? XRUN_F16 : XRUN_BF16, shape.m * shape.n, 0,
                              variant & RESIDUAL, variant & NORM ? shape.n : 0);
    xr_gemm_op op = op_of(rig, 0, &call);
    call.scratch = rig_take(rig, xr_gemm_scratch_bytes(rig->kernels, rig_team(rig, 0), &op));
    if (family->configs[config].kind == XR_GEMM_CHUNKED)
        load_blas_kernels(rig, &call);
    return call;
}

void call_launch(const test_rig *rig, int rank, const problem_call *call)
{
    const char *path = NULL;
    xr_gemm_op op = op_of(rig, rank, call);
    OK(xr_gemm_launch(rig->kernels, rig_team(rig, rank), &op, rig->ranks[rank].stream, &path));
}

void call_check(const test_rig *rig, problem_call *call)
{
    /* The 8-bit tensor-core instructions keep about 14 bits of each group of products. */
    double accuracy = call->problem->b_format == XRUN_E4M3 ? 0x1p-12 : 0x1p-17;
    rig_sync(rig, call->label);
    result_check(rig, &call->result, &call->problem->expected, alpha_of(call->problem), accuracy,
                 call->label);
}

void call_run(test_rig *rig, const test_problem *problem, int config, uint32_t variant)
{
    uint64_t mark = rig->used;
    problem_call call = call_make(rig, problem, config, variant);
    for (int rank = 0; rank < rig->size; rank++)
        call_launch(rig, rank, &call);
    call_check(rig, &call);
    rig->used = mark;
}
