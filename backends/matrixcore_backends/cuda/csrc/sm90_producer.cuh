// The threads that fill the pipeline through the TMA. One thread needs over 200 clocks for a stage,
// far longer than a small tile's wgmma. So each warp of the producer has one: for A or for B, and
// for the even stages or the odd. With block scales, which take the other warps, one does it all.
#include "im2col.cuh"
#include "sm90_pipeline.cuh"
#include "sm90_scheduler.cuh"

// All the threads of a cluster call this together.
DEVICE Pipeline start_pipeline(const Params& params, const Cluster& cluster, int warp) {
  const Pipeline pipeline = init_pipeline(params, warp, kBlockScaled ? 1 + kScaleWarps * kLanes : 2,
                                          release_count(params.cta, cluster.size()));
  block_barrier();
  if (cluster.size() > 1) cluster_sync();
  return pipeline;
}

DEVICE StagedA a_of(const Params& params, const Cluster& cluster, const WorkTile& work) {
  const Box corner = {work.first_stage * kStageK, cluster.row(work), work.inner * params.a_inner,
                      work.outer * params.a_outer, params.a_policy};
  const u16 mask = params.cta.a_multicast_mask << cluster.rank_m();
  return {params, kMapA, corner, int(params.cta.tile_m), params.epilogue.m,
          {params.cta.cluster_n_log2, cluster.rank_n(), mask}};
}

DEVICE StagedB b_of(const Params& params, const Cluster& cluster, const WorkTile& work) {
  const Box corner = {work.first_stage * kStageK, cluster.column(work), work.inner * params.b_inner,
                      work.outer * params.b_outer, params.b_policy};
  const u32 size_log2 = params.cta.cluster_m_log2;
  const u16 mask = ((1 << (1 << size_log2)) - 1) << (cluster.rank_n() << size_log2);
  return {params, kMapB, corner, int(params.cta.tile_n), params.epilogue.n,
          {size_log2, cluster.rank_m(), mask}};
}

// The loads of a tile's A, of its B, and of both.
struct LoadA {
  StagedA a;
  DEVICE LoadA(const Params& params, const Cluster& cluster, const WorkTile& work)
      : a(a_of(params, cluster, work)) {}
  DEVICE u32 bytes() const { return a.bytes; }
  DEVICE void skip(int stages) { a.skip(stages); }
  DEVICE void load(const Pipeline& pipeline) const { a.load(pipeline.a(), pipeline.full()); }
  // Of the CTAs that read a tile, one asks for it.
  DEVICE void prefetch(const WorkTile& work) const {
    if (work.column == 0) a.prefetch();
  }
};

struct LoadB {
  StagedB b;
  DEVICE LoadB(const Params& params, const Cluster& cluster, const WorkTile& work)
      : b(b_of(params, cluster, work)) {}
  DEVICE u32 bytes() const { return b.bytes; }
  DEVICE void skip(int stages) { b.skip(stages); }
  DEVICE void load(const Pipeline& pipeline) const { b.load(pipeline.b(), pipeline.full()); }
  DEVICE void prefetch(const WorkTile& work) const {
    if (work.row == 0) b.prefetch();
  }
};

struct LoadBoth : LoadA, LoadB {
  DEVICE LoadBoth(const Params& params, const Cluster& cluster, const WorkTile& work)
      : LoadA(params, cluster, work), LoadB(params, cluster, work) {}
  DEVICE u32 bytes() const { return a.bytes + b.bytes; }
  DEVICE void skip(int stages) { a.skip(stages), b.skip(stages); }
  DEVICE void load(const Pipeline& pipeline) const { LoadA::load(pipeline), LoadB::load(pipeline); }
  DEVICE void prefetch(const WorkTile& work) const { LoadA::prefetch(work), LoadB::prefetch(work); }
};

// Implicit GEMM: the TMA walks the pixels itself, and fills in the padding.
struct LoadPixels {
  const Params& params;
  Corner corner;
  int k;

  DEVICE LoadPixels(const Params& given, const Cluster& cluster, const WorkTile& work)
      : params(given),
        corner(Corner::of(given.im2col, work.inner * given.epilogue.m + cluster.row(work))),
        k(work.first_stage * kStageK) {}
  DEVICE u32 bytes() const { return params.cta.a_bytes; }
  DEVICE void skip(int stages) { k += stages * kStageK; }
  DEVICE void prefetch(const WorkTile&) const {}
  DEVICE void load(const Pipeline& pipeline) const {
    const Tap tap = Tap::of(params.im2col, k);
    const Box pixels = {tap.channel, corner.column, corner.row, corner.image, params.a_policy};
    tma_load_im2col(pipeline.a(), params.maps[kMapA], pixels, tap.across, tap.down, pipeline.full());
  }
};

// The taps are the filters' batch.
struct LoadFilters : LoadB {
  const Params& params;

  DEVICE LoadFilters(const Params& given, const Cluster& cluster, const WorkTile& work)
      : LoadB(given, cluster, work), params(given) {}
  DEVICE void load(const Pipeline& pipeline) const {
    const Tap tap = Tap::of(params.im2col, b.corner.column);
    StagedB of_tap = b;
    of_tap.corner.column = tap.channel, of_tap.corner.inner = tap.index;
    of_tap.load(pipeline.b(), pipeline.full());
  }
};

// Under PDL a CTA starts while the kernel before it ends. It may not read memory yet, but it may
// ask L2 to, since L2 stays coherent with whatever that kernel still writes.
template <int kStep, class Loads>
DEVICE void prefetch_first_stages(const Params& params, const WorkTile& work, Loads loads, int stage) {
  NO_UNROLL for (; stage < smaller(work.stages, params.prefetched_stages); stage += kStep) {
    loads.prefetch(work);
    loads.skip(kStep);
  }
}

// Loads stage `first` of the CTA's work, and every kStep-th after it.
template <class Loads, int kStep, class Queue = WorkQueue>
DEVICE void load_stages(const Params& params, const Cluster& cluster, Pipeline& pipeline, int first) {
  if (first) pipeline.advance();
  LatePdlWait pdl;
  for (Queue queue(params, cluster); queue.has_work();) {
    const auto work = queue.take();
    Loads loads(params, cluster, work);
    loads.skip(first);
    if constexpr (kSame<Queue, WorkQueue>) {
      if (!pdl.is_over) prefetch_first_stages<kStep>(params, work, loads, first);
    }
    NO_UNROLL for (; first < work.stages; first += kStep) {
      mbarrier_wait(pipeline.empty(), pipeline.phase ^ 1);  // the first lap falls through
      mbarrier_expect_tx(pipeline.full(), loads.bytes());
      pdl.wait();
      loads.load(pipeline);
      loads.skip(kStep);
      pipeline.advance<kStep>();
    }
    first -= work.stages;
  }
  // The CTA must outlive its peers' arrivals at its mbarriers.
  NO_UNROLL for (; cluster.size() > 1 && first < params.cta.stages; first += kStep) {
    mbarrier_wait(pipeline.empty(), pipeline.phase ^ 1);
    pipeline.advance<kStep>();
  }
}

DEVICE void produce(const Params& params, const Cluster& cluster, Pipeline pipeline, int warp) {
  if constexpr (kBlockScaled) {
    load_stages<LoadBoth, 1>(params, cluster, pipeline, 0);
  } else if (kMayConvolve && params.im2col.pixels.value) {
    if (warp % 2) load_stages<LoadFilters, 2>(params, cluster, pipeline, warp / 2);
    else load_stages<LoadPixels, 2>(params, cluster, pipeline, warp / 2);
  } else {
    if (warp % 2) load_stages<LoadB, 2>(params, cluster, pipeline, warp / 2);
    else load_stages<LoadA, 2>(params, cluster, pipeline, warp / 2);
  }
}
