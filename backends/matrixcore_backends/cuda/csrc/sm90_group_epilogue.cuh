// The epilogue of Hopper's grouped GEMM. Accumulators' rows are weights and their columns tokens,
// and no store may pass the end of a group. With a gate, a consumer's two blocks are its halves.
#include "gate.cuh"
#include "sm90_epilogue.cuh"
#include "sm90_group_scheduler.cuh"

// Where the 64 rows of a tile's box lie in A. A gate's boxes alternate between A's halves.
DEVICE int row_of_box(const Params& params, int tile_row, int box) {
  if (!params.is_gated) return tile_row + 64 * box;
  return tile_row / 2 + box / 2 * 64 + box % 2 * (params.epilogue.m / 2);
}

// The TMA stores whole boxes of 16 tokens. A warp copies a group's last few itself.
struct RaggedStaging : StagingBuffers {
  static constexpr bool kIsRagged = true;
  int token_end;

  DEVICE int columns(const Params&) const { return token_end; }

  template <Store kStore>
  DEVICE void send(const Params& params, const char* buffer, Box box, int left, int whole,
                   int lane) const {
    const int tokens = smaller(left, token_end - box.row);
    StagingBuffers::send<kStore>(params, buffer, box, tokens < whole ? 0 : whole, whole, lane);
    const TensorRef& out = params.epilogue.out;
    const i64 byte = box.column * out.row + lane % 8 * 16;
    const i64 row_bytes = (params.epilogue.m >> params.is_gated) * out.row;
    NO_UNROLL for (int token = lane / 8; token < tokens && tokens < whole; token += 4) {
      if (byte < row_bytes)
        store(out.data + (box.row + token) * out.column + byte,
              load<Chunk>(buffer + Swizzled<128>::offset(token, lane % 8 * 16)));
    }
  }
};

// The fast way, for aligned rows of floats and a `c` that is a bias.
DEVICE void store_in_boxes(Rows (&acc)[2], const Params& params, const GroupTile& work,
                           const int (&rows)[2], RaggedStaging& staging, int lane) {
  const EpilogueParams& e = params.epilogue;
  const Destination to = destination(e, 0, work.inner);
  UNROLL for (int block = 0; block < 2; ++block) {
    if (work.is_blank || !(e.has_fusion || e.alpha.single != 1)) break;
    const Box spot = {work.token, rows[block]};
    if (has_scales(e)) apply_scales(acc[block], e, to, spot, lane);
    if (e.c.data) {
      add_row_bias<float>(acc[block], e, to.c, spot, lane);
    } else {
      UNROLL for (Word& word : acc[block]) word = multiply(e.alpha.single, word);
    }
    if (block == 0 || !params.is_gated) activate<float>(acc[block], e.activation);
  }
  if (params.is_gated) {
    UNROLL for (int i = 0; i < Instruction::d_words; ++i) acc[0][i] = multiply(acc[0][i], acc[1][i]);
  }
  UNROLL for (int block = 0; block < 2; ++block) {
    const int first_row = rows[block] - staging.warp % 4 * 16;
    if (first_row >= e.m >> params.is_gated) return;
    store_through_tma(acc[block], params, staging, {work.token, rows[block], 0, 0, params.out_policy},
                      lane);
  }
}

// For any strides: 16 tokens at a time pass, transposed, through the portable kernel's epilogue.
DEVICE void store_in_subtiles(const Rows (&acc)[2], const Params& params, const GroupTile& work,
                              const int (&rows)[2], char* staged, int lane) {
  EpilogueParams e = params.by_tokens;
  e.m = work.token_end;
  if (work.is_blank) make_blank(e);
  const Destination to = destination(e, 0, work.inner);
  // A gate's halves alternate by eights.
  const int block_step = params.is_gated ? 8 : 16, half_step = 24 - block_step;
  Word* const own = reinterpret_cast<Word*>(staged) + lane % 4 * 2 * kSubtilePitch + lane / 4;

  NO_UNROLL for (int skipped = 0; work.token + skipped < work.token_end; skipped += 16) {
    UNROLL for (int first = 0; first < kTileN; first += 16) {
      if (first != skipped) continue;
      UNROLL for (int block = 0; block < 2; ++block)
        UNROLL for (int i = 0; i < 8; ++i)
          own[(i / 4 * 8 + i % 2) * kSubtilePitch + block * block_step + i / 2 % 2 * half_step] =
              acc[block][first / 2 + i];
    }
    warp_barrier();
    lane = fresh_thread_index() % kLanes;  // or what follows from it is held beside the accumulators
    if (params.is_gated)
      write_gated_subtile<kTotalType>(e, to, staged, work.token + skipped, 2 * rows[0], lane);
    NO_UNROLL for (int block = 0; block < 2 && !params.is_gated; ++block)
      write_subtile<kTotalType, 16, false>(e, to, staged + block * 16 * sizeof(Word),
                                           work.token + skipped, rows[0] + 64 * block, 16, lane);
    warp_barrier();
  }
}

DEVICE void store_group_tile(Rows (&acc)[2], const Params& params, const GroupTile& work,
                             u32& staging_offset, int warp, int lane) {
  const Cluster cluster = {params.cta};
  const int box = first_row(params.cta, warp / 4) / 64, tile_row = cluster.row(work);
  const int rows[2] = {row_of_box(params, tile_row, box) + warp % 4 * 16,
                       row_of_box(params, tile_row, box + 1) + warp % 4 * 16};
  RaggedStaging staging = {{params.cta, warp, staging_offset}, work.token_end};
  if (params.store == kDirect) store_in_subtiles(acc, params, work, rows, staging.both(), lane);
  else store_in_boxes(acc, params, work, rows, staging, lane);
}
