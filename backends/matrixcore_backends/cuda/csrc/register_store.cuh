// The store policy for mma.sync, whose lanes hold pairs of neighbouring columns. A plain result with
// aligned rows goes out straight from the registers, a whole sector of each row at a time.
#include "epilogue.cuh"
#include "portable_accumulators.cuh"
#include "rounded_pair.cuh"

// Calls `write(address, exists, i, w)` on each row that the lane has: from word w of fragments i.
template <class Write>
DEVICE void for_each_own_row(const EpilogueParams& e, char* corner, int row, int lane, Write write) {
  UNROLL for (int i = 0; i < TileA::fragments; ++i) {
    UNROLL for (int w = 0; w < Instruction::d_words; w += 2) {
      const int own = row + i * Instruction::m + Instruction::D::row(lane, w);
      write(corner + own * e.out.row, own < e.m, i, w);
    }
  }
}

// Returns false if the tile needs the general epilogue.
DEVICE bool store_from_registers(const Accumulators& acc, const EpilogueParams& e,
                                 const WorkTile& work, int row, int column, int lane) {
  if (e.has_fusion || !e.has_aligned_rows || column + TileB::warp_lines > e.n) return false;
  const Word alpha = coefficient<Word>(e.alpha);
  char* const out = destination(e, work.outer, work.inner, work.split).out + column * e.out.column;
  if (e.out.type == kTypeOf<Word>) {
    char* const corner = out + Instruction::D::column(lane, 0) * sizeof(Word);
    for_each_own_row(e, corner, row, lane, [&](char* to, bool exists, int i, int w) {
      UNROLL for (int j = 0; j < TileB::fragments; ++j) {
        const Vector<Word, 2> pair = {multiply(alpha, acc[i][j][w]), multiply(alpha, acc[i][j][w + 1])};
        if (exists) store(to + j * Instruction::n * sizeof(Word), pair);
      }
    });
    return true;
  }
  if constexpr (kSame<Word, float>) {
    // Neighbouring lanes trade pairs, so that the even one has four columns of a fragment and the odd
    // one four of the next.
    const bool is_odd = lane % 2, is_f16 = e.out.type == kF16;
    char* const corner = out + (is_odd * Instruction::n + lane % 4 / 2 * 4) * sizeof(u16);
    for_each_own_row(e, corner, row, lane, [&](char* to, bool exists, int i, int w) {
      UNROLL for (int j = 0; j < TileB::fragments; j += 2) {
        u32 pairs[2];
        UNROLL for (int next = 0; next < 2; ++next)
          pairs[next] = rounded_pair(multiply(alpha, acc[i][j + next][w]),
                                     multiply(alpha, acc[i][j + next][w + 1]), is_f16);
        const u32 got = __shfl_xor_sync(0xffffffff, is_odd ? pairs[0] : pairs[1], 1);
        const Vector<u32, 2> four = {is_odd ? got : pairs[0], is_odd ? pairs[1] : got};
        if (exists) store(to + j * Instruction::n * sizeof(u16), four);
      }
    });
    return true;
  }
  return false;
}
