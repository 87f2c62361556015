#include "problem.h"

#include <inttypes.h>
#include <string.h>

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

static const uint8_t no_arrivals[XR_ARRIVALS_BYTES];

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

static xr_gemm_operand operand_of(const char *arena, int format, placed_matrix placed, bool swizzled)
{
    const uint8_t *scales = format == XRUN_NVFP4 ? (const uint8_t *)arena + placed.scales[swizzled] : NULL;
    return (xr_gemm_operand){format, arena + placed.values, scales,
                             swizzled ? XRUN_SCALES_SWIZZLED : XRUN_SCALES_LINEAR};
}

static void pack_weights(test_rig *rig, test_problem *problem)
{
    problem_shape shape = problem->shape;
    problem->packed = rig_take(rig, xr_packed_bytes(shape.n, shape.k));
    for (int rank = 0; rank < rig->size; rank++) {
        xr_pack_op op = {{.format = XR_PACKED, .values = rig->arenas[rank] + problem->packed},
                         operand_of(rig->arenas[rank], XRUN_NVFP4, problem->b, next_random() % 2),
                         shape.n,
                         shape.k};
        OK(xr_pack_launch(rig->kernels, &op, rig->ranks[rank].stream));
    }
}

test_problem problem_make(test_rig *rig, xr_gemm_class class, problem_shape shape)
{
    test_problem made = {class, shape, .half = rig_take(rig, sizeof(float)),
                         .expected = expectation_make(shape.m * shape.n)};
    for (int rank = 0; rank < rig->size; rank++) {
        test_matrix a = matrix_make(class.a_format, shape.m, shape.k);
        test_matrix b =
            matrix_make(class.b_format == XR_PACKED ? XRUN_NVFP4 : class.b_format, shape.n, shape.k);
        place_matrix(rig, rank, &a, &made.a);
        place_matrix(rig, rank, &b, &made.b);
        rig_write(rig, rank, made.half, &(float){0.5F}, sizeof(float));
        if (class.math == XRUN_MATH_FP8) {
            matrix_round_tokens(&a);
            matrix_round_weights(&b);
        }
        expectation_add_product(&made.expected, &a, &b);
        matrix_free(&a);
        matrix_free(&b);
    }
    if (class.b_format == XR_PACKED)
        pack_weights(rig, &made);
    return made;
}

const xr_gemm_family *problem_family(const test_rig *rig, const test_problem *problem)
{
    return xr_kernels_family(rig->kernels, problem->class);
}

static xr_gemm_operand weights_of(const char *arena, const test_problem *problem, bool swizzled)
{
    if (problem->class.b_format == XR_PACKED)
        return (xr_gemm_operand){.format = XR_PACKED, .values = arena + problem->packed};
    return operand_of(arena, problem->class.b_format, problem->b, swizzled);
}

static float alpha_of(const test_problem *problem)
{
    return problem->class.a_format == XRUN_NVFP4 ? alpha : 1024 * alpha;
}

static xr_gemm_op op_of(const test_rig *rig, int rank, const problem_call *call)
{
    const test_problem *problem = call->problem;
    char *arena = rig->arenas[rank];
    bool on_device = call->variant & DEVICE_ALPHA;
    return (xr_gemm_op){
        .workspace = rig->ranks[rank].workspace,
        .m = problem->shape.m,
        .n = problem->shape.n,
        .k = problem->shape.k,
        .a = operand_of(arena, problem->class.a_format, problem->a, call->variant & A_SWIZZLED),
        .b = weights_of(arena, problem, call->variant & B_SWIZZLED),
        .output = call->result.dtype,
        .out = result_operand(rig, rank, &call->result, call->variant & WINDOW),
        .alpha = on_device ? 2 * alpha_of(problem) : alpha_of(problem),
        .alpha_pointer = on_device ? (const float *)(arena + problem->half) : NULL,
        .math = problem->class.math,
        .batch_invariant = problem->class.batch_invariant,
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
    const char *path = "";
    for (int i = 0; i < 2 * rig->size; i++) {
        op = op_of(rig, i / 2, call);
        op.m = sizes[i % 2];
        op.out.pointer = xr_gemm_staging(&op);
        op.epilogue = (xr_epilogue){0};
        OK(xr_gemm_launch(rig->kernels, NULL, &op, rig->ranks[i / 2].stream, &path));
    }
    REQUIRE(op.a.format != op.output || strcmp(path, "cublaslt chunked") == 0,
            "cuBLASLt failed its check: %s", xr_error_message());
}

static xr_site site_of(const test_rig *rig, int rank)
{
    return xr_site_of(rig->kernels, rig_team(rig, rank), &rig->ranks[rank].workspace,
                      rig->ranks[rank].stream);
}

static xr_wgmma_plan plan_of_cut(const test_rig *rig, const problem_call *call)
{
    xr_gemm_op op = op_of(rig, 0, call);
    xr_machine machine = site_of(rig, 0).machine;
    return xr_plan_wgmma(&machine, &op, problem_family(rig, call->problem)->configs[call->config].shape,
                         call->cut);
}

static uint64_t scratch_bytes_of(const test_rig *rig, const problem_call *call)
{
    xr_gemm_op op = op_of(rig, 0, call);
    if (call->cut.width == 0)
        return xr_gemm_scratch_bytes(rig->kernels, rig_team(rig, 0), &op);
    xr_wgmma_plan plan = plan_of_cut(rig, call);
    return XR_ARRIVALS_BYTES + plan.activation_bytes + plan.scale_bytes + plan.partial_bytes;
}

static problem_call make_with_cut(test_rig *rig, const test_problem *problem, int config, uint32_t variant,
                                  xr_cut cut)
{
    const xr_gemm_family *family = problem_family(rig, problem);
    problem_shape shape = problem->shape;
    problem_call call = {.problem = problem, .config = config, .cut = cut, .variant = variant};
    snprintf(call.label, sizeof(call.label),
             "%s, formats %d x %d, math %d, %" PRIu64 " x %" PRIu64 " x %" PRIu64
             ", %d ranks, variant %u, cut %u/%u",
             family->names[config], problem->class.a_format, problem->class.b_format, problem->class.math,
             shape.m, shape.n, shape.k, rig->size, variant % 128, cut.width, cut.split_blocks);
    call.result = result_make(rig, variant & F16_OUTPUT ? XRUN_F16 : XRUN_BF16, shape.m * shape.n, 0,
                              variant & RESIDUAL, variant & NORM ? shape.n : 0);
    uint64_t scratch_bytes = scratch_bytes_of(rig, &call);
    call.scratch = rig_take(rig, scratch_bytes);
    call.has_scratch = scratch_bytes > 0;
    for (int rank = 0; call.has_scratch && rank < rig->size; rank++)
        rig_write(rig, rank, call.scratch, no_arrivals, sizeof(no_arrivals));
    if (family->configs[config].kind == XR_GEMM_CHUNKED)
        load_blas_kernels(rig, &call);
    return call;
}

problem_call call_make(test_rig *rig, const test_problem *problem, int config, uint32_t variant)
{
    return make_with_cut(rig, problem, config, variant, (xr_cut){0});
}

const char *call_launch(const test_rig *rig, int rank, const problem_call *call)
{
    const char *path = "cut";
    xr_gemm_op op = op_of(rig, rank, call);
    if (call->cut.width == 0) {
        OK(xr_gemm_launch(rig->kernels, rig_team(rig, rank), &op, rig->ranks[rank].stream, &path));
        return path;
    }
    const xr_gemm_family *family = problem_family(rig, call->problem);
    xr_site site = site_of(rig, rank);
    xr_wgmma_plan plan = plan_of_cut(rig, call);
    uint32_t *arrivals = op.scratch;
    op.scratch = (char *)op.scratch + XR_ARRIVALS_BYTES;
    OK(xr_wgmma_launch(&site, &op, family->functions[call->config], family->configs[call->config].shape,
                       &plan, arrivals));
    return path;
}

void call_check(const test_rig *rig, problem_call *call)
{
    xr_gemm_class class = call->problem->class;
    /* The 8-bit tensor-core instructions keep about 14 bits of each group of products. */
    double accuracy = class.math == XRUN_MATH_FP8 ? 0x1p-9 : class.b_format == XRUN_E4M3 ? 0x1p-12 : 0x1p-17;
    rig_sync(rig, call->label);
    if (call->has_scratch) {
        uint8_t arrivals[XR_ARRIVALS_BYTES];
        CU(cuMemcpyDtoHAsync, arrivals, (CUdeviceptr)rig->arenas[0] + call->scratch, sizeof(arrivals),
           rig->ranks[0].stream);
        rig_sync(rig, call->label);
        REQUIRE(memcmp(arrivals, no_arrivals, sizeof(arrivals)) == 0, "%s: left a counter above zero",
                call->label);
    }
    result_check(rig, &call->result, &call->problem->expected, alpha_of(call->problem), accuracy,
                 call->label);
}

static void run_with_cut(test_rig *rig, const test_problem *problem, int config, uint32_t variant, xr_cut cut)
{
    uint64_t mark = rig->used;
    problem_call call = make_with_cut(rig, problem, config, variant, cut);
    for (int rank = 0; rank < rig->size; rank++)
        call_launch(rig, rank, &call);
    call_check(rig, &call);
    rig->used = mark;
}

void call_run(test_rig *rig, const test_problem *problem, int config, uint32_t variant)
{
    run_with_cut(rig, problem, config, variant, (xr_cut){0});
}

void call_run_every_cut(test_rig *rig, const test_problem *problem, int config)
{
    xr_cut cuts[XR_CUTS_MAX];
    xr_machine machine = site_of(rig, 0).machine;
    xr_gemm_op op = op_of(rig, 0, &(problem_call){.problem = problem});
    int count = xr_plan_cuts(&machine, &op, problem_family(rig, problem)->configs[config].shape, cuts);
    for (int i = 0; i < count; i++) {
        cuts[i].is_staged = next_random() % 4 == 0;
        run_with_cut(rig, problem, config, next_random(), cuts[i]);
    }
}
