// The pipeline of stages between the producers and the consumers. The generated header picks
// StagedA.
#include "sm90_operand.cuh"

using Word = Instruction::Word;
using Rows = Word[Instruction::d_words];
constexpr Type kTotalType = kBlockScaled ? kF32 : Instruction::acc_type;  // what the words end as
constexpr int kWarpGroupThreads = 128, kConsumerWarps = 8, kScaleWarps = kBlockScaled * 3;
constexpr int kRowBlocks = kTileM / 128;  // of 64 rows, for each consumer
constexpr int kScaleBytes = kBlockScaled * 4 * (kTileM + kTileN);
static_assert(kRowBlocks <= 2, "a consumer has 64 or 128 rows");

using StagedB = StagedOperand<kKMajorB>;

// Whether a consumer has a tile to itself.
DEVICE bool has_whole_tiles(const CtaParams& cta) { return kMayHalve && cta.tile_m < kTileM; }
DEVICE bool is_pingpong(const CtaParams& cta) { return !kPromotes && kMayHalve && cta.pingpong; }

DEVICE int first_row(const CtaParams& cta, int consumer) {
  return has_whole_tiles(cta) ? 0 : consumer * kRowBlocks * 64;
}

// The tile's width, for comparing with a constant `column`. Left of the narrowest tile's edge, the
// comparison then folds.
DEVICE int tile_n_at_least(const CtaParams& cta, int column) {
  return column < kLeastTileN || kLeastTileN == kTileN ? kLeastTileN : cta.tile_n;
}

// A position in the pipeline. It runs on across tiles, and is never reset. Shared memory holds the
// mbarriers, the epilogue's staging buffers, the stages, and their block scales.
struct Pipeline {
  const CtaParams& cta;
  u32 base, stage = 0, phase = 0;
  u32 offset = 0;  // of the stage from the first, over 16, as descriptors count

  DEVICE u32 a() const { return base + cta.stages_at + 16 * offset; }
  DEVICE u32 b() const { return a() + cta.a_bytes; }
  DEVICE u32 scales() const { return base + cta.scales_at + stage * kScaleBytes; }
  DEVICE u32 full() const { return base + stage * 16; }
  DEVICE u32 empty() const { return full() + 8; }

  template <u32 kStep = 1> DEVICE void advance() {
    stage += kStep, offset += kStep * cta.stage_step;
    if (stage >= cta.stages) {
      stage -= cta.stages, phase ^= 1;
      offset = kStep == 1 ? 0 : stage * cta.stage_step;
    }
  }

  DEVICE void skip(u32 stages) {
    u32 laps = stage + stages;
    stage = take_remainder(laps, cta.lap);
    phase ^= laps & 1, offset = stage * cta.stage_step;
  }
};

// A block barrier must follow. A warp would run these instructions one lane at a time, so the work
// is spread over the eight warps that every CTA has.
DEVICE Pipeline init_pipeline(const Params& params, int warp, u32 fill_count, u32 release_count) {
  // The shuffle stops the compiler from working the address out afresh in every stage.
  const u32 base = __shfl_sync(0xffffffff, shared_address(shared_memory()), 0);
  if (warp < 8 && elect_one()) {
    if (params.maps_in_use >> warp & 1) prefetch_tensor_map(params.maps[warp]);
    NO_UNROLL for (u32 stage = 7 - warp; stage < params.cta.stages; stage += 8) {
      const Pipeline own = {params.cta, base, stage};
      mbarrier_init(own.full(), fill_count);
      mbarrier_init(own.empty(), release_count);
    }
    fence_mbarrier_init();
  }
  return {params.cta, base};
}

// The assembler moves a plain `pdl_wait` above the arithmetic before it, which then no longer
// overlaps the kernel in front. One that a loop runs only in its first turn stays where it is.
struct LatePdlWait {
  bool is_over = false;

  DEVICE void wait() {
    if (!is_over) pdl_wait();
    is_over = true;
  }
};

// The two consumers can hand a turn at the tensor cores back and forth.
DEVICE void await_turn(int consumer) { named_barrier_sync(1 + consumer, 2 * kWarpGroupThreads); }
DEVICE void pass_turn(int consumer) { named_barrier_arrive(2 - consumer, 2 * kWarpGroupThreads); }
DEVICE void consumer_barrier(int consumer) { named_barrier_sync(3 + consumer, kWarpGroupThreads); }

// Where lanes read a stage themselves, each one says that it has, as racecheck asks. Otherwise,
// and to the other CTAs, one speaks for its warp.
constexpr bool kLanesRead = kIsSparse || kBlockScaled;
DEVICE u32 release_count(const CtaParams& cta, u32 cluster_size) {
  return (has_whole_tiles(cta) ? 4 : 8) * (cluster_size + kLanesRead * (kLanes - 1));
}

DEVICE void release_stage(const Pipeline& pipeline, int lane, u32 cluster_size) {
  if constexpr (kLanesRead) {
    mbarrier_arrive(pipeline.empty());
    if (lane == (block_index() & (cluster_size - 1))) cluster_size = 0;
  }
  mbarrier_arrive_remote(pipeline.empty(), lane, cluster_size);
}

// Rows' scales are stored so that each four lanes of the consumers find all theirs side by side.
constexpr int kOwnRows = 2 * kRowBlocks;
DEVICE int row_of_slot(u32 slot) {
  const u32 own = slot % kOwnRows, quad = slot / kOwnRows;
  return (quad / 32 * kRowBlocks + own / 2) * 64 + quad / 8 % 4 * 16 + own % 2 * 8 + quad % 8;
}
