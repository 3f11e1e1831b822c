// The work of a CTA that decodes weights, and the loads of its stages. As in the dense kernel, four
// threads share them: the weights or the tokens, of the even stages or the odd.
#include "sm90_decoding_mainloop.cuh"
#include "sm90_group_scheduler.cuh"

// Neither operand has a map for its edge.
enum { kMapScales = kMapA + 1, kMapZeros = kMapB + 1 };

// The groups' tiles if there are offsets, and otherwise the dense kernel's, with stream-K.
struct LayerQueue {
  WorkQueue plain;
  GroupQueue grouped;

  DEVICE LayerQueue(const Params& params, const Cluster& cluster)
      : plain(params, cluster), grouped(params, cluster) {}

  DEVICE bool has_work() const {
    return plain.params.groups.is_given ? grouped.has_work() : plain.has_work();
  }

  DEVICE GroupTile take() {
    const Params& params = plain.params;
    if (params.groups.is_given) return grouped.take();
    const WorkTile work = plain.take();
    const int token = work.column * params.cta.tile_n;
    return {work, token, smaller(token + params.cta.tile_n, params.epilogue.n), false};
  }
};

// Calls `visit(map, box, offset in the stage)` on each box of a stage's weights. With a gate, the
// tile's halves come from the two halves of the rows.
template <class Visit>
DEVICE void for_each_weight_box(const Params& params, const WorkTile& work, int stage, Visit visit) {
  const StageParams& own = params.stage;
  const int half = params.cta.tile_m / 2, matrix = work.inner * params.a_inner;
  const int group = quotient(stage * kStageColumns, params.weights.group);
  UNROLL for (int i = 0; i < 2; ++i) {
    const int row = params.is_gated ? work.row * half + i * (params.epilogue.m / 2)
                                    : (2 * work.row + i) * half;
    const Box scales = {row, group, matrix, 0, own.scale_policy};
    visit(params.maps[kMapA], Box{stage * kCodeRowBytes, row, matrix, 0, params.a_policy},
          params.cta.a_bytes + i * half * kCodeRowBytes);
    visit(params.maps[kMapScales], scales, own.scales.at + i * own.scales.box_room);
    if (params.weights.zeros) visit(params.maps[kMapZeros], scales, own.zeros.at + i * own.zeros.box_room);
  }
}

DEVICE void load_weights(const Params& params, const Pipeline& pipeline, const GroupTile& work,
                         int stage) {
  mbarrier_expect_tx(pipeline.full(), params.stage.weight_bytes);
  for_each_weight_box(params, work, stage, [&](const TensorMap& map, Box box, u32 offset) {
    tma_load(pipeline.a() + offset, map, box, pipeline.full());
  });
}

// What a box holds of the next group reaches only results that are dropped.
DEVICE void load_tokens(const Params& params, const Pipeline& pipeline, const GroupTile& work,
                        int stage) {
  mbarrier_expect_tx(pipeline.full(), params.stage.token_bytes);
  UNROLL for (int i = 0; i < kTokenBoxes; ++i) {
    const Box box = {stage * kStageColumns + i * kStageK, work.token, 0, 0, params.b_policy};
    tma_load(pipeline.a() + i * params.stage.token_box_room, params.maps[kMapB], box, pipeline.full());
  }
}

// The kernel before may still be writing the weights, so they can only be asked into L2, which
// stays coherent with it.
DEVICE void prefetch_first_weights(const Params& params, const WorkTile& work, int stage) {
  NO_UNROLL for (; stage < smaller(work.stages, params.prefetched_stages); stage += 2)
    for_each_weight_box(params, work, work.first_stage + stage,
                        [](const TensorMap& map, Box box, u32) { tma_prefetch(map, box); });
}

DEVICE void produce(const Params& params, const Cluster& cluster, Pipeline pipeline, int warp) {
  int next = warp / 2;
  if (next) pipeline.advance();
  LatePdlWait pdl;
  if (params.groups.is_given) pdl.wait();  // the offsets may be the last kernel's result
  for (LayerQueue queue(params, cluster); queue.has_work();) {
    const GroupTile work = queue.take();
    if (!pdl.is_over && warp % 2 == 0) prefetch_first_weights(params, work, next);
    NO_UNROLL for (; next < work.stages; next += 2, pipeline.advance<2>()) {
      mbarrier_wait(pipeline.empty(), pipeline.phase ^ 1);
      pdl.wait();
      if (warp % 2) load_tokens(params, pipeline, work, work.first_stage + next);
      else load_weights(params, pipeline, work, work.first_stage + next);
    }
    next -= work.stages;
  }
}
