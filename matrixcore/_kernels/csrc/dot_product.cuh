// One result of a fix-up, as the chain of FMAs that the direct GEMM would run for it.
#include "direct_tile.cuh"

constexpr int kWarps = kWarpsM * kWarpsN;

// A warp's lanes fetch a batch of K together, and then all follow the same chain.
DEVICE Word dot_product(const Params& params, const char* a, const char* b, int warp, int lane) {
  constexpr int kBatch = 256, kEach = kBatch / kLanes;
  using Pair = Vector<Word, 2>;
  static_assert(kWarps * kBatch * sizeof(Pair) <= kPipelineBytes, "no room");
  Pair* const pairs = reinterpret_cast<Pair*>(shared_memory()) + warp * kBatch;
  Stored left[kEach] = {}, right[kEach] = {};
  Word total = 0;
  NO_UNROLL for (int first = -kBatch; first < params.k; first += kBatch) {
    UNROLL for (int i = 0; i < kEach; ++i) {
      pairs[i * kLanes + lane] = {left[i], right[i]};
      const int k = first + kBatch + i * kLanes + lane;
      left[i] = right[i] = 0;
      if (k < params.k)
        left[i] = load<Stored>(a + k * params.a.column),
        right[i] = load<Stored>(b + k * params.b.column);
    }
    warp_barrier();
    const int count = first < 0 ? 0 : smaller(kBatch, params.k - first);
    NO_UNROLL for (int stage = 0; stage < count; stage += kStageK) {
      UNROLL for (int k = 0; k < kStageK; ++k) {
        const Pair pair = pairs[stage + k];
        total = fused_multiply_add(pair.at[0], pair.at[1], total);
      }
    }
    warp_barrier();
  }
  return total;
}
