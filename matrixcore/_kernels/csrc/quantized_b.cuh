// The source policy for quantised weights whose K is whole runs of 16. Threads decode them in
// registers, once for all the CTA's warps. A stage is requested as soon as the last is decoded.
#include "operand_tile.cuh"
#include "paired_columns.cuh"
#include "tensor_ref.cuh"
#include "weight_decoding.cuh"

using TileB = OperandTile<false>;

struct DecodingCopy {
  static constexpr int kRunsAlongK = kStageK / kRunColumns;
  static constexpr int kRowsAtOnce = kThreads / kRunsAlongK, kRuns = kTileN / kRowsAtOnce;
  static_assert(TileB::k_major && kElementBytes == 2 && kTileN % kRowsAtOnce == 0, "uneven copy");

  const WeightParams& weights;
  const char* matrix;
  int k, k_end;
  int rows[kRuns];
  CodeRun<Type(kCode), u32> held[kRuns];

  static DEVICE u32 line(int run) { return u32(thread_index()) / kRunsAlongK + run * kRowsAtOnce; }
  static DEVICE u32 depth() { return u32(thread_index()) % kRunsAlongK * kRunColumns; }

  DEVICE DecodingCopy(const Params& params, const WorkTile& work, int first_k, int end)
      : weights(params.weights), matrix(matrix_at(params.b, work.outer, work.inner)),
        k(first_k + depth()), k_end(end) {
    UNROLL for (int i = 0; i < kRuns; ++i) {
      const PairedColumn paired(params, work, line(i));
      rows[i] = paired.left > 0 ? paired.column : 0;  // whose sums are not stored
    }
    request();
  }

  // Past the end of K any run will do, with a scale of zero. So the mainloop needs no branch.
  DEVICE void request() {
    const int column = k < k_end ? k : 0;
    UNROLL for (int i = 0; i < kRuns; ++i) held[i].fetch(weights, matrix, rows[i], column);
  }

  DEVICE void start(char*) {}

  DEVICE void land(char* tile) {
    UNROLL for (int i = 0; i < kRuns; ++i) {
      const float found = held[i].scale(weights, rows[i]), scale = k < k_end ? found : 0;
      const auto pairs = held[i].decode(weights, scale, kIsF16);
      const auto chunks = bit_cast<Vector<Chunk, 2>>(pairs);
      place_chunk<TileB>(tile, line(i), depth(), chunks.at[0]);
      place_chunk<TileB>(tile, line(i), depth() + 8, chunks.at[1]);
    }
    k += kStageK;
    request();
  }
};

DEVICE DecodingCopy copy_of_b(const Params& params, const WorkTile& work, int k, int k_end) {
  return DecodingCopy(params, work, k, k_end);
}
