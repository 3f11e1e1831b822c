// From four codes of a run to two words of an MMA's A. Every decoder gives the value that
// weight_decoding.cuh gives, by the fewest instructions that its kind of scale allows.
//
// A decoder stands for one row's scale. It gets a word of 8-bit codes as it lies, and 4-bit ones in
// the low bytes of a word's halves.
//
// A decoder with a `kShortfall` saves a product by giving values that are so many times too small,
// and the sums are raised by as much. One with `misfits` takes only the usual range of scales: where
// that is not zero for a word of them, a mainloop must go on with another decoder.
#include "packed_halves.cuh"
#include "weight_decoding.cuh"

constexpr u32 kBoth = 0x00010001;
constexpr int kCodeBits = kCode == kU4 || kCode == kE2M1 ? 4 : 8, kZeroBytes = kCodeBits / 4;
constexpr bool kIsInteger = kCode == kU4 || kCode == kU8;
constexpr u32 kUsualZero = 1 << (kCodeBits - 1);

DEVICE constexpr u32 bf16_powers(int of_two) { return (127 + of_two) * (kBoth << 7); }

struct StoredScale {
  u32 bits;  // the word's lowest, or its highest where the decoder takes scales of any size
  u32 zero;
};

// A code becomes the low bits of a float whose last bit is worth one, and so does its zero point.
template <Type kType> struct Integers {
  static constexpr Type type = kType;
  static constexpr u32 kAnchor = (kType == kF16 ? 0x6400 : 0x4300) * kBoth;
  u32 raised_zero;

  DEVICE void set(u32 zero) { raised_zero = kAnchor + zero * kBoth; }

  DEVICE u32 pair(u32 codes, int which) const {
    if constexpr (kCodeBits == 8)
      return subtract_pairs<kType>(picked_bytes(codes, kAnchor, which ? 0x5351 : 0x5250), raised_zero);
    // f16 has room for the higher code where it lies, under an anchor of 64.
    constexpr u32 kOver16 = 0x1000 * kBoth;
    if (kType == kF16 && which)
      return subtract_pairs<kF16>(masked_into(codes, 0xf0 * kBoth, kAnchor - kOver16),
                                  (raised_zero - kAnchor) * 16 + kAnchor - kOver16);
    return subtract_pairs<kType>(masked_into(codes >> 4 * which, 15 * kBoth, kAnchor), raised_zero);
  }
};

// The values over 2^126, in bf16. One integer product puts a copy of a code under the sign, and one
// under the lowest exponents.
DEVICE u32 tiny_e2m1_pair(u32 codes, int which) {
  return (codes & 15 * kBoth << 4 * which) * (0x1040 >> 4 * which) & 0x81c0 * kBoth;
}

struct E2m1Values {
  static constexpr Type type = kBF16;
  DEVICE void set(u32) {}

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kBF16>(tiny_e2m1_pair(codes, which), bf16_powers(126));
  }
};

struct E4m3Values {
  static constexpr Type type = kF16;
  DEVICE void set(u32) {}

  DEVICE u32 pair(u32 codes, int which) const {
    return f16_pair_from_e4m3(picked_bytes(codes, 0, 0x3120) >> 16 * which);
  }
};

// For any codes, which are exact as `Values`, with scales that are f32 or of any type.
template <bool kIsF32> struct WideScale {
  static constexpr int kScaleBytes = 4 * kIsF32;  // 0: as the parameters say
  using Values = Either<kCode == kE2M1, E2m1Values, Either<kCode == kE4M3, E4m3Values, Integers<kF16>>>;
  Values values;
  float scale;

  DEVICE void set(const StoredScale& from, const ScaleFormat& format) {
    scale = kIsF32 ? bit_cast<float>(from.bits) : widened_scale(from.bits, format);
    values.set(from.zero);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    const u32 exact = values.pair(codes, which);
    return rounded_pair(multiply(half_of<Values::type>(exact, 0), scale),
                        multiply(half_of<Values::type>(exact, 1), scale), kOperandType == kF16);
  }
};

// 4-bit integers whose scales have the operands' type. Their product is exact in f32, so rounding
// it once gives the same.
struct OwnScale {
  static constexpr int kScaleBytes = 2;
  Integers<kOperandType> values;
  u32 scale;

  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    scale = both_halves(from.bits);
    values.set(from.zero);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kOperandType>(values.pair(codes, which), scale);
  }
};

// The same in bf16 without zero points, by one operation. A code is a subnormal number where it
// lies, and 8 times a scale is exact.
struct SymmetricScale {
  static constexpr int kScaleBytes = 2, kShortfall = 256;
  u32 scales[2], offset;

  // Those under 2^-111, and from 2.
  static DEVICE u32 misfits(u32 word) {
    return (word | ~((word & 0x3800 * kBoth) + 0x3800 * kBoth)) & 0x4000 * kBoth;
  }

  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    const u32 scale = both_halves(from.bits);
    UNROLL for (int i = 0; i < 2; ++i)
      scales[i] = multiply_pairs<kBF16>(scale, bf16_powers(125 - 4 * i));
    offset = multiply_pairs<kBF16>(scale, bf16_powers(-5) | 0x8000 * kBoth);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_add_bf16_pairs(codes & 15 * kBoth << 4 * which, scales[which], offset);
  }
};

// 4-bit integers with f16 scales, to bf16. A scale is its first 8 bits and the other 3, whose
// product with a code is exact in bf16. So the sum of the two products is rounded once.
struct F16Scale {
  static constexpr int kScaleBytes = 2;
  Integers<kBF16> values;
  u32 high, low;

  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    const float scale = from_f16(from.bits);
    const u32 bits = bit_cast<u32>(scale);
    // An infinite scale leaves NaN, for which `maximum` takes the zero.
    const float rest = maximum(add(absolute(scale), -bit_cast<float>(bits & 0x7fff0000)), 0.0f);
    high = picked_bytes(bits, 0, 0x3232);
    low = picked_bytes(bit_cast<u32>(rest) | (bits & 0x80000000), 0, 0x3232);
    values.set(from.zero);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    const u32 whole = values.pair(codes, which);
    return multiply_add_bf16_pairs(whole, high, multiply_pairs<kBF16>(whole, low));
  }
};

// mxfp4 to bf16, which has every e8m0 value.
struct E8m0Scale {
  static constexpr int kScaleBytes = 1;
  u32 scale;

  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    scale = larger(from.bits * (kBoth << 7), kBoth << 6);  // the least is subnormal
    scale = multiply_add_bf16_pairs(scale, 0, scale);      // and the last is NaN
  }

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kBF16>(E2m1Values().pair(codes, which), scale);
  }
};

// The same by one product less. A scale under 2 has room for the codes' 2^126.
struct SmallE8m0Scale {
  static constexpr int kScaleBytes = 1, kShortfall = 1;
  u32 scale;

  static DEVICE u32 misfits(u32 word) { return word & 0x80808080; }
  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    scale = (from.bits + 126) * (kBoth << 7);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kBF16>(tiny_e2m1_pair(codes, which), scale);
  }
};

// nvfp4 to bf16, in which a code times its scale is exact.
struct E4m3Scale {
  static constexpr int kScaleBytes = 1;
  u32 scale;

  DEVICE void set(const StoredScale& from, const ScaleFormat&) {
    scale = picked_bytes(bit_cast<u32>(half_of<kF16>(f16_pair_from_e4m3(from.bits), 0)), 0, 0x3232);
  }

  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kBF16>(E2m1Values().pair(codes, which), scale);
  }
};

// The same by one product less. An e4m3 has room for only 2^119 of the codes' 2^126. Its scales are
// converted two at a time.
struct RaisedE4m3Scale {
  static constexpr int kScaleBytes = 1, kShortfall = 128;
  u32 scale;

  // From the low bytes of a word's halves. None is negative.
  static DEVICE u32 raised(u32 scales) {
    const u32 values = multiply_pairs<kBF16>(scales * 16, bf16_powers(120));
    // e4m3's NaN was taken for 480, which alone overflows with 9/8 of the power.
    const u32 tested = multiply_pairs<kBF16>(values, bf16_powers(119) | 16 * kBoth);
    return multiply_add_bf16_pairs(tested, 0, multiply_pairs<kBF16>(values, bf16_powers(119)));
  }

  DEVICE void take(u32 raised_scales, int half) { scale = both_halves(raised_scales >> 16 * half); }
  DEVICE u32 pair(u32 codes, int which) const {
    return multiply_pairs<kBF16>(tiny_e2m1_pair(codes, which), scale);
  }
};

template <class Decoder>
constexpr bool kHasMisfits = kSame<Decoder, SymmetricScale> || kSame<Decoder, SmallE8m0Scale>;
