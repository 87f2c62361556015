/*
 * Tests the kernels through their launchers, on a GPU. Usage: PROGRAM [CASE [RANKS]]. Exit status 77 means
 * that there is no GPU.
 */
#include "problem.h"

#include "backends/cuda/launch/gemm/blas_check.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

const bool rig_emulates_multicast = EMULATES_MULTICAST;

/* The emulated build has its own kernels only for NVFP4 weights and exact math, which come first. */
enum { NVFP4, PACKED, EMULATED_CLASSES = 6, DENSE = EMULATED_CLASSES };

static const xr_gemm_class classes[] = {
    [NVFP4] = {.a_format = XRUN_NVFP4, .b_format = XRUN_NVFP4},
    [PACKED] = {.a_format = XRUN_NVFP4, .b_format = XR_PACKED},
    {.a_format = XRUN_BF16, .b_format = XRUN_NVFP4},
    {.a_format = XRUN_BF16, .b_format = XR_PACKED},
    {.a_format = XRUN_F16, .b_format = XRUN_NVFP4},
    {.a_format = XRUN_F16, .b_format = XR_PACKED},
    [DENSE] = {.a_format = XRUN_BF16, .b_format = XRUN_BF16},
    {.a_format = XRUN_F16, .b_format = XRUN_F16},
    {.a_format = XRUN_E4M3, .b_format = XRUN_E4M3},
    {.a_format = XRUN_NVFP4, .b_format = XR_PACKED, .math = XRUN_MATH_FP8},
    {.a_format = XRUN_BF16, .b_format = XR_PACKED, .math = XRUN_MATH_FP8},
    {.a_format = XRUN_F16, .b_format = XRUN_NVFP4, .math = XRUN_MATH_FP8},
};

static size_t count_classes(void)
{
    return rig_emulates_multicast ? EMULATED_CLASSES : XR_COUNT_OF(classes);
}

static bool has_class(const test_rig *rig, xr_gemm_class class)
{
    return class.b_format != XR_PACKED || xr_gemm_packs(rig->kernels);
}

static int count_configs(const test_rig *rig, const test_problem *problem)
{
    return problem_family(rig, problem)->count;
}

static void run_every_config(test_rig *rig, xr_gemm_class class, problem_shape shape)
{
    if (!has_class(rig, class))
        return;
    uint64_t mark = rig->used;
    test_problem problem = problem_make(rig, class, shape);
    for (int config = 0; config < count_configs(rig, &problem); config++)
        call_run(rig, &problem, config, next_random());
    expectation_free(&problem.expected);
    rig->used = mark;
}

static void test_gemm(test_rig *rig)
{
    static const problem_shape shapes[] = {{1, 8, 32},       {5, 192, 128},   {5, 192, 1024},
                                           {16, 1096, 2592}, {9, 9000, 64},   {17, 264, 96},
                                           {70, 136, 1216},  {33, 392, 1792}, {131, 520, 160}};
    for (size_t class = 0; class < count_classes(); class ++)
        for (size_t shape = 0; shape < XR_COUNT_OF(shapes); shape++)
            run_every_config(rig, classes[class], shapes[shape]);
}

/* With few SMs each block takes many tiles. The last shape overflows the mailboxes and has several chunks. */
static void test_gemm_on_few_sms(test_rig *rig)
{
    for (size_t class = 0; class < count_classes(); class ++) {
        run_every_config(rig, classes[class], (problem_shape){13, 1160, 1344});
        run_every_config(rig, classes[class], (problem_shape){140, 392, 672});
    }
    run_every_config(rig, classes[NVFP4], (problem_shape){1160, 520, 32});
    run_every_config(rig, classes[PACKED], (problem_shape){1160, 520, 32});
    if (!rig_emulates_multicast)
        run_every_config(rig, classes[DENSE], (problem_shape){1160, 520, 32});
}

/* Each width of a tile has a loop of its own. */
static void test_widths(test_rig *rig)
{
    for (size_t class = 0; class < EMULATED_CLASSES; class ++)
        for (uint64_t m = 21; classes[class].b_format == XR_PACKED && m <= 256; m += m < 64 ? 8 : 16)
            run_every_config(rig, classes[class], (problem_shape){m, 264, 320});
}

/* Whatever the model of times would choose, every way of splitting tiles along K has to be right. */
static void test_cuts(test_rig *rig)
{
    static const problem_shape shapes[] = {{7, 1160, 2592}, {50, 392, 1792}, {200, 520, 768}};
    const xr_gemm_class chosen[] = {classes[PACKED], classes[NVFP4], classes[DENSE]};
    size_t count = XR_COUNT_OF(chosen) - rig_emulates_multicast;
    for (size_t i = 0; i < count * XR_COUNT_OF(shapes) && xr_gemm_packs(rig->kernels); i++) {
        uint64_t mark = rig->used;
        test_problem problem =
            problem_make(rig, chosen[i / XR_COUNT_OF(shapes)], shapes[i % XR_COUNT_OF(shapes)]);
        for (int config = 0; config < count_configs(rig, &problem); config++)
            if (problem_family(rig, &problem)->configs[config].kind == XR_GEMM_WGMMA)
                call_run_every_cut(rig, &problem, config);
        expectation_free(&problem.expected);
        rig->used = mark;
    }
}

/* A result beyond the mailboxes is summed in the kernel or after it, whichever the model of times prefers. */
static void test_large_sums(test_rig *rig)
{
    test_problem problem = problem_make(rig, classes[NVFP4], (problem_shape){300, 2056, 128});
    for (int round = 0; round < 4; round++)
        for (int config = 0; config < count_configs(rig, &problem); config++)
            if (problem_family(rig, &problem)->configs[config].kind == XR_GEMM_WGMMA)
                call_run_every_cut(rig, &problem, config);
    expectation_free(&problem.expected);
}

/* Such GPUs have the mma kernels only, with fewer stages and crews. The driver enforces the limit. */
static void run_with_less_shared_memory(test_rig *rig, uint32_t kib)
{
    xr_machine *machine = &rig->kernels->machine;
    machine->shared_bytes = (uint32_t)xr_min(machine->shared_bytes, kib * UINT64_C(1024));
    machine->has_wgmma = false;
    xr_kernels_give_up(rig->kernels, XR_MODULE_wgmma_packed, "the test has no wgmma");
    test_gemm_on_few_sms(rig);
    xr_gemm_class invariant = classes[NVFP4];
    invariant.batch_invariant = true;
    run_every_config(rig, invariant, (problem_shape){140, 392, 672});
}

static void test_with_99_kib(test_rig *rig)
{
    run_with_less_shared_memory(rig, 99);
}

static void test_with_163_kib(test_rig *rig)
{
    run_with_less_shared_memory(rig, 163);
}

static void test_blas_fallback(test_rig *rig)
{
    test_problem problem = problem_make(rig, classes[DENSE], (problem_shape){70, 136, 1216});
    problem_call call = call_make(rig, &problem, count_configs(rig, &problem) - 1, 0);
    for (size_t i = 0; i < rig->kernels->blas_verdicts.count; i++)
        rig->kernels->blas_verdicts.items[i].agrees = false;
    const char *path = call_launch(rig, 0, &call);
    REQUIRE(strcmp(path, "mma chunked") == 0, "an algorithm that failed its check gave the path %s", path);
    call_check(rig, &call);
    expectation_free(&problem.expected);

    xr_gemm_operand codes = {XRUN_NVFP4, rig->arenas[0], (const uint8_t *)rig->arenas[0],
                             XRUN_SCALES_SWIZZLED};
    xr_blas_product product = {128, 128, 128, codes, codes, XRUN_BF16, rig->arenas[0], .alpha = 1};
    REQUIRE(xr_blas_is_trusted(rig->kernels, &product, rig->ranks[0].stream) ==
                rig->kernels->machine.has_fp4_cores,
            "cuBLASLt should be trusted with NVFP4 exactly where the GPU has tensor cores for it");
}

static void launch_all_reduce(const test_rig *rig, int rank, uint64_t input, const test_result *result,
                              xrun_algo algo, bool window)
{
    const char *path = NULL;
    xr_transfer transfer = {.stream = rig->ranks[rank].stream,
                            .dtype = result->dtype,
                            .count = result->count,
                            .send.pointer = rig->arenas[rank] + input,
                            .recv = result_operand(rig, rank, result, window),
                            .epilogue = result_epilogue(rig, rank, result)};
    OK(xr_all_reduce_launch(rig->kernels, &rig->ranks[rank].team, &rig->ranks[rank].workspace, &transfer,
                            algo, &path));
}

static void run_all_reduce(test_rig *rig, xrun_dtype dtype, xrun_algo algo, uint64_t rows, uint64_t width)
{
    enum { MISALIGNED = 1, IN_PLACE = 2, WINDOW = 4, RESIDUAL = 8, NORM = 16 };
    uint32_t variant = next_random() % 32;
    uint64_t mark = rig->used;
    char label[128];
    snprintf(label, sizeof(label), "algo %d, dtype %d, %" PRIu64 " x %" PRIu64 ", %d ranks, variant %u", algo,
             dtype, rows, width, rig->size, variant);
    test_result result = result_make(rig, dtype, rows * width, variant & MISALIGNED, variant & RESIDUAL,
                                     variant & NORM ? width : 0);
    uint64_t input = variant & IN_PLACE ? result.out : rig_take(rig, result.count * xrun_dtype_size(dtype));
    expectation expected = expectation_make(result.count);
    for (int rank = 0; rank < rig->size; rank++) {
        test_matrix values = matrix_make(dtype, rows, width);
        rig_write(rig, rank, input, values.values, values.value_bytes);
        expectation_add_values(&expected, values.exact);
        matrix_free(&values);
    }
    for (int rank = 0; rank < rig->size; rank++)
        launch_all_reduce(rig, rank, input, &result, algo, variant & WINDOW);
    rig_sync(rig, label);
    result_check(rig, &result, &expected, 1, 0x1p-21, label);
    expectation_free(&expected);
    rig->used = mark;
}

static void test_all_reduce(test_rig *rig)
{
    static const uint64_t shapes[][2] = {{1, 1},    {3, 7},    {1, 256},   {2, 4096},
                                         {5, 3001}, {300, 40}, {64, 4096}, {9, 66001}};
    for (xrun_dtype dtype = XRUN_F16; dtype <= XRUN_F32; dtype++)
        for (xrun_algo algo = XRUN_ALGO_ONESHOT; algo <= XRUN_ALGO_TWOSHOT; algo++)
            for (size_t i = 0; i < XR_COUNT_OF(shapes); i++)
                run_all_reduce(rig, dtype, algo, shapes[i][0], shapes[i][1]);
}

/* The words that a protocol might mistake for an empty mailbox. */
static void test_special_values(test_rig *rig)
{
    static const uint32_t words[4] = {0, 0x80000000, 0xFFFFFFFF, 1};
    for (xrun_algo algo = XRUN_ALGO_ONESHOT; algo <= XRUN_ALGO_TWOSHOT; algo++) {
        test_result result = result_make(rig, XRUN_F32, 4, 0, false, 0);
        for (int rank = 0; rank < rig->size; rank++)
            rig_write(rig, rank, result.out, words, sizeof(words));
        for (int rank = 0; rank < rig->size; rank++)
            launch_all_reduce(rig, rank, result.out, &result, algo, false);
        rig_sync(rig, "special values");
        uint32_t *sums = rig_read_result(rig, result.out, sizeof(words), "special values");
        REQUIRE(sums[0] == 0 && sums[1] == 0x80000000 && sums[2] << 1 > 0xFF000000 &&
                    sums[3] == (uint32_t)rig->size,
                "special values sum to %08x %08x %08x %08x", sums[0], sums[1], sums[2], sums[3]);
        free(sums);
    }
}

static void test_counters_wrap(test_rig *rig)
{
    xr_control *control = zeroed(1, sizeof(*control));
    control->mailbox_calls.value = control->grid_barriers.value = 0 - 3 * (UINT32_C(1) << 16);
    for (int block = 0; block < XR_EXCHANGE_BLOCKS; block++)
        for (int rank = 0; rank < rig->size; rank++)
            control->exchange[block].progress[rank] = 0 - UINT32_C(3);
    for (int rank = 0; rank < rig->size; rank++)
        CU(cuMemcpyHtoDAsync, (CUdeviceptr)rig->controls[rank], control, sizeof(*control),
           rig->ranks[rank].stream);
    rig_sync(rig, "setting the counters");
    for (int round = 0; round < 3; round++)
        run_every_config(rig, classes[NVFP4], (problem_shape){20, 1032, 128});
    CU(cuMemcpyDtoHAsync, control, (CUdeviceptr)rig->controls[0], sizeof(*control), rig->ranks[0].stream);
    rig_sync(rig, "reading the counters");
    REQUIRE((control->mailbox_calls.value | control->grid_barriers.value | control->exchange[0].progress[0]) <
                1U << 31,
            "a counter did not wrap");
    free(control);
}

enum { REPLAYS = 10000, REPLAY_PROBLEMS = 3, REPLAY_CALLS = 5, REPLAY_INPUTS = 3 };

static void compare_on_gpu(const test_rig *rig, int rank, uint64_t first, uint64_t second, uint64_t bytes)
{
    void *pointers[2] = {rig->arenas[rank] + first, rig->arenas[rank] + second};
    uint32_t words = (uint32_t)bytes / 4;
    volatile uint32_t *differ = &rig->signals->check_failed;
    xr_site site = xr_site_of(rig->kernels, NULL, NULL, rig->ranks[rank].stream);
    xr_grid grid = {.function = rig->kernels->check_equal, .blocks = 1, .threads = 1024};
    OK(xr_launch(&site, grid, (void *[]){&pointers[0], &pointers[1], &words, &differ}));
}

static void copy_on_gpu(const test_rig *rig, int rank, uint64_t to, uint64_t from, uint64_t bytes)
{
    CUdeviceptr arena = (CUdeviceptr)rig->arenas[rank];
    CU(cuMemcpyDtoDAsync, arena + to, arena + from, bytes, rig->ranks[rank].stream);
}

static CUgraphExec capture(const test_rig *rig, int rank, const problem_call *calls)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CU(cuStreamBeginCapture, rig->ranks[rank].stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    for (int i = 0; i < REPLAY_CALLS; i++)
        call_launch(rig, rank, &calls[i]);
    CU(cuStreamEndCapture, rig->ranks[rank].stream, &graph);
    CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
    CU(cuGraphDestroy, graph);
    return executable;
}

/*
 * A graph of calls with different protocols and sizes. Its activations change between replays, and now and
 * then a rank is late. Each replay must give the bits that direct calls gave for those activations.
 */
static void test_replay(test_rig *rig)
{
    test_problem problems[REPLAY_PROBLEMS] = {
        problem_make(rig, classes[NVFP4], (problem_shape){12, 1160, 64}),
        problem_make(rig, classes[NVFP4], (problem_shape){40, 1160, 64}),
        problem_make(rig, classes[xr_gemm_packs(rig->kernels) ? PACKED : NVFP4],
                     (problem_shape){5, 72, 4096})};
    int last = count_configs(rig, problems) - 1;
    uint64_t results = rig->used;
    problem_call calls[REPLAY_CALLS] = {
        call_make(rig, &problems[0], 1, 48), call_make(rig, &problems[1], last, 8),
        call_make(rig, &problems[1], 0, 0), call_make(rig, &problems[0], last - 1, 0),
        call_make(rig, &problems[2], 0, 0)};
    uint64_t result_bytes = rig->used - results;
    uint64_t saved[REPLAY_INPUTS];
    CUgraphExec graphs[XR_TEAM_SIZE_MAX];
    for (int input = 0; input < REPLAY_INPUTS; input++)
        saved[input] = rig_take(rig, result_bytes);
    for (int rank = 0; rank < rig->size; rank++)
        graphs[rank] = capture(rig, rank, calls);

    for (int round = 0; round < REPLAY_INPUTS + REPLAYS; round++) {
        int input = round % REPLAY_INPUTS;
        for (int rank = 0; rank < rig->size; rank++) {
            for (int i = 0; i < REPLAY_PROBLEMS; i++)
                copy_on_gpu(rig, rank, problems[i].a.values, problems[i].b.values + 16 * (uint64_t)input,
                            256);
            for (int i = 0; round < REPLAY_INPUTS && i < REPLAY_CALLS; i++)
                call_launch(rig, rank, &calls[i]);
            if (round < REPLAY_INPUTS) {
                copy_on_gpu(rig, rank, saved[input], results, result_bytes);
                continue;
            }
            if (next_random() % 512 == 0)
                xr_sleep_ns(XR_MILLISECOND);
            CU(cuGraphLaunch, graphs[rank], rig->ranks[rank].stream);
            compare_on_gpu(rig, rank, saved[input], results, result_bytes);
        }
    }
    rig_sync(rig, "replay");
    REQUIRE(!rig->signals->check_failed, "a replay gave other bits than the direct calls");
    compare_on_gpu(rig, 0, saved[0], saved[1], result_bytes);
    rig_sync(rig, "replay");
    REQUIRE(rig->signals->check_failed, "the inputs did not change the results");
    for (int rank = 0; rank < rig->size; rank++)
        CU(cuGraphExecDestroy, graphs[rank]);
}

/* Rank 0 runs every configuration while the others stay away. Only the signals can end its kernels. */
static void run_deserted(test_rig *rig)
{
    test_problem problems[2];
    problem_call calls[2 * XR_GEMM_CONFIGS_MAX];
    int count = 0;
    for (int i = NVFP4; i <= PACKED && has_class(rig, classes[i]); i++) {
        problems[i] = problem_make(rig, classes[i], (problem_shape){20, 9000, 128});
        for (int config = 0; config < count_configs(rig, &problems[i]); config++)
            calls[count++] = call_make(rig, &problems[i], config, 0);
        expectation_free(&problems[i].expected);
    }
    /* Making a call waits for the streams, so none is launched before all are made. */
    for (int i = 0; i < count; i++)
        call_launch(rig, 0, &calls[i]);
}

static void test_abort(test_rig *rig)
{
    run_deserted(rig);
    xr_sleep_ns(20 * XR_MILLISECOND);
    REQUIRE(rig_device.driver.cuStreamQuery(rig->ranks[0].stream) == CUDA_ERROR_NOT_READY,
            "rank 0 did not wait");
    rig->signals->abort = 1;
    rig_sync(rig, "abort");
}

static void test_deadline(test_rig *rig)
{
    rig->signals->timeout_ns = 20 * XR_MILLISECOND;
    run_deserted(rig);
    CU(cuStreamSynchronize, rig->ranks[0].stream);
    REQUIRE(rig->signals->timed_out, "the deadline was not reported");
}

static void test_multicast_check(test_rig *rig)
{
    for (uint32_t broken = 0; broken < 2; broken++) {
        if (broken)
            rig->ranks[1].memory.multicast = rig->ranks[1].memory.local;
        for (int i = 0; i < rig->size; i++)
            OK(xr_multicast_check_launch(rig->kernels, &rig->ranks[i].team, &rig->ranks[i].workspace,
                                         rig->ranks[i].stream));
        rig_sync(rig, "self-check");
        REQUIRE(rig->signals->check_failed == broken, "the self-check misjudged a %s switch",
                broken ? "broken" : "working");
    }
}

enum { ALONE = 1 << 1, TEAMS = 0x1FC, SOME_TEAMS = 1 << 2 | 1 << 3 | 1 << 8 };

static const struct {
    const char *name;
    void (*run)(test_rig *rig);
    int sizes;
    int emulated_sizes;
    int multiprocessors;
} cases[] = {
    {"gemm", test_gemm, ALONE | TEAMS, SOME_TEAMS, 0},
    {"gemm_on_few_sms", test_gemm_on_few_sms, ALONE | SOME_TEAMS | 1 << 7, SOME_TEAMS, 3},
    {"cuts", test_cuts, ALONE | 1 << 2, 1 << 2, 0},
    {"cuts_on_few_sms", test_cuts, ALONE | 1 << 3, 0, 7},
    {"large_sums", test_large_sums, SOME_TEAMS, 1 << 3, 0},
    {"with_99_kib", test_with_99_kib, ALONE | 1 << 3, 0, 3},
    {"with_163_kib", test_with_163_kib, ALONE | 1 << 3, 0, 3},
    {"blas_fallback", test_blas_fallback, ALONE, 0, 0},
    {"widths", test_widths, ALONE | 1 << 2, 0, 5},
    {"all_reduce", test_all_reduce, ALONE | TEAMS, SOME_TEAMS, 0},
    {"special_values", test_special_values, SOME_TEAMS, SOME_TEAMS, 0},
    {"counters_wrap", test_counters_wrap, SOME_TEAMS, 1 << 3, 4},
    {"replay", test_replay, 1 << 2 | 1 << 8, 1 << 3, 4},
    {"abort", test_abort, 1 << 3, 1 << 3, 4},
    {"deadline", test_deadline, 1 << 3, 0, 4},
    {"multicast_check", test_multicast_check, 0, SOME_TEAMS, 0},
};

int main(int argc, char **argv)
{
    if (!rig_start() || (rig_emulates_multicast && rig_device.compute_capability != 90)) {
        puts("skipped: no suitable GPU");
        return 77;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    int ran = 0;
    for (size_t i = 0; i < XR_COUNT_OF(cases); i++) {
        for (int size = 1; size <= XR_TEAM_SIZE_MAX; size++) {
            int sizes = rig_emulates_multicast ? cases[i].emulated_sizes : cases[i].sizes;
            if (!(sizes >> size & 1) || (argc > 1 && strcmp(argv[1], cases[i].name) != 0) ||
                (argc > 2 && strtol(argv[2], NULL, 10) != size))
                continue;
            test_rig rig;
            int wrong_before = rig_wrong_results;
            int64_t start = xr_clock_ns();
            rig_open(&rig, size, cases[i].multiprocessors, 256 * XR_MIB);
            cases[i].run(&rig);
            rig_close(&rig);
            printf("%s: %s, %d ranks (%" PRId64 " ms)\n", rig_wrong_results == wrong_before ? "ok" : "FAILED",
                   cases[i].name, size, (xr_clock_ns() - start) / XR_MILLISECOND);
            ran++;
        }
    }
    REQUIRE(ran > 0, "no case has that name and size");
    return rig_wrong_results > 0;
}
