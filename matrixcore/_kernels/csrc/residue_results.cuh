// How the sums of f64 through int8 leave, whether they were rebuilt or recomputed.
#include "epilogue.cuh"

// `earlier` has the total of the parts of K before this one, if there were any.
template <int kCount>
DEVICE void finish(const EpilogueParams& e, const TensorRef& earlier, int outer, int inner,
                   double (&sums)[kCount], Run run) {
  if (earlier.data) {
    double totals[kCount];
    const char* const at = matrix_at(earlier, outer, inner) + run.start(earlier);
    read_run<kF64>(totals, at, run.step(earlier), run.live);
    UNROLL for (int i = 0; i < kCount; ++i) sums[i] = add(totals[i], sums[i]);
  }
  apply_epilogue<false>(e, destination(e, outer, inner), sums, run);
}
