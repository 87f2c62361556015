/*
 * The kernel's side of machine.h. The source is compiled with -fsanitize=thread, which puts a call before
 * each load and store, and these hooks stand in for the sanitizer's library.
 */
#pragma once

#include "backends/host/kernel/dialect/machine.h"
#include "backends/host/kernel/dialect/vectors.hpp"

#ifdef __clang__ /* whose no_sanitize leaves the hook at a function's entry */
#define XR_UNCHECKED                                                                                         \
    __attribute__((disable_sanitizer_instrumentation, no_sanitize("undefined", "coverage"), noinline))
#else
#define XR_UNCHECKED __attribute__((no_sanitize("thread", "undefined"), no_sanitize_coverage, noinline))
#endif
#define XR_EXPORTED extern "C" __attribute__((visibility("default")))
#define XR_SITE reinterpret_cast<uintptr_t>(__builtin_return_address(0))

XR_EXPORTED xr_kernel_machine xr_the_machine;
xr_kernel_machine xr_the_machine;

/* The scheduler rewrites this for each thread. To a thread it is constant, which spares it the hooks. */
asm(".pushsection .bss\n.balign 16\n.globl xr_the_place\n.type xr_the_place, %object\n.size xr_the_place, "
    "48\n"
    "xr_the_place: .zero 48\n.popsection");
struct xr_place {
    uint3 thread, block, threads, blocks;
};
XR_EXPORTED const xr_place xr_the_place;
static constexpr const uint3 &threadIdx = xr_the_place.thread;
static constexpr const uint3 &blockIdx = xr_the_place.block;
static constexpr const uint3 &blockDim = xr_the_place.threads;
static constexpr const uint3 &gridDim = xr_the_place.blocks;
constexpr int warpSize = XR_WARP;

/* A block's shared memory is the module's thread-local storage. This lets the backend find it. */
XR_EXPORTED thread_local char xr_shared_anchor;
thread_local char xr_shared_anchor;

namespace xr
{

struct DynamicShared {
    template <class T> XR_DEVICE operator T *() const
    {
        return reinterpret_cast<T *>(xr_the_machine.dynamic_shared);
    }
};

template <class... Comm> XR_DEVICE void enter(const Comm &...)
{
}

namespace host
{

struct Answer {
    uint64_t first, second;
};

XR_UNCHECKED static Answer ask(xr_ask kind, int line, int peer = 0, int64_t operand = 0, uint64_t first = 0,
                               uint64_t second = 0, uint32_t bytes = 0)
{
    xr_request *request = xr_the_machine.request;
    request->kind = kind;
    request->line = line;
    request->peer = peer;
    request->operand = operand;
    request->bytes = bytes;
    request->values[0] = first;
    request->values[1] = second;
    xr_the_machine.switch_stacks(&xr_the_machine.thread_stack, xr_the_machine.scheduler_stack);
    return {request->values[0], request->values[1]};
}

XR_UNCHECKED static void fault_at(uintptr_t site, const char *text)
{
    xr_the_machine.request->site = site;
    ask(XR_ASK_FAULT, 0, 0, 0, reinterpret_cast<uintptr_t>(text));
}

XR_UNCHECKED static void fault(const char *text)
{
    fault_at(XR_SITE, text);
}

/* There is no run while the module's own constructors execute. */
XR_UNCHECKED static void touch(const volatile void *address, size_t bytes, unsigned kind, uintptr_t site)
{
    xr_kernel_machine &machine = xr_the_machine;
    while (machine.run != nullptr &&
           !machine.touch(machine.run, reinterpret_cast<uintptr_t>(address), bytes, kind, site))
        machine.switch_stacks(&machine.thread_stack, machine.scheduler_stack);
}

} // namespace host

} // namespace xr

#define XR_HOOK extern "C" __attribute__((used)) XR_UNCHECKED

#define XR_TOUCH(pointer, bytes, kind)                                                                       \
    do {                                                                                                     \
        uintptr_t at = reinterpret_cast<uintptr_t>(pointer);                                                 \
        const xr_hint &hint = XR_HINT_OF(xr_the_machine, XR_SITE);                                           \
        if (at < hint.start || at >= hint.end || hint.end - at < (bytes))                                    \
            xr::host::touch(pointer, bytes, kind, XR_SITE);                                                  \
    } while (0)

#define XR_ACCESS_HOOKS(verb, bytes, kind)                                                                   \
    XR_HOOK void __tsan_##verb##bytes(void *address)                                                         \
    {                                                                                                        \
        XR_TOUCH(address, bytes, kind);                                                                      \
    }                                                                                                        \
    XR_HOOK void __tsan_unaligned_##verb##bytes(void *address)                                               \
    {                                                                                                        \
        XR_TOUCH(address, bytes, kind);                                                                      \
    }                                                                                                        \
    XR_HOOK void __tsan_volatile_##verb##bytes(void *address)                                                \
    {                                                                                                        \
        xr::host::touch(address, bytes, (kind) | XR_STRONG, XR_SITE);                                        \
    }
#define XR_HOOKS(verb, kind)                                                                                 \
    XR_ACCESS_HOOKS(verb, 1, kind)                                                                           \
    XR_ACCESS_HOOKS(verb, 2, kind)                                                                           \
    XR_ACCESS_HOOKS(verb, 4, kind)                                                                           \
    XR_ACCESS_HOOKS(verb, 8, kind)                                                                           \
    XR_ACCESS_HOOKS(verb, 16, kind)                                                                          \
    XR_HOOK void __tsan_##verb##_range(void *address, long bytes)                                            \
    {                                                                                                        \
        XR_TOUCH(address, static_cast<size_t>(bytes), kind);                                                 \
    }
XR_HOOKS(read, XR_READS)
XR_HOOKS(write, XR_WRITES)

XR_HOOK uint64_t xr_observe(const void *address, size_t bytes, unsigned reach, uint64_t old)
{
    xr::host::touch(address, bytes, XR_READS | XR_WRITES | XR_STRONG | reach, XR_SITE);
    asm("" : "+r"(old)); /* or Clang would use the argument in place of the result, and drop every call */
    return old;
}

XR_HOOK void __tsan_init()
{
}

/* It comes before each basic block, so that even a loop without accesses meets the deadline. */
#if __has_attribute(no_sanitize_coverage) || defined(__clang__)
XR_HOOK void __sanitizer_cov_trace_pc()
{
    if (--xr_the_machine.steps_left == 0 && xr_the_machine.run != nullptr) {
        xr_the_machine.request->site = XR_SITE;
        xr::host::ask(XR_ASK_YIELD, 0);
    }
}
#else /* GCC 11 would make the hook call itself. */
asm(".pushsection .text\n.balign 4\n__sanitizer_cov_trace_pc: ret\n.popsection");
#endif

XR_HOOK void __tsan_func_entry(void *)
{
    if (xr_the_machine.run != nullptr && __builtin_frame_address(0) < xr_the_machine.stack_limit)
        xr::host::fault_at(XR_SITE, "overflows its stack, by recursion or with large local arrays");
}

/* Versions of GCC disagree on its parameters, so it is defined under another name. */
XR_HOOK void xr_function_exit() asm("__tsan_func_exit");
XR_HOOK void xr_function_exit()
{
}

XR_HOOK void __ubsan_handle_out_of_bounds(void *, void *)
{
    xr::host::fault_at(XR_SITE, "indexes an array out of its bounds");
}

struct xr_type_mismatch {
    const void *file, *line_and_column, *type;
    unsigned char log_alignment;
};

XR_HOOK void __ubsan_handle_type_mismatch_v1(void *data, void *address)
{
    const auto *facts = static_cast<const xr_type_mismatch *>(data);
    xr::host::touch(address, size_t{1} << facts->log_alignment, XR_MISALIGNED, XR_SITE);
}

XR_HOOK void __stack_chk_fail()
{
    xr::host::fault_at(XR_SITE, "has written past the end of a local array");
}

/* A GPU would go on with an unspecified value, but the CPU would end the process. */
XR_HOOK void __ubsan_handle_divrem_overflow(void *, void *, void *divisor)
{
    xr::host::fault_at(XR_SITE,
                       divisor == nullptr ? "divides an integer by zero" : "divides the least integer by -1");
}

/* A GPU would shift all bits out, but the CPU would take the count modulo the width. */
XR_HOOK void __ubsan_handle_shift_out_of_bounds(void *, void *, void *)
{
    xr::host::fault_at(XR_SITE, "shifts by a count that is negative, or not less than the type's width");
}

XR_HOOK void __ubsan_handle_missing_return(void *)
{
    xr::host::fault_at(XR_SITE, "leaves a function without returning its value");
}

XR_HOOK void __ubsan_handle_builtin_unreachable(void *)
{
    xr::host::fault_at(XR_SITE, "reaches __builtin_unreachable");
}

/* Some versions of Clang call these in spite of -fwrapv. */
#ifdef __clang__
extern "C" {
void __ubsan_handle_add_overflow() __attribute__((alias("__tsan_init")));
void __ubsan_handle_sub_overflow() __attribute__((alias("__tsan_init")));
void __ubsan_handle_mul_overflow() __attribute__((alias("__tsan_init")));
void __ubsan_handle_negate_overflow() __attribute__((alias("__tsan_init")));
}
#endif

/* The sanitizer leaves these to its library too. The accesses are volatile so that the loops stay loops. */
XR_HOOK void *memmove(void *to, const void *from, size_t bytes) noexcept
{
    if (bytes > 0) {
        xr::host::touch(from, bytes, XR_READS, XR_SITE);
        xr::host::touch(to, bytes, XR_WRITES, XR_SITE);
    }
    for (size_t done = 0; done < bytes; done++) {
        size_t i = to < from ? done : bytes - 1 - done;
        static_cast<volatile char *>(to)[i] = static_cast<const volatile char *>(from)[i];
    }
    return to;
}

XR_HOOK void *memset(void *to, int value, size_t bytes) noexcept
{
    if (bytes > 0)
        xr::host::touch(to, bytes, XR_WRITES, XR_SITE);
    for (size_t i = 0; i < bytes; i++)
        static_cast<volatile char *>(to)[i] = static_cast<char>(value);
    return to;
}

extern "C" {
void *memcpy(void *, const void *, size_t) noexcept __attribute__((alias("memmove")));
void *__tsan_memcpy(void *, const void *, size_t) noexcept __attribute__((alias("memmove")));
void *__tsan_memmove(void *, const void *, size_t) noexcept __attribute__((alias("memmove")));
void *__tsan_memset(void *, int, size_t) noexcept __attribute__((alias("memset")));
int vprintf(const char *format, __builtin_va_list arguments);
}

namespace xr::host
{

XR_UNCHECKED static bool is_among(char character, const char *set)
{
    while (*set != '\0' && *set != character)
        set++;
    return *set != '\0';
}

XR_UNCHECKED static void touch_string(const char *text, size_t most, uintptr_t site)
{
    for (size_t i = 0; i < most && (i == 0 || text[i - 1] != '\0'); i++)
        touch(text + i, 1, XR_READS, site);
}

} // namespace xr::host

/* It takes the arguments as the C library will, to check the strings that the library would read. */
extern "C" XR_UNCHECKED inline int printf(const char *format, ...)
{
    using namespace xr::host;
    touch_string(format, ~size_t{0}, XR_SITE);
    __builtin_va_list arguments;
    __builtin_va_start(arguments, format);
    for (const char *at = format; *at != '\0'; at += *at != '\0') {
        if (*at != '%')
            continue;
        long precision = -1;
        for (at++; is_among(*at, "-+ #'.*0123456789hljzt"); at++) {
            int given = *at == '*' ? __builtin_va_arg(arguments, int) : *at - '0';
            if (*at == '.')
                precision = 0;
            else if (precision >= 0 && (*at == '*' || is_among(*at, "0123456789")))
                precision = 10 * precision + given;
        }
        if (is_among(*at, "nSL$"))
            fault_at(XR_SITE, "gives printf a format that CUDA does not have");
        if (is_among(*at, "aAeEfFgG"))
            __builtin_va_arg(arguments, double);
        const char *text =
            is_among(*at, "bBcCdiopsuxX") ? __builtin_va_arg(arguments, const char *) : nullptr;
        if (*at == 's' && text != nullptr)
            touch_string(text, static_cast<size_t>(precision), XR_SITE);
    }
    __builtin_va_end(arguments);
    __builtin_va_start(arguments, format);
    int result = vprintf(format, arguments);
    __builtin_va_end(arguments);
    return result;
}

#undef XR_HOOKS
#undef XR_ACCESS_HOOKS
#undef XR_TOUCH
#undef XR_HOOK
