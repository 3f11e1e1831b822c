// The pre-pass of f64 through int8. A CTA finds the norm of each of its lines (rows of A or columns
// of B), scales the line, rounds it to integers, and writes their residues K-major.
#include "residue_lines.cuh"

constexpr int kSharesPerSpan = kSpan / kGroup, kPairStep = 2 * kSharesPerSpan;
using Values = Vector<double, kGroup>;

// The pairs from `k` on, kPairStep apart, with zeros past the end.
DEVICE Values read_group(const Params& params, const char* line, int k) {
  const i64 step = params.source.column;
  const char* at = line + k * step;
  Values values = {};
  if (params.is_aligned && k + (kGroup / 2 - 1) * kPairStep + 2 <= params.k) {
    UNROLL for (int i = 0; i < kGroup; i += 2) {
      const auto pair = load<Vector<double, 2>>(at + i / 2 * kPairStep * sizeof(double));
      values.at[i] = pair.at[0], values.at[i + 1] = pair.at[1];
    }
    return values;
  }
  const int left = params.k - k;
  UNROLL for (int i = 0; i < kGroup; i += 2, at += kPairStep * step) {
    if (i / 2 * kPairStep < left) values.at[i] = load<double>(at);
    if (i / 2 * kPairStep + 1 < left) values.at[i + 1] = load<double>(at + step);
  }
  return values;
}

DEVICE u32 high_word(double value) { return u32(bit_cast<u64>(value) >> 32) & 0x7fffffff; }

// 1.5 * 2^23. Near it, floats are the integers, and their last bits are the integer's.
constexpr int kWhole = 0xc00000;

// An integer of under 2^59, as `low + 2^20 * middle + 2^33 * high + 2^46 * top`. With each power
// replaced by its residue, the sum stays exact in f32, whose arithmetic is fast on every GPU.
struct Digits {
  float low, middle, high, top;

  DEVICE void set(i64 value) {
    const i64 rest = value - kWhole;
    low = bit_cast<float>(bit_cast<u32>(float(kWhole)) | (u32(rest) & 0xfffff));
    middle = float(int(rest >> 20) & 0x1fff);
    high = float(int(rest >> 33) & 0x1fff);
    top = float(int(rest >> 46));
  }

  // In the last byte, as an int8.
  DEVICE u32 residue(const Modulus& modulus) const {
    float sum = fused_multiply_add(middle, modulus.powers[0], low);
    sum = fused_multiply_add(high, modulus.powers[1], sum);
    sum = fused_multiply_add(top, modulus.powers[2], sum);
    const float multiple = fused_multiply_add(sum, modulus.reciprocal, float(kWhole));
    return bit_cast<u32>(sum) + bit_cast<u32>(multiple) * modulus.negated;
  }
};

// The last byte of what `of` gives for each value.
template <class Of> DEVICE Chunk last_bytes(const Digits (&digits)[kGroup], Of of) {
  Vector<u8, kGroup> bytes;
  UNROLL for (int i = 0; i < kGroup; ++i) bytes.at[i] = u8(of(digits[i]));
  return bit_cast<Chunk>(bytes);
}

struct Tally {
  u32 counts;  // of the missed values, and above them of the large ones
  u32 highest;  // as a high word
};

DEVICE void round_group(const Params& params, const Values& values, int exponent,
                        Digits (&digits)[kGroup], Tally& tally) {
  const double scale = wide_power_of_two(exponent), inverse = wide_power_of_two(-exponent);
  UNROLL for (int i = 0; i < kGroup; ++i) {
    const double exact = multiply(values.at[i], scale), whole = round_to_even(exact);
    const u32 magnitude = high_word(exact);
    digits[i].set(i64(whole));
    tally.highest = larger(tally.highest, magnitude);
    if (magnitude >= params.large_from) tally.counts += 1 << 16;
    // Scaled back, since scaling may itself have lost the value.
    if (magnitude < params.missed_below && multiply(whole, inverse) != values.at[i]) ++tally.counts;
  }
}

DEVICE void write_residues(const Params& params, const Digits (&digits)[kGroup], char* at) {
  store(at, last_bytes(digits, [](const Digits& each) { return bit_cast<u32>(each.low); }));
  NO_UNROLL for (int index = 0; index < kOddModuli; ++index) {
    const Modulus modulus = params.moduli[index];
    at += params.plane;
    store(at, last_bytes(digits, [&](const Digits& each) { return each.residue(modulus); }));
  }
}

#if __CUDA_ARCH__ && __CUDA_ARCH__ < 750
constexpr int kBlocksPerUnit = 1;  // with no uniform registers, two would spill
#else
constexpr int kBlocksPerUnit = 2;
#endif

KERNEL(kThreads, kBlocksPerUnit) {
  u32 index = block_index();
  const int line_block = take_remainder(index, params.line_blocks);
  const int inner = take_remainder(index, params.inner), outer = index;

  const int thread = thread_index(), shares = 1 << params.shares_log2;
  const int block_lines = kThreads >> params.shares_log2;
  // Neighbouring threads go the way that the source is contiguous.
  const int local = params.lines_first ? thread & (block_lines - 1) : thread >> params.shares_log2;
  const int share = params.lines_first ? thread / block_lines : thread & (shares - 1);
  const int next_share = params.lines_first ? block_lines : 1;
  const int line = line_block * block_lines + local;
  const int groups = line < params.lines ? params.depth / kGroup : 0;
  const char* const source = matrix_at(params.source, outer, inner) + line * params.source.row;
  const auto first_k = [](u32 group) {
    return int(group / kSharesPerSpan * kSpan + group % kSharesPerSpan * 2);
  };

  double* const squares = reinterpret_cast<double*>(shared_memory());
  Tally* const tally = reinterpret_cast<Tally*>(squares + kThreads) + local;
  if (share == 0) *tally = {};
  pdl_wait();

  // High words are enough for a norm. Their squares are exact, which suits the emulator.
  double own = 0;
  UNROLL_BY(2) for (int group = share; group < groups; group += shares) {
    const Values values = read_group(params, source, first_k(group));
    UNROLL for (int i = 0; i < kGroup; ++i) {
      const double head = bit_cast<double>(bit_cast<u64>(values.at[i]) >> 32 << 32);
      own = fused_multiply_add(head, head, own);
    }
  }
  // The second pass goes backwards, to start on what the first left in the cache. Its loads run a
  // group ahead.
  const auto read_if_any = [&](int group) {
    return group < 0 ? Values{} : read_group(params, source, first_k(group));
  };
  int group = groups - shares + share;
  Values values = read_if_any(group);

  NO_UNROLL for (int half = shares / 2; half; half /= 2) {
    if (share < 2 * half) squares[thread] = own;
    block_barrier();
    if (share < half) own = add(own, squares[thread + half * next_share]);
  }
  block_barrier();
  if (share == 0) squares[local] = multiply(own, kNormFactor);
  block_barrier();

  const int field = high_word(squares[local]) >> 20;
  const bool is_hopeless = field == 0x7ff;
  const int exponent = smaller((kNormBits + 1022 - field) >> 1, kMostExponent);
  char* const residues = matrix_at(params.residues, outer, inner) + line * params.residues.row;
  Tally found = {};
  NO_UNROLL for (; group >= 0 && !is_hopeless; group -= shares) {
    Digits digits[kGroup];
    round_group(params, values, exponent, digits, found);
    values = read_if_any(group - shares);
    write_residues(params, digits, residues + group * kGroup);
  }
  shared_add(&tally->counts, found.counts);
  shared_maximum(&tally->highest, found.highest);
  block_barrier();
  if (share || line >= params.lines) return;

  const u16 missed = is_hopeless ? LineFacts::kHopeless : u16(tally->counts);
  // A line of zeros has exact results, whatever the other line missed.
  const u32 bound = larger((tally->highest >> 16) + 1, high_word(kLeastBound) >> 16);
  reinterpret_cast<LineFacts*>(matrix_at(params.facts, outer, inner))[line] = {
      short(exponent), missed, u16(tally->counts >> 16), u16(tally->highest || missed ? bound : 0)};
}
