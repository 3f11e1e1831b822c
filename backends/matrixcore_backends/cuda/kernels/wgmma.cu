// Hopper's product: persistent and warp-specialised. One thread feeds a ring of stages through
// the copy engine, and two warpgroups multiply them. They share each tile, or in ping-pong take
// whole tiles in turn. Two blocks may form a cluster that loads one operand once for both.
#include "generated.cuh"
#include "wgmma_epilogue.cuh"
#include "wgmma_factors.cuh"
#include "wgmma_loops.cuh"
#include "wgmma_producer.cuh"

DEVICE void consume(const Arguments& args, const Cluster& cluster, Ring ring, int warp) {
  const int consumer = warp / 4, lane = thread_index() % kLanes;
  const int own_row = kPingpong ? 0 : consumer * kRowBlocks * 64;
  Slabs slabs = {shared_memory() + kSlabsAt + warp * kSlabs * kSlabBytes};
  await_earlier_kernels();

  int turn = 0;
  if (kPromotesInTurns && consumer) pass_turn(1);
  for (u32 index = cluster.first; index < args.tiling.count; index += cluster.stride, turn ^= 1) {
    const Work work = locate(args.tiling, index);
    if (kPingpong && turn != consumer) {
      ring.skip(work.stages);
      continue;
    }

    const Epilogue& epilogue = args.epilogue;
    const int row = cluster.row(args, work) + own_row + warp % 4 * 16;
    const int column = cluster.column(args, work);
    if (epilogue.has_extras) prefetch_vectors(epilogue, work.outer, work.inner, row, column, lane);

    Rows sums[kRowBlocks];
    if constexpr (kPromotes) {
      static_assert(!(kPromotes && kPingpong), "promotion needs both consumers on each tile");
      multiply_promoting(args, sums, ring, work.stages, own_row, cluster.size, lane);
    } else {
      if (kPingpong && index != cluster.first) await_turn(consumer);
      const u32 in_use = multiply_in_place(sums, ring, work.stages, own_row, cluster.size, lane);
      if (kPingpong && index + cluster.stride < args.tiling.count) pass_turn(consumer);
      await_products<0>();
      UNROLL for (Rows& block : sums) pin(block);
      if constexpr (!kIsSparse) arrive_at_rank(in_use, lane, cluster.size);
    }

    const Destination to = destination(epilogue, work.outer, work.inner, work.split);
    if constexpr (Instruction::sum_type != kF16) {
      if (args.stores_by_map) {
        Box spot = {column, row, work.inner, work.split * epilogue.outer_count + work.outer,
                    args.out_policy};
        store_by_map(sums[0], args, to, slabs, spot, lane);
        spot.row += 64;
        if constexpr (kRowBlocks == 2)
          store_by_map(sums[kRowBlocks - 1], args, to, slabs, spot, lane);
        continue;
      }
    }
    store_by_pieces(sums, epilogue, to, slabs.first, row, column, lane);
  }
  if (kPromotesInTurns && !consumer) await_turn(0);  // the last one passed
  if (lane == 0) await_store_reads<0>();
}

KERNEL(3 * kGroupThreads, 1) {
  const Cluster cluster(args);
  const int warp = warp_index();
  // The shuffle stops the compiler from working the address out afresh in every stage.
  const Ring ring = {__shfl_sync(0xffffffff, shared_address(shared_memory()), 0)};
  if (warp == 0 && is_elected()) {
    if (!kIsSparse) prefetch_map(args.a);
    prefetch_map(args.b);
    if (args.stores_by_map) prefetch_map(args.out);
  }
  if (warp == 1) {
    if (thread_index() % kLanes < kStages) {
      const Ring own = {ring.base, u32(thread_index() % kLanes)};
      initialise_barrier(own.full(), 1 + kFactorWarps * kLanes);
      initialise_barrier(own.empty(), release_count(cluster.size));
    }
    publish_barriers();
  }
  block_barrier();
  if (cluster.size > 1) cluster_barrier();

  if (warp < 4) {
    give_up_registers<40>();
    if (warp > 0) {
      produce_any_factors(args, cluster, ring, warp);
    } else if (is_elected()) {
      if (kMayConvolve && args.taps.pixels.value) produce<true>(args, cluster, ring);
      else produce<false>(args, cluster, ring);
    }
  } else {
    claim_registers<232>();
    consume(args, cluster, ring, warp - 4);
  }
}
