/* Users' kernels through the C API, and the reading of their source. */
#include "core/kernel/source.h"
#include "support/ranks.h"

#include <stdlib.h>
#include <string.h>

static const char shift_source[] =
    "__global__ void shift(xr::Comm comm, xr::Window<double> x, unsigned long by) {\n"
    "  comm.barrier();\n"
    "  double next = x.peer((comm.rank + 1) % comm.size)[threadIdx.x];\n"
    "  if (by > 0) comm.barrier();\n"
    "  x.local()[threadIdx.x] = next + by % 1000 * 1.0 * SIGN;\n"
    "}\n";

static void shifts(test_rank *self)
{
    xrun_kernel kernel = 0;
    xrun_kernel_options options = {sizeof(options), .defines = (const char *[]){"SIGN=-1"}, .define_count = 1,
                                   .file = "embedder.c", .line = 100};
    assert_fails(xrun_kernel_create(self->context, NULL, NULL, &kernel), XRUN_ERROR_ARGUMENT, "source");
    assert_ok(xrun_kernel_create(self->context, shift_source, &options, &kernel));
    xrun_kernel_info info = {.struct_size = sizeof(info)};
    assert_ok(xrun_kernel_get_info(self->context, kernel, &info));
    assert_true(info.collective && info.parameter_count == 3);
    assert_string_equal(info.parameters[2], "by");

    xrun_tensor x = test_window(self, XRUN_F64, 40, self->rank);
    xrun_launch_options grid = {sizeof(grid), .threads = {40}};
    xrun_argument arguments[] = {{XRUN_ARGUMENT_COMM, .comm = self->world},
                                 {XRUN_ARGUMENT_TENSOR, .tensor = &x},
                                 {XRUN_ARGUMENT_UNSIGNED, .unsigned_integer = UINT64_MAX}};
    assert_ok(xrun_kernel_launch(self->context, kernel, &grid, arguments, 3));
    assert_filled(self, &x, 1 - self->rank - 615);

    assert_fails(xrun_kernel_launch(self->context, kernel, &grid, NULL, 3), XRUN_ERROR_ARGUMENT, "not 0");
    arguments[2] = (xrun_argument){0};
    assert_fails(xrun_kernel_launch(self->context, kernel, &grid, arguments, 3), XRUN_ERROR_ARGUMENT, "(by)");
    arguments[2] = (xrun_argument){XRUN_ARGUMENT_SIGNED, .signed_integer = 0};
    assert_fails(xrun_kernel_launch(self->context, kernel, &grid, arguments, 3), XRUN_ERROR_RACE,
                 "rank 0, block 0 writes x[0] (byte 0) at embedder.c:104");
    assert_int_equal(xrun_last_error()->rank_count, 2);

    assert_ok(xrun_kernel_close(self->context, kernel));
    assert_string_equal(xrun_last_path(self->context), "kernel");
    assert_fails(xrun_kernel_get_info(self->context, kernel, &info), XRUN_ERROR_CLOSED, "the kernel");
}

static void a_kernel_runs_from_c(void **state)
{
    run_ranks(2, NULL, shifts);
}

/* The caller frees the text. */
static char *prepare(const char *source, xr_source_facts *facts, xrun_status *status)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *output = open_memstream(&text, &bytes);
    *status = xr_source_prepare(source, NULL, false, output, facts);
    fclose(output);
    return text;
}

static void release(xr_source_facts *facts, char *text)
{
    for (int i = 0; i < facts->parameter_count; i++)
        free(facts->parameter_names[i]);
    free(text);
}

static const char awkward_source[] =
    "#include <cuda_fp16.h> // __global__ void a() {}\n"
    "#define B \\\n __global__ void b() {}\n"
    "const char *c = \"__global__ void c() {\\\"\"; int d = 1'000;\n"
    "__global__ void real(xr::Comm, int);\n"
    "namespace { extern __shared__ float rows[][4]; }\n"
    "static __global__ void __launch_bounds__((64), 1) real(const xr::Comm team /* , int x */, unsigned "
    "int,\n"
    "    xr::Window<Pair<int, 2>> w, float *__restrict__ const p, float q[3], long n = max(1 < 2, 3)) {}\n";

static void only_real_definitions_count(void **state)
{
    xr_source_facts facts;
    xrun_status status;
    char *text = prepare(awkward_source, &facts, &status);
    assert_ok(status);
    assert_string_equal(facts.name, "real");
    const char *const names[] = {"team", "", "w", "p", "q", "n"};
    assert_int_equal(facts.parameter_count, 6);
    for (int i = 0; i < 6; i++)
        assert_string_equal(facts.parameter_names[i], names[i]);
    assert_contains(text, "3)) { ::xr::enter(team); XR_NOTE_BOUNDS((64), 1)}");
    assert_contains(text, "float (*const rows)[4] = ::xr::DynamicShared();");
    assert_null(strstr(text, "cuda_fp16"));
    release(&facts, text);
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; (text = strchr(text, '\n')) != NULL; text++)
        count++;
    return count;
}

static void damaged_sources_keep_their_lines(void **state)
{
    uint32_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        char *source = strndup(awkward_source, 1 + test_random(&seed) % sizeof(awkward_source));
        for (int i = 0; i < round % 4; i++)
            source[test_random(&seed) % strlen(source)] = "\"'#/*\\(){}[];<\n"[test_random(&seed) % 15];
        xr_source_facts facts;
        xrun_status status;
        char *text = prepare(source, &facts, &status);
        assert_true(status == XRUN_OK || status == XRUN_ERROR_ARGUMENT);
        assert_int_equal(count_lines(text), count_lines(source) + 1);
        release(&facts, text);
        free(source);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_runs_from_c),
        cmocka_unit_test(only_real_definitions_count),
        cmocka_unit_test(damaged_sources_keep_their_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
