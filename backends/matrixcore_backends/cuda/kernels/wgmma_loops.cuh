// A consumer's loops over K: sums that stay in the unit, and sums that are promoted.
#include "wgmma_ring.cuh"

// What a sparse instruction needs in registers, for one stage.
struct Positions {
  u32 words[kRowBlocks][kTerms];

  DEVICE Positions(const Ring& ring, int row) {
    UNROLL for (int block = 0; block < kRowBlocks; ++block)
      UNROLL for (int term = 0; term < kTerms; ++term)
        words[block][term] = StagedA::positions(ring.data(), row + 64 * block, term);
  }
};

// Queues one stage's instructions for 64 rows.
DEVICE void multiply_rows(Rows& sums, const Ring& ring, int row, const u32 (&positions)[kTerms],
                          bool accumulates) {
  const u32 stage = (ring.data() & 0x3ffff) / 16;
  UNROLL for (int term = 0; term < kTerms; ++term)
    Instruction::multiply(sums, StagedA::descriptor(stage, row, term_a(term)),
                          StagedB::descriptor(stage + StagedA::bytes / 16, 0, term_b(term)),
                          positions[term], accumulates || term > 0);
}

// Unless sparse, it leaves the last stage's instructions running, and returns the barrier that
// frees that stage.
DEVICE u32 multiply_in_place(Rows (&sums)[kRowBlocks], Ring& ring, int stages, int row,
                             u32 cluster_size, int lane) {
  u32 in_use = 0;
  NO_UNROLL for (int stage = 0; stage < stages; ++stage, ring.advance()) {
    await_phase(ring.full(), ring.phase);
    const Positions positions(ring, row);
    begin_products();
    UNROLL for (int block = 0; block < kRowBlocks; ++block)
      multiply_rows(sums[block], ring, row + 64 * block, positions.words[block], stage > 0);
    commit_products();
    if constexpr (kIsSparse) {
      // The unit reads the positions' registers as it runs, and the assembler would let the next
      // stage's overwrite them. The other consumer fills the gap.
      await_products<0>();
      release_stage(ring, lane, cluster_size);
    } else {
      await_products<1>();
      arrive_at_rank(in_use, lane, stage > 0 ? cluster_size : 0);
      in_use = ring.empty();
    }
  }
  return in_use;
}

enum class Factors { kNone, kByGroup, kByColumn };
// kByGroup: so many neighbouring columns share a scale, wherever the tile starts.
constexpr int kGroupColumns = smaller(kTileN & -kTileN, 128), kGroups = kTileN / kGroupColumns;

// Left alone, the consumers of split f32 can fall into step, and the unit idles while both add: that
// measured up to 17% slower. fp8 runs 3 to 6% faster without turns.
constexpr bool kPromotesInTurns = kPromotes && kIsSplit && kTileN >= 128;

// Each stage's sums start from zero and are then added in f32, since the unit's own additions
// truncate and block scales change. While one consumer adds, the other keeps the unit busy.
template <Factors kFactors>
DEVICE void multiply_and_promote(Rows (&sums)[kRowBlocks], Ring& ring, int stages, int row,
                                 u32 cluster_size, int lane) {
  UNROLL for (Rows& block : sums) UNROLL for (Word& sum : block) sum = 0;
  // The shuffle stops the compiler from working this out afresh in every stage.
  const u32 own_rows = !kBlockScaled ? 0 : __shfl_sync(
      0xffffffff, (u32(thread_index()) - kGroupThreads) / 4 * 4 * kOwnRows, lane);
  Rows fresh;
  NO_UNROLL for (int stage = 0; stage < stages; ++stage, ring.advance()) {
    await_phase(ring.full(), ring.phase);
    // Shared memory answers slowly once the unit is reading it, so these come first.
    const Positions positions(ring, row);
    const u32 columns = ring.factors() + 4 * kTileM;
    Vector<float, kOwnRows> by_row;
    float by_group[kGroups];
    if constexpr (kFactors != Factors::kNone)
      by_row = load_shared<float, kOwnRows>(ring.factors() + own_rows);
    if constexpr (kFactors == Factors::kByGroup) {
      UNROLL for (int group = 0; group < kGroups; ++group)
        by_group[group] = load_shared<float, 1>(columns + 4 * kGroupColumns * group).at[0];
    }

    UNROLL for (int block = 0; block < kRowBlocks; ++block) {
      pin(fresh);
      if (kPromotesInTurns) await_turn(row != 0);
      begin_products();
      multiply_rows(fresh, ring, row + 64 * block, positions.words[block], false);
      commit_products();
      if (kPromotesInTurns) pass_turn(row != 0);
      await_products<0>();
      pin(fresh);
      const bool is_last = block == kRowBlocks - 1;
      if (is_last && kFactors != Factors::kByColumn) release_stage(ring, lane, cluster_size);

      Vector<float, 2> pair;
      UNROLL for (int i = 0; i < Instruction::d_words; ++i) {
        const float part = float(fresh[i]), total = bit_cast<float>(sums[block][i]);
        if constexpr (kFactors == Factors::kNone) {
          sums[block][i] = bit_cast<Word>(add(total, part));
        } else {
          constexpr bool kHasPairs = kFactors == Factors::kByColumn;
          if (kHasPairs && i % 4 == 0) pair = load_shared<float, 2>(columns + 8 * (i + lane % 4));
          const float column = kHasPairs ? pair.at[i % 2] : by_group[i / 4 * 8 / kGroupColumns];
          const float factor = multiply(by_row.at[2 * block + i / 2 % 2], column);
          sums[block][i] = bit_cast<Word>(fused_multiply_add(factor, part, total));
        }
      }
      if (is_last && kFactors == Factors::kByColumn) release_stage(ring, lane, cluster_size);
    }
  }
}

template <class Args>
DEVICE void multiply_promoting(const Args& args, Rows (&sums)[kRowBlocks], Ring& ring, int stages,
                               int row, u32 cluster_size, int lane) {
  if constexpr (!kBlockScaled)
    multiply_and_promote<Factors::kNone>(sums, ring, stages, row, cluster_size, lane);
  else if (args.factors[1].lines.value % kGroupColumns == 0)
    multiply_and_promote<Factors::kByGroup>(sums, ring, stages, row, cluster_size, lane);
  else
    multiply_and_promote<Factors::kByColumn>(sums, ring, stages, row, cluster_size, lane);
}
