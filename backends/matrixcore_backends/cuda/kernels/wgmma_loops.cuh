// A consumer's loops over K: sums that stay in the unit, and sums that are promoted.
#include "wgmma_ring.cuh"

constexpr int kSharers = kPingpong ? 1 : 2;  // consumers that read each stage
constexpr int kRowBlocks = kTileM / 64 / kSharers;
static_assert(kRowBlocks <= 2, "a consumer has 64 or 128 rows");

// What a sparse instruction needs in registers, for one stage.
struct Positions {
  u32 words[kRowBlocks][kTerms];

  DEVICE void load(const Ring& ring, int row) {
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

// Leaves the last stage's instructions running, and returns the barrier that frees that stage.
DEVICE u32 multiply_in_place(Rows (&sums)[kRowBlocks], Ring& ring, int stages, int row,
                             u32 cluster_size, int lane) {
  Positions positions;
  u32 in_use = 0;
  NO_UNROLL for (int stage = 0; stage < stages; ++stage, ring.advance()) {
    await_phase(ring.full(), ring.phase);
    Positions coming;
    coming.load(ring, row);
    // The assembler lets no register of an instruction change while another is in flight, so a
    // sparse stage starts once the last has ended. The other consumer fills the gap.
    if constexpr (kIsSparse) await_products<0>();
    positions = coming;
    if constexpr (kIsSparse) UNROLL for (auto& block : positions.words) pin(block);
    begin_products();
    UNROLL for (int block = 0; block < kRowBlocks; ++block)
      multiply_rows(sums[block], ring, row + 64 * block, positions.words[block], stage > 0);
    commit_products();
    if constexpr (!kIsSparse) await_products<1>();
    arrive_at_rank(in_use, lane, stage > 0 ? cluster_size : 0);
    in_use = ring.empty();
  }
  return in_use;
}

enum class Factors { kNone, kByGroup, kByColumn };
constexpr int kGroupColumns = 32;  // kByGroup: so many neighbouring columns share a scale

// Each stage's sums start from zero and are then added in f32, since the unit's own additions
// truncate and block scales change. While one consumer adds, the other keeps the unit busy.
template <Factors kFactors>
DEVICE void multiply_and_promote(Rows (&sums)[kRowBlocks], Ring& ring, int stages, int row,
                                 u32 cluster_size, int lane) {
  UNROLL for (Rows& block : sums) UNROLL for (Word& sum : block) sum = 0;
  const u32 own_rows = 4 * (row + warp_index() % 4 * 16 + lane / 4);
  Rows fresh;
  NO_UNROLL for (int stage = 0; stage < stages; ++stage, ring.advance()) {
    await_phase(ring.full(), ring.phase);
    Positions positions;
    positions.load(ring, row);
    const u32 columns = ring.factors() + 4 * kTileM;
    UNROLL for (int block = 0; block < kRowBlocks; ++block) {
      pin(fresh);
      begin_products();
      multiply_rows(fresh, ring, row + 64 * block, positions.words[block], false);
      commit_products();

      float by_row[2], by_group[kTileN / kGroupColumns][2];
      if constexpr (kFactors != Factors::kNone) {
        UNROLL for (int half = 0; half < 2; ++half)
          by_row[half] = load_shared<float>(ring.factors() + own_rows + 4 * (64 * block + 8 * half));
      }
      if constexpr (kFactors == Factors::kByGroup) {
        UNROLL for (int group = 0; group < kTileN / kGroupColumns; ++group) {
          const float shared = load_shared<float>(columns + 4 * kGroupColumns * group);
          UNROLL for (int half = 0; half < 2; ++half)
            by_group[group][half] = multiply(by_row[half], shared);
        }
      }
      await_products<0>();
      pin(fresh);
      const bool is_last = block == kRowBlocks - 1;
      if (is_last && kFactors != Factors::kByColumn) release_stage(ring, lane, cluster_size);

      Vector<float, 2> pair;
      UNROLL for (int i = 0; i < Instruction::d_words; ++i) {
        const float part = float(fresh[i]), total = bit_cast<float>(sums[block][i]);
        float factor = 1;
        if constexpr (kFactors == Factors::kByGroup) {
          factor = by_group[2 * i / kGroupColumns][i / 2 % 2];
        } else if constexpr (kFactors == Factors::kByColumn) {
          if (i % 4 == 0) pair = load_shared_pair(columns + 8 * (i + lane % 4));
          factor = multiply(by_row[i / 2 % 2], pair.at[i % 2]);
        }
        sums[block][i] = bit_cast<Word>(kFactors == Factors::kNone
                                            ? add(total, part)
                                            : fused_multiply_add(factor, part, total));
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
