// The fix-up of f64 through int8: recomputes from the operands themselves the results that the guard
// rejected. Each is one chain of FMAs in the order of K, whichever of the two ways computes it.
#include "generated.cuh"
#include "dot_product.cuh"
#include "residue_results.cuh"

struct Rejected {
  u64 rows[kTileM];  // a bit for each column
  u32 count, outputs[kMostSingly];  // each as row * kTileN + column
};
static_assert(sizeof(Rejected) <= kRejectedBytes && kTileM <= kThreads, "no room");
static_assert(kTileN == 16 * kMarksPerByte, "a row's marks are one chunk");

KERNEL(kThreads, kBlocksPerUnit) {
  const EpilogueParams& epilogue = params.epilogue;
  const WorkTile work = get_work_tile(params.scheduler, block_index());
  const int thread = thread_index(), warp = warp_index();
  const int row = work.row * kTileM, column = work.column * kTileN;
  Rejected& rejected = *reinterpret_cast<Rejected*>(shared_memory() + kPipelineBytes);
  if (thread == 0) rejected.count = 0;
  block_barrier();
  pdl_wait();

  if (thread < smaller(kTileM, epilogue.m - row)) {
    const auto marks = load_vector<u8, 16>(matrix_at(params.marks, work.outer, work.inner) +
                                           (row + thread) * params.marks.row + work.column * 16);
    u64 bits = 0;
    UNROLL for (int i = 0; i < 16; ++i) bits |= u64(marks.at[i]) << i * kMarksPerByte;
    if (epilogue.n - column < kTileN) bits &= (u64(1) << (epilogue.n - column)) - 1;
    rejected.rows[thread] = bits;
    // The list's order varies from run to run, but no result depends on it.
    NO_UNROLL for (int bit = 0; bits; ++bit, bits >>= 1) {
      if (!(bits & 1)) continue;
      const u32 place = shared_add(&rejected.count, 1);
      if (place >= kMostSingly) break;
      rejected.outputs[place] = thread * kTileN + bit;
    }
  }
  block_barrier();
  const int count = rejected.count;
  if (count == 0) return;

  if (count <= kMostSingly) {
    NO_UNROLL for (int i = warp; i < count; i += kWarps) {
      const Run one = {row + int(rejected.outputs[i] / kTileN),
                       column + int(rejected.outputs[i] % kTileN), false, 1};
      const char* const a = matrix_at(params.a, work.outer, work.inner) + one.row * params.a.row;
      const char* const b = matrix_at(params.b, work.outer, work.inner) + one.column * params.b.row;
      double sum[1] = {dot_product(params, a, b, warp, thread % kLanes)};
      if (thread % kLanes == 0) finish(epilogue, params.earlier, work.outer, work.inner, sum, one);
    }
    return;
  }

  DirectTile tile(params, work, warp);
  Accumulators acc = {};
  tile.mainloop(acc, epilogue);
  const StagedTile<double> staged(tile, acc, epilogue);
  NO_UNROLL for (u32 index = thread; index < kTileM * kTileN; index += kThreads) {
    const int r = index / kTileN, c = index % kTileN;
    if (row + r >= epilogue.m || !(rejected.rows[r] >> c & 1)) continue;
    double sum[1] = {staged.values()[staged.is_down ? r * staged.pitch() + c : c * staged.pitch() + r]};
    finish(epilogue, params.earlier, work.outer, work.inner, sum, {row + r, column + c, false, 1});
  }
}
