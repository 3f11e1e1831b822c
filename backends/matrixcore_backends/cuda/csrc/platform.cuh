// What the shared kernels need from the language, in CUDA. No header is included.
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define NO_UNROLL PRAGMA(unroll 1)
#define UNROLL_BY(count) PRAGMA(unroll count)
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif
#define KERNEL(threads, blocks)                                    \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      KERNEL_NAME(const IN_PLACE Params params)

constexpr int kLanes = 32;

DEVICE int thread_index() { return threadIdx.x; }
DEVICE u32 fresh_thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE u32 block_count() { return gridDim.x; }
// The shuffle tells the compiler that all lanes agree, so it can use a uniform register.
DEVICE int warp_index() { return __shfl_sync(0xffffffff, threadIdx.x / kLanes, 0); }

DEVICE void block_barrier() { __syncthreads(); }
DEVICE void warp_barrier() { __syncwarp(); }

// Programmatic dependent launch (PDL): a kernel overlaps the end of the one before. Each waits before
// it touches global memory, and then lets the next one start in turn.
DEVICE void pdl_wait_only() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
DEVICE void pdl_launch_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
DEVICE void pdl_wait() { pdl_wait_only(), pdl_launch_next(); }

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}
DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }
// The shuffle stops the assembler from working a value out afresh in every turn of a loop.
DEVICE int kept(int value) { return __shfl_xor_sync(0xffffffff, value, 0); }
DEVICE char* kept_shared_memory() {
  const u32 address = __shfl_sync(0xffffffff, shared_address(shared_memory()), 0);
  return static_cast<char*>(__cvta_shared_to_generic(address));
}
DEVICE void shared_maximum(u32* at, u32 value) { atomicMax(at, value); }
DEVICE u32 shared_add(u32* at, u32 value) { return atomicAdd(at, value); }
DEVICE void global_or(u64* at, u64 bits) { atomicOr(at, bits); }

DEVICE void copy_bytes(void* to, const void* from, u64 size) { memcpy(to, from, size); }

// Each rounds once, to nearest even, and is never fused with a neighbour.
DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }
DEVICE float fused_multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
DEVICE double fused_multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }
DEVICE float absolute(float value) { return fabsf(value); }
DEVICE float minimum(float a, float b) { return fminf(a, b); }
DEVICE float maximum(float a, float b) { return fmaxf(a, b); }
DEVICE double round_to_even(double value) { return rint(value); }

// Within two ulps, with subnormal numbers as zero.
DEVICE float rough_power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}
DEVICE float rough_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
// Division would call a subroutine, which costs registers.
DEVICE double reciprocal(double value) {
  double found;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(found) : "d"(value));
  UNROLL for (int i = 0; i < 2; ++i) found = __fma_rn(found, __fma_rn(-value, found, 1), found);
  return found;
}

DEVICE float from_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE u16 to_f16(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

constexpr bool kHasBf16Conversion = __CUDA_ARCH__ >= 800;
DEVICE u16 to_bf16_natively(float value) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
