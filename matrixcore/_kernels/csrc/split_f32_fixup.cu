// The fix-up of split f32: recomputes from the operands themselves the outputs that `unscale`
// rejected. Each is one chain of FMAs in the order of K, whichever of the two ways computes it.
#include "generated.cuh"
#include "dot_product.cuh"

constexpr int kBlocksAcross = kTileN / 8, kBlocks = kTileM / 8 * kBlocksAcross;

struct Rejected {
  u64 blocks[kBlocks];
  u8 troubles[kTileM + kTileN];  // of the tile's rows, and then of its columns
  u32 count, outputs[kMostSingly];  // each as row * kTileN + column
};
static_assert(sizeof(Rejected) <= kRejectedBytes && kBlocks <= kThreads, "no room");

KERNEL(kThreads, kBlocksPerUnit) {
  const EpilogueParams& epilogue = params.epilogue;
  const WorkTile work = get_work_tile(params.scheduler, block_index());
  const int thread = thread_index(), warp = warp_index();
  const int row = work.row * kTileM, column = work.column * kTileN;
  Rejected& rejected = *reinterpret_cast<Rejected*>(shared_memory() + kPipelineBytes);
  if (thread == 0) rejected.count = 0;
  pdl_wait();

  const int r = thread / kBlocksAcross * 8, c = thread % kBlocksAcross * 8;
  const int rows = thread < kBlocks ? epilogue.m - row - r : 0, columns = epilogue.n - column - c;
  u64 bits = 0;
  if (rows > 0 && columns > 0)
    bits = *rejections_at(epilogue.rejections, work.outer, work.inner, row + r, column + c);
  UNROLL for (int line = thread; line < kTileM + kTileN; line += kThreads) {
    const LineScale* const down = line_scales(epilogue.row_exponents, work.outer, work.inner);
    const LineScale* const across = line_scales(epilogue.column_exponents, work.outer, work.inner);
    const LineScale* const own = line < kTileM
                                     ? down + smaller(row + line, epilogue.m - 1)
                                     : across + smaller(column + line - kTileM, epilogue.n - 1);
    rejected.troubles[line] = own->trouble();
  }
  block_barrier();

  // The list's order varies from run to run, but no output depends on it.
  if (rows > 0 && columns > 0) {
    const u64 down = load<u64>(rejected.troubles + r);
    const u64 across = load<u64>(rejected.troubles + kTileM + c);
    NO_UNROLL for (int bit = 0; (down | across) && bit < 64; ++bit) {
      const int i = bit / 8, j = bit % 8;
      const bool is_hopeless = u8(down >> 8 * i) + u8(across >> 8 * j) >= kHopeless;
      bits |= u64(is_hopeless && i < rows && j < columns) << bit;
    }
    rejected.blocks[thread] = bits;
    NO_UNROLL for (int bit = 0; bits; ++bit, bits >>= 1) {
      if (!(bits & 1)) continue;
      const u32 place = shared_add(&rejected.count, 1);
      if (place >= kMostSingly) break;
      rejected.outputs[place] = (r + bit / 8) * kTileN + c + bit % 8;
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
      float sum[1] = {float(dot_product(params, a, b, warp, thread % kLanes))};
      if (thread % kLanes == 0)
        apply_epilogue<false>(epilogue, destination(epilogue, work.outer, work.inner), sum, one);
    }
    return;
  }

  DirectTile tile(params, work, warp);
  Accumulators acc = {};
  tile.mainloop(acc, epilogue);
  const Destination to = destination(epilogue, work.outer, work.inner);
  StagedTile<float>(tile, acc, epilogue).for_each_run([&](float (&sums)[kRun], Run run) {
    const u64 block =
        rejected.blocks[(run.row - row) / 8 * kBlocksAcross + (run.column - column) / 8];
    UNROLL for (int i = 0; i < kRun; ++i)
      if (!(block >> run.bit_in_block(i) & 1)) run.live &= ~(1u << i);
    if (run.live) apply_epilogue<false>(epilogue, to, sums, run);
  });
}
