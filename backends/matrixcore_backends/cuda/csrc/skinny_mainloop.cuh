// The skinny kernel's mainloops. A step's weights are loaded while the step before it multiplies.
#include "skinny_operands.cuh"

using Sums = Vector<float, 4 * kTokenBlocks>;

struct SkinnyMainloop {
  const Params& params;
  const Role& role;
  Sums& acc;
  const WeightRows rows = {params, role};
  const TokenRows tokens = {params, role};
  u32 turn = 0;

  template <class Decoder, class Weights>
  DEVICE Decoder decoder(const Weights& weights, int run, int row) const {
    Decoder found;
    if constexpr (kSame<Decoder, RaisedE4m3Scale>)
      found.take(Decoder::raised(picked_bytes(weights.scales[run].at[0], 0, 0x4140)), row);
    else
      found.set(weights.scale(params.weights, run, row, rows.scale), params.weights.scale);
    return found;
  }

  // The codes of a run's columns 2i and 2i + 1, and of those 8 further.
  DEVICE u32 four_codes(const Chunk& codes, int run, int i) const {
    if constexpr (kCodeBits == 8) return codes.at[i];
    return (rows.swaps_runs ? codes.at[2 - 2 * run + i / 2] : codes.at[2 * run + i / 2]) >> i % 2 * 8;
  }

  template <class Decoder, class Weights>
  DEVICE void multiply_step(const Weights& weights, bool is_within_k) {
    UNROLL for (int run = 0; run < kLaneRuns; ++run) {
      const Decoder decoders[2] = {decoder<Decoder>(weights, run, 0),
                                   decoder<Decoder>(weights, run, 1)};
      Vector<u32, 8> b[kTokenBlocks] = {};
      UNROLL for (int block = 0; block < kTokenBlocks; ++block)
        if (is_within_k) b[block] = tokens.run(turn, block, run, rows.swaps_runs);
      // An MMA takes four neighbouring columns from each lane.
      UNROLL for (int nth = 0; nth < 4; ++nth) {
        u32 a[4];
        UNROLL for (int i = 0; i < 4; ++i)
          a[i] = decoders[i % 2].pair(four_codes(weights.codes[i % 2], run, nth / 2 * 2 + i / 2),
                                      nth % 2);
        UNROLL for (int block = 0; block < kTokenBlocks; ++block)
          mma(acc.at + 4 * block, a, b[block].at + nth % 2 * 4 + nth / 2 * 2);
      }
    }
  }

  template <class Decoder, class Weights> static DEVICE bool has_misfit(const Weights& weights) {
    if constexpr (kHasMisfits<Decoder>)
      return !__all_sync(0xffffffff, !Decoder::misfits(weights.scales[0].at[0]));
    else
      return false;
  }

  // Returns whether the loop goes on.
  template <class Decoder, class Weights> DEVICE bool take_turn(const Weights& own, Weights& next) {
    const bool has_next = turn + 1 < role.turns;
    if (has_next) rows.fetch(next, turn + 1);
    // Asking first holds up the tokens' loads, but the wider tile has no room for two sets of sums.
    if (kTokenBlocks > 1 && has_misfit<Decoder>(own)) return false;
    const Sums before = acc;
    multiply_step<Decoder>(own, true);
    if (kTokenBlocks == 1 && has_misfit<Decoder>(own)) return acc = before, false;
    ++turn;
    return has_next;
  }

  // A decoder with misfits leaves the rest to the next one.
  template <class Decoder, int kScales = 1, bool kMayHaveZeros = kIsInteger> DEVICE void run_with() {
    if (turn == role.turns) return;
    StepWeights<Decoder::kScaleBytes, kScales, kMayHaveZeros> even, odd;
    rows.fetch(even, turn);
    NO_UNROLL while (take_turn<Decoder>(even, odd) && take_turn<Decoder>(odd, even)) continue;
  }

  // The step that passes the end of K, where lanes have zeros for both operands.
  template <int kScales> DEVICE void take_ragged_turn() {
    turn = role.turns;
    const bool is_within_k = role.column(params, turn) < params.k;
    StepWeights<0, kScales, kIsInteger> last;
    if (is_within_k) rows.fetch(last, turn);
    multiply_step<WideScale<false>>(last, is_within_k);
  }

  template <class Decoder, int kScales = 1> DEVICE void run_short() {
    run_with<Decoder, kScales, false>();
    UNROLL for (float& sum : acc.at) sum *= Decoder::kShortfall;
  }

  DEVICE void run() {
    const int scale = params.scale_type;
    const bool has_zeros = params.weights.zeros;
    if constexpr (kCode == kE2M1 && kOperandType == kBF16) {
      if (scale == kE4M3) return run_short<RaisedE4m3Scale, 2>();
      run_short<SmallE8m0Scale>();
      run_with<E8m0Scale>();
    } else {
      if constexpr (kCode == kE2M1) {
        if (scale == kE4M3) return run_with<WideScale<false>, 2>();
      } else if constexpr (kCode == kU4) {
        if constexpr (kOperandType == kBF16) {
          if (scale == kF16) return run_with<F16Scale>();
          if (scale == kBF16 && !has_zeros) run_short<SymmetricScale>();
        }
        if (scale == kOperandType) return run_with<OwnScale>();
      } else if (scale == kF32 && !has_zeros) {
        return run_with<WideScale<true>, 1, false>();
      }
      run_with<WideScale<false>>();
    }
  }
};
