// The three warps that give each stage a block scale for every row and then every column of the
// tile. The factors pass through registers, which measured faster than asynchronous copies.
// These warps wake just as the consumers promote, so each instruction here delays the unit.
#include "block_factors.cuh"
#include "wgmma_producer.cuh"

// Hands over this thread's factors of one stage, which lie side by side.
template <int kEach> DEVICE void deliver_factors(Ring& ring, int slot, Vector<float, kEach> held) {
  static_assert(4 % kEach == 0, "one store must hold them");
  await_phase(ring.empty(), ring.phase ^ 1);
  store_shared(ring.factors() + 4 * slot, held);
  arrive(ring.full());
  ring.advance();
}

// For any blocks and strides. `left` stages remain of the first block.
template <int kEach, class Factors>
DEVICE void bring_singly(const Factors& factors, const char* (&sources)[kEach], u32 left,
                         int stages, Ring& ring, int slot) {
  Vector<float, kEach> held;
  UNROLL for (float& factor : held.at) factor = 1;
  bool is_due = factors.values.data;
  NO_UNROLL for (int stage = 0; stage < stages; ++stage) {
    if (is_due) {
      UNROLL for (int i = 0; i < kEach; ++i) {
        held.at[i] = load<float>(sources[i]);
        sources[i] += factors.values.column;
      }
    }
    deliver_factors(ring, slot, held);
    is_due = --left == 0;
    if (is_due) left = factors.stages.value;
  }
}

// Where a line's factors lie along K, one load serves several stages.
template <int kEach>
DEVICE void bring_in_runs(const char* (&sources)[kEach], int stages, Ring& ring, int slot) {
  using Run = Vector<float, kRunStages>;
  NO_UNROLL for (int stage = 0; stage < stages; stage += kRunStages) {
    Run runs[kEach];
    UNROLL for (int i = 0; i < kEach; ++i) {
      runs[i] = load<Run>(sources[i]);
      sources[i] += sizeof(Run);
    }
    UNROLL for (int turn = 0; turn < kRunStages; ++turn) {
      Vector<float, kEach> held;
      UNROLL for (int i = 0; i < kEach; ++i) held.at[i] = runs[i].at[turn];
      deliver_factors(ring, slot, held);
    }
  }
}

template <bool kRows, int kThreads, class Args>
DEVICE void produce_factors(const Args& args, const Cluster& cluster, Ring ring, int thread) {
  constexpr int kEach = (kRows ? kTileM : kTileN) / kThreads;
  const auto& factors = args.factors[!kRows];
  const int own = thread * kEach, slot = !kRows * kTileM + own;
  await_earlier_kernels();
  for (u32 index = cluster.first; index < args.tiling.count; index += cluster.stride) {
    const Work work = locate(args.tiling, index);
    u32 block = work.first_stage;
    const u32 left = factors.stages.value - take_remainder(block, factors.stages);
    const char* sources[kEach];
    UNROLL for (int i = 0; i < kEach; ++i) {
      const int line = kRows ? cluster.row(args, work) + row_of_slot(own + i)
                             : cluster.column(args, work) + own + i;
      sources[i] = factors_of_line(factors, work, line, kRows ? args.epilogue.m : args.epilogue.n) +
                   block * factors.values.column;
    }
    if (args.has_runs[!kRows]) bring_in_runs(sources, work.stages, ring, slot);
    else bring_singly(factors, sources, left, work.stages, ring, slot);
  }
}

// Warps 1 and 2 bring the rows' factors, and warp 3 the columns'.
template <class Args>
DEVICE void produce_any_factors(const Args& args, const Cluster& cluster, Ring ring, int warp) {
  if constexpr (kBlockScaled) {
    if (warp < 3) produce_factors<true, 2 * kLanes>(args, cluster, ring, thread_index() - kLanes);
    else produce_factors<false, kLanes>(args, cluster, ring, thread_index() % kLanes);
  }
}
