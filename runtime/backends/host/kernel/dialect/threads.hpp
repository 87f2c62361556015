/* What a kernel's threads do together: barriers, warp functions, fences and atomics. */
#pragma once

#include "backends/host/kernel/dialect/machine.hpp"

#define XR_LINE int line = __builtin_LINE()

namespace xr::host
{

/* A value of up to 16 bytes, as it travels in a request. */
template <class T> union Carried {
    T value;
    Answer words;

    XR_DEVICE explicit Carried(Answer answer) : words(answer)
    {
    }

    XR_DEVICE explicit Carried(T given) : words{0, 0}
    {
        __builtin_memcpy(&words, &given, sizeof(T));
    }
};

XR_DEVICE int lane()
{
    return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % XR_WARP;
}

template <class T> XR_DEVICE T shuffle(unsigned mask, T value, int source, int line)
{
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    return Carried<T>(ask(XR_ASK_WARP, line, source, mask, Carried<T>(value).words.first)).value;
}

template <class T, class Combine> XR_DEVICE T reduce(unsigned mask, T value, int line, Combine combine)
{
    T result = value;
    for (unsigned left = ask(XR_ASK_WARP, line, 0, mask, 1).second; left != 0; left &= left - 1) {
        T other = shuffle(mask, value, __builtin_ctz(left), line);
        result = __builtin_ctz(left) == lane() ? result : combine(result, other);
    }
    return result;
}

XR_UNCHECKED static void touch_strongly(const void *address, size_t bytes, size_t alignment, unsigned kind,
                                        uintptr_t site)
{
    bool is_aligned = reinterpret_cast<uintptr_t>(address) % alignment == 0;
    touch(address, bytes, is_aligned ? kind | XR_STRONG : XR_MISALIGNED, site);
}

/* Ranks are processes, so the update has to be atomic for the CPU too. */
template <class T, class Update> XR_UNCHECKED T update_atomically(T *address, unsigned reach, Update update)
{
    touch_strongly(address, sizeof(T), alignof(T), XR_WRITES | reach, XR_SITE);
    T old;
    T updated;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    do
        updated = update(old);
    while (!__atomic_compare_exchange(address, &old, &updated, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    return old;
}

/* As in PTX, an atomic whose result nobody uses has read nothing. Then the compiler drops this pure call. */
extern "C" __attribute__((pure)) uint64_t observed(const void *address, size_t bytes, unsigned reach,
                                                   uint64_t old) asm("xr_observe");

/* `reach` is XR_IN_BLOCK or 0. */
template <class T, class Update> XR_DEVICE T atomic(T *address, unsigned reach, Update update)
{
    Carried<T> old(update_atomically(address, reach, update));
    old.words.first = observed(address, sizeof(T), reach, old.words.first);
    return old.value;
}

template <class T> XR_UNCHECKED T load_strongly(const T *address)
{
    touch_strongly(address, sizeof(T), alignof(T), XR_READS, XR_SITE);
    return *address;
}

} // namespace xr::host

XR_DEVICE void __syncthreads(XR_LINE)
{
    xr::host::ask(XR_ASK_SYNC, line);
}

XR_DEVICE int __syncthreads_count(int predicate, XR_LINE)
{
    return xr::host::ask(XR_ASK_SYNC, line, 0, 0, predicate != 0).first;
}

XR_DEVICE int __syncthreads_or(int predicate, XR_LINE)
{
    return __syncthreads_count(predicate, line) > 0;
}

XR_DEVICE int __syncthreads_and(int predicate, XR_LINE)
{
    return __syncthreads_count(!predicate, line) == 0;
}

XR_DEVICE unsigned __ballot_sync(unsigned mask, int predicate, XR_LINE)
{
    return xr::host::ask(XR_ASK_WARP, line, 0, mask, predicate != 0).second;
}

XR_DEVICE void __syncwarp(unsigned mask = ~0U, XR_LINE)
{
    __ballot_sync(mask, 0, line);
}

XR_DEVICE int __any_sync(unsigned mask, int predicate, XR_LINE)
{
    return __ballot_sync(mask, predicate, line) != 0;
}

XR_DEVICE int __all_sync(unsigned mask, int predicate, XR_LINE)
{
    return __ballot_sync(mask, !predicate, line) == 0;
}

XR_DEVICE int __uni_sync(unsigned mask, int predicate, XR_LINE)
{
    return __all_sync(mask, predicate, line) | !__any_sync(mask, predicate, line);
}

XR_DEVICE unsigned __activemask(XR_LINE)
{
    return xr::host::ask(XR_ASK_ACTIVE, line).second;
}

template <class T> XR_DEVICE T __shfl_sync(unsigned mask, T value, int source, int width = XR_WARP, XR_LINE)
{
    return xr::host::shuffle(mask, value, (xr::host::lane() & -width) | (source & (width - 1)), line);
}

template <class T>
XR_DEVICE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = XR_WARP, XR_LINE)
{
    unsigned lane = xr::host::lane();
    return xr::host::shuffle(mask, value, (lane & (width - 1)) >= delta ? lane - delta : lane, line);
}

template <class T>
XR_DEVICE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = XR_WARP, XR_LINE)
{
    unsigned lane = xr::host::lane();
    return xr::host::shuffle(mask, value, (lane & (width - 1)) + delta < width ? lane + delta : lane, line);
}

/* A lane may read from an earlier group of `width` lanes, but not from a later one. */
template <class T> XR_DEVICE T __shfl_xor_sync(unsigned mask, T value, int bits, int width = XR_WARP, XR_LINE)
{
    int lane = xr::host::lane();
    int source = (lane ^ bits) % XR_WARP;
    return xr::host::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane, line);
}

template <class T> XR_DEVICE unsigned __match_any_sync(unsigned mask, T value, XR_LINE)
{
    uint64_t bits = xr::host::Carried<T>(value).words.first;
    unsigned same = 0;
    for (unsigned left = __ballot_sync(mask, 1, line); left != 0; left &= left - 1)
        same |= xr::host::shuffle(mask, bits, __builtin_ctz(left), line) == bits ? left & -left : 0;
    return same;
}

template <class T> XR_DEVICE unsigned __match_all_sync(unsigned mask, T value, int *all, XR_LINE)
{
    *all = __match_any_sync(mask, value, line) == __ballot_sync(mask, 1, line);
    return *all ? mask : 0;
}

#define XR_REDUCTION(name, result)                                                                           \
    template <class T> XR_DEVICE T __reduce_##name##_sync(unsigned mask, T value, XR_LINE)                   \
    {                                                                                                        \
        return xr::host::reduce(mask, value, line, [](T a, T b) -> T { return result; });                    \
    }
XR_REDUCTION(add, a + b)
XR_REDUCTION(min, a < b ? a : b)
XR_REDUCTION(max, a > b ? a : b)
XR_REDUCTION(and, a &b)
XR_REDUCTION(or, a | b)
XR_REDUCTION(xor, a ^ b)
#undef XR_REDUCTION

/* A module has this symbol only if it calls it, which tells the backend whether the kernel has fences. */
XR_EXPORTED XR_UNCHECKED inline void xr_fence(xr_scope scope, int line)
{
    xr::host::ask(XR_ASK_FENCE, line, 0, scope);
}

XR_DEVICE void __threadfence_block(XR_LINE)
{
    xr_fence(XR_SCOPE_BLOCK, line);
}

XR_DEVICE void __threadfence(XR_LINE)
{
    xr_fence(XR_SCOPE_GPU, line);
}

XR_DEVICE void __threadfence_system(XR_LINE)
{
    xr_fence(XR_SCOPE_SYSTEM, line);
}

XR_DEVICE void __nanosleep(unsigned)
{
}

#define XR_ATOMIC(name, reach, result)                                                                       \
    template <class T> XR_DEVICE T name(T *address, typename xr::Same<T>::Type value)                        \
    {                                                                                                        \
        return xr::host::atomic(address, reach, [value](T old) -> T { return result; });                     \
    }
#define XR_ATOMICS(scope, reach)                                                                             \
    XR_ATOMIC(atomicAdd##scope, reach, old + value)                                                          \
    XR_DEVICE float2 atomicAdd##scope(float2 *address, float2 value)                                         \
    {                                                                                                        \
        return {atomicAdd##scope(&address->x, value.x), atomicAdd##scope(&address->y, value.y)};             \
    }                                                                                                        \
    XR_DEVICE float4 atomicAdd##scope(float4 *address, float4 value)                                         \
    {                                                                                                        \
        return {atomicAdd##scope(&address->x, value.x), atomicAdd##scope(&address->y, value.y),              \
                atomicAdd##scope(&address->z, value.z), atomicAdd##scope(&address->w, value.w)};             \
    }                                                                                                        \
    XR_ATOMIC(atomicSub##scope, reach, old - value)                                                          \
    XR_ATOMIC(atomicExch##scope, reach, value)                                                               \
    XR_ATOMIC(atomicMin##scope, reach, old < value ? old : value)                                            \
    XR_ATOMIC(atomicMax##scope, reach, old > value ? old : value)                                            \
    XR_ATOMIC(atomicAnd##scope, reach, old &value)                                                           \
    XR_ATOMIC(atomicOr##scope, reach, old | value)                                                           \
    XR_ATOMIC(atomicXor##scope, reach, old ^ value)                                                          \
    XR_ATOMIC(atomicInc##scope, reach, old >= value ? 0 : old + 1)                                           \
    XR_ATOMIC(atomicDec##scope, reach, old == 0 || old > value ? value : old - 1)                            \
    template <class T>                                                                                       \
    XR_DEVICE T atomicCAS##scope(T *address, typename xr::Same<T>::Type expected,                            \
                                 typename xr::Same<T>::Type value)                                           \
    {                                                                                                        \
        return xr::host::atomic(address, reach, [=](T old) { return old == expected ? value : old; });       \
    }
XR_ATOMICS(, 0)
XR_ATOMICS(_block, XR_IN_BLOCK)
XR_ATOMICS(_system, 0)
#undef XR_ATOMICS
#undef XR_ATOMIC

/* Loads and stores with a cache policy. Those that skip the caches may be used to poll. */
#define XR_LOAD(name, result)                                                                                \
    template <class T> XR_DEVICE T name(const T *address)                                                    \
    {                                                                                                        \
        return result;                                                                                       \
    }
#define XR_STORE(name)                                                                                       \
    template <class T> XR_DEVICE void name(T *address, typename xr::Same<T>::Type value)                     \
    {                                                                                                        \
        *address = value;                                                                                    \
    }
XR_LOAD(__ldg, *address)
XR_LOAD(__ldca, *address)
XR_LOAD(__ldcg, *address)
XR_LOAD(__ldcs, *address)
XR_LOAD(__ldlu, *address)
XR_LOAD(__ldcv, xr::host::load_strongly(address))
XR_STORE(__stwb)
XR_STORE(__stcg)
XR_STORE(__stcs)
XR_STORE(__stwt)
#undef XR_LOAD
#undef XR_STORE

XR_DEVICE void __trap()
{
    xr::host::fault("calls __trap");
}

#define __builtin_trap __trap
#define assert(condition) ((condition) ? (void)0 : xr::host::fault("fails the assertion " #condition))
