// Applies a gated activation to sums in the workspace, which may be split-K partials.
#include "gate.cuh"
#include "partials.cuh"

KERNEL(kThreads, 1) {
  const PartialRun own(params);
  pdl_wait();
  if (!own.exists) return;

  const EpilogueParams& epilogue = params.epilogue;
  const int half = epilogue.n / 2;
  const Run run = own.within(half);
  const char* at = own.first_part(params);
  Accumulator first[kGroup] = {}, second[kGroup] = {};
  // The second half may start anywhere, so its loads are not always vectors.
  UNROLL_BY(4) for (int part = 0; part < params.part_count; ++part, at += params.part_stride) {
    Accumulator left[kGroup], right[kGroup];
    constexpr int kSize = sizeof(Accumulator);
    read_run<kTypeOf<Accumulator>>(left, at, kSize, run.live);
    read_run<kTypeOf<Accumulator>>(right, at + i64(half) * kSize, kSize, run.live);
    UNROLL for (int j = 0; j < kGroup; ++j)
      first[j] = add(first[j], left[j]), second[j] = add(second[j], right[j]);
  }
  apply_gate<Result>(epilogue, destination(epilogue, own.outer, own.inner), first, second, run);
}
