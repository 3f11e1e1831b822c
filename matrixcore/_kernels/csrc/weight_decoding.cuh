// Decoding a run of 16 quantised weights in registers. quantized_format.py has the stored form.
#include "generated.cuh"
#include "numbers.cuh"
#include "rounded_pair.cuh"

constexpr int kRunColumns = 16;

// A narrow float whose sign is the word's top bit has its fields moved to where f32 has them. A
// power of two then makes up for the bias. That is exact, subnormal numbers included.
template <int kBits> DEVICE float widened_code(u32 top_aligned) {
  constexpr int kExponentBits = kBits / 2, kShift = 8 - kExponentBits;
  constexpr u32 kMask = 0x80000000 | ((1u << (kBits - 1)) - 1) << (32 - kBits - kShift);
  const float unbiased = bit_cast<float>(u32(int(top_aligned) >> kShift) & kMask);
  return multiply(unbiased, power_of_two(128 - (1 << (kExponentBits - 1))));
}

// The same for a scale, whose type is known only at run time. It takes no branch.
DEVICE float widened_scale(u32 top_aligned, const ScaleFormat& format) {
  const u32 bits = larger(u32(int(top_aligned) >> format.shift) & format.mask, format.least);
  const float finite = multiply(bit_cast<float>(bits), format.rebias);
  const float special = bit_cast<float>(bits | format.special_bits);
  return (bits & 0x7fffffff) < format.first_special ? finite : special;
}

// What one run needs from memory. Nothing is converted until `decode`, so the loads stay in flight.
// `Offset` must hold the matrix's size in bytes.
template <Type kCode, class Offset> struct CodeRun {
  static constexpr int kBits = kCode == kU4 || kCode == kE2M1 ? 4 : 8;
  static constexpr bool kIsInteger = kCode == kU4 || kCode == kU8;
  using Codes = Vector<u32, kBits / 2>;
  using Zero = Either<kBits == 4, u8, short>;
  Codes codes;
  u32 scale_word;  // the aligned one that holds it
  int stored_zero;  // any value, if the weights have no zero points

  DEVICE void fetch(const WeightParams& w, const char* matrix, u32 row, u32 column) {
    codes = load<Codes>(matrix + (Offset(row) * w.row_bytes + column / 8 * kBits));
    const Offset place = Offset(quotient(column, w.group)) * w.scale_pitch + row;
    scale_word = load<u32>(matrix + (Offset(w.scales) + place * w.scale.size) / 4 * 4);
    // Without a branch, past which AMD's compiler would sink the MMAs and spill their operands.
    const u32 zero_size = Offset(w.zeros) ? sizeof(Zero) : 0;
    if (kIsInteger) stored_zero = load<Zero>(matrix + Offset(w.zeros + place * zero_size));
  }

  DEVICE float scale(const WeightParams& w, u32 row) const {
    return widened_scale(scale_word << (0 - (row + 1) * w.scale.size) % 4 * 8, w.scale);
  }

  // Less its zero point.
  DEVICE float code(int place, u32 unit_exponent, int zero) const {
    const u32 word = codes.at[place * kBits / 32];
    const int shift = place * kBits % 32;
    if constexpr (kIsInteger) {
      // The code becomes the low bits of a float in which its last bit is worth one.
      const u32 anchor = unit_exponent - (shift % 16 << 23);
      const u32 mask = ((1u << kBits) - 1) << shift % 16;
      const float raised = bit_cast<float>((word >> shift / 16 * 16 & mask) | anchor);
      return add(raised, add(-bit_cast<float>(anchor), -float(zero)));
    } else {
      return widened_code<kBits>(word << (32 - kBits - shift));
    }
  }

  // The weights in the order of their columns, as pairs of f16 or bf16.
  DEVICE Vector<u32, 8> decode(const WeightParams& w, float scale, bool is_f16,
                               float factor = 1) const {
    const int zero = kIsInteger && w.zeros ? stored_zero : 1 << (kBits - 1);
    float weights[kRunColumns];
    UNROLL for (int place = 0; place < kRunColumns; ++place) {
      const int i = place / 2, column = kBits == 4 ? i / 4 * 4 + i % 2 * 2 + i / 2 % 2 : i;
      weights[column + place % 2 * 8] = multiply(code(place, w.unit_exponent, zero), scale) * factor;
    }
    Vector<u32, 8> pairs;
    UNROLL for (int i = 0; i < 8; ++i)
      pairs.at[i] = rounded_pair(weights[2 * i], weights[2 * i + 1], is_f16);
    if constexpr (kCode == kE4M3) mark_nans(pairs);
    return pairs;
  }

  // e4m3's NaN was taken for 480. A word's even bytes are one pair, and its odd bytes another.
  DEVICE void mark_nans(Vector<u32, 8>& pairs) const {
    UNROLL for (int i = 0; i < 4; ++i) {
      const u32 is_nan = ((codes.at[i] & 0x7f7f7f7f) + 0x01010101) >> 7;
      pairs.at[i] |= (is_nan & 0x00010001) * 0x7fff;
      pairs.at[i + 4] |= (is_nan >> 8 & 0x00010001) * 0x7fff;
    }
  }
};
