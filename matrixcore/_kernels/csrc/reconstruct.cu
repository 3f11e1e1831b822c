// Rebuilds f64 sums from their residues by the Chinese remainder theorem, and marks for the fix-up
// those that the guard rejects. It leaves them unwritten, since `out` may be `c`.
#include "residue_lines.cuh"
#include "residue_results.cuh"

// The sum of each int32 times its modulus's weight, in limbs that carry nothing until the end.
struct Rebuilt {
  i64 limbs[kLimbs];

  DEVICE void add_product(int factor, int row) {
    UNROLL for (int limb = 0; limb < kLimbs; ++limb)
      limbs[limb] += i64(factor) * weight_limb(row * kLimbs + limb);
  }

  // With the nearest multiple of the moduli's product taken off. It is exact if an f64 can hold it.
  DEVICE double reduced() {
    const double leading = double(limbs[3] + (limbs[2] >> kLimbBits));
    add_product(-int(round_to_even(multiply(leading, kMultiplesPerTopLimb))), kModuli);
    // As high * 2^64 + low, both signed.
    constexpr u64 kMask = (1 << kLimbBits) - 1;
    const i64 second = limbs[1] + (limbs[0] >> kLimbBits);
    const i64 upper = i64((u64(limbs[3]) << kLimbBits) + limbs[2] + (second >> kLimbBits));
    const i64 low = i64(u64(upper) << 2 * kLimbBits | (second & kMask) << kLimbBits |
                        (limbs[0] & kMask));
    const i64 high = (upper >> (64 - 2 * kLimbBits)) + (low < 0);
    return fused_multiply_add(double(high), 0x1p64, double(low));
  }
};

DEVICE double bound_of(LineFacts line) { return bit_cast<double>(u64(line.bound) << 48); }

// The terms' magnitudes add up to no less than their sum does, nor than the large pairs among them.
DEVICE bool is_rejected(const Params& params, LineFacts row, LineFacts column, double sum) {
  if (row.missed == LineFacts::kHopeless || column.missed == LineFacts::kHopeless) return true;
  const double lost = fused_multiply_add(double(row.missed), bound_of(column),
                                         multiply(double(column.missed), bound_of(row)));
  const double least = multiply(lost, params.least_per_loss);
  const double paired = multiply(double(row.large + column.large - params.k), params.large_term);
  return least > paired && least > sum && least > -sum;
}

KERNEL(kThreads, 4) {
  u32 index = block_index() * kThreads + thread_index();
  const bool has_work = index < params.count;
  const int run = take_remainder(index, params.runs), column = run * kRun;
  const int row = take_remainder(index, params.rows);
  const int inner = take_remainder(index, params.inner), outer = index;
  pdl_wait();
  if (!has_work) return;

  Vector<int, kRun> parts[kModuli];
  const char* at = matrix_at(params.sums, outer, inner) + row * params.sums.row + 4 * i64(column);
  UNROLL for (int i = 0; i < kModuli; ++i, at += params.plane) parts[i] = load_vector<int, kRun>(at);
  const auto down = load<LineFacts>(matrix_at(params.row_facts, outer, inner) + 8 * i64(row));
  const auto across = load_vector<LineFacts, kRun>(matrix_at(params.column_facts, outer, inner) +
                                                   8 * i64(column));

  double sums[kRun];
  u32 rejected = 0;
  UNROLL for (int j = 0; j < kRun; ++j) {
    Rebuilt rebuilt = {};
    UNROLL for (int i = 0; i < kModuli; ++i) rebuilt.add_product(parts[i].at[j], i);
    const double sum = rebuilt.reduced();
    rejected |= u32(is_rejected(params, down, across.at[j], sum)) << j;
    sums[j] = multiply(sum, wide_power_of_two(-down.exponent - across.at[j].exponent));
  }
  const u32 live = (1u << smaller(kRun, params.epilogue.n - column)) - 1;
  store(matrix_at(params.marks, outer, inner) + row * params.marks.row + run, u8(rejected & live));
  finish(params.epilogue, params.earlier, outer, inner, sums, {row, column, false, live & ~rejected});
}
