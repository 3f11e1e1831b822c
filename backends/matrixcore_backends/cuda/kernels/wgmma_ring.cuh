// The ring of stages between the producers and the consumers. The generated header picks StagedA.
#include "wgmma_operand.cuh"

using Word = Instruction::Word;
using Rows = Word[Instruction::d_words];
constexpr Type kTotalType = kBlockScaled ? kF32 : Instruction::sum_type;  // what the words end as
constexpr int kConsumerWarps = 8, kSlabBytes = 16 * 128, kFactorThreads = kBlockScaled * 96;

using StagedB = StagedOperand<kTileN, kKMajorB>;
constexpr int kBytesPerStage = StagedA::bytes + StagedB::bytes;

// Shared memory: the stages, each consumer warp's slabs for output, the stages' block
// scales, and the barriers.
constexpr int kSlabsAt = kStages * kBytesPerStage;
constexpr int kFactorsAt = kSlabsAt + kConsumerWarps * kSlabs * kSlabBytes;
constexpr int kFactorBytes = kBlockScaled * 4 * (kTileM + kTileN);
constexpr int kBarriersAt = kFactorsAt + kStages * kFactorBytes;
static_assert(kBytesPerStage % 1024 == 0, "the swizzle acts on absolute addresses");

// A position in the ring. It runs on across tiles, and is never reset.
struct Ring {
  u32 base, stage = 0, phase = 0;

  DEVICE u32 data() const { return base + stage * kBytesPerStage; }
  DEVICE u32 factors() const { return base + kFactorsAt + stage * kFactorBytes; }
  DEVICE u32 full() const { return base + kBarriersAt + stage * 8; }
  DEVICE u32 empty() const { return full() + kStages * 8; }

  DEVICE void advance() {
    if (++stage == kStages) stage = 0, phase ^= 1;
  }

  DEVICE void skip(u32 stages) {
    phase ^= (stage + stages) / kStages & 1;
    stage = (stage + stages) % kStages;
  }
};

DEVICE void release_stage(const Ring& ring, int lane, u32 cluster_size) {
  if constexpr (kBlockScaled || kIsSparse) warp_barrier();  // every lane has read it
  arrive_at_rank(ring.empty(), lane, cluster_size);
}
