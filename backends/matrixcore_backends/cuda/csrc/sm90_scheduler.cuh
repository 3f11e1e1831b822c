// A CTA's place in its cluster, and the work that its cluster does.
#include "generated.cuh"
#include "tile_scheduler.cuh"

struct Cluster {
  const CtaParams& cta;

  DEVICE u32 size_log2() const { return cta.cluster_m_log2 + cta.cluster_n_log2; }
  DEVICE u32 size() const { return 1 << size_log2(); }
  DEVICE u32 index() const { return block_index() >> size_log2(); }
  DEVICE u32 count() const { return block_count() >> size_log2(); }
  DEVICE u32 rank_m() const { return block_index() & ((1 << cta.cluster_m_log2) - 1); }
  DEVICE u32 rank_n() const { return (block_index() & (size() - 1)) >> cta.cluster_m_log2; }

  DEVICE int row(const WorkTile& work) const {
    return ((work.row << cta.cluster_m_log2) + rank_m()) * cta.tile_m;
  }
  DEVICE int column(const WorkTile& work) const {
    return ((work.column << cta.cluster_n_log2) + rank_n()) * cta.tile_n;
  }
};

// Stream-K lays the K blocks of its tiles end to end, and gives each cluster an equal range.
DEVICE u32 stream_k_start(const StreamKParams& stream_k, u32 cluster) {
  return quotient(cluster * stream_k.k_blocks, stream_k.clusters);
}

// A cluster's stream-K range comes first, from its end backwards. So it publishes its partial tile
// before it waits for any other, and waits only for clusters that were launched before it. Whole
// tiles follow.
struct WorkQueue {
  const Params& params;
  u32 next, step, start = 0, end = 0;

  DEVICE WorkQueue(const Params& given, const Cluster& cluster)
      : params(given), next(cluster.index()), step(cluster.count()) {
    if (kMayStream && next < params.stream_k.clusters.value) {
      start = stream_k_start(params.stream_k, next);
      end = stream_k_start(params.stream_k, next + 1);
    }
    if (kMayStream) next += params.stream_k.tiles;
  }

  DEVICE bool has_work() const { return start < end || next < params.scheduler.count; }

  DEVICE WorkTile take() {
    const bool is_streamed = start < end;
    u32 index = end - 1;
    const u32 stages = take_remainder(index, params.stream_k.k_blocks_per_tile) + 1;
    WorkTile work = get_work_tile(params.scheduler, is_streamed ? index : next);
    if (is_streamed) {
      work.stages = smaller(stages, end - start);
      work.first_stage = stages - work.stages;
      end -= work.stages;
    } else {
      next += step;
    }
    return work;
  }
};
