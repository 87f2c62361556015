/* Names for the PTX that every supported GPU runs. */
#pragma once

#include <stdint.h>

#define XR_DEVICE __device__ __forceinline__

namespace xr
{

XR_DEVICE uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* The same value, which the assembler must now keep in a register instead of working it out again in a hot
 * loop. */
XR_DEVICE uint32_t keep(uint32_t value)
{
    return __shfl_sync(~0U, value, static_cast<int>(threadIdx.x % 32));
}

/* Tells the assembler that all lanes have the same value, so that it can live in a uniform register. */
XR_DEVICE uint32_t warp_uniform(uint32_t value)
{
    return __shfl_sync(~0U, value, 0);
}

template <class T> XR_DEVICE T *keep_shared(T *pointer)
{
    return static_cast<T *>(__cvta_shared_to_generic(keep(shared_address(pointer))));
}

template <class T> XR_DEVICE T *uniform_shared(T *pointer)
{
    return static_cast<T *>(__cvta_shared_to_generic(warp_uniform(shared_address(pointer))));
}

/* pointer + count * stride, which the compiler can neither merge with constants nor turn into a running sum.
 */
XR_DEVICE const char *advanced(const char *pointer, uint32_t count, uint32_t stride)
{
    asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "r"(stride));
    return pointer;
}

/* Returns when the kernels before this one have ended. Until then, memory may only be prefetched. */
XR_DEVICE void wait_for_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this or ended, the next kernel may become resident. */
XR_DEVICE void release_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

XR_DEVICE uint64_t now_ns()
{
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/* A barrier for some of a block's warps. Groups that may wait at the same time need different numbers. */
template <int Number = 1> XR_DEVICE void sync_group(uint32_t threads)
{
    asm volatile("bar.sync %0, %1;" ::"n"(Number), "r"(threads) : "memory");
}

/* A barrier for the whole block, whose warps may reach it in different branches, as `bar.sync` forbids. */
XR_DEVICE void sync_roles()
{
    asm volatile("barrier.sync 3, %0;" ::"r"(blockDim.x) : "memory");
}

XR_DEVICE uint4 load_relaxed(const void *address)
{
    uint4 v;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address)
                 : "memory");
    return v;
}

XR_DEVICE void store_relaxed(void *address, uint4 v)
{
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.x), "r"(v.y),
                 "r"(v.z), "r"(v.w)
                 : "memory");
}

XR_DEVICE uint32_t load_acquire(const uint32_t *address)
{
    uint32_t value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

XR_DEVICE uint32_t load_acquire_on_gpu(const uint32_t *address)
{
    uint32_t value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

XR_DEVICE void store_relaxed(uint32_t *address, uint32_t value)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

XR_DEVICE void store_release(uint32_t *address, uint32_t value)
{
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

XR_DEVICE uint32_t add_release_on_gpu(uint32_t *address, uint32_t value)
{
    uint32_t old;
    asm volatile("atom.release.gpu.global.add.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(address), "r"(value)
                 : "memory");
    return old;
}

/* Adds one, or goes back to zero from `last`. */
XR_DEVICE void count_release_on_gpu(uint32_t *address, uint32_t last)
{
    asm volatile("red.release.gpu.global.inc.u32 [%0], %1;" ::"l"(address), "r"(last) : "memory");
}

/* Orders accesses to one location through its multicast and its ordinary address. */
XR_DEVICE void fence_aliases()
{
    asm volatile("fence.proxy.alias;" ::: "memory");
}

XR_DEVICE void prefetch_to_l2(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/*
 * Does nothing unless `wanted`. Unless the source `exists`, it reads nothing and writes zeros. It takes no
 * cache policy: with one, ptxas 13.0 can emit an illegal instruction.
 */
template <int Bytes>
XR_DEVICE void copy_async(uint32_t shared, const void *global, bool exists, bool wanted = true)
{
#define XR_COPY(cache)                                                                                       \
    asm volatile("{\n"                                                                                       \
                 ".reg .pred absent, wanted;\n"                                                              \
                 "setp.eq.u32 absent, %2, 0;\n"                                                              \
                 "setp.ne.u32 wanted, %4, 0;\n"                                                              \
                 "@wanted cp.async." cache ".shared.global [%0], [%1], %3, absent;\n"                        \
                 "}" ::"r"(shared),                                                                          \
                 "l"(global), "r"(uint32_t{exists}), "n"(Bytes), "r"(uint32_t{wanted})                       \
                 : "memory")
    if constexpr (Bytes == 16)
        XR_COPY("cg");
    else
        XR_COPY("ca");
#undef XR_COPY
}

/* Closes a group of copies, and waits until at most `Pending` groups are in flight. */
template <int Pending> XR_DEVICE void pace_copies()
{
    asm volatile("cp.async.commit_group;\n"
                 "cp.async.wait_group %0;" ::"n"(Pending)
                 : "memory");
}

/* Loads four 8 x 8 fragments. Lane l gives the address of row l % 8 of matrix l / 8. */
XR_DEVICE uint4 load_fragments(const void *shared)
{
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(shared))
                 : "memory");
    return v;
}

/* d[16 x 8] += a[16 x 16] * b[16 x 8] */
template <bool Bf16> XR_DEVICE void mma(float (&d)[4], uint4 a, uint2 b)
{
#define XR_MMA(type)                                                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                       \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                     \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
    if constexpr (Bf16)
        XR_MMA("bf16");
    else
        XR_MMA("f16");
#undef XR_MMA
}

/* (a & mask) | (b & ~mask) as one instruction, which the compiler would split to merge with later masks. */
XR_DEVICE uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(result) : "r"(a), "r"(b), "r"(mask));
    return result;
}

template <class To, class From> XR_DEVICE To bit_cast(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof(to));
    return to;
}

} // namespace xr
