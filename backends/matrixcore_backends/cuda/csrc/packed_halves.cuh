// Instructions on two 16-bit floats in a word. Each rounds once and keeps subnormal numbers.
#include "generated.cuh"
#include "numbers.cuh"

DEVICE u32 multiply_add_bf16_pairs(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Before Hopper, that is the only arithmetic that bf16 has.
constexpr bool kHasBf16Arithmetic = __CUDA_ARCH__ >= 900;

template <Type kType> DEVICE u32 subtract_pairs(u32 a, u32 b) {
  if constexpr (kType == kF16) asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else if constexpr (!kHasBf16Arithmetic) return multiply_add_bf16_pairs(b, 0xbf80bf80, a);
  else asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

template <Type kType> DEVICE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (kType == kF16) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else if constexpr (!kHasBf16Arithmetic) return multiply_add_bf16_pairs(a, b, 0x80008000);
  else asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 f16_pair_from_e4m3(u16 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

// The assembler needs no instruction for it, where the word goes into a product.
DEVICE u32 both_halves(u16 half) {
  u32 word;
  asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(half));
  return word;
}

template <Type kType> DEVICE float half_of(u32 pair, int half) {
  if constexpr (kType == kF16) return from_f16(bit_cast<Vector<u16, 2>>(pair).at[half]);
  else return bit_cast<float>(half ? pair & 0xffff0000 : pair << 16);
}

// Each of the selector's four low nibbles picks one of the eight bytes.
DEVICE u32 picked_bytes(u32 low, u32 high, u32 selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

// In C++, two literals would make two instructions.
DEVICE u32 masked_into(u32 word, u32 mask, u32 rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(rest));
  return word;
}
