/*
 * Works around a crash in the x86-64 LuaJIT of Debian 12 (any from September 2021 to April 2022). In a
 * compiled `pairs` or `next`, the pointer that lj_vm_next returns may pass through a 32-bit exchange of
 * registers. The linker sends those calls here, and the pair is returned from an address below 4 GiB.
 */
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

static uint64_t fallback[2];
__attribute__((used)) static uint64_t *low_pair = fallback;

__attribute__((constructor)) static void map_low_pair(void)
{
    void *memory =
        mmap(NULL, sizeof fallback, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    if (memory != MAP_FAILED)
        low_pair = memory;
}

/* lj_vm_next uses 16 bytes of its caller's stack, returns in rax and edx, and clobbers rcx and rsi. */
__asm__(".pushsection .text\n"
        ".weak __real_lj_vm_next\n"
        ".globl __wrap_lj_vm_next\n"
        ".hidden __wrap_lj_vm_next\n"
        "__wrap_lj_vm_next:\n"
        "    sub $24, %rsp\n"
        "    call __real_lj_vm_next\n"
        "    mov (%rax), %rcx\n"
        "    mov 8(%rax), %rsi\n"
        "    mov low_pair(%rip), %rax\n"
        "    mov %rcx, (%rax)\n"
        "    mov %rsi, 8(%rax)\n"
        "    add $24, %rsp\n"
        "    ret\n"
        ".popsection\n");
