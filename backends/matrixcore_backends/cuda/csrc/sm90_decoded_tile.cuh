// A tile's way through the mainloops that its scales call for. They all share one set of
// accumulators, or the assembler keeps registers for each.
#include "sm90_decoding_mainloop.cuh"

struct DecodedTile {
  const Params& params;
  Pipeline& pipeline;
  int stages, consumer;
  int done = 0;
  Rows acc[2] = {};

  // With the thread's index read afresh, no loop holds the addresses of the next.
  template <class Decoder, int kScaleRuns> DEVICE void run_with() {
    DecodingMainloop(params, pipeline, stages, consumer, fresh_thread_index())
        .run<Decoder, kScaleRuns>(acc, done);
  }

  template <class Decoder, int kScaleRuns> DEVICE void run_short() {
    run_with<Decoder, kScaleRuns>();
    UNROLL for (Rows& block : acc) {
      fence_operand<Instruction::d_words>(block);
      UNROLL for (Word& word : block) word = multiply(word, float(Decoder::kShortfall));
    }
  }

  DEVICE void run_for_scales() {
    const int scale = params.stage.scale_type;
    const bool has_one_group = 1 << params.stage.group_runs_log2 == kStageRuns;
    // Sums that fall short underflow sooner than those of a pass and the dense kernel.
    const bool may_fall_short = !params.stage.is_reproducible;
    if constexpr (kCode == kU4) {
      if constexpr (kOperandType == kBF16) {
        if (scale == kBF16 && has_one_group && may_fall_short && !params.weights.zeros)
          run_short<SymmetricScale, kStageRuns>();
        if (done == stages) return;
      }
      constexpr bool kMixes = kOperandType == kBF16 && kTileN < 128;  // the widest tile would spill
      if (kMixes && scale == kF16) run_with<Either<kMixes, F16Scale, OwnScale>, kStageRuns>();
      else if (has_one_group) run_with<OwnScale, kStageRuns>();
      else run_with<OwnScale, 2>();
    } else if constexpr (kCode != kE2M1) {
      if (scale == kF32 && has_one_group) run_with<WideScale<true>, kStageRuns>();
      else run_with<WideScale<false>, 2>();
    } else if constexpr (kOperandType == kF16) {
      if (scale == kE4M3) run_with<WideScale<false>, 1>();
      else run_with<WideScale<false>, 2>();
    } else if (scale == kE8M0) {
      run_with<SmallE8m0Scale, 2>();
      if (done < stages) run_with<E8m0Scale, 2>();
    } else if (may_fall_short) {
      run_short<RaisedE4m3Scale, 1>();
    } else {
      run_with<E4m3Scale, 1>();
    }
  }

  DEVICE void run(Rows (&result)[2]) {
    UNROLL for (Rows& block : acc) fence_operand<Instruction::d_words>(block);
    run_for_scales();
    UNROLL for (int block = 0; block < 2; ++block)
      UNROLL for (int i = 0; i < Instruction::d_words; ++i) take_operand(result[block][i], acc[block][i]);
  }
};
