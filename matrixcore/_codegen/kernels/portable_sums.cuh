// A warp's sums in the portable kernel, and how each stage's are promoted into them.
#include "block_factors.cuh"

using TileB = OperandTile<false>;
using Word = Instruction::Word;
using Sums = Word[TileA::fragments][TileB::fragments][Instruction::d_words];
constexpr int kBytesPerStage = TileA::bytes + TileB::bytes;
constexpr Type kTotalType = kBlockScaled ? kF32 : Instruction::sum_type;

#define FOR_EACH_FRAGMENT(i, j)                      \
  UNROLL for (int i = 0; i < TileA::fragments; ++i) \
    UNROLL for (int j = 0; j < TileB::fragments; ++j)

// The block scales of a stage: one for each row of the tile, and then for each column. Stages
// alternate between two places, so that the barrier of the one between keeps them apart.
template <class Args, class Unit = Instruction> struct StageFactors {
  static constexpr int kLines = kTileM + kTileN;
  static_assert(!kBlockScaled || kLines <= kThreads, "each thread brings one");
  const char* source;
  bool is_given;
  float held;

  // Spare threads repeat the others' work, so that the main loop needs no branch.
  static DEVICE int line() { return u32(thread_index()) % kLines; }

  static DEVICE float* place(int stage) {
    return reinterpret_cast<float*>(shared_memory() + kStages * kBytesPerStage) + stage % 2 * kLines;
  }

  DEVICE StageFactors(const Args& args, const Work& work) {
    const int row = work.row * kTileM + line(), column = work.column * kTileN + line() - kTileM;
    source = line() < kTileM ? factors_of_line(args.factors[0], work, row, args.epilogue.m)
                             : factors_of_line(args.factors[1], work, column, args.epilogue.n);
    is_given = source;
    if (!is_given) source = args.b.data;  // anything that can be read
  }

  DEVICE void start(const Args& args, int stage) {
    const i64 down = factor_offset(args.factors[0], stage);
    const i64 across = factor_offset(args.factors[1], stage);
    held = load<float>(source + (line() < kTileM ? down : across));
  }

  DEVICE void land(int stage) const { place(stage)[line()] = is_given ? held : 1.0f; }

  // `sums` hold floats, whatever their words' type.
  DEVICE void promote(Sums& sums, const Sums& fresh, int stage, int row, int column, int lane) {
    const float *rows = place(stage) + row, *columns = place(stage) + kTileM + column;
    FOR_EACH_FRAGMENT(i, j) UNROLL for (int w = 0; w < Unit::d_words; ++w) {
      const float factor = multiply(rows[i * Unit::m + Unit::D::row(lane, w)],
                                    columns[j * Unit::n + Unit::D::column(lane, w)]);
      sums[i][j][w] = bit_cast<typename Unit::Word>(
          fused_multiply_add(factor, float(fresh[i][j][w]), bit_cast<float>(sums[i][j][w])));
    }
  }
};

struct NoFactors {
  DEVICE NoFactors(const Arguments&, const Work&) {}
  DEVICE void start(const Arguments&, int) {}
  DEVICE void land(int) const {}

  DEVICE void promote(Sums& sums, const Sums& fresh, int, int, int, int) {
    FOR_EACH_FRAGMENT(i, j) UNROLL for (int w = 0; w < Instruction::d_words; ++w)
      sums[i][j][w] = add(float(sums[i][j][w]), float(fresh[i][j][w]));
  }
};
