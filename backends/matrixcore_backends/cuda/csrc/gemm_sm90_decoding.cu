// Hopper's GEMM for quantised weights. It computes out.T = weights @ tokens.T, since wgmma takes
// only A from registers: the codes come through the TMA and are decoded straight into its fragments.
// Two consumers share a tile of 256 rows, or a CTA has one, 128 rows and half an SM. The epilogue is
// the grouped kernel's.
#include "generated.cuh"
#include "sm90_decoded_tile.cuh"
#include "sm90_decoding_producer.cuh"
#include "sm90_group_epilogue.cuh"
#include "sm90_stream_k.cuh"

// The dense kernel's fix-up, in the same order. But few tokens leave few tiles, each shared among
// many CTAs, so a lane waits for each of them at once, and their loads overlap.
DEVICE void gather(Rows (&acc)[2], const Partials<Word>& partials, int missing) {
  constexpr int kQuads = Partials<Word>::kQuads, kAtOnce = larger(1, 8 / kQuads);
  const Params& params = partials.params;
  const u32 tile_start = stream_k_start(params.stream_k, block_index()) - missing;
  u32 peers = 1;
  NO_UNROLL while (stream_k_start(params.stream_k, block_index() - peers) > tile_start) ++peers;
  // The lanes stay together, or the mainloops would lose their uniform registers.
  NO_UNROLL for (u32 first = 0; first < peers; first += kLanes) {
    u64* const flag = partials.flag(block_index() - smaller(first + partials.lane + 1, peers));
    while (!__all_sync(0xffffffff, load_acquire(flag) == partials.raised(flag))) continue;
    warp_barrier();
    *flag = 0;
  }
  NO_UNROLL for (u32 first = 0; first < peers; first += kAtOnce) {
    UNROLL for (int block = 0; block < 2; ++block) {
      Vector<Word, 4> quads[kAtOnce][kQuads];
      UNROLL for (int i = 0; i < kAtOnce * kQuads; ++i) {
        const u32 peer = smaller(first + i / kQuads, peers - 1), quad = i % kQuads;
        const char* const from = partials.quads(block_index() - 1 - peer) +
                                 (block * kQuads + quad) * partials.kQuadBytes;
        quads[i / kQuads][quad] = bit_cast<Vector<Word, 4>>(partials.has_quad(quad) ? load_from_l2(from) : Chunk{});
      }
      UNROLL for (int i = 0; i < kAtOnce * Instruction::d_words; ++i) {
        const int peer = i / Instruction::d_words, word = i % Instruction::d_words;
        if (!peer || first + peer < peers)
          acc[block][word] = add(acc[block][word], quads[peer][word / 4].at[word % 4]);
      }
    }
  }
}

DEVICE void finish_tile(Rows (&acc)[2], const Params& params, const GroupTile& work,
                        u32& staging_offset) {
  // Read afresh, or every address that follows from it would hold a register through the mainloop.
  const u32 thread = fresh_thread_index() - kWarpGroupThreads;
  const int warp = __shfl_sync(0xffffffff, thread / kLanes, 0), lane = thread % kLanes;
  const Partials<Word> partials = {params, warp, lane};
  const bool has_end = !params.stream_k.tiles || work.first_stage + work.stages == params.scheduler.stages;
  if (has_end && work.first_stage) gather(acc, partials, work.first_stage);
  if (!has_end) partials.publish(acc);
  else store_group_tile(acc, params, work, staging_offset, warp, lane);
}

DEVICE void consume(const Params& params, const Cluster& cluster, Pipeline pipeline, int consumer) {
  u32 staging_offset = 0;
  for (LayerQueue queue(params, cluster); queue.has_work();) {
    const GroupTile work = queue.take();
    Rows acc[2] = {};
    if (work.stages) DecodedTile{params, pipeline, work.stages, consumer}.run(acc);
    finish_tile(acc, params, work, staging_offset);
  }
  if (fresh_thread_index() % kLanes == 0) tma_store_wait<0>();
}

// As in the dense kernel, a fourth warpgroup only gives its registers away.
KERNEL(kMostWarpGroups * kWarpGroupThreads, 1) {
  const Cluster cluster = {params.cta};
  const int warp = warp_index();
  // A consumer has a thread for each row.
  const Pipeline pipeline = init_pipeline(params, warp, 2, params.cta.tile_m);
  block_barrier();

  if (warp < 4 || warp >= 4 + kConsumerWarps) {
    setmaxnreg_dec<24>();
    if (warp >= 4 || !elect_one()) return;
    produce(params, cluster, pipeline, warp);
  } else {
    setmaxnreg_inc<kMostWarpGroups == 3 ? 240 : 232>();
    pdl_wait();
    consume(params, cluster, pipeline, warp / 4 - 1);
  }
}
