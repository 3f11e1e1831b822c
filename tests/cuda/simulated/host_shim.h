// Put before a CUDA kernel's source, this makes it host code whose threads the simulator runs.
// host_build.py turns each PTX instruction into a call of the function that has its name here.
#include "simulator.h"

#define _Pragma(text)
#define __CUDA_ARCH__ 1000
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes)
#define __syncthreads() simulate_barrier(0, 0, true)
#define __syncwarp() simulate_warp_barrier()
#define __fadd_rn(a, b) (a + b)
#define __dadd_rn(a, b) (a + b)
#define __fmul_rn(a, b) (a * b)
#define __dmul_rn(a, b) (a * b)
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define rint __builtin_rint
#define memcpy __builtin_memcpy
#define dynamic_shared (*own_shared)

inline u64 __cvta_generic_to_shared(const void* at) {
  return static_cast<const char*>(at) - dynamic_shared + kReservedShared + (cluster_rank << kRankShift);
}
inline char* __cvta_shared_to_generic(u32 at) {
  return dynamic_shared + at % (1 << kRankShift) - kReservedShared;
}

template <class T> T __shfl_sync(u32, T own, int lane, u32 width = 32) {
  const T found = *static_cast<const T*>(simulate_exchange(&own)[threadIdx.x % 32 / width * width + lane]);
  simulate_warp_barrier();
  return found;
}
template <class T> T __shfl_xor_sync(u32 mask, T own, int flipped) {
  return __shfl_sync(mask, own, threadIdx.x % 32 ^ flipped);
}
inline bool __all_sync(u32, bool own) {
  const void* const* votes = simulate_exchange(&own);
  bool all = true;
  for (int lane = 0; lane < 32; ++lane) all &= *static_cast<const bool*>(votes[lane]);
  simulate_warp_barrier();
  return all;
}
template <class T> T exchanged(T* at, T value) { return __atomic_exchange_n(at, value, 0); }
inline u32 atomicMax(u32* at, u32 value) { return exchanged(at, *at < value ? value : *at); }
inline u32 atomicAdd(u32* at, u32 value) { return exchanged(at, *at + value); }
inline u64 atomicOr(u64* at, u64 value) { return exchanged(at, *at | value); }

namespace ptx {

inline u64 globaltimer() { return simulate_clock(); }
inline void mov_u64(u64& to, u64 from) { to = from; }
template <class T> void mov_b32(T& to, T from) { to = from; }
inline void mov_b32(u32& to, u16 low, u16 high) { to = low | high << 16; }
inline void mov_u32(u32& to, u32 from) { to = from; }
inline Index tid() { return threadIdx; }
inline void setp_lt_u32(bool& p, u32 a, u32 b) { p = a < b; }
inline void setp_ne_b32(bool& p, u32 a, u32 b) { p = a != b; }
inline void selp_u32(u32& to, u32 a, u32 b, bool p) { to = p ? a : b; }
inline void ex2_approx_ftz_f32(float& to, float x) { to = __builtin_exp2f(x); }
inline void rcp_approx_ftz_f32(float& to, float x) { to = 1 / x; }
inline void cvt_f32_f16(float& to, u16 x) { to = __builtin_bit_cast(_Float16, x); }
inline void cvt_rn_f16_f32(u16& to, float x) { to = __builtin_bit_cast(u16, _Float16(x)); }
inline void cvt_rn_bf16_f32(u16& to, float x) {
  const u32 bits = __builtin_bit_cast(u32, x);
  to = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
template <auto kConvert> void pair_of(u32& to, float high, float low) {
  u16 halves[2];
  kConvert(halves[0], low), kConvert(halves[1], high);
  to = __builtin_bit_cast(u32, halves);
}
inline void cvt_rn_f16x2_f32(u32& to, float a, float b) { pair_of<cvt_rn_f16_f32>(to, a, b); }
inline void cvt_rn_bf16x2_f32(u32& to, float a, float b) { pair_of<cvt_rn_bf16_f32>(to, a, b); }

// Products and sums of 16-bit floats are taken to be exact in a double, and are rounded once.
template <bool kIsF16, class Operation> u32 on_halves(u32 a, u32 b, u32 c, Operation operation) {
  u32 pair = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    auto half = [&](u32 word) -> double {
      const u16 bits = word >> shift;
      return kIsF16 ? float(__builtin_bit_cast(_Float16, bits)) : __builtin_bit_cast(float, bits << 16);
    };
    const double exact = operation(half(a), half(b), half(c));
    // Rounding to odd keeps the second rounding right.
    u32 bits = __builtin_bit_cast(u32, float(exact));
    if (__builtin_fabs(float(exact)) > __builtin_fabs(exact)) --bits;
    const float odd = __builtin_bit_cast(float, bits | (exact == exact && float(exact) != exact));
    u16 rounded;
    (kIsF16 ? cvt_rn_f16_f32 : cvt_rn_bf16_f32)(rounded, odd);
    pair |= u32(rounded) << shift;
  }
  return pair;
}
inline double difference(double a, double b, double) { return a - b; }
inline double product(double a, double b, double) { return a * b; }
inline double product_and_sum(double a, double b, double c) { return a * b + c; }
inline void sub_rn_f16x2(u32& to, u32 a, u32 b) { to = on_halves<true>(a, b, 0, difference); }
inline void sub_rn_bf16x2(u32& to, u32 a, u32 b) { to = on_halves<false>(a, b, 0, difference); }
inline void mul_rn_f16x2(u32& to, u32 a, u32 b) { to = on_halves<true>(a, b, 0, product); }
inline void mul_rn_bf16x2(u32& to, u32 a, u32 b) { to = on_halves<false>(a, b, 0, product); }
inline void fma_rn_bf16x2(u32& to, u32 a, u32 b, u32 c) { to = on_halves<false>(a, b, c, product_and_sum); }
inline void cvt_rn_f16x2_e4m3x2(u32& to, u16 codes) {
  auto value = [](u8 code) {
    const u16 bits = (code & 128) << 8 | (code & 127) << 7;
    return code % 128 == 127 ? __builtin_nanf("") : 256 * float(__builtin_bit_cast(_Float16, bits));
  };
  cvt_rn_f16x2_f32(to, value(codes >> 8), value(codes));
}
inline void prmt_b32(u32& to, u32 low, u32 high, u32 selector) {
  to = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const u8 byte = (u64(high) << 32 | low) >> selector % 8 * 8;
    to |= u32(selector & 8 ? byte / 128 * 255 : byte) << 8 * i;
  }
}
inline void lop3_b32(u32& to, u32 a, u32 b, u32 c, u32 table) {
  to = 0;
  for (int i = 0; i < 8; ++i)
    if (table >> i & 1) to |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
}

// Hints, and what orders one launch after another.
inline void griddepcontrol_wait() {}
inline void griddepcontrol_launch_dependents() {}
inline void prefetch_tensormap(...) {}
inline void prefetch_global_L1(...) {}
inline void prefetch_global_L2(...) {}
inline void setmaxnreg_dec_sync_aligned_u32(u32) {}
inline void setmaxnreg_inc_sync_aligned_u32(u32) {}
inline void cp_async_bulk_prefetch_tensor_4d_L2_global(...) {}
inline void fence_mbarrier_init_release_cluster() {}
inline void tcgen05_relinquish_alloc_permit_cta_group_1_sync_aligned() {}

// No code may count on which lane is elected.
inline void elect_sync(int, bool& p, u32) { simulate_warp_barrier(), p = threadIdx.x % 32 == 5; }
inline void bar_sync(u32 name, u32 threads) { simulate_barrier(name, threads, true); }
inline void bar_red_and_pred(bool& all, u32 name, u32 threads, bool vote) {
  all = simulate_barrier(name, threads, vote);
}
inline void bar_arrive(u32 name, u32 threads) { simulate_barrier_arrive(name, threads); }
inline void barrier_cluster_arrive_relaxed_aligned() {}
inline void barrier_cluster_wait_aligned() { simulate_cluster_barrier(); }
inline void mapa_shared_cluster_u32(u32& to, u32 at, u32 rank) {
  to = at % (1 << kRankShift) | rank << kRankShift;
}

template <class... T> void load_words(const void* from, T&... to) {
  if (u64(from) % (4 * sizeof...(T))) simulate_fault("a load is not aligned");
  const u32* word = static_cast<const u32*>(from);
  ((to = *word++), ...);
}
template <class... T> void store_words(u32 at, T... x) {
  const float words[] = {x...};
  memcpy(__cvta_shared_to_generic(at), words, sizeof(words));
  simulate_store(__cvta_shared_to_generic(at), sizeof(words));
}
inline void ld_shared_b32(u32& to, u32 at) { load_words(__cvta_shared_to_generic(at), to); }
inline void ld_shared_v2_b32(u32& a, u32& b, u32 at) { load_words(__cvta_shared_to_generic(at), a, b); }
inline void ld_shared_v4_b32(u32& a, u32& b, u32& c, u32& d, u32 at) {
  load_words(__cvta_shared_to_generic(at), a, b, c, d);
}
template <class... T> void st_shared_f32(u32 at, T... x) { store_words(at, x...); }
template <class... T> void st_shared_v2_f32(u32 at, T... x) { store_words(at, x...); }
template <class... T> void st_shared_v4_f32(u32 at, T... x) { store_words(at, x...); }
inline void ld_global_cg_v4_b32(u32& a, u32& b, u32& c, u32& d, const void* at) {
  load_words(at, a, b, c, d);
}
template <class... T> void ld_global_L1_no_allocate_L2_256B_v4_b32(T&... x) { ld_global_cg_v4_b32(x...); }
inline void st_release_gpu_global_u64(u64* at, u64 value) { *at = value; }
// Clusters run in order, so a loop that waits for a later one hangs.
inline void ld_acquire_gpu_global_u64(u64& to, const u64* at) {
  static u32 repeats[1024];
  static const u64* last[1024];
  u32& own = repeats[threadIdx.x];
  own = at == last[threadIdx.x] ? own + 1 : 0, last[threadIdx.x] = at, to = *at;
  if (own % 64 == 63) simulate_pause();
}

// Only the fix-ups have these, and they finish at once.
inline void cp_async_ca_shared_global(u32 to, const void* from, u32 size, u32 present) {
  __builtin_memset(__cvta_shared_to_generic(to), 0, size);
  memcpy(__cvta_shared_to_generic(to), from, present);
}
// The last operand may be a predicate instead.
inline void setp_eq_b32(bool& p, u32 a, u32 b) { p = a == b; }
inline void cp_async_ca_shared_global(u32 to, const void* from, u32 size, bool& absent) {
  cp_async_ca_shared_global(to, from, size, absent ? 0 : size);
}
inline void cp_async_cg_shared_global_L2_128B(u32 to, const void* from, u32 size, u32 present = 16) {
  cp_async_ca_shared_global(to, from, size, present);
}
inline void cp_async_commit_group() {}
inline void cp_async_wait_group(u32) {}

// Each sum is exact, or nearly, and is rounded once. The accumulators come twice, as D and as C.
template <bool kIsF16, class... T> void mma_m16n8k16(float& d0, float& d1, float& d2, float& d3, T... x) {
  const u32 own[] = {__builtin_bit_cast(u32, x)...}, lane = threadIdx.x % 32;
  const void* const* lanes = simulate_exchange(own);
  auto value = [&](u32 line, u32 k, u32 word) -> double {
    const u16 bits = static_cast<const u32*>(lanes[4 * line + k % 8 / 2])[word] >> k % 2 * 16;
    return kIsF16 ? float(__builtin_bit_cast(_Float16, bits)) : __builtin_bit_cast(float, bits << 16);
  };
  float* const sums[] = {&d0, &d1, &d2, &d3};
  for (u32 i = 0; i < 4; ++i) {
    double sum = *sums[i];
    for (u32 k = 0; k < 16; ++k)
      sum += value(lane / 4, k, k / 8 * 2 + i / 2) * value(lane % 4 * 2 + i % 2, k, 4 + k / 8);
    *sums[i] = sum;
  }
  simulate_warp_barrier();
}
template <class... T> void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(T&... x) {
  mma_m16n8k16<true>(x...);
}
template <class... T> void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(T&... x) {
  mma_m16n8k16<false>(x...);
}

// Lane 8i + r gives the address of row r of matrix i, and lane 4r + c has columns 2c and 2c + 1.
inline void store_matrices(bool transposes, u32 address, u32 a, u32 b, u32 c, u32 d) {
  const u32 own[] = {a, b, c, d}, matrix = threadIdx.x % 32 / 8, row = threadIdx.x % 8;
  const void* const* lanes = simulate_exchange(own);
  u16* const to = reinterpret_cast<u16*>(__cvta_shared_to_generic(address));
  for (u32 column = 0; column < 8; ++column) {
    const u32 r = transposes ? column : row, c = transposes ? row : column;
    to[column] = static_cast<const u32*>(lanes[4 * r + c / 2])[matrix] >> c % 2 * 16;
  }
  simulate_store(to, 16);
  simulate_warp_barrier();
}
template <class... T> void stmatrix_sync_aligned_m8n8_x4_shared_b16(T... x) {
  store_matrices(false, x...);
}
template <class... T> void stmatrix_sync_aligned_m8n8_x4_trans_shared_b16(T... x) {
  store_matrices(true, x...);
}

inline void mbarrier_init_shared_cta_b64(u32 at, u32 count) { simulate_mbarrier_init(at, count); }
inline void mbarrier_arrive_shared_cta_b64(int, u32 at) { simulate_mbarrier_arrive(at, 0); }
inline void mbarrier_arrive_shared_cluster_b64(int, u32 at) { simulate_mbarrier_arrive(at, 0); }
inline void mbarrier_arrive_expect_tx_shared_cta_b64(int, u32 at, u32 bytes) {
  simulate_mbarrier_arrive(at, bytes);
}
inline void mbarrier_try_wait_parity_shared_cta_b64(bool& done, u32 at, u32 parity) {
  done = simulate_mbarrier_try_wait(at, parity);
}

inline void fence_proxy_async_shared_cta() { simulate_proxy_fence(); }
inline void cp_async_bulk_tensor_4d_shared_cluster_global_mbarrier_complete_tx_bytes_L2_cache_hint(
    u32 to, const void* map, int x, int y, int z, int w, u32 barrier, u64) {
  simulate_tma_load(to, map, {x, y, z, w}, barrier, 1 << cluster_rank);
}
inline void cp_async_bulk_tensor_4d_shared_cluster_global_mbarrier_complete_tx_bytes_multicast_cluster_L2_cache_hint(
    u32 to, const void* map, int x, int y, int z, int w, u32 barrier, u16 mask, u64) {
  simulate_tma_load(to, map, {x, y, z, w}, barrier, mask);
}
inline void cp_async_bulk_shared_cluster_global_mbarrier_complete_tx_bytes_L2_cache_hint(
    u32 to, const void* from, u32 size, u32 barrier, u64) {
  simulate_bulk_load(to, from, size, barrier);
}
inline void cp_async_bulk_tensor_4d_global_shared_cta_bulk_group_L2_cache_hint(
    const void* map, int x, int y, int z, int w, u32 from, u64) {
  simulate_tma_store(from, map, {x, y, z, w});
}
inline void cp_async_bulk_commit_group() { simulate_bulk_commit(); }
inline void cp_async_bulk_wait_group_read(u32 pending) { simulate_bulk_wait(pending); }

inline void wgmma_fence_sync_aligned() { simulate_wgmma_fence(); }
inline void wgmma_commit_group_sync_aligned() { simulate_wgmma_commit(); }
inline void wgmma_wait_group_sync_aligned(u32 pending) { simulate_wgmma_wait(pending); }
// Each list of registers comes as the address of its first. The flags are two signs, and then for
// 16-bit types whether each operand in shared memory is MN-major.
template <class A>
void wgmma_mma_async(const char* opcode, void* d, A a, u64 b, bool accumulates, int a_sign = 1,
                     int b_sign = 1, int first_flag = 0, int second_flag = 0) {
  Wgmma mma = {opcode, static_cast<u32*>(d), nullptr, 0, b, accumulates};
  if (a_sign != 1 || b_sign != 1) simulate_fault("a negated operand is not simulated");
  if constexpr (__is_pointer(A)) mma.a_registers = a, mma.is_mn_major[1] = first_flag;
  else mma.a = a, mma.is_mn_major[0] = first_flag, mma.is_mn_major[1] = second_flag;
  simulate_wgmma(mma);
}

inline void tcgen05_alloc_cta_group_1_sync_aligned_shared_cta_b32(u32 slot, u32 columns) {
  simulate_alloc(slot, columns);
}
inline void tcgen05_dealloc_cta_group_1_sync_aligned_b32(u32 address, u32 columns) {
  simulate_dealloc(address, columns);
}
inline void tcgen05_fence_before_thread_sync() { simulate_fence_before(); }
inline void tcgen05_fence_after_thread_sync() { simulate_fence_after(); }
inline void tcgen05_cp_cta_group_1_32x128b_warpx4(u32 to, u64 from) { simulate_copy(to, from); }
inline void tcgen05_commit_cta_group_1_mbarrier_arrive_one_shared_cluster_b64(u32 barrier) {
  simulate_commit(barrier);
}
template <class... T> void tcgen05_ld_sync_aligned_16x256b_x8_b32(T&... x) {
  u32* const registers_and_address[33] = {&x...};
  simulate_tmem_load(registers_and_address, *registers_and_address[32]);
}
inline void tcgen05_wait_ld_sync_aligned() { simulate_tmem_wait(); }

#define PLAIN_MMA(kind)                                                                  \
  inline void tcgen05_mma_cta_group_1_##kind(u32 d, u64 a, u64 b, u32 descriptor, bool p) { \
    simulate_mma({kind, d, a, b, descriptor, 0, 0, p});                                  \
  }
#define SCALED_MMA(kind, block)                                                  \
  inline void tcgen05_mma_cta_group_1_##kind##_block_scale_##block(              \
      u32 d, u64 a, u64 b, u32 descriptor, u32 a_scales, u32 b_scales, bool p) { \
    simulate_mma({kind, d, a, b, descriptor, a_scales, b_scales, p});            \
  }
PLAIN_MMA(kind_f16)
PLAIN_MMA(kind_tf32)
PLAIN_MMA(kind_i8)
PLAIN_MMA(kind_f8f6f4)
SCALED_MMA(kind_mxf8f6f4, block32)
SCALED_MMA(kind_mxf4, block32)
SCALED_MMA(kind_mxf4nvf4, block16)

}  // namespace ptx
