#include "backends/host/kernel/compiler.h"

#include "base/status.h"
#include "base/text.h"
#include "base/variables.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* A tool has its input, output and report as descriptors 0 to 2, so it needs no folder and leaves no file. */
#define INPUT_PATH "/proc/self/fd/0"
#define OUTPUT_PATH "/proc/self/fd/1"
#define EPILOGUE_NAME "(after the source)"
#define NEEDS_GPU "only a GPU can run "

extern const char xr_host_prelude[];

/*
 * Each is a list of words. At -O1 no two accesses are merged, so each keeps its own line. -Bsymbolic keeps
 * the hooks from binding to those of a real sanitizer in this process. With -fwrapv, the only overflow left
 * to check is that of a division.
 */
#define COMMON_FLAGS                                                                                         \
    "-x c++ -std=gnu++17 -O1 -g1 -w -pipe -fPIC -shared -nostdinc -nostdlib "                                \
    "-fsanitize=thread,alignment,bounds,integer-divide-by-zero,signed-integer-overflow,shift-exponent "      \
    "-fsanitize=return,unreachable -fsanitize-coverage=trace-pc -fno-finite-loops "                          \
    "-fwrapv -fvisibility=hidden -fno-exceptions "                                                           \
    "-fno-rtti -fno-threadsafe-statics -fstack-protector-strong -fno-strict-aliasing -fno-builtin-memcpy "   \
    "-fno-builtin-memmove -fno-builtin-memset -fno-builtin-printf -fno-math-errno -fsigned-char "            \
    "-ffp-contract=off "                                                                                     \
    "-fno-show-column -Wl,-z,defs,-Bsymbolic -o " OUTPUT_PATH " - -lm -lc -lgcc"
#define GCC_FLAGS                                                                                            \
    "--param=tsan-distinguish-volatile=1 -fmax-errors=5 "                                                    \
    "-fno-diagnostics-show-caret -ftrack-macro-expansion=0 " COMMON_FLAGS
#define CLANG_FLAGS                                                                                          \
    "-mllvm -tsan-distinguish-volatile=1 "                                                                   \
    "-mllvm -tsan-instrument-atomics=0 -mllvm -simplifycfg-sink-common=false -mllvm "                        \
    "-enable-tail-merge=false "                                                                              \
    "-ferror-limit=5 -fno-caret-diagnostics -gdwarf-4 " COMMON_FLAGS

enum { COMMAND_WORDS_MAX = 64 };

/* The starts of names that exist on a GPU alone. One that ends in a quote is a whole name. */
static const char *const gpu_names[] = {
    "__bfloat",
    "__cluster",
    "__cvta_",
    "__double2",
    "__dp2a_",
    "__dsqrt_",
    "__fadd_",
    "__fdiv_",
    "__float2",
    "__fma",
    "__fmul_",
    "__frcp_",
    "__fns'",
    "__fsqrt_",
    "__fsub_",
    "__funnelshift_",
    "__h",
    "__int2",
    "__isGlobal",
    "__isShared",
    "__ll2",
    "__mbarrier_",
    "__nv",
    "__NV_NOSAT'",
    "__pipeline_",
    "__prof_trigger'",
    "__short2",
    "__uint2",
    "__ull2",
    "__ushort2",
    "__v",
    "clock'",
    "clock64'",
    "cooperative_groups'",
    "copy_async'",
    "cuda'",
    "cyl_bessel_",
    "erfcinv",
    "erfcx",
    "erfinv",
    "free'",
    "load_acquire",
    "load_packet'",
    "load_relaxed'",
    "malloc'",
    "mma'",
    "move_packets'",
    "multimem_",
    "normcdfinv",
    "now_ns'",
    "nvcuda'",
    "store_packet'",
    "store_relaxed'",
    "store_release'",
    "sync_group'",
    "tex1D",
    "tex2D",
    "tex3D",
    "Values'",
    "Waiter'",
};

static bool find_on_path(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/') != NULL)
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && access(path, X_OK) == 0;
    for (const char *folder = getenv("PATH"); folder != NULL && *folder != '\0'; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        if (snprintf(path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX && access(path, X_OK) == 0)
            return true;
        folder += length;
    }
    return false;
}

static xrun_status find_compiler(char path[PATH_MAX])
{
    const char *chosen = xr_variable("XRUN_CXX");
    if (chosen[0] != '\0')
        return find_on_path(chosen, path)
                   ? XRUN_OK
                   : xr_fail(XRUN_ERROR_UNSUPPORTED, "the C++ compiler that XRUN_CXX names, %s, is missing",
                             chosen);
    if (find_on_path("g++", path) || find_on_path("c++", path) || find_on_path("clang++", path))
        return XRUN_OK;
    return xr_fail(XRUN_ERROR_UNSUPPORTED,
                   "kernels on the host backend need a C++ compiler, and PATH has no g++, "
                   "c++ or clang++: install one, or name it in XRUN_CXX");
}

static const char *flags_for(const char *compiler)
{
    char resolved[PATH_MAX];
    const char *file = basename(realpath(compiler, resolved) != NULL ? resolved : compiler);
    return strstr(file, "clang") != NULL || strstr(basename(compiler), "clang") != NULL ? CLANG_FLAGS
                                                                                        : GCC_FLAGS;
}

void xr_host_identify_compiler(struct xr_backend *backend, FILE *identity)
{
    (void)backend;
    char path[PATH_MAX];
    struct stat facts = {0};
    if (find_compiler(path) == XRUN_OK && stat(path, &facts) == 0)
        fprintf(identity, "%s %jd %jd", path, (intmax_t)facts.st_size, (intmax_t)facts.st_mtime);
    fputs(GCC_FLAGS CLANG_FLAGS, identity);
    fputs(xr_host_prelude, identity);
}

int xr_memory_file(const void *data, size_t bytes)
{
    int file = memfd_create("xrun-kernel", MFD_CLOEXEC);
    if (file < 0 || bytes == 0 || pwrite(file, data, bytes, 0) == (ssize_t)bytes)
        return file;
    close(file);
    return -1;
}

/* The whole file with a NUL after it, from malloc; or NULL. */
static char *contents_of(int file, size_t *bytes)
{
    struct stat facts;
    char *data = fstat(file, &facts) == 0 ? calloc(1, (size_t)facts.st_size + 1) : NULL;
    ssize_t length = data == NULL ? 0 : pread(file, data, (size_t)facts.st_size, 0);
    *bytes = length < 0 ? 0 : (size_t)length;
    return data;
}

typedef struct {
    char *output, *report; /* from malloc */
    size_t output_bytes;
    int wait_status;
} outcome;

static int spawn_and_wait(const char *const *command, const int files[3], int *wait_status)
{
    /* Its report is searched for English words. */
    char path[PATH_MAX + sizeof("PATH=")];
    char temporary[PATH_MAX + sizeof("TMPDIR=")];
    char libraries[PATH_MAX + sizeof("LD_LIBRARY_PATH=")];
    snprintf(path, sizeof(path), "PATH=%s", getenv("PATH") ?: "");
    snprintf(temporary, sizeof(temporary), "TMPDIR=%s", getenv("TMPDIR") ?: "/tmp");
    snprintf(libraries, sizeof(libraries), "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH") ?: "");
    char *const environment[] = {path, temporary, libraries, "LC_ALL=C", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, files[i], i);
    pid_t child = 0;
    int error = posix_spawnp(&child, command[0], &actions, NULL, (char *const *)command, environment);
    posix_spawn_file_actions_destroy(&actions);
    /* If the program ignores SIGCHLD there is no status, and the output has to tell. */
    while (error == 0 && waitpid(child, wait_status, 0) < 0 && errno == EINTR)
        continue;
    return error;
}

static xrun_status run_tool(const char *const *command, int input, outcome *result)
{
    int files[3] = {input, xr_memory_file(NULL, 0), xr_memory_file(NULL, 0)};
    *result = (outcome){0};
    int error = files[0] < 0 || files[1] < 0 || files[2] < 0
                    ? errno
                    : spawn_and_wait(command, files, &result->wait_status);
    if (error == 0) {
        result->output = contents_of(files[1], &result->output_bytes);
        result->report = contents_of(files[2], &(size_t){0});
        error = result->output == NULL || result->report == NULL ? ENOMEM : 0;
    }
    for (int i = 0; i < 3; i++) {
        if (files[i] >= 0)
            close(files[i]);
    }
    return error == 0 ? XRUN_OK
                      : xr_fail(XRUN_ERROR_UNSUPPORTED, "cannot run %s: %s", command[0], strerror(error));
}

/* Whether this line of a report is about something that a GPU's compiler would have. */
static bool lacks_gpu(const char *line, const xr_source_text *source)
{
    if (strstr(line, NEEDS_GPU) != NULL)
        return true;
    if (strstr(line, "no include path") != NULL ||
        (strstr(line, "file not found") != NULL && source->folder == NULL))
        return true;
    const char *quote = strchr(line, '\'');
    bool is_unknown = strstr(line, "declared") != NULL || strstr(line, "not a member") != NULL ||
                      strstr(line, "no member") != NULL || strstr(line, "not name a type") != NULL ||
                      strstr(line, "unknown type") != NULL;
    for (size_t i = 0; is_unknown && quote != NULL && i < XR_COUNT_OF(gpu_names); i++) {
        if (xr_starts_with(quote + 1, gpu_names[i]))
            return true;
    }
    return false;
}

/* Later errors are often just echoes of the first, so that one decides the kind. */
static xrun_status explain(const char *compiler, const xr_source_text *source, outcome *result, FILE *output)
{
    if (WIFSIGNALED(result->wait_status))
        return xr_fail(WTERMSIG(result->wait_status) == SIGINT ? XRUN_ERROR_INTERRUPTED
                                                               : XRUN_ERROR_UNSUPPORTED,
                       "%s was ended by a signal: %s", compiler, strsignal(WTERMSIG(result->wait_status)));
    char *first = strstr(result->report, "error");
    char *end = first == NULL ? NULL : strchrnul(first, '\n');
    char line[512];
    snprintf(line, sizeof(line), "%.*s", (int)(end - first), first != NULL ? first : "");
    if (end != NULL && lacks_gpu(line, source)) {
        fwrite(result->report, 1, (size_t)(end - result->report), output);
        return xr_fail(XRUN_ERROR_UNSUPPORTED, "the host backend cannot run this kernel, unless that part is "
                                               "put under #ifdef __CUDA_ARCH__:");
    }
    fputs(result->report, output);
    if (strstr(result->report, XR_SOURCE_NAME) == NULL && strstr(result->report, EPILOGUE_NAME) == NULL &&
        strstr(result->report, "undefined reference") == NULL)
        return xr_fail(XRUN_ERROR_UNSUPPORTED,
                       "%s cannot build kernels, which need GCC 11 or Clang 14, or newer:", compiler);
    return xr_fail(XRUN_ERROR_ARGUMENT, "the kernel does not compile:");
}

static int write_unit(const xr_source_text *source)
{
    int file = xr_memory_file(NULL, 0);
    if (file >= 0 && dprintf(file, "%s%s#line 1 \"" EPILOGUE_NAME "\"\nXR_EXPORT_KERNEL(%s)\n",
                             xr_host_prelude, source->text, source->kernel) > 0)
        lseek(file, 0, SEEK_SET);
    return file;
}

xrun_status xr_host_compile(struct xr_backend *backend, const xr_source_text *source, FILE *output)
{
    (void)backend;
    char compiler[PATH_MAX];
    XR_TRY(find_compiler(compiler));
    const char *command[COMMAND_WORDS_MAX] = {compiler};
    size_t count = 1;
    if (source->folder != NULL) {
        command[count++] = "-iquote";
        command[count++] = source->folder;
    }
    char flags[sizeof(CLANG_FLAGS)];
    snprintf(flags, sizeof(flags), "%s", flags_for(compiler));
    for (char *rest = flags; rest != NULL;)
        command[count++] = strsep(&rest, " ");
    outcome result;
    xrun_status status = run_tool(command, write_unit(source), &result);
    if (status == XRUN_OK && (result.wait_status != 0 || result.output_bytes == 0))
        status = explain(compiler, source, &result, output);
    else if (status == XRUN_OK)
        fwrite(result.output, 1, result.output_bytes, output);
    free(result.output);
    free(result.report);
    return status;
}

int xr_host_line_at(const char *code, size_t bytes, uintptr_t offset)
{
    char address[32];
    snprintf(address, sizeof(address), "%#" PRIxPTR, offset);
    const char *const command[] = {"addr2line", "--inlines", "--exe", INPUT_PATH, address, NULL};
    outcome result;
    /* It lists the inlined calls from the inside out, and the inner ones may be the prelude's. */
    const char *place = run_tool(command, xr_memory_file(code, bytes), &result) == XRUN_OK
                            ? strstr(result.output, XR_SOURCE_NAME ":")
                            : NULL;
    int line = place == NULL ? 0 : (int)strtol(place + strlen(XR_SOURCE_NAME ":"), NULL, 10);
    free(result.output);
    free(result.report);
    return line;
}
