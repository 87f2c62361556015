-- The CUDA C++ that both backends run. On a GPU these specs show that the host's imitation of it is faithful.
local t = require "tests.spec.support.helpers"
local xr = require "xrun"

-- Nothing here involves a peer, and errors are compiled anew each time.
local is_alone = xr.world().size == 1
local it = t.only_if(is_alone, t.scoped(it))
local it_on_host = t.only_if(t.on_host, it)

local FEATURES = [[
  #include <cuda_fp16.h>
  #include <cstdint>
  #define CHECK(condition) if (!(condition)) atomicMin(failed, __LINE__)

  template <class T> __device__ T block_sum(T value) {
    __shared__ T sums[32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    int thread = threadIdx.y * blockDim.x + threadIdx.x;
    if (thread % warpSize == 0) sums[thread / warpSize] = value;
    __syncthreads();
    T total = 0;
    for (int i = 0; i < blockDim.x * blockDim.y / warpSize; i++) total += sums[i];
    __syncthreads();
    return total;
  }

  __device__ unsigned arrived;
  __constant__ int primes[] = {2, 3, 5};

  extern "C" __global__ void __launch_bounds__(128)
  features(int *failed, float *__restrict__ totals, float one) {
    extern __shared__ __align__(16) float dynamic[ ];
    int thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % 32;
    int block = blockIdx.z * gridDim.x + blockIdx.x;
    CHECK(blockDim.x == 16 && blockDim.y == 6 && gridDim.z == 2 && gridDim.y == 1);
    dynamic[thread] = block * 100 + thread;
    CHECK(block_sum(thread) == 95 * 48 && block_sum(double(one)) == 96);

    // A barrier of the whole grid, so that blocks take turns with their shared memory.
    if (thread == 0) {
      atomicAdd(&arrived, 1);
      while (*(volatile unsigned *)&arrived < 6) __nanosleep(20);
    }
    __syncthreads();
    CHECK(reinterpret_cast<float4 *>(dynamic)[1].y == block * 100 + 5);

    CHECK(__shfl_sync(~0u, lane, 3, 8) == (lane & ~7) + 3);
    CHECK(__shfl_up_sync(~0u, lane, 2, 16) == (lane % 16 < 2 ? lane : lane - 2));
    CHECK(__shfl_down_sync(~0u, 1e10 + lane, 4) == 1e10 + (lane < 28 ? lane + 4 : lane));
    CHECK(__ballot_sync(~0u, lane % 2) == 0xAAAAAAAA);
    CHECK(__any_sync(~0u, lane == 7) + __all_sync(~0u, lane != 7) == 1);
    CHECK(__reduce_add_sync(~0u, lane) == 496);
    CHECK(__match_any_sync(~0u, lane / 4) == 0xFu << lane / 4 * 4);
    if (lane < 16) { CHECK(__shfl_sync(0xFFFF, lane, 15) == 15); }
    else { CHECK(__ballot_sync(0xFFFF0000, 1) == 0xFFFF0000); }
    CHECK(__syncthreads_count(thread < 10) == 10);

    half third = __float2half(one / 3);
    CHECK(__half_as_ushort(third) == 0x3555 && float(third * half(3.0f)) == 1 && third < half(one));
    CHECK(__high2float(__hfma2(__floats2half2_rn(one, 2), __float2half2_rn(3), make_half2(0, 1))) == 7);
    CHECK(__bfloat162float(__float2bfloat16(257 * one)) == 256);
    CHECK(__bfloat1622float2(__floats2bfloat162_rn(one, 2) + __floats2bfloat162_rn(3, 4)).y == 6);
    CHECK(float(__shfl_xor_sync(~0u, __nv_bfloat16(float(lane)), 1)) == (lane ^ 1));
    CHECK(float(__nv_fp8_e4m3(500 * one)) == 448 && float(__nv_fp8_e5m2(INFINITY * one)) == 57344);
    CHECK(float4(__nv_fp8x4_e4m3(make_float4(one, 2, 17, 0.3f))).z == 16);
    __nv_fp8x2_storage_t codes = __nv_cvt_float2_to_fp8x2(make_float2(one, -3), __NV_SATFINITE, __NV_E4M3);
    CHECK(__high2float(half2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3))) == -3);
    CHECK(fabsf(__expf(one) * rsqrtf(4 * one) - 1.3591409f) < 1e-5f);
    CHECK(fabs(pow(2.0, 0.5 * one) - M_SQRT2) < 1e-12);
    CHECK(max(-one, NAN) == -1 && min(3, 4u) == 3);
    CHECK(__float2int_rn(2.5f * one) == 2 && __float2int_rz(1e20f * one) == INT_MAX);
    CHECK(__popc(lane | 64) > 0 && __clz(1) == 31 && __ffs(8) == 4 && __brev(1) == 1u << 31);
    CHECK(__byte_perm(0x0201, 0, 0x4401) == 0x0102);
    CHECK(primes[lane % 3] == 2 + lane % 3 + (lane % 3 == 2));
    __shared__ alignas(16) char aligned[3];
    __shared__ alignas(double) char as_double[3];
    CHECK(size_t(aligned) % 16 == 0 && size_t(as_double) % 8 == 0);
    half counter = one;
    CHECK(float(counter++) == 1 && float(--counter) == 1);
    CHECK(float(__hfma_relu(counter, -counter, third)) == 0);
    half2 pair = __floats2half2_rn(one, 2);
    CHECK(__high2float(__hgt2(pair, __half2half2(counter))) == 1);
    CHECK(__hbeq2(half2(__nv_fp8x2_e4m3(pair)), pair));
    CHECK(std::max(std::sqrt(4 * one), std::abs(-one)) == 2 && -HUGE_VALF < INT8_MIN && umin(1, 2) == 1);
    CHECK(__mul24(-3, 1 << 24 | 2) == -6 && __brevll(2) == 1ull << 62);
    CHECK(fabsf(norm3df(one, 2, 2) - 3) < 1e-6f);
    float sine, cosine;
    sincosf(one, &sine, &cosine);
    CHECK(fabsf(sine * sine + cosine * cosine - 1) < 1e-6f);
    int exponent;
    float whole;
    CHECK(frexpf(12 * one, &exponent) == 0.75f && exponent == 4);
    CHECK(modff(2.5f * one, &whole) == 0.5f && whole == 2 && isnan(nanf("")));
    CHECK(__dp4a(0xFF02u, 0x0203u, 1u) == 517 && __dp4a(0xFF02, 0x0203, 1) == 5 && __sad(-2, 3, 1) == 6);
    __shared__ volatile half kept[96];
    kept[thread] = third;
    CHECK(half(kept[thread]) == third);
    uint32_t bits;
    memcpy(&bits, &one, sizeof bits);
    CHECK(bits == 0x3F800000 && bits == __float_as_uint(one));

    if (thread >= 50) return;
    __syncthreads();
    atomicAdd(&totals[block % 2], one);
  }
]]

describe("CUDA C++", function()
  it("has blocks, shared memory, warps, atomics, narrow floats and mathematics", function()
    local failed, totals = xr.tensor("i32", 1):fill(1000), xr.tensor("f32", 2)
    xr.kernel(FEATURES):launch({ blocks = { 3, 1, 2 }, threads = { 16, 6 }, shared = 384 }, failed, totals, 1)
    assert.equal(1000, failed:get(0), "the first line of the source that failed its check")
    t.holds(totals, 150)
  end)

  local SEVERAL = [[
    /* __global__ void commented(); */
    __global__ void first() {}
    namespace inner {
    template <class T, int Step> __global__ void second(T *out, T) {
      out[0] = T(N * Step + SCALE + sizeof(TYPE));
    }
    }
  ]]

  it("is picked by name, with defines and template arguments", function()
    local out = xr.tensor("f32", 1)
    local defines = { N = -3, SCALE = 0.25, TYPE = "unsigned short" }
    local as_saved_on_windows = "\239\187\191" .. SEVERAL:gsub("\n", "\r\n")
    local kernel = xr.kernel(as_saved_on_windows, { name = "second<float, 2>", defines = defines })
    assert.equal("inner::second<float, 2>", kernel.name)
    kernel:launch({}, out, 0)
    t.holds(out, -3.75)
    t.raises("argument", "parameter 2 of inner::second<float, 2>: ", kernel.launch, kernel, {}, out, out)
    t.raises("argument", "no use for slots", kernel.launch, kernel, { slots = 1 }, out, 0)
  end)

  it("is refused if it is not clear which kernel is meant", function()
    t.raises("argument", "must pick one of first, inner::second", xr.kernel, SEVERAL)
    t.raises("argument", "no kernel named third", xr.kernel, SEVERAL, { name = "third" })
    t.raises("argument", "is a template", xr.kernel, SEVERAL, { name = "second" })
    t.raises("argument", "no __global__ function", xr.kernel, "")
    t.raises("argument", "with CR alone", xr.kernel, (SEVERAL:gsub("\n", "\r")))
    t.raises("argument", "an identifier", xr.kernel, SEVERAL, { defines = { ["a b"] = 1 } })
    t.raises("argument", "more than one line", xr.kernel, SEVERAL, { defines = { A = "1\n2" } })
    t.raises("argument", "a number or a string", xr.kernel, SEVERAL, { defines = { A = {} } })
  end)

  it("that does not compile gets the compiler's message, at the script's line", function()
    local line = t.here(3)
    local failure = t.raises("argument", "misspelt", xr.kernel, [[
      __global__ void wrong(float *out) {
        out[0] = misspelt;
      }
    ]])
    assert.matches(line .. ": error", failure.message, 1, true)
    t.raises("argument", "given.cu:2: error", xr.kernel, "\n__global__ void k() {x;}", { file = "given.cu" })
  end)

  it("that is put together from several strings has each one's lines", function()
    local head = [[
      __device__ int first_of_two() { return 1; }
      __device__ int second_of_two() { return 2; }
    ]]
    local line = t.here(2)
    local body = [[
      __global__ void pieced(int *out) { *out = unheard_of; }
    ]]
    t.raises("argument", line .. ": error", xr.kernel, head .. body)
  end)

  it("is refused more threads than its launch bounds allow", function()
    local source = [[
      __launch_bounds__(32) __global__ void before() {}
      template <int N> __global__ void __launch_bounds__(N > 1 ? N << 5 : 32, // and the blocks
                                                         2) after() {}
      __global__ void unbounded() {}
    ]]
    for name, most in pairs { before = 32, ["after<2>"] = 64 } do
      local kernel = xr.kernel(source, { name = name })
      kernel:launch { threads = most }
      local text = ("allow %d threads in a block, not %d"):format(most, 2 * most)
      t.raises("argument", text, kernel.launch, kernel, { threads = { most, 2 } })
    end
    xr.kernel(source, { name = "unbounded" }):launch { threads = 1024 }
  end)

  it("may not take a struct by value", function()
    t.raises("argument", "(pair) of k must be", xr.kernel, "__global__ void k(float2 pair, int &) {}")
  end)

  it("may keep PTX for the GPU alone", function()
    local out = xr.tensor("u32", 32)
    xr.kernel([[
      __global__ void lanes(unsigned *out) {
      #ifdef __CUDA_ARCH__
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(out[threadIdx.x]));
      #else
        out[threadIdx.x] = threadIdx.x;
      #endif
      }
    ]]):launch({ threads = 32 }, out)
    assert.equal(31, out:get(31))
  end)

  it_on_host("adds vectors atomically", function()
    local out = xr.tensor("f32", 4):fill(0)
    xr.kernel("__global__ void k(float4 *out) { atomicAdd(out, {2, 2, 2, 2}); }"):launch({ threads = 3 }, out)
    t.holds(out, 6)
  end)

  it_on_host("that is undefined is an error at its line, and no crash", function()
    local kernel = xr.kernel([[
      __device__ __noinline__ int deep(int n) { volatile int kept = n; return n ? deep(n - 1) + kept : 0; }
      __device__ __noinline__ int wide(int n) { volatile int many[1 << 20]; return many[n] = n; }
      __device__ int forgetful(int n) { if (n == 0) return 1; }
      __device__ __noinline__ void clear(int *to, int n) { while (n--) *to++ = 0; }
      __device__ __noinline__ void overrun(int n) { int few[4]; clear(few, n); }
      __device__ const int constant[] = {1, 2};
      __global__ void k(int *out, int fault) {
        if (fault == 1) *out = deep(1 << 30);
        if (fault == 2) *out = wide(fault);
        if (fault == 3) *out = forgetful(fault);
        if (fault == 4) *out = (INT_MIN + *out) / (*out - 1);
        if (fault == 5) *out = 1u << (32 + *out);
        if (fault == 6) __builtin_trap();
        if (fault == 7 && threadIdx.x == 0) __syncthreads();
        if (fault == 8) overrun(8);
        if (fault == 9) overrun(1000);
        if (fault == 10) clear(const_cast<int *>(constant), 1);
        if (fault == 11) printf("%5.1f%% %*d %s\n", 1.0, 2, 3, 8 + *out);
        if (fault == 12) printf("%n", out);
        printf("%.0s%.*s%s", (char *)out + 4, 0, (char *)out + 4, "");
        __syncthreads();
      }
    ]], { file = "k.cu" })
    local out = xr.tensor("i32", 1):fill(0)
    for fault, text in ipairs {
      "k.cu:1, overflows its stack",
      "k.cu:2, overflows its stack",
      "k.cu:3, leaves a function without returning",
      "k.cu:11, divides the least integer by -1",
      "k.cu:12, shifts by a count",
      "k.cu:13, calls __trap",
      "k.cu:14, calls __syncthreads, which all threads of the block must call alike",
      "k.cu:5, has written past the end of a local array",
      "k.cu:4, writes past the end of a local array",
      "k.cu:4, writes to a constant",
      "k.cu:18, reads the address 0x8,",
      "k.cu:19, gives printf a format that CUDA does not have",
    } do
      t.raises("argument", text, function()
        kernel:launch({ threads = 2 }, out, fault)
        xr.sync()
      end)
    end
  end)

  it_on_host("that loops for ever meets the deadline", function()
    local kernel = xr.kernel [[
      __global__ void k(int *flag, int how) {
        while (*flag == 0) {
          if (how == 2) __syncthreads();
          if (how == 3) __any_sync(~0u, 1);
          if (how == 4) __threadfence();
        }
      }
    ]]
    t.with_timeout(0.1, function()
      for how, text in ipairs { "polls memory", "still loops", "still loops", "still loops" } do
        t.raises("timeout", text, function()
          kernel:launch({ threads = 256 }, xr.tensor("i32", 1):fill(0), how)
          xr.sync()
        end)
      end
    end)
  end)

  it("may poll a later block's flag with a vote or a barrier in the loop", function()
    local flags = xr.tensor("i32", 2):fill(0)
    xr.kernel([[
      __global__ void k(volatile int *flags) {
        if (blockIdx.x == 0) while (!__all_sync(~0u, flags[0])) {}
        if (blockIdx.x == 1) while (!__syncthreads_and(flags[1])) {}
        if (blockIdx.x > 0) flags[blockIdx.x - 1] = 7;
      }
    ]]):launch({ blocks = 3, threads = 64 }, flags)
    t.holds(flags, 7)
  end)

  it_on_host("that needs a GPU is unsupported, by name", function()
    local function unsupported(text, body, head)
      t.raises("unsupported", text, xr.kernel, (head or "") .. "\n__global__ void k(int *x) {" .. body .. "}")
    end
    unsupported("kernel:2: error: only a GPU can run inline PTX", 'asm volatile("exit;");')
    unsupported("cooperative_groups.h", "", "#include <cooperative_groups.h>")
    unsupported("clock64", "*x = clock64();")
    t.with_variable("XRUN_CXX", "no-such-compiler", function()
      unsupported("no-such-compiler, is missing", "")
    end)
  end)
end)
