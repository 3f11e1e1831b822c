// The thread that fills the ring through the copy engine.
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
DEVICE void load_pixels(const Arguments& args, const Cluster& cluster, const Work& work,
                        Ring& ring) {
  const Corner corner =
      Corner::of(args.taps, work.inner * args.epilogue.m + cluster.row(args, work));
  NO_UNROLL for (int stage = 0; stage < work.stages; ++stage, ring.advance()) {
    const Tap tap = Tap::of(args.taps, (work.first_stage + stage) * kStageK);
    const Box pixels = {tap.channel, corner.column, corner.row, corner.image, args.a_policy};
    claim_stage(args, ring);
    load_window(ring.data(), args.a, pixels, tap.across, tap.down, ring.full());
    load_b(args, cluster, ring,
           {tap.channel, cluster.column(args, work), tap.index, 0, args.b_policy});
  }
}

template <bool kConvolves>
DEVICE void produce(const Arguments& args, const Cluster& cluster, Ring ring) {
  Work work = locate(args.tiling, cluster.first);
  await_earlier_kernels();
  for (u32 index = cluster.first; index < args.tiling.count;
       work = locate(args.tiling, index += cluster.stride)) {
    if constexpr (kConvolves) load_pixels(args, cluster, work, ring);
    else load_matrices(args, cluster, work, ring);
  }
  // The block must outlive its peer's arrivals at its barriers.
  if (cluster.size > 1) {
    NO_UNROLL for (int stage = 0; stage < kStages; ++stage, ring.advance())
      await_phase(ring.empty(), ring.phase ^ 1);
  }
}
