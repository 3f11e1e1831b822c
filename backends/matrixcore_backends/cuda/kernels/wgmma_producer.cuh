// What fills the ring: one thread that drives the copy engine, and for block scales three warps.
#include "block_factors.cuh"
#include "taps.cuh"
#include "wgmma_ring.cuh"

// This block's place in its cluster, and the cluster's share of the tiles.
struct Cluster {
  u32 size, rank, first, stride;

  DEVICE explicit Cluster(const Arguments& args) : size(args.cluster_m * args.cluster_n) {
    rank = block_index() & (size - 1);
    first = block_index() >> (size - 1);
    stride = block_count() >> (size - 1);
  }

  DEVICE int row(const Arguments& args, const Work& work) const {
    return (work.row * args.cluster_m + (rank & (args.cluster_m - 1))) * kTileM;
  }
  DEVICE int column(const Arguments& args, const Work& work) const {
    return (work.column * args.cluster_n + (rank & (args.cluster_n - 1))) * kTileN;
  }
};

DEVICE void claim_stage(const Arguments& args, const Ring& ring) {
  await_phase(ring.empty(), ring.phase ^ 1);  // the first lap falls through
  expect_bytes(ring.full(), args.stage_bytes);
}

DEVICE void load_b(const Arguments& args, const Cluster& cluster, const Ring& ring, Box corner) {
  StagedB::load(ring.data() + StagedA::bytes, args.b, corner, ring.full(), args.cluster_m > 1,
                cluster.rank);
}

DEVICE void load_matrices(const Arguments& args, const Cluster& cluster, const Work& work,
                          Ring& ring) {
  const int k = work.first_stage * kStageK;
  Box a = {k, cluster.row(args, work), work.inner * args.a_inner, work.outer * args.a_outer,
           args.a_policy};
  Box b = {k, cluster.column(args, work), work.inner * args.b_inner, work.outer * args.b_outer,
           args.b_policy};
  NO_UNROLL for (int stage = 0; stage < work.stages; ++stage, ring.advance()) {
    claim_stage(args, ring);
    StagedA::load(ring.data(), StagedA::source(args), a, ring.full(), args.cluster_n > 1,
                  cluster.rank);
    load_b(args, cluster, ring, b);
    a.column += kStageK, b.column += kStageK;
  }
}

// The copy engine walks the pixels itself, and fills in the padding. The taps are B's batch.
template <class Args>
DEVICE void load_pixels(const Args& args, const Cluster& cluster, const Work& work, Ring& ring) {
  const bool is_shared = args.cluster_n > 1;
  const int skipped = is_shared ? cluster.rank * (kTileM / 2) : 0;
  const Corner corner =
      Corner::of(args.taps, work.inner * args.epilogue.m + cluster.row(args, work) + skipped);
  NO_UNROLL for (int stage = 0; stage < work.stages; ++stage, ring.advance()) {
    const Tap tap = Tap::of(args.taps, (work.first_stage + stage) * kStageK);
    const Box pixels = {tap.channel, corner.column, corner.row, corner.image, args.a_policy};
    claim_stage(args, ring);
    load_window(ring.data() + skipped * kStageBytes, args.a, pixels, tap.across, tap.down,
                ring.full(), is_shared);
    load_b(args, cluster, ring,
           {tap.channel, cluster.column(args, work), tap.index, 0, args.b_policy});
  }
}

DEVICE void produce(const Arguments& args, const Cluster& cluster, Ring ring) {
  Work work = locate(args.tiling, cluster.first);
  await_earlier_kernels();
  for (u32 index = cluster.first; index < args.tiling.count;
       work = locate(args.tiling, index += cluster.stride)) {
    if (kMayConvolve && args.taps.pixels.value) load_pixels(args, cluster, work, ring);
    else load_matrices(args, cluster, work, ring);
  }
  // The block must outlive its peer's arrivals at its barriers.
  if (cluster.size > 1) {
    NO_UNROLL for (int stage = 0; stage < kStages; ++stage, ring.advance())
      await_phase(ring.empty(), ring.phase ^ 1);
  }
}

// Each stage gets a factor for every row and then every column of the tile, whatever the blocks
// and strides. `thread` counts from 0 to kFactorThreads.
template <class Args>
DEVICE void produce_factors(const Args& args, const Cluster& cluster, Ring ring, int thread) {
  constexpr int kEach = (kTileM + kTileN + kFactorThreads - 1) / kFactorThreads;
  static const __device__ float one = 1;
  await_earlier_kernels();
  for (u32 index = cluster.first; index < args.tiling.count; index += cluster.stride) {
    const Work work = locate(args.tiling, index);
    const char* sources[kEach];
    UNROLL for (int i = 0; i < kEach; ++i) {
      const int line = thread + i * kFactorThreads;
      const bool is_row = line < kTileM;
      const int first = is_row ? cluster.row(args, work) : cluster.column(args, work) - kTileM;
      const char* const found = factors_of_line(args.factors[!is_row], work, first + line,
                                                is_row ? args.epilogue.m : args.epilogue.n);
      sources[i] = found ? found : reinterpret_cast<const char*>(&one);
    }
    NO_UNROLL for (int stage = 0; stage < work.stages; ++stage, ring.advance()) {
      const i64 down = factor_offset(args.factors[0], work.first_stage + stage);
      const i64 across = factor_offset(args.factors[1], work.first_stage + stage);
      await_phase(ring.empty(), ring.phase ^ 1);
      UNROLL for (int i = 0; i < kEach; ++i) {
        const int line = thread + i * kFactorThreads;
        if (line < kTileM + kTileN)
          load_word(ring.factors() + 4 * line, sources[i] + (line < kTileM ? down : across));
      }
      arrive_once_loaded(ring.full());
    }
  }
  await_loaded_words();
}
