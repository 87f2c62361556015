#include "backends/host/kernel/module.h"

#include "backends/host/kernel/compiler.h"
#include "base/vector.h"
#include "job/node/job.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* CUDA's limit. Beyond it, shared memory has to be dynamic. */
#define STATIC_SHARED_MAX (48 * XR_KIB)

/* An overflow is noticed only once the frame exists, so it needs somewhere to lie. Untouched, this is free.
 */
#define OVERFLOW_BYTES (64 * XR_MIB)
#define STACK_MAPPING_BYTES (OVERFLOW_BYTES + XR_FIBER_STACK_BYTES + XR_FIBER_GAP_BYTES)

/*
 * The code is loaded from memory, which works where /tmp is mounted noexec. The loader takes a path that it
 * has seen for the same library, so a serial number is spelt into it, in steps that lead nowhere.
 */
static xrun_status open_library(xr_module *module)
{
    static _Atomic uint32_t serial;
    int file = xr_memory_file(module->code, module->code_bytes);
    if (file < 0)
        return xr_fail(XRUN_ERROR_MEMORY, "cannot load the kernel: %s", strerror(errno));
    char path[128];
    xr_text text = xr_text_over(path, sizeof(path));
    xr_text_add(&text, "/proc/self/fd/");
    for (uint32_t bits = serial++; bits != 0; bits >>= 1)
        xr_text_add(&text, "%s", bits & 1 ? "./" : "/");
    xr_text_add(&text, "%d", file);
    module->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    close(file);
    return module->library != NULL ? XRUN_OK
                                   : xr_fail(XRUN_ERROR_UNSUPPORTED, "cannot load the kernel: %s", dlerror());
}

static void measure(xr_module *module)
{
    struct link_map *map = NULL;
    dlinfo(module->library, RTLD_DI_LINKMAP, &map);
    const ElfW(Ehdr) *header = (const void *)module->code;
    const ElfW(Phdr) *segments = (const void *)(module->code + header->e_phoff);
    module->start = map->l_addr;
    for (const ElfW(Phdr) *segment = segments; segment < segments + header->e_phnum; segment++) {
        uintptr_t end = module->start + segment->p_vaddr + segment->p_memsz;
        if (segment->p_type == PT_LOAD)
            module->end = xr_max(module->end, end);
        if (segment->p_type == PT_GNU_RELRO || (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W)))
            module->variables = xr_max(module->variables, end);
        if (segment->p_type == PT_TLS)
            module->shared_bytes = segment->p_memsz;
    }
}

static xrun_status read_parameters(const xr_module *module, xr_program *program)
{
    const uint64_t *(*list)(void) = (const uint64_t *(*)(void))dlsym(module->library, "xr_list_parameters");
    const uint64_t *codes = list();
    if (codes[0] > XR_PARAMETERS_MAX)
        return xr_fail(XRUN_ERROR_ARGUMENT, "a kernel has at most %d parameters", XR_PARAMETERS_MAX);
    program->parameter_count = (int)codes[0];
    for (int i = 0; i < program->parameter_count; i++)
        program->parameters[i] = xr_parameter_decode(codes[i + 1]);
    return XRUN_OK;
}

static xrun_status map_stack(xr_module *module)
{
    char *pages = mmap(NULL, STACK_MAPPING_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return xr_out_of_memory();
    mprotect(pages, xr_page_bytes(), PROT_NONE);
    module->machine->stack_limit = module->stack = pages + OVERFLOW_BYTES;
    return XRUN_OK;
}

xrun_status xr_module_load(struct xr_backend *backend, xr_program *program, const char *code, size_t bytes)
{
    (void)backend;
    xr_module *module = program->native = calloc(1, sizeof(*module));
    if (module == NULL || (module->code = malloc(bytes)) == NULL)
        return xr_out_of_memory();
    memcpy(module->code, code, bytes);
    module->code_bytes = bytes;
    XR_TRY(open_library(module));
    measure(module);
    module->machine = dlsym(module->library, "xr_the_machine");
    module->place = dlsym(module->library, "xr_the_place");
    module->run_thread = (void (*)(void))dlsym(module->library, "xr_run_thread");
    module->has_fences = dlsym(module->library, "xr_fence") != NULL;
    /* The prelude's own variable, with its padding, comes on top. */
    if (module->shared_bytes > STATIC_SHARED_MAX + XR_KIB)
        return xr_fail(XRUN_ERROR_ARGUMENT,
                       "%s has more than %s of __shared__ variables: use `extern __shared__`", program->name,
                       xr_size_format(STATIC_SHARED_MAX).text);
    XR_TRY(read_parameters(module, program));
    return map_stack(module);
}

void xr_module_unload(struct xr_backend *backend, xr_program *program)
{
    (void)backend;
    xr_module *module = program->native;
    if (module->stack != NULL)
        munmap(module->stack - OVERFLOW_BYTES, STACK_MAPPING_BYTES);
    if (module->library != NULL)
        dlclose(module->library);
    free(module->code);
    free(module);
}

char *xr_module_shared(const xr_module *module)
{
    void *storage = NULL;
    /* The loader sets up a thread's storage when one of its variables is first looked up. */
    (void)dlsym(module->library, "xr_shared_anchor");
    dlinfo(module->library, RTLD_DI_TLS_DATA, &storage);
    return storage;
}

void xr_module_describe_place(const xr_program *program, int line, uint32_t site, xr_text *text)
{
    const xr_module *module = program->native;
    /* A return address is that of the instruction after the call. */
    if (line == 0)
        line = xr_host_line_at(module->code, module->code_bytes, site - 1);
    if (line == 0)
        xr_text_add(text, "%s (addr2line gave no line)", program->file);
    else
        xr_text_add(text, "%s:%d", XR_PLACE_OF(program, line));
}
