// The portable tiled product. It is written over four policies, which the generated header
// picks: the copy (Copy), the shared layout (OperandTile::Layout), the fragments
// (load_fragments, stage_sums), and the source of A (TileA, copy_of_a).
#include "generated.cuh"
#include "epilogue.cuh"
#include "portable_sums.cuh"

struct Fragments {
  Instruction::Input a[TileA::fragments][TileA::words];
  Instruction::Input b[TileB::fragments][TileB::words];

  DEVICE void load(const char* stage, int term, int row, int column, int lane) {
    load_fragments<TileA>(a, stage, row, term_a(term), lane);
    load_fragments<TileB>(b, stage + TileA::bytes, column, term_b(term), lane);
  }

  DEVICE void multiply_into(Sums& sums) const {
    FOR_EACH_FRAGMENT(i, j) Instruction::multiply(sums[i][j], a[i], b[j]);
  }
};

// `row` and `column` are the warp's place in the tile.
DEVICE void multiply_tile(Sums& sums, const Arguments& args, const Work& work, int row, int column,
                          int lane) {
  const int k = work.first_stage * kStageK, k_end = smaller(args.k, k + work.stages * kStageK);
  auto a = copy_of_a(args, work, k, k_end);
  Copy<TileB> b({matrix_at(args.b, work.outer, work.inner), args.b, work.column * kTileN,
                 args.epilogue.n, k, k_end});
  Either<kBlockScaled, StageFactors<Arguments>, NoFactors> factors(args, work);
  char* const ring = shared_memory();

  // Copies run kStages - 1 stages ahead. Past the end of K they bring zeros.
  NO_UNROLL for (int stage = 0; stage < kStages - 1; ++stage) {
    char* const at = ring + stage * kBytesPerStage;
    a.start(at), b.start(at + TileA::bytes);
    commit_copies();
    a.land(at), b.land(at + TileA::bytes);
  }
  await_copies<kStages - 2>();
  block_barrier();

  int reading = 0, writing = (kStages - 1) * kBytesPerStage;
  Fragments fragments[kPrefetchesFragments ? 2 : 1];
  if constexpr (kPrefetchesFragments) fragments[0].load(ring, 0, row, column, lane);

  NO_UNROLL for (int stage = 0; stage < work.stages; ++stage) {
    Sums fresh = {};
    UNROLL for (int term = 0; term < kTerms; ++term) {
      if constexpr (!kPrefetchesFragments)
        fragments[0].load(ring + reading, term, row, column, lane);
      if (term == 0) {
        a.start(ring + writing), b.start(ring + writing + TileA::bytes);
        commit_copies();
        factors.start(args, work.first_stage + stage);
      }
      // This stage's last fragments are in registers, so its memory is free to be refilled.
      if (term == kTerms - 1) {
        a.land(ring + writing), b.land(ring + writing + TileA::bytes);
        factors.land(stage);
        await_copies<kStages - 2>();
        block_barrier();
        writing = reading;
        reading = reading == (kStages - 1) * kBytesPerStage ? 0 : reading + kBytesPerStage;
      }
      if constexpr (kPrefetchesFragments)
        fragments[(term + 1) % 2].load(ring + reading, (term + 1) % kTerms, row, column, lane);
      fragments[kPrefetchesFragments ? term % 2 : 0].multiply_into(kPromotes ? fresh : sums);
      // Interleaving the assembler's stand-ins for several instructions would spill registers.
      if constexpr (kIsLowered) warp_barrier();
    }
    if constexpr (kPromotes) factors.promote(sums, fresh, stage, row, column, lane);
  }
  await_copies<0>();
  block_barrier();
}

DEVICE void write_tile(const Sums& sums, const Epilogue& epilogue, const Work& work, int row,
                       int column, int warp, int lane) {
  constexpr int kRows = larger(16, Instruction::m);
  constexpr int kAcross = TileB::warp_lines / kPieceColumns, kDown = TileA::warp_lines / kRows;
  constexpr int kSize = sizeof(Element<Instruction::sum_type>::Stored);
  constexpr int kPieceBytes = kRows * kPiecePitch * kSize;
  static_assert(kWarpsM * kWarpsN * kPieceBytes <= kStages * kBytesPerStage, "no room to stage");
  char* const staged = shared_memory() + warp * kPieceBytes;
  const Destination to = destination(epilogue, work.outer, work.inner, work.split);

  // The loop stays rolled, so that the general epilogue is compiled once.
  NO_UNROLL for (int piece = 0; piece < kDown * kAcross; ++piece) {
    const int piece_row = row + piece / kAcross * kRows;
    const int piece_column = column + piece % kAcross * kPieceColumns;
    if (piece_row >= epilogue.m || piece_column >= epilogue.n) continue;
    FOR_EACH_FRAGMENT(i, j) {
      const int r = i * Instruction::m, c = j * Instruction::n;
      if (r / kRows * kAcross + c / kPieceColumns == piece)
        stage_sums(staged + (r % kRows * kPiecePitch + c % kPieceColumns) * kSize, sums[i][j],
                   lane);
    }
    warp_barrier();
    // A taller piece at once would spill scalar registers on AMD.
    NO_UNROLL for (int top = 0; top < kRows; top += 16)
      write_piece<kTotalType, 16, kIsSplit>(epilogue, to, staged + top * kPiecePitch * kSize,
                                            piece_row + top, piece_column, kPieceColumns, lane);
    warp_barrier();
  }
}

KERNEL(kThreads, 1) {
  const int warp = warp_index(), lane = thread_index() % kLanes;
  const int row = warp % kWarpsM * TileA::warp_lines, column = warp / kWarpsM * TileB::warp_lines;
  const Work work = locate(args.tiling, block_index());
  await_earlier_kernels();

  Sums sums = {};
  multiply_tile(sums, args, work, row, column, lane);
  write_tile(sums, args.epilogue, work, work.row * kTileM + row, work.column * kTileN + column,
             warp, lane);
}
