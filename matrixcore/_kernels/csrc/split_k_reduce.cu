// Adds the split-K partials in a fixed order, so that the bits are the same on every run.
#include "partials.cuh"

KERNEL(kThreads, 1) {
  const PartialRun own(params);
  if (!own.exists) return;

  using Part = Vector<Accumulator, kGroup>;
  constexpr int kInFlight = 16;
  const char* at = own.first_part(params);
  Accumulator acc[kGroup] = {};
  NO_UNROLL for (int first = 0; first < larger(params.part_count, 1); first += kInFlight) {
    // Within the loop, or the assembler moves the setting up of addresses after it.
    if (first == 0) pdl_wait();
    Part parts[kInFlight] = {};
    UNROLL for (int i = 0; i < kInFlight; ++i, at += params.part_stride)
      if (first + i < params.part_count) parts[i] = load<Part>(at);
    UNROLL for (int i = 0; i < kInFlight; ++i)
      UNROLL for (int j = 0; j < kGroup; ++j) acc[j] = add(acc[j], parts[i].at[j]);
  }
  const EpilogueParams& epilogue = params.epilogue;
  Result sums[kGroup];
  UNROLL for (int j = 0; j < kGroup; ++j) sums[j] = Result(acc[j]);
  apply_epilogue<true>(epilogue, destination(epilogue, own.outer, own.inner), sums,
                       own.within(epilogue.n));
}
