// Blackwell's GEMM: persistent and warp-specialised. Two threads fill Hopper's pipeline through the
// TMA, one issues tcgen05.mma on it, and eight warps drain each accumulator from tensor memory into
// Hopper's epilogue while the next is being summed.
//
// The tile has 128 rows. Its width and the exact types are parameters, in the instruction
// descriptor. The epilogue takes it in slabs of kTileN columns.
#include "generated.cuh"
#include "sm100_block_scales.cuh"
#include "sm100_pipeline.cuh"
#include "sm90_epilogue.cuh"
#include "sm90_producer.cuh"

enum { kWarpOfA = kConsumerWarps, kWarpOfB, kMmaWarp, kFirstGatheringWarp };
static_assert(kThreads == (kFirstGatheringWarp + kGatheringWarps) * kLanes, "a warp for each role");

template <class Loads>
DEVICE void load_operand(const Params& params, const Cluster& cluster, Pipeline pipeline) {
  for (WorkQueue queue(params, cluster); queue.has_work();) {
    const WorkTile work = queue.take();
    Loads loads(params, cluster, work);
    NO_UNROLL for (int stage = 0; stage < work.stages; ++stage, pipeline.advance()) {
      if (!await(params, pipeline.empty(), pipeline.phase ^ 1)) return;
      mbarrier_expect_tx(pipeline.full(), loads.bytes());
      loads.load(pipeline);
      loads.skip(1);
    }
  }
}

// wgmma's descriptor with a version number, and without the offset that K-major operands ignore.
template <bool kKMajor> DEVICE u64 operand_descriptor(u32 address, int k) {
  constexpr u64 kVersion = u64(1) << 46;
  return StagedOperand<kKMajor>::descriptor((address & 0x3ffff) / 16, 0, k) - (kKMajor << 16) |
         kVersion;
}

DEVICE void issue_stage(const Params& params, const Pipeline& pipeline, const Accumulators& sums,
                        bool accumulates) {
  if constexpr (kScalesPerMma > 0) copy_scales(pipeline, sums.end());
  UNROLL for (int term = 0; term < kTerms; ++term) {
    const MmaScales scales(params.cta, sums.end(), term);
    tcgen05_mma(sums.address(), operand_descriptor<kKMajorA>(pipeline.a(), term_a(term)),
                operand_descriptor<kKMajorB>(pipeline.b(), term_b(term)),
                params.instruction | scales.first_bytes, scales.a, scales.b,
                accumulates || term > 0);
  }
}

// An accumulator takes a whole tile's K, or with promotion one stage.
DEVICE void issue_mmas(const Params& params, const Cluster& cluster, Pipeline pipeline,
                       Accumulators sums) {
  for (WorkQueue queue(params, cluster); queue.has_work();) {
    const int stages = queue.take().stages;
    NO_UNROLL for (int stage = 0; stage < stages; ++stage, pipeline.advance()) {
      const bool is_first = kPromotes || stage == 0, is_last = kPromotes || stage == stages - 1;
      if (is_first && !await(params, sums.empty(), sums.phase ^ 1)) return;
      if (!await(params, pipeline.full(), pipeline.phase)) return;
      fence_after_thread_sync();
      issue_stage(params, pipeline, sums, !is_first);
      tcgen05_commit(pipeline.empty());
      if (is_last) tcgen05_commit(sums.full()), sums.advance();
    }
  }
}

// A warp of the epilogue. It reaches only its own quarter of tensor memory's lanes, which it shares
// with the warp four further on. So `index` renumbers the warps by their 16 rows, as on Hopper.
struct EpilogueWarp {
  const Params& params;
  Accumulators sums;
  int index, lane;
  u32 staging_offset = 0;

  DEVICE EpilogueWarp(const Params& given, const Accumulators& first, int warp, int own_lane)
      : params(given), sums(first), index(warp % 4 * 2 + warp / 4), lane(own_lane) {}

  DEVICE bool acquire() const {
    bool is_full = await(params, sums.full(), sums.phase);
    warp_barrier();
    // The warps meet at barriers further on, so they must give up together.
    if (params.patience) is_full = named_barrier_all(1, kEpilogueThreads, is_full);
    fence_after_thread_sync();
    return is_full;
  }

  DEVICE void read(Rows& slab, int column) const {
    u32 words[Instruction::d_words];
    warp_barrier();
    tmem_load(words, sums.address() + (16 * index << 16) + column);
    UNROLL for (int i = 0; i < Instruction::d_words; ++i) slab[i] = bit_cast<Word>(words[i]);
  }

  DEVICE void release() {
    fence_before_thread_sync();
    mbarrier_arrive(sums.empty());
    sums.advance();
  }

  // Each stage's sums are added in f32, since the MMA's own additions truncate.
  DEVICE bool promote(Rows (&totals)[2], int stages) {
    NO_UNROLL for (int stage = 0; stage < stages; ++stage) {
      if (!acquire()) return false;
      UNROLL for (int half = 0; half < 2; ++half) {
        Rows part;
        read(part, half * kTileN);
        if (half) release();
        UNROLL for (int i = 0; i < Instruction::d_words; ++i)
          totals[half][i] = add(totals[half][i], part[i]);
      }
    }
    return true;
  }

  DEVICE bool finish_tile(const Cluster& cluster, const WorkTile& work) {
    Rows totals[2] = {};
    if (!(kPromotes ? promote(totals, work.stages) : acquire())) return false;

    const EpilogueParams& e = params.epilogue;
    StagingBuffers staging = {params.cta, index, staging_offset};
    const Destination to = destination(e, work.outer, work.inner, work.split);
    Box spot = {cluster.column(work), cluster.row(work) + 16 * index, work.inner,
                work.split * e.outer_count + work.outer, params.out_policy};
    const int width = smaller(params.cta.tile_n, e.n - spot.column);
    NO_UNROLL for (int column = 0; column < width; column += kTileN, spot.column += kTileN) {
      Rows slab;
      if constexpr (kPromotes) {
        UNROLL for (int i = 0; i < Instruction::d_words; ++i)
          slab[i] = column ? totals[1][i] : totals[0][i];
      } else {
        read(slab, column);
        if (column + kTileN >= width) release();
      }
      store_rows(slab, params, to, staging, spot, lane);
    }
    return true;
  }

  DEVICE void run(const Cluster& cluster) {
    for (WorkQueue queue(params, cluster); queue.has_work();)
      if (!finish_tile(cluster, queue.take())) break;
    if (lane == 0) tma_store_wait<0>();
  }
};

DEVICE void initialise_barriers(Pipeline pipeline, Accumulators sums, u32 lane) {
  pipeline.stage = sums.index = lane;
  if (lane < pipeline.cta.stages) {
    mbarrier_init(pipeline.full(), 2 + (kGatheringWarps ? kLanes : 0));
    mbarrier_init(pipeline.empty(), 1);
  }
  if (lane < kAccumulators) {
    mbarrier_init(sums.full(), 1);
    mbarrier_init(sums.empty(), kEpilogueThreads);
  }
  fence_mbarrier_init();
}

DEVICE void block_barrier_with_fences() {
  warp_barrier();
  fence_before_thread_sync();
  block_barrier();
  fence_after_thread_sync();
}

KERNEL(kThreads, 1) {
  if (kIsSplit && is_all_hopeless(params.epilogue, params.scheduler, kThreads)) return;
  const Cluster cluster = {params.cta};
  const int warp = warp_index(), lane = thread_index() % kLanes;
  const Pipeline pipeline = {params.cta, shared_address(shared_memory())};
  Accumulators sums = {params.cta, pipeline.base};
  if (warp == kWarpOfA && lane < kMapCount && params.maps_in_use >> lane & 1)
    prefetch_tensor_map(params.maps[lane]);
  if (warp == kWarpOfB) initialise_barriers(pipeline, sums, lane);
  if (warp == kMmaWarp) tmem_allocate(pipeline.base + kTmemAddressAt, kTmemColumns);
  block_barrier_with_fences();
  sums.tmem = load_shared<u32, 1>(pipeline.base + kTmemAddressAt).at[0];
  if (WorkQueue queue(params, cluster); warp == 0 && queue.has_work() && elect_one()) {
    const WorkTile work = queue.take();
    prefetch_first_stages<1>(params, work, LoadBoth(params, cluster, work), 0);
  }
  pdl_wait();

  if (warp < kConsumerWarps) {
    EpilogueWarp(params, sums, warp, lane).run(cluster);
  } else if (warp >= kFirstGatheringWarp) {
    if constexpr (kGatheringWarps > 0)
      gather_scales(params, cluster, pipeline, warp - kFirstGatheringWarp, lane);
  } else if (elect_one()) {
    if (warp == kWarpOfA) load_operand<LoadA>(params, cluster, pipeline);
    else if (warp == kWarpOfB) load_operand<LoadB>(params, cluster, pipeline);
    else issue_mmas(params, cluster, pipeline, sums);
  }

  block_barrier_with_fences();
  if (warp == kMmaWarp) tmem_free(sums.tmem, kTmemColumns);
}
