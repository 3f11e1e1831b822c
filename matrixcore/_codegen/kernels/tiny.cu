// Batches of matrices so small that one warp multiplies each. The time is all memory's, so a
// warp asks for several matrices before it waits, and no barrier spans the block.
#include "generated.cuh"
#include "epilogue.cuh"

using TileA = OperandTile<true>;
using TileB = OperandTile<false>;
constexpr int kPairBytes = TileA::bytes + TileB::bytes;
static_assert(16 * kPiecePitch * sizeof(float) <= kPieceBytes, "no room to stage");
constexpr int kWarpBytes = kMatricesPerWarp * kPairBytes + kPieceBytes;

template <int kLeft> DEVICE void fetch(const Arguments& args, u32 matrix, char* to) {
  if constexpr (kLeft > 0) {
    u32 outer = matrix;
    const int inner = take_remainder(outer, args.inner), k = matrix < args.count ? args.k : 0;
    Copy<TileA> a({matrix_at(args.a, outer, inner), args.a, 0, args.epilogue.m, 0, k});
    Copy<TileB> b({matrix_at(args.b, outer, inner), args.b, 0, args.epilogue.n, 0, k});
    a.start(to), b.start(to + TileA::bytes);
    fetch<kLeft - 1>(args, matrix + 1, to + kPairBytes);
    a.land(to), b.land(to + TileA::bytes);
  }
}

DEVICE void multiply_pair(const Arguments& args, u32 matrix, const char* pair, char* staged,
                          int lane) {
  Instruction::Word sums[TileA::fragments][TileB::fragments][Instruction::d_words] = {};
  UNROLL for (int k = 0; k < kStageK; k += Instruction::k) {
    Instruction::Input a[TileA::fragments][TileA::words], b[TileB::fragments][TileB::words];
    load_fragments<TileA>(a, pair, 0, k, lane);
    load_fragments<TileB>(b, pair + TileA::bytes, 0, k, lane);
    UNROLL for (int i = 0; i < TileA::fragments; ++i)
      UNROLL for (int j = 0; j < TileB::fragments; ++j)
        Instruction::multiply(sums[i][j], a[i], b[j]);
  }

  const int inner = take_remainder(matrix, args.inner);
  const Destination to = destination(args.epilogue, matrix, inner);
  static_assert(Instruction::m == 16, "a piece is one row of fragments");
  NO_UNROLL for (int piece = 0; piece < TileA::fragments; ++piece) {
    UNROLL for (int i = 0; i < TileA::fragments; ++i) {
      if (i != piece) continue;
      UNROLL for (int j = 0; j < TileB::fragments; ++j)
        stage_sums(staged + j * Instruction::n * sizeof(float), sums[i][j], lane);
    }
    warp_barrier();
    write_piece<kF32, 16, false, true, kTileN>(args.epilogue, to, staged, 16 * piece, 0, kTileN,
                                               lane);
    warp_barrier();
  }
}

KERNEL(kBlockWarps * kLanes, 6) {
  const int warp = warp_index(), lane = thread_index() % kLanes;
  const u32 first = (block_index() * kBlockWarps + warp) * kMatricesPerWarp;
  char* const own = shared_memory() + warp * kWarpBytes;
  await_earlier_kernels();

  fetch<kMatricesPerWarp>(args, first, own);
  commit_copies();
  await_copies<0>();
  warp_barrier();
  NO_UNROLL for (int i = 0; i < kMatricesPerWarp && first + i < args.count; ++i)
    multiply_pair(args, first + i, own + i * kPairBytes, own + kMatricesPerWarp * kPairBytes, lane);
}
