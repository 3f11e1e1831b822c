// What the mma.sync kernels need beyond the simulator in ../sm100.
//
// The lane layouts are the shapes and strides in CUTLASS's mma_traits_sm120.hpp, and not the
// capability table's. An index there is line + lines * k.
namespace ptx {

// Its last operand may be a predicate, where the other form has a size.
inline void cp_async_cg_shared_global_L2_128B(u32 to, const void* from, u32 size, bool& absent) {
  if (to % size || (!absent && u64(from) % size)) simulate_fault("a cp.async is not aligned");
  cp_async_ca_shared_global(to, from, size, absent ? 0 : size);
}

// Lane 8i + r gives the address of row r of matrix i, and lane 4r + c gets word c of that row.
inline void load_matrices(bool transposes, u32* const (&words)[4], u32 address) {
  if (address % 16) simulate_fault("an ldmatrix is not aligned");
  const void* const* addresses = simulate_exchange(&address);
  for (u32 i = 0, lane = threadIdx.x % 32; i < 8; ++i) {
    const u32 row = lane / 4, column = lane % 4 * 2 + i % 2;
    const u32 start = *static_cast<const u32*>(addresses[i / 2 * 8 + (transposes ? column : row)]);
    memcpy(reinterpret_cast<u16*>(words[i / 2]) + i % 2,
           __cvta_shared_to_generic(start + 2 * (transposes ? row : column)), 2);
  }
  simulate_warp_barrier();
}
inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(u32& a, u32& b, u32& c, u32& d, u32 at) {
  load_matrices(false, {&a, &b, &c, &d}, at);
}
inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(u32& a, u32& b, u32& c, u32& d, u32 at) {
  load_matrices(true, {&a, &b, &c, &d}, at);
}

inline double f16(u32 bits) { return __builtin_bit_cast(_Float16, u16(bits)); }
inline double bf16(u32 bits) { return __builtin_bit_cast(float, bits << 16); }

inline double e2m1(u32 bits) {
  const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return bits & 8 ? -magnitudes[bits & 7] : magnitudes[bits & 7];
}
inline double ue8m0(u32 bits) {
  return bits == 255 ? __builtin_nan("") : __builtin_bit_cast(double, u64(bits + 896) << 52);
}
inline double ue4m3(u32 bits) {
  if (bits >= 127) return __builtin_nan("");
  return bits < 8 ? bits / 512.0 : (8 + bits % 8) * ue8m0(117 + bits / 8);
}
inline double e4m3(u32 bits) { return bits & 128 ? -ue4m3(bits - 128) : ue4m3(bits); }

struct Registers {
  u32 a[4], b[2], a_scales, b_scales;
};

// A word has `each` values, and `blocks` scales span the instruction's K. Lane 0 does the work.
inline void scaled_mma(u32 each, double (*value)(u32), u32 blocks, double (*scale)(u32),
                       float* const (&d)[4], const Registers& own, u32 selectors) {
  if (selectors) simulate_fault("a byte or thread selector is not zero");
  static double products[32][16 * 8];
  double* const product = products[threadIdx.x / 32];
  const auto* lanes = reinterpret_cast<const Registers* const*>(simulate_exchange(&own));
  const u32 depth = 8 * each, bits = 32 / each, lane = threadIdx.x % 32;
  if (lane == 0) {
    double a[16 * 64], b[8 * 64];
    for (u32 t = 0; t < 32; ++t) {
      for (u32 v = 0; v < 4 * each; ++v) {
        const u32 word = v / each, shift = v % each * bits, mask = (1 << bits) - 1;
        a[t % 4 * 16 * each + t / 4 + v % each * 16 + word % 2 * 8 + word / 2 * 64 * each] =
            value(lanes[t]->a[word] >> shift & mask);
        if (word < 2)
          b[t % 4 * 8 * each + t / 4 + v % each * 8 + word * 32 * each] =
              value(lanes[t]->b[word] >> shift & mask);
      }
    }
    // With thread selectors of 0, two lanes of each four give A's scales, and one gives B's.
    for (u32 t = 0; t < 32; ++t) {
      for (u32 k = 0; k < depth; ++k) {
        const u32 shift = k * blocks / depth * 8;
        if (t % 4 < 2) a[t % 2 * 8 + t / 4 + 16 * k] *= scale(lanes[t]->a_scales >> shift & 255);
        if (t % 4 < 1) b[t / 4 + 8 * k] *= scale(lanes[t]->b_scales >> shift & 255);
      }
    }
    for (u32 i = 0; i < 16 * 8; ++i) {
      product[i] = 0;
      for (u32 k = 0; k < depth; ++k) product[i] += a[i % 16 + 16 * k] * b[i / 16 + 8 * k];
    }
  }
  simulate_warp_barrier();
  for (u32 v = 0; v < 4; ++v) *d[v] += product[lane % 4 * 32 + lane / 4 + v % 2 * 16 + v / 2 * 8];
}

#define SCALED_MMA_SYNC(shape, kind, blocks, value, scale, each)                                   \
  inline void                                                                                      \
      mma_sync_aligned_##shape##_row_col_kind_##kind##_block_scale_scale_vec_##blocks##X_f32_##value##_##value##_f32_##scale( \
          float& d0, float& d1, float& d2, float& d3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0,      \
          u32 b1, float, float, float, float, u32 a_scales, u32 a_byte, u32 a_thread,              \
          u32 b_scales, u32 b_byte, u32 b_thread) {                                                \
    scaled_mma(each, value, blocks, scale, {&d0, &d1, &d2, &d3},                                   \
               {{a0, a1, a2, a3}, {b0, b1}, a_scales, b_scales},                                   \
               a_byte | a_thread | b_byte | b_thread);                                             \
  }
SCALED_MMA_SYNC(m16n8k32, mxf8f6f4, 1, e4m3, ue8m0, 4)
SCALED_MMA_SYNC(m16n8k64, mxf4, 2, e2m1, ue8m0, 8)
SCALED_MMA_SYNC(m16n8k64, mxf4nvf4, 4, e2m1, ue4m3, 8)

#define MMA_SYNC(value)                                                                           \
  inline void mma_sync_aligned_m16n8k16_row_col_f32_##value##_##value##_f32(                      \
      float& d0, float& d1, float& d2, float& d3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1, \
      float, float, float, float) {                                                               \
    scaled_mma(2, value, 1, [](u32) { return 1.0; }, {&d0, &d1, &d2, &d3},                        \
               {{a0, a1, a2, a3}, {b0, b1}}, 0);                                                  \
  }
MMA_SYNC(f16)
MMA_SYNC(bf16)

}  // namespace ptx
