// Hopper's GEMM: persistent and warp-specialised. A producer warpgroup fills the pipeline through
// the TMA, and consumer warpgroups run wgmma on it. Two consumers share each tile, or in ping-pong
// take whole tiles in turn. A CTA with one consumer takes half an SM, so that under PDL the next
// kernel's is set up beside it. The CTAs of a cluster multicast the operands that they share.
//
// kTileM × kTileN is the most that the registers hold. The tile itself is a parameter.
#include "generated.cuh"
#include "sm90_block_scales.cuh"
#include "sm90_epilogue.cuh"
#include "sm90_mainloop.cuh"
#include "sm90_producer.cuh"
#include "sm90_stream_k.cuh"

struct OutputTile : WorkTile {
  int first_row, first_column;

  DEVICE OutputTile(const Cluster& cluster, const WorkTile& work)
      : WorkTile(work), first_row(cluster.row(work)), first_column(cluster.column(work)) {}

  // Finding a tile takes over a hundred dependent instructions. This stops the compiler from putting
  // them off until after the mainloop, where nothing hides them.
  DEVICE void pin() {
    asm volatile("" : "+r"(first_row), "+r"(first_column), "+r"(outer), "+r"(inner), "+r"(split),
                      "+r"(first_stage));
  }
};

DEVICE void finish_tile(Rows (&acc)[kRowBlocks], const Params& params, const Cluster& cluster,
                        const OutputTile& work, u32& staging_offset) {
  // Read afresh, or every address that follows from it would hold a register through the mainloop.
  const u32 thread = fresh_thread_index() - kWarpGroupThreads;
  const int warp = __shfl_sync(0xffffffff, thread / kLanes, 0), lane = thread % kLanes;
  const int row = work.first_row + first_row(params.cta, warp / 4) + warp % 4 * 16;
  const EpilogueParams& e = params.epilogue;
  if (!fix_up_stream_k(acc, params, cluster, work, row < e.m, warp, lane)) return;

  StagingBuffers staging = {params.cta, warp, staging_offset};
  const Destination to = destination(e, work.outer, work.inner, work.split);
  Box spot = {work.first_column, row, work.inner, work.split * e.outer_count + work.outer,
              params.out_policy};
  store_rows(acc[0], params, to, staging, spot, lane);
  spot.row += 64;
  if constexpr (kRowBlocks == 2) store_rows(acc[kRowBlocks - 1], params, to, staging, spot, lane);
}

DEVICE void consume(const Params& params, const Cluster& cluster, Pipeline pipeline, int warp) {
  const int consumer = warp / 4;
  const bool pingpong = is_pingpong(params.cta);
  WorkQueue queue(params, cluster);
  u32 staging_offset = 0;
  pdl_wait();

  if (kPromotesInTurns ? consumer : pingpong && consumer && queue.has_work()) pass_turn(1);
  for (int turn = 0; queue.has_work(); turn ^= 1) {
    OutputTile work(cluster, queue.take());
    if (pingpong && turn != consumer) {
      pipeline.skip(work.stages);
      continue;
    }
    // Read afresh, or what follows from it would hold registers through the epilogue.
    const u32 thread = fresh_thread_index() - kWarpGroupThreads, lane = thread % kLanes;
    const int own_row = first_row(params.cta, consumer);
    work.pin();
    if (params.epilogue.has_fusion) {
      const int row = first_row(params.cta, thread / kWarpGroupThreads) + thread / kLanes % 4 * 16;
      prefetch_vectors(params.epilogue, work.outer, work.inner, work.first_row + row,
                       work.first_column, lane);
    }

    Rows acc[kRowBlocks] = {};
    if (pingpong) await_turn(consumer);
    const Mainloop mainloop(pipeline, work.stages, own_row, cluster.size(), lane);
    mainloop.run(acc, params, pingpong && queue.has_work() ? consumer : -1);
    finish_tile(acc, params, cluster, work, staging_offset);
  }
  if (kPromotesInTurns && !consumer) await_turn(0);  // the last one passed
  if (fresh_thread_index() % kLanes == 0) tma_store_wait<0>();
}

// Registers are handed out evenly at the launch. With four warpgroups, the last of which only gives
// its share away, one kernel has enough for two consumers, and with two for one.
KERNEL(kMostWarpGroups * kWarpGroupThreads, 1) {
  if (kIsSplit && is_all_hopeless(params.epilogue, params.scheduler, 3 * kWarpGroupThreads)) return;
  const Cluster cluster = {params.cta};
  const int warp = warp_index();
  const Pipeline pipeline = start_pipeline(params, cluster, warp);

  if (warp < 4 || warp >= 4 + kConsumerWarps) {
    setmaxnreg_dec<kMostWarpGroups == 3 ? 40 : 24>();
    if (warp >= 4) return;
    if (kBlockScaled && warp > 0) produce_block_scales(params, cluster, pipeline, warp);
    else if (elect_one()) produce(params, cluster, pipeline, warp);
  } else {
    setmaxnreg_inc<232>();
    consume(params, cluster, pipeline, warp - 4);
  }
}
