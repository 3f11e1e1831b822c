// The mainloop that decodes wgmma's A in registers. A step is two runs of 16 for each of a
// consumer's two blocks, and is decoded while the step before it multiplies.
#include "sm90_decoders.cuh"
#include "sm90_pipeline.cuh"
#include "tensor_ref.cuh"

// A stage has the tokens in boxes of 64 of K; 64 bytes of each row's codes, with the 64-byte
// swizzle; and then the scales and zero points of the tile's halves, group by group.
constexpr int kCodeRowBytes = 64, kStageRuns = kCodeRowBytes * 8 / kCodeBits / kRunColumns;
constexpr int kStageColumns = kStageRuns * kRunColumns, kTokenBoxes = kStageColumns / kStageK;
constexpr int kZeroBytes = kCodeBits / 4;
// The assembler gives each step of a loop its own fragments, and the widest tile has room for two.
constexpr int kUnrolledSteps = kTileN > 64 ? 2 : kStageRuns / 2;

// Where a thread's first row of a block lies in a stage. Its other is 8 rows further.
struct BlockPlaces {
  u32 codes, scale, zero;

  DEVICE BlockPlaces(const Params& params, int consumer, int block, u32 thread) {
    const StageParams& stage = params.stage;
    const u32 half = params.cta.tile_m / 2, g = thread % kLanes / 4;
    const u32 first = params.is_gated ? block * half + 64 * consumer : 128 * consumer + 64 * block;
    const u32 line = first + thread / kLanes % 4 * 16 + g, is_later = first >= half;
    const u32 in_half = line - is_later * half;
    codes = params.cta.a_bytes + line * kCodeRowBytes + g / 2 * 16 + (kCodeBits == 8) * thread % 4 * 4;
    scale = stage.scales.at + is_later * stage.scales.box_room + in_half * stage.scales.size;
    zero = stage.zeros.at + is_later * stage.zeros.box_room + in_half * kZeroBytes;
  }
};

struct DecodingMainloop {
  using Fragments = u32[2][2][4];  // by run, block and word
  const Params& params;
  Pipeline& pipeline;
  int stages;
  BlockPlaces places[2];
  float factors[2][2];
  u32 selector;  // of this lane's two bytes among a 4-bit run's eight

  // This lane's codes of one row, for both runs of a step.
  using Codes = Vector<u32, 2>;
  DEVICE Codes codes(const char* stage, int block, int half, int step) const {
    auto chunk = [&](int i) { return stage + (places[block].codes ^ 16 * i) + half * 8 * kCodeRowBytes; };
    if constexpr (kCodeBits == 8) return {load<u32>(chunk(2 * step)), load<u32>(chunk(2 * step + 1))};
    const Chunk all = load<Chunk>(chunk(step));
    return {picked_bytes(all.at[0], all.at[1], selector), picked_bytes(all.at[2], all.at[3], selector)};
  }

  template <class Decoder>
  DEVICE ScaleSource source(const char* stage, int block, int half, int run) const {
    const StageParams& own = params.stage;
    // Only the formats of e2m1 fix their groups.
    const u32 group = kCode != kE2M1 ? run >> own.group_runs_log2 : run >> !kSame<Decoder, E4m3Scale>;
    const u32 size = Decoder::kScaleBytes ? Decoder::kScaleBytes : own.scales.size;
    const char *scales = stage + places[block].scale, *zeros = stage + places[block].zero;
    return {params.weights, scales + group * kScaleBoxRows * size + 8 * half * size,
            zeros + group * kScaleBoxRows * kZeroBytes + 8 * half * kZeroBytes, factors[block][half]};
  }

  template <class Decoder> struct Row {
    Codes codes;
    Decoder decoders[2];
  };

  template <class Decoder, int kScaleRuns>
  DEVICE void fetch(Row<Decoder> (&rows)[4], const char* stage, int skipped, int step) const {
    UNROLL for (int row = 0; row < 4; ++row) {
      rows[row].codes = codes(stage, row / 2, row % 2, skipped + step);
      UNROLL for (int i = 0; i < 2; ++i) {
        const int run = 2 * step + i;
        Decoder& decoder = rows[row].decoders[i];
        if (run % kScaleRuns) decoder = rows[row].decoders[1 - i];
        else decoder.fetch(source<Decoder>(stage, row / 2, row % 2, 2 * skipped + run));
      }
    }
  }

  template <class Decoder> static DEVICE void decode(Fragments& a, const Row<Decoder> (&rows)[4]) {
    UNROLL for (int row = 0; row < 4; ++row)
      UNROLL for (int i = 0; i < 4; ++i)
        a[i / 2][row / 2][i % 2 * 2 + row % 2] =
            rows[row].decoders[i / 2].pair(rows[row].codes.at[i / 2], i % 2);
  }

  DEVICE void issue(Rows (&acc)[2], Fragments& a, u32 tokens, int skipped, int step,
                    bool accumulates) const {
    UNROLL for (int i = 0; i < 4; ++i) fence_operand<4>(a[i / 2][i % 2]);
    wgmma_fence();
    UNROLL for (int i = 0; i < 2; ++i) {
      const int k = (2 * step + i) * kRunColumns;
      const u32 box = tokens + (skipped / 2 + k / kStageK) * (params.stage.token_box_room / 16);
      const u64 b = StagedB::descriptor(box, 0, k % kStageK);
      UNROLL for (int block = 0; block < 2; ++block) wgmma(acc[block], a[i][block], b, accumulates || i);
    }
    wgmma_commit();
  }

  // A scale serves at least `kScaleRuns` runs.
  template <class Decoder, int kScaleRuns> DEVICE void run_with(Rows (&acc)[2]) const {
    Fragments a[2];
    Row<Decoder> rows[4];
    const u32 first = ((pipeline.base & 0x3ffff) + params.cta.stages_at) / 16;
    u32 in_use = 0;
    __builtin_assume(stages > 0);
    NO_UNROLL for (int done = 0; done < stages; ++done, pipeline.advance()) {
      mbarrier_wait(pipeline.full(), pipeline.phase);
      const char* const stage = static_cast<char*>(__cvta_shared_to_generic(pipeline.a()));
      NO_UNROLL for (int skipped = 0; skipped < kStageRuns / 2; skipped += kUnrolledSteps) {
        fetch<Decoder, kScaleRuns>(rows, stage, skipped, 0);
        UNROLL for (int i = 0; i < kUnrolledSteps; ++i) {
          decode(a[i % 2], rows);
          // No load moves up past a wait for wgmma.
          if (i + 1 < kUnrolledSteps) fetch<Decoder, kScaleRuns>(rows, stage, skipped, i + 1);
          issue(acc, a[i % 2], first + pipeline.offset, skipped, i, done || skipped || i);
          wgmma_wait<1>();
          // Each lane says that it has read the stage, as racecheck asks.
          if (!i && !skipped && done) mbarrier_arrive(in_use);
        }
      }
      in_use = pipeline.empty();
    }
    wgmma_wait<0>();
    mbarrier_arrive(in_use);
  }

  DEVICE void run_for_scales(Rows (&acc)[2]) const {
    const int scale = params.stage.scale_type;
    const bool has_one_group = 1 << params.stage.group_runs_log2 == kStageRuns;
    if constexpr (kCode == kU4) {
      if constexpr (kOperandType == kBF16 && kTileN <= 64) {  // the widest tile would spill
        if (scale == kF16) return run_with<F16Scale, kStageRuns>(acc);
      }
      if (has_one_group) run_with<OwnScale, kStageRuns>(acc);
      else run_with<OwnScale, 2>(acc);
    } else if constexpr (kCode == kE2M1) {
      if (scale == kE4M3) run_with<E4m3Scale, 1>(acc);
      else run_with<Either<kOperandType == kBF16, E8m0Scale, WideScale<false>>, 2>(acc);
    } else {
      if (scale == kF32 && has_one_group) run_with<WideScale<true>, kStageRuns>(acc);
      else run_with<WideScale<false>, 2>(acc);
    }
  }

  // All the mainloops share one set of accumulators, or the assembler keeps registers for each.
  DEVICE void run(Rows (&result)[2]) const {
    Rows acc[2] = {};
    UNROLL for (Rows& block : acc) fence_operand<Instruction::d_words>(block);
    run_for_scales(acc);
    UNROLL for (int block = 0; block < 2; ++block)
      UNROLL for (int i = 0; i < Instruction::d_words; ++i) take_operand(result[block][i], acc[block][i]);
  }
};
