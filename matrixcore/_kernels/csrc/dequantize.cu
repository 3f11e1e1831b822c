// Decodes quantised weights into rows of f16 or bf16, for a GEMM kernel that cannot do so itself.
// A thread takes half a run, so that a warp's stores have no gaps, and does so in several rows,
// so that enough loads are in flight.
#include "copy_job.cuh"
#include "weight_decoding.cuh"

constexpr int kOwnColumns = kRunColumns / 2;

// Each weight goes to the column that it belongs in. The first thread also clears the row's padding.
DEVICE void scatter(const Params& params, const Group& own, char* target, const Chunk& pairs) {
  u16* const row = reinterpret_cast<u16*>(target) - own.column;
  const char* const first = own.source + params.columns + 4 * i64(own.column);
  const auto columns = load<Vector<u32, kOwnColumns>>(first);
  UNROLL for (int i = 0; i < kOwnColumns; ++i)
    if (columns.at[i] < u32(params.k)) row[columns.at[i]] = u16(pairs.at[i / 2] >> i % 2 * 16);
  NO_UNROLL for (int column = params.k; own.column == 0 && column % 8; ++column) row[column] = 0;
}

KERNEL(kThreads, 1) {
  const WeightParams& weights = params.weights;
  u32 index;
  const CopyJob& job = job_of_block(params, index);
  const Group own = find_group<kOwnColumns>(job, index);  // whose source is the matrix's start
  pdl_wait();
  if (index >= job.count) return;
  index = quotient(index, job.abreast);
  const u32 first_row = take_remainder(index, job.rows) * kOwnRows;

  CodeRun<kCode, u64> runs[kOwnRows];
  float factors[kOwnRows];
  UNROLL for (int i = 0; i < kOwnRows; ++i) {
    const u32 row = smaller(first_row + i, params.rows - 1);
    runs[i].fetch(weights, own.source, row, own.column & -kRunColumns);
    factors[i] = weights.factors ? load<float>(own.source + weights.factors + u64(row) * 4) : 1.0f;
  }
  UNROLL for (int i = 0; i < kOwnRows; ++i) {
    if (first_row + i >= params.rows) return;
    // This puts a run's second half in the places of its first.
    UNROLL for (u32& word : runs[i].codes.at) word >>= own.column / kOwnColumns % 2 * runs[i].kBits;
    const float scale = runs[i].scale(weights, first_row + i);
    const auto pairs = runs[i].decode(weights, scale, job.target.number.type == kF16, factors[i]);
    Chunk chunk = bit_cast<Vector<Chunk, 2>>(pairs).at[0];
    UNROLL for (int j = 0; j < 4; ++j)  // a row's padding is zero
      chunk.at[j] &= own.count > 2 * j + 1 ? ~0u : own.count > 2 * j ? 0xffff : 0;
    char* const target = own.target + i * (job.target.row / kOwnRows);
    if (params.columns) scatter(params, own, target, chunk);
    else store(target, chunk);
  }
}
