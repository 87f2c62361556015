/* What stands ahead of a user's source on the host backend: enough of CUDA C++ for a plain C++ compiler. */
#include "device/standard.cuh"

#include "backends/host/kernel/dialect/comm.hpp"
#include "backends/host/kernel/dialect/floats.hpp"
#include "device/signature.cuh"
#include "device/standard_math.cuh"

namespace xr::host
{

template <size_t... Indices> struct Sequence {
};

template <size_t Count, size_t... Indices> struct CountTo : CountTo<Count - 1, Count - 1, Indices...> {
};

template <size_t... Indices> struct CountTo<0, Indices...> : Sequence<Indices...> {
};

/* The core refuses a reference by name, so it has to compile. */
template <class T> struct Plain : Same<T> {
};

template <class T> struct Plain<T &> : Same<T> {
};

template <class... Parameters, size_t... Indices>
XR_UNCHECKED void call(void (*kernel)(Parameters...), Sequence<Indices...>)
{
    kernel(*static_cast<typename Plain<Parameters>::Type *>(xr_the_machine.arguments[Indices])...);
    ask(XR_ASK_EXIT, 0);
}

template <class... Parameters> XR_DEVICE void run_thread(void (*kernel)(Parameters...))
{
    call(kernel, CountTo<sizeof...(Parameters)>());
}

/* Their number, and then each. */
template <signature::Code... Codes> XR_DEVICE const signature::Code *list(signature::Codes<Codes...>)
{
    static const signature::Code codes[] = {sizeof...(Codes), Codes...};
    return codes;
}

template <class T> constexpr size_t alignment()
{
    return alignof(T);
}

template <size_t Bytes> constexpr size_t alignment()
{
    return Bytes;
}

constexpr int first_of(int first, int = 0, int = 0)
{
    return first;
}

/* Its initialiser runs when the module is loaded. */
template <int Most> const int noted_bounds = xr_the_machine.most_threads = Most;

} // namespace xr::host

/* The core puts this in the kernel's body. */
#define XR_NOTE_BOUNDS(...) static_cast<void>(&::xr::host::noted_bounds<::xr::host::first_of(__VA_ARGS__)>);

/* CUDA allows it after __shared__, which is a specifier here, and only GNU's attributes may follow one. */
#define alignas(...) __align__(xr::host::alignment<__VA_ARGS__>())

/* The backend ends the source with this. */
#define XR_EXPORT_KERNEL(...)                                                                                \
    XR_EXPORTED void xr_run_thread()                                                                         \
    {                                                                                                        \
        xr::host::run_thread(__VA_ARGS__);                                                                   \
    }                                                                                                        \
    XR_EXPORTED const unsigned long *xr_list_parameters()                                                    \
    {                                                                                                        \
        return xr::host::list(decltype(xr::signature::of(__VA_ARGS__))());                                   \
    }

/* What only a GPU can run is an error where it is used, so code under `#ifdef __CUDA_ARCH__` may have it. */
#define XR_PRAGMA(text) _Pragma(#text)
#define XR_NEEDS_GPU(text) XR_PRAGMA(GCC error text)
#define asm XR_NEEDS_GPU("only a GPU can run inline PTX (asm)")
#define __asm asm
#define __asm__ asm
